"""The table of enqueued tasks."""

from contextlib import suppress
from typing import Any, TypeVar

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_agents.core import plain_json
from django_agents.core.address import lane_for
from django_agents.core.errors import UnreadableValue
from django_agents.core.logs import logger
from django_agents.core.names import printable
from django_agents.database.fields import ExactTextField, NarrowIndex
from django_agents.database.models import Table

T = TypeVar("T")


class TaskRecord(Table):
    """One enqueued call of a `django.tasks` task. Users see it as a `TaskResult`."""

    class Status(models.TextChoices):
        QUEUED = "queued", _("Queued")
        RUNNING = "running", _("Running")
        COMPLETE = "complete", _("Complete")
        ERRORED = "errored", _("Errored")
        CANCELLED = "cancelled", _("Cancelled")

    path = ExactTextField(_("task"), max_length=200)
    # Proves that this project enqueued `path`. Nothing is imported without it.
    signature = models.CharField(max_length=64, db_column="seal")
    # Makes the result's id unguessable, and unlike that of a row that was rolled back.
    salt = models.CharField(max_length=32)
    status = models.CharField(_("status"), max_length=12, choices=Status, default="queued")
    backend = ExactTextField(_("backend"), max_length=200)
    queue = ExactTextField(_("queue"), max_length=200, default="default")
    priority = models.SmallIntegerField(_("priority"), default=0)
    run_after = models.DateTimeField(_("run after"), null=True)
    # The `@cron` or `@every` that enqueued it, and the retry and timeout given there.
    schedule_id = models.BigIntegerField(null=True)
    encoded_options = models.TextField(default="{}")
    unique_key = models.CharField(max_length=32, null=True)  # A digest.
    expires_at = models.DateTimeField(_("expires"), null=True)
    # Its status is then "cancelled", as the first release could not read another.
    has_expired = models.BooleanField(default=False, db_default=False)
    encoded_progress = models.TextField(null=True)
    encoded_headers = models.TextField(default="")
    encoded_payload = models.TextField()  # Its `args` and `kwargs`.
    encoded_result = models.TextField(default="null")
    encoded_errors = models.TextField(default="[]")
    encoded_worker_ids = models.TextField(default="[]")
    error = models.TextField(_("error"), null=True)  # The latest, in one line.
    created_at = models.DateTimeField(_("created"))
    started_at = models.DateTimeField(_("started"), null=True)
    attempted_at = models.DateTimeField(_("last attempt"), null=True)
    finished_at = models.DateTimeField(_("finished"), null=True)

    class Meta(Table.Meta):
        verbose_name = _("task")
        verbose_name_plural = _("tasks")
        default_permissions = ("view", "change", "delete")
        indexes = [
            models.Index(name="agents_task_by_status", fields=["status", "id"]),
            models.Index(name="agents_task_by_path", fields=["path", "id"]),
            models.Index(name="agents_task_by_start", fields=["created_at", "id"]),
            models.Index(name="agents_task_by_end", fields=["status", "finished_at"]),
            NarrowIndex(
                name="agents_task_by_unique_key",
                fields=["unique_key", "finished_at"],
                where=models.Q(unique_key__isnull=False),
            ),
        ]

    def __str__(self) -> str:
        return f"{printable(self.path)} #{self.pk}"

    @property
    def result_id(self) -> str:
        return f"{self.pk}-{self.salt}"

    @property
    def is_finished(self) -> bool:
        return self.finished_at is not None

    @property
    def errors(self) -> list[dict[str, Any]]:
        return self._history("encoded_errors", dict)

    @property
    def worker_ids(self) -> list[str]:
        return self._history("encoded_worker_ids", str)

    def _history(self, column: str, kind: type[T]) -> list[T]:
        """A damaged one reads as empty, or the task could not even be marked as failed."""
        with suppress(UnreadableValue):
            entries = plain_json.decode(getattr(self, column))
            if isinstance(entries, list) and all(isinstance(entry, kind) for entry in entries):
                return entries
        logger.error("The %s of task %s is damaged, and is read as empty", column, self.pk)
        return []

    @property
    def lane(self) -> int:
        """Its own, except that the ticks of one schedule run one at a time."""
        if self.schedule_id is None:
            return lane_for("task", self.pk)
        return lane_of_ticks(self.schedule_id)


def lane_of_ticks(schedule_id: int) -> int:
    return lane_for("ticks", schedule_id)


# The columns that can be large. Lists leave them out.
BULKY = ("encoded_payload", "encoded_result", "encoded_errors", "encoded_progress")
