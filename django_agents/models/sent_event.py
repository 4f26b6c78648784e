from django.db import models

from django_agents.models.base import Table


class SentEvent(Table):
    """A `workflow_event` frame, kept for clients that come back."""

    agent_id = models.CharField(max_length=32)
    seq = models.BigIntegerField()
    text = models.TextField()
    created_at = models.DateTimeField()

    class Meta(Table.Meta):
        default_permissions = ()
        constraints = [models.UniqueConstraint(name="agents_sent_seq", fields=["agent_id", "seq"])]
        indexes = [models.Index(name="agents_sent_by_age", fields=["created_at"])]

    def __str__(self) -> str:
        return f"event {self.seq}"
