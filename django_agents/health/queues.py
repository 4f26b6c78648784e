"""How much is due in each queue, and how late it is."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TypeAlias

from django_agents.core import registry
from django_agents.database.querysets import MOST_COUNTED, bounded_count, chunks
from django_agents.models import Bucket, Queue, Worker
from django_agents.queue import store
from django_agents.queue.limits import store as limit_store
from django_agents.queue.models import READY_ORDER, Alarm, State
from django_agents.tasks import startup
from django_agents.workflows import workflow_classes

OVERDUE = timedelta(minutes=5)
# How many ready alarms are read at once. With more, each queue is queried separately.
SAMPLE = 1_000
MOST_QUEUES = 100
MOST_BUCKETS = 100
BEFORE_ALL = -(2**15)  # As a `sort_priority`.
READY = Alarm.objects.filter(state=State.READY)
HEAD = ("queue", "due_at", "bucket")

Head: TypeAlias = tuple[str, datetime, int | None]


@dataclass(frozen=True)
class QueueHealth:
    """Work that waits for its lane or for a limit is not counted."""

    name: str
    due: int
    oldest_due_at: datetime | None  # None if nothing is due.
    lateness: timedelta
    workers: int  # The live ones that take this queue.
    paused_at: datetime | None = None

    @property
    def is_overdue(self) -> bool:
        return self.lateness > OVERDUE


def lateness(since: datetime, now: datetime, queue: Queue | None) -> timedelta:
    """Nothing is late while its queue is paused, and afterwards the pauses do not count."""
    if queue is not None and queue.paused_at:
        return timedelta()
    due = since.timestamp()
    paused = sum(end - max(start, due) for start, end in queue.pauses if end > due) if queue else 0
    return max(now - since - timedelta(seconds=paused), timedelta())


def measure(now: datetime, workers: list[Worker], stored: Mapping[str, Queue]) -> list[QueueHealth]:
    """Of every queue that has due work or is named anywhere, the latest first."""
    workers = [worker for worker in workers if not worker.is_isolated]
    counts: Counter[str] = Counter()
    oldest: dict[str, datetime] = {}
    # Any worker moves these to the ready queue, so there are many only if none is running.
    due = Alarm.objects.filter(state=State.SLEEPING, due_at__lte=now).order_by("due_at")
    sleeping = ((name, 1, at) for name, at in due.values_list("queue", "due_at")[:MOST_COUNTED])
    for name, count, due_at in (*_ready(workers), *sleeping, *_left_in_buckets(now)):
        counts[name] += count
        oldest[name] = min(due_at, oldest.get(name, due_at))
    served = {name for worker in workers for name in worker.queues}
    queues = [
        QueueHealth(
            name=name,
            due=min(counts[name], MOST_COUNTED),
            oldest_due_at=oldest.get(name),
            lateness=lateness(oldest.get(name, now), now, stored.get(name)),
            workers=_count_taking(name, workers),
            paused_at=stored[name].paused_at if name in stored else None,
        )
        for name in {*oldest, *served, *_in_the_code(), *(n for n in stored if stored[n].paused_at)}
    ]
    return sorted(queues, key=lambda queue: (-queue.lateness, queue.name))


def _in_the_code() -> set[str]:
    names = {"default", *(cls.queue_name for cls in registry.agents)}
    return names | {cls.queue_name for cls in workflow_classes} | startup.queue_names()


def _count_taking(queue: str, workers: list[Worker]) -> int:
    return sum(not worker.queues or queue in worker.queues for worker in workers)


def _ready(workers: list[Worker]) -> list[tuple[str, int, datetime]]:
    front = list(READY.order_by("long_lived", *READY_ORDER).values_list(*HEAD)[:SAMPLE])
    if len(front) < SAMPLE:
        return [(name, 1, since) for name, since in _ready_since(front, workers)]
    heads = _ready_since(list(_heads({front[0][0], *_queue_names()})), workers)
    oldest = dict(sorted(heads, reverse=True))
    return [(name, bounded_count(READY.filter(queue=name)), oldest[name]) for name in oldest]


def _ready_since(heads: list[Head], workers: list[Worker]) -> list[tuple[str, datetime]]:
    """Work that a limit has just let go keeps its old due time, and is late only from then.

    Other queues can keep a bucket active, so that excuses no queue which has no worker.
    """
    active_at: dict[int | None, datetime] = {}
    for ids in chunks(list({bucket for *_, bucket in heads if bucket is not None})):
        active_at.update(Bucket.objects.filter(pk__in=ids).values_list("pk", "active_at"))
    return [
        (name, max(at, active_at.get(bucket, at)) if _count_taking(name, workers) else at)
        for name, at, bucket in heads
    ]


def _left_in_buckets(now: datetime) -> list[tuple[str, int, datetime]]:
    """The first that waits in each bucket which a worker should have looked at by now."""
    due = Bucket.objects.filter(wakes_at__lte=now).order_by("wakes_at")
    if not (times := dict(due.values_list("pk", "wakes_at")[:MOST_BUCKETS])):
        return []
    firsts = limit_store.first_waiting.for_each([(pk, "") for pk in times], 1)
    return [(queue, 1, times[bucket]) for bucket, queue, *_ in firsts]


def _queue_names() -> list[str]:
    """One index lookup per name."""
    in_order = READY.order_by("queue").values_list("queue", flat=True)
    names = list(in_order[:1])
    while 0 < len(names) < MOST_QUEUES and (more := in_order.filter(queue__gt=names[-1])[:1]):
        names += more
    return names


def _heads(names: Collection[str]) -> Iterator[Head]:
    """The earliest at each priority of each queue, since the index sorts by priority first."""
    cursors = [(name, [kind], BEFORE_ALL) for name in names for kind in (False, True)]
    while cursors:
        rows = [
            row for some in chunks(cursors, 100) for row in store.next_priority.for_each(some, 1)
        ]
        yield from (row[2:] for row in rows)
        cursors = [(name, [kind], priority) for kind, priority, name, *_ in rows]
