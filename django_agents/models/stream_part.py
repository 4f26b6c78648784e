from django.db import models

from django_agents.models.base import Table


class StreamPart(Table):
    """The chunks of a stream that one commit stored, as a line of JSON each."""

    head_id = models.CharField(max_length=32)
    generation = models.BigIntegerField()
    start = models.BigIntegerField()
    text = models.TextField()
    created_at = models.DateTimeField()

    class Meta(Table.Meta):
        default_permissions = ()
        indexes = [
            models.Index(name="agents_part_of_stream", fields=["head_id", "generation", "start"]),
            models.Index(name="agents_part_by_age", fields=["created_at"]),
        ]

    def __str__(self) -> str:
        return f"stream part {self.pk}"
