from django.db import models

from django_agents.models.base import Table


class EventCounter(Table):
    """An instance's latest `seq`. Apart from its state, whose lock a request may hold for long."""

    id = models.CharField(primary_key=True, max_length=32)
    seq = models.BigIntegerField(default=0)
    used_at = models.DateTimeField()

    class Meta(Table.Meta):
        default_permissions = ()
        indexes = [models.Index(name="agents_counter_by_use", fields=["used_at"])]

    def __str__(self) -> str:
        return f"event counter {self.pk}"
