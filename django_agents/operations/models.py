"""The tables of bulk actions, and of the forms that have been sent."""

import json
import zlib
from base64 import b64decode, b64encode
from itertools import accumulate, pairwise

from django.db import models

from django_agents.core.address import lane_for
from django_agents.database.models import Table


class Operation(Table):
    """One action on many rows, which workers carry out once it is confirmed."""

    model = models.CharField(max_length=100)  # Its `model_name`.
    action = models.CharField(max_length=100)
    encoded_user_pk = models.TextField()
    encoded_ids = models.TextField()
    total = models.IntegerField()
    created_at = models.DateTimeField()  # When its rows were selected.

    encoded_arguments = models.TextField(default="{}")
    history_message = models.TextField(default="")  # Empty if the rows are removed.
    started_at = models.DateTimeField(null=True)

    position = models.IntegerField(default=0)  # How many of its rows have had their turn.
    encoded_tally = models.TextField(default="{}")
    error = models.TextField(default="")
    finished_at = models.DateTimeField(null=True)
    changed_at = models.DateTimeField()

    class Meta(Table.Meta):
        indexes = [models.Index(name="agents_operation_to_prune", fields=["changed_at", "id"])]

    @property
    def lane(self) -> int:
        return lane_for("operation", self.pk)

    @property
    def ids(self) -> list[int]:
        return list(accumulate(json.loads(zlib.decompress(b64decode(self.encoded_ids)))))

    @staticmethod
    def encode_ids(ids: list[int]) -> str:
        """In order, as the steps between them, which are small and repeat."""
        steps = [later - earlier for earlier, later in pairwise([0, *sorted(ids)])]
        return b64encode(zlib.compress(json.dumps(steps).encode())).decode()


class Receipt(Table):
    """Committed with what a form did, so that the same form does nothing when it comes again."""

    id = models.CharField(primary_key=True, max_length=32)
    encoded_answer = models.TextField(default="null")
    created_at = models.DateTimeField()

    class Meta(Table.Meta):
        indexes = [models.Index(name="agents_receipt_to_prune", fields=["created_at", "id"])]
