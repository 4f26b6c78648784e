"""Deletes expired watches, outbox rows, revocations, events and streams."""

from datetime import timedelta
from typing import Any

from django.db.models import Exists, OuterRef

from django_agents.database.clock import clock
from django_agents.database.models import Rows
from django_agents.database.transactions import retry_on_contention, write_transaction
from django_agents.live.models import (
    EventCounter,
    Frame,
    Revocation,
    SentEvent,
    StreamHead,
    StreamPart,
    Watch,
    is_held,
)
from django_agents.live.watchers import RECORDER

BATCH = 500
# How long a client can be disconnected and still miss nothing.
KEPT_FOR = timedelta(minutes=50)
# A counter that is removed restarts at 0, which would mislead a client that remembers its `seq`.
COUNTERS_KEPT_FOR = timedelta(days=30)


def prune() -> int:
    """Delete one small batch of expired rows from each table, and return how many there were."""
    now = clock.now()
    old = now - KEPT_FOR
    watches = Watch.objects.filter(expires_at__gt=now)
    is_watched = Exists(watches.filter(agent_id=OuterRef("pk")))
    is_awaited = Exists(watches.filter(reader=OuterRef("reader")))
    return (
        _erase_some(Watch.objects.filter(expires_at__lt=now))
        + _erase_some(Frame.objects.exclude(reader=RECORDER), ~is_awaited)
        + _erase_some(Revocation.objects.filter(expires_at__lt=now))
        + _erase_some(SentEvent.objects.filter(created_at__lt=old))
        + _erase_some(StreamPart.objects.filter(created_at__lt=old))
        + _erase_some(StreamHead.objects.filter(written_at__lt=old), ~is_held())
        + _erase_some(EventCounter.objects.filter(used_at__lt=now - COUNTERS_KEPT_FOR), ~is_watched)
    )


def _erase_some(expired: Rows[Any], *unused: Any) -> int:
    """`unused` stays out of the locking read, where MySQL would lock the rows that it looks at."""
    found = list(expired.filter(*unused).values_list("pk", flat=True)[:BATCH])

    def erase() -> int:
        with write_transaction():
            still = expired.filter(pk__in=found).locked(skip=True)
            ids = list(still.values_list("pk", flat=True))
            expired.erase_ids(ids)
            return len(ids)

    return retry_on_contention(erase) if found else 0
