"""How much of a limit is in use and what waits for it, at a bounded cost."""

from collections import Counter
from collections.abc import Sequence
from heapq import nlargest
from typing import Any, NamedTuple

from django.db.models import Count, QuerySet

from django_agents.admin import lists
from django_agents.database.clock import clock
from django_agents.database.querysets import chunks
from django_agents.models import Alarm, Bucket, LimitRecord
from django_agents.pages import display
from django_agents.queue.limits import store
from django_agents.queue.limits.window import Window
from django_agents.queue.models import READY_ORDER, State

# For each batch of keys, so that one key's flood hides no key of another batch.
MOST_WAITING = 10_000


class KeyUsage(NamedTuple):
    waiting: int
    running: int
    starts: int
    bucket: int
    key: str | None
    is_partial: bool  # More may be waiting.


class Usage:
    """Of the limit's first `most_keys` buckets."""

    def __init__(self, limit: LimitRecord, most_keys: int) -> None:
        self.figures = display.unless_damaged(lambda: limit.figures)
        self._now = clock.now()
        buckets = Bucket.objects.filter(name=limit.name).order_by("pk")
        rows = list(buckets.values_list("pk", "key", "encoded_starts")[: most_keys + 1])
        self.has_more_keys = len(rows) > most_keys
        self.keys = [key for batch in chunks(rows[:most_keys]) for key in self._of_batch(batch)]

    def total(self, figure: str) -> str:
        is_partial = figure == "waiting" and any(key.is_partial for key in self.keys)
        count = sum(getattr(key, figure) for key in self.keys)
        return in_words(count, is_partial=is_partial or self.has_more_keys)

    def busiest(self, most: int) -> list[KeyUsage]:
        return nlargest(most, self.keys, key=lambda key: key[:3])

    def _of_batch(self, rows: Sequence[tuple[int, str | None, str]]) -> list[KeyUsage]:
        ids = [pk for pk, _key, _starts in rows]
        running = Counter(one.bucket for one in store.permits(ids) if one.is_held)
        waiting, stopped_at = _count_waiting(ids)
        return [
            KeyUsage(
                waiting[pk],
                running[pk],
                self._starts(starts),
                pk,
                key,
                is_partial=stopped_at is not None and pk >= stopped_at,
            )
            for pk, key, starts in rows
        ]

    def _starts(self, encoded: str) -> int:
        if self.figures is None or (rate := self.figures.rate) is None:
            return 0
        return display.unless_damaged(lambda: Window(rate, encoded, self._now).used) or 0


def in_words(count: int, *, is_partial: bool = False) -> str:
    return lists.count_in_words(count + is_partial, count)


def first_waiting(bucket: int, most: int) -> QuerySet[Alarm]:
    rows = _waiting([bucket]).defer("encoded_payload", "encoded_record")
    return rows.order_by("queue", *READY_ORDER)[:most]


def _waiting(buckets: list[int]) -> QuerySet[Alarm]:
    """The spare conditions keep PostgreSQL and SQLite to `agents_alarm_of_bucket`."""
    spare = {"bucket__range": (min(buckets), max(buckets)), "bucket__isnull": False}
    return Alarm.objects.filter(bucket__in=buckets, state=State.LIMITED, **spare)


def _count_waiting(buckets: list[int]) -> tuple[Counter[Any], int | None]:
    """By bucket, and the one at which counting stopped, if it did."""
    rows = _waiting(buckets).order_by("bucket")
    ids = rows.values_list("bucket", flat=True)
    if beyond := list(ids[MOST_WAITING : MOST_WAITING + 1]):
        return Counter(ids[:MOST_WAITING]), beyond[0]
    return Counter(dict(rows.values_list("bucket").annotate(count=Count("*")))), None
