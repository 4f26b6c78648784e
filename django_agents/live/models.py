"""The tables of live updates: watches, the outbox, revocations, and what is kept for resuming."""

from django.db import models
from django.db.models import Exists, OuterRef

from django_agents.database.models import Table
from django_agents.queue.models import Alarm


class Watch(Table):
    """A web process's request for the frames of an instance, on behalf of all its sockets."""

    agent_id = models.CharField(max_length=32)
    reader = models.BigIntegerField()
    expires_at = models.DateTimeField()

    class Meta(Table.Meta):
        constraints = [models.UniqueConstraint(name="agents_watch", fields=["agent_id", "reader"])]
        indexes = [models.Index(name="agents_watch_of_reader", fields=["reader"])]


class Frame(Table):
    """A row of the outbox: one instance's frames for one reader, which deletes it once delivered.

    Ids commit out of order, so a cursor would skip rows. Instead, every row present is unread.
    """

    reader = models.BigIntegerField()
    agent_id = models.CharField(max_length=32)
    text = models.TextField()

    class Meta(Table.Meta):
        indexes = [models.Index(name="agents_frame_of_reader", fields=["reader", "id"])]


class Revocation(Table):
    """Ends the access of the sockets that watch its key, and that were admitted before it."""

    id = models.CharField(primary_key=True, max_length=32)
    token = models.BigIntegerField()  # Random, so that a socket knows a new one from an old one.
    expires_at = models.DateTimeField()

    class Meta(Table.Meta):
        indexes = [models.Index(name="agents_revocation_by_expiry", fields=["expires_at"])]


class EventCounter(Table):
    """An instance's latest `seq`. Not in the state's row, which a request may lock for long."""

    id = models.CharField(primary_key=True, max_length=32)
    seq = models.BigIntegerField(default=0)
    used_at = models.DateTimeField()

    class Meta(Table.Meta):
        indexes = [models.Index(name="agents_counter_by_use", fields=["used_at"])]


class SentEvent(Table):
    """A `workflow_event` frame, kept for clients that reconnect."""

    agent_id = models.CharField(max_length=32)
    seq = models.BigIntegerField()
    text = models.TextField()
    created_at = models.DateTimeField()

    class Meta(Table.Meta):
        constraints = [models.UniqueConstraint(name="agents_sent_seq", fields=["agent_id", "seq"])]
        indexes = [models.Index(name="agents_sent_by_age", fields=["created_at"])]


def is_held() -> Exists:
    """The condition that the claim under which a head was written is still held."""
    return Exists(Alarm.objects.filter(pk=OuterRef("alarm_id"), token=OuterRef("token")))


class StreamHead(Table):
    """The stream of the latest attempt of a step, callback or fiber."""

    id = models.CharField(primary_key=True, max_length=32)  # The same for every attempt.
    agent_id = models.CharField(max_length=32)
    encoded_source = models.TextField()
    generation = models.BigIntegerField()  # Rises with each attempt.
    writer = models.BigIntegerField()  # Random, so that an attempt knows its own row.
    is_repeat = models.BooleanField()
    length = models.BigIntegerField(default=0)
    has_ended = models.BooleanField(default=False)
    # An attempt that loses its claim cannot set `has_ended`. Readers check the claim instead.
    alarm_id = models.BigIntegerField()
    token = models.BigIntegerField()
    written_at = models.DateTimeField()

    class Meta(Table.Meta):
        indexes = [
            models.Index(name="agents_stream_of_agent", fields=["agent_id", "has_ended"]),
            models.Index(name="agents_stream_by_age", fields=["written_at"]),
        ]

    def __str__(self) -> str:
        return f"{self.pk}-{self.generation}"


class StreamPart(Table):
    """The chunks of a stream that one commit stored, as a line of JSON each."""

    head_id = models.CharField(max_length=32)
    generation = models.BigIntegerField()
    start = models.BigIntegerField()
    text = models.TextField()
    created_at = models.DateTimeField()

    class Meta(Table.Meta):
        indexes = [
            models.Index(name="agents_part_of_stream", fields=["head_id", "generation", "start"]),
            models.Index(name="agents_part_by_age", fields=["created_at"]),
        ]
