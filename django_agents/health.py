"""The health of the workers and queues. No query here gets slower as history grows."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TypeAlias

from django_agents.database.clock import clock
from django_agents.database.querysets import MOST_COUNTED, bounded_count, chunks
from django_agents.execution.handler import describe
from django_agents.models import Approval, Bucket, Fiber, TaskRecord, Worker, WorkflowRun
from django_agents.queue.limits import store as limit_store
from django_agents.queue.models import IS_CLAIMED, READY_ORDER, Alarm, State
from django_agents.queue.writes import PutOff

OVERDUE = timedelta(minutes=5)
RECENT = timedelta(days=1)
# How many ready alarms are read at once. With more, each queue is queried separately.
SAMPLE = 1_000
MOST_QUEUES = 100
MOST_CAUSES = 20
MOST_BUCKETS = 100
READY = Alarm.objects.filter(state=State.READY)
HEAD = ("queue", "due_at", "bucket")

Head: TypeAlias = tuple[str, datetime, int | None]


@dataclass(frozen=True)
class QueueHealth:
    """A queue with due work. Work that waits for its lane or for a limit is not counted."""

    name: str
    due: int
    oldest_due_at: datetime
    lateness: timedelta
    workers: int  # The live ones that take this queue.

    @property
    def is_overdue(self) -> bool:
        return self.lateness > OVERDUE


@dataclass(frozen=True)
class PutOffWork:
    """Work that the workers had to postpone, grouped by cause."""

    because: str
    count: int
    example: str


@dataclass(frozen=True)
class Snapshot:
    """A count that equals `MOST_COUNTED` means that many or more."""

    taken_at: datetime
    workers: list[Worker]  # The live ones.
    running: int
    queues: list[QueueHealth]  # The most overdue first.
    put_off: list[PutOffWork]
    waiting_for_limits: int
    errored_runs: int  # In the last day.
    errored_fibers: int  # In the last day.
    errored_tasks: int  # In the last day.
    failed_schedules: int  # With hooks; all that are still kept.
    pending_approvals: int


def snapshot() -> Snapshot:
    now = clock.now()
    workers = list(Worker.objects.alive(now).order_by("started_at"))
    return Snapshot(
        taken_at=now,
        workers=workers,
        running=bounded_count(Alarm.objects.filter(IS_CLAIMED)),
        queues=_queues(now, [worker for worker in workers if not worker.is_isolated]),
        put_off=_put_off(now),
        waiting_for_limits=_count_limited(),
        errored_runs=count_ended(WorkflowRun, "errored", finished_at__gte=now - RECENT),
        errored_fibers=count_ended(Fiber, "errored", finished_at__gte=now - RECENT),
        errored_tasks=count_ended(TaskRecord, "errored", finished_at__gte=now - RECENT),
        failed_schedules=bounded_count(Alarm.objects.filter(state=State.FAILED)),
        pending_approvals=bounded_count(Approval.objects.pending()),
    )


def count_ended(
    model: type[WorkflowRun | Fiber | TaskRecord],
    status: str,
    most: int = MOST_COUNTED,
    /,
    **within: datetime,
) -> int:
    """Ordered, or the database may read all the older rows on its way to the limit."""
    rows = model.objects.filter(status=status, **within).order_by("finished_at")
    return rows.values("finished_at")[:most].count()


def _queues(now: datetime, workers: list[Worker]) -> list[QueueHealth]:
    counts: Counter[str] = Counter()
    oldest: dict[str, datetime] = {}
    # Any worker moves these to the ready queue, so there are many only if none is running.
    due = Alarm.objects.filter(state=State.SLEEPING, due_at__lte=now).order_by("due_at")
    sleeping = ((name, 1, at) for name, at in due.values_list("queue", "due_at")[:MOST_COUNTED])
    for name, count, due_at in (*_ready(workers), *sleeping, *_left_in_buckets(now)):
        counts[name] += count
        oldest[name] = min(due_at, oldest.get(name, due_at))
    return [
        QueueHealth(
            name=name,
            due=min(counts[name], MOST_COUNTED),
            oldest_due_at=due_at,
            lateness=max(now - due_at, timedelta()),
            workers=_count_taking(name, workers),
        )
        for name, due_at in sorted(oldest.items(), key=lambda item: item[1])
    ]


def _count_taking(queue: str, workers: list[Worker]) -> int:
    return sum(not worker.queues or queue in worker.queues for worker in workers)


def _ready(workers: list[Worker]) -> list[tuple[str, int, datetime]]:
    front = list(READY.order_by("long_lived", *READY_ORDER).values_list(*HEAD)[:SAMPLE])
    if len(front) < SAMPLE:
        return [(name, 1, since) for name, since in _ready_since(front, workers)]
    return [
        (name, bounded_count(READY.filter(queue=name)), min(since for _, since in heads))
        for name in dict.fromkeys([front[0][0], *_queue_names()])
        if (heads := _ready_since(list(_heads(name)), workers))
    ]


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


def _count_limited() -> int:
    """Ordered, to hold the database to `agents_alarm_of_bucket`."""
    waiting = Alarm.objects.filter(bucket__isnull=False, state=State.LIMITED).order_by("bucket")
    return waiting.values("bucket")[:MOST_COUNTED].count()


def _queue_names() -> list[str]:
    """One index lookup per name."""
    in_order = READY.order_by("queue").values_list("queue", flat=True)
    names = list(in_order[:1])
    while 0 < len(names) < MOST_QUEUES and (more := in_order.filter(queue__gt=names[-1])[:1]):
        names += more
    return names


def _heads(queue: str) -> Iterator[Head]:
    """The earliest at each priority, since the index sorts by priority first."""
    for long_lived in (False, True):
        ready = READY.filter(queue=queue, long_lived__in=[long_lived])
        heads = ready.order_by("sort_priority", "due_at").values_list("sort_priority", *HEAD)
        head = heads.first()
        while head is not None:
            yield head[1:]
            head = heads.filter(sort_priority__gt=head[0]).first()


def _put_off(now: datetime) -> list[PutOffWork]:
    """Such work is never far from due, so only the near future is read."""
    counts: Counter[str] = Counter()
    examples: dict[str, int] = {}
    near = Alarm.objects.filter(state=State.SLEEPING, due_at__lte=now + PutOff.LONGEST)
    for window in (near.order_by("due_at"), READY.order_by("long_lived", *READY_ORDER)):
        for pk, because in window.values_list("pk", "put_off_because")[:MOST_COUNTED]:
            if because:
                counts[because] += 1
                examples.setdefault(because, pk)
    causes = counts.most_common(MOST_CAUSES)
    ids = [examples[because] for because, _ in causes]
    alarms = Alarm.objects.defer("encoded_payload").in_bulk(ids)
    return [
        PutOffWork(because, min(count, MOST_COUNTED), describe(alarm))
        for because, count in causes
        if (alarm := alarms.get(examples[because])) is not None
    ]
