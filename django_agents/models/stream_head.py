from django.db import models
from django.db.models import Exists, OuterRef

from django_agents.models.alarm import Alarm
from django_agents.models.base import Table


def is_held() -> Exists:
    """The condition that the claim under which a head was written still stands."""
    return Exists(Alarm.objects.filter(pk=OuterRef("alarm_id"), token=OuterRef("token")))


class StreamHead(Table):
    """The latest try of a step, callback or fiber that has streamed."""

    id = models.CharField(primary_key=True, max_length=32)  # The same for every try.
    agent_id = models.CharField(max_length=32)
    encoded_source = models.TextField()
    generation = models.BigIntegerField()  # Rises with each try.
    writer = models.BigIntegerField()  # Random, so that a try knows its own row.
    is_repeat = models.BooleanField()
    length = models.BigIntegerField(default=0)
    has_ended = models.BooleanField(default=False)
    # A try that loses its claim cannot say that it has ended. These show it.
    alarm_id = models.BigIntegerField()
    token = models.BigIntegerField()
    written_at = models.DateTimeField()

    class Meta(Table.Meta):
        default_permissions = ()
        indexes = [
            models.Index(name="agents_stream_of_agent", fields=["agent_id", "has_ended"]),
            models.Index(name="agents_stream_by_age", fields=["written_at"]),
        ]

    def __str__(self) -> str:
        return f"{self.pk}-{self.generation}"
