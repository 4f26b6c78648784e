"""The tables of limits, their buckets and their permits."""

import json

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_agents.core.limits import Figures
from django_agents.core.names import printable
from django_agents.database.fields import ExactTextField
from django_agents.database.models import Table


class LimitRecord(Table):
    """The figures that are in force for a name."""

    name = ExactTextField(_("name"), max_length=200)
    encoded_figures = models.TextField()
    # Whether work has named it with a key. The buckets of idle keys are deleted.
    has_keys = models.BooleanField(default=False, db_default=False)

    class Meta(Table.Meta):
        verbose_name = _("limit")
        verbose_name_plural = _("limits")
        default_permissions = ("view",)
        constraints = [models.UniqueConstraint(name="agents_limit_name", fields=["name"])]

    def __str__(self) -> str:
        return printable(self.name)

    @property
    def figures(self) -> Figures | None:
        """None if the row is damaged. The next work that names the limit writes it anew."""
        try:
            return Figures.from_json(json.loads(self.encoded_figures))
        except ValueError:
            return None


class Bucket(Table):
    """The use of one limit, for one key. It is deleted when it has nothing left to remember."""

    id = models.BigIntegerField(primary_key=True)
    name = ExactTextField(max_length=200)
    key = ExactTextField(max_length=200, null=True)
    encoded_starts = models.TextField(default="[]")  # See `Window`.
    wakes_at = models.DateTimeField()
    active_at = models.DateTimeField()  # When it last woke work, or gave a permit.

    class Meta(Table.Meta):
        indexes = [
            models.Index(name="agents_bucket_next_due", fields=["wakes_at"]),
            models.Index(name="agents_bucket_of_limit", fields=["name", "id"]),
        ]


class PermitRecord(Table):
    """One attempt's place in a bucket. It counts for as long as the claim does."""

    bucket = models.BigIntegerField()
    ticket = models.BigIntegerField()  # Shared by the permits of one attempt.
    alarm_id = models.BigIntegerField()
    token = models.BigIntegerField()  # 0 keeps the room of work that waits for a second limit.
    has_started = models.BooleanField(default=False)

    class Meta(Table.Meta):
        indexes = [models.Index(name="agents_permit_of_bucket", fields=["bucket"])]

    @property
    def is_held(self) -> bool:
        """Of a row from `store.permits`."""
        return bool(self.token == vars(self)["holders_token"])
