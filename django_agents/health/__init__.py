"""The health of the workers and queues. No query here gets slower as history grows."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Count

from django_agents.database.clock import clock
from django_agents.database.querysets import MOST_COUNTED, bounded_count
from django_agents.execution.handler import describe
from django_agents.health import instances, limits, queues, schedules
from django_agents.health.instances import InstanceHealth
from django_agents.health.queues import READY, QueueHealth
from django_agents.health.schedules import KeepsFailing
from django_agents.models import Approval, Fiber, Queue, TaskRecord, Worker, WorkflowRun
from django_agents.queue.models import IS_CLAIMED, READY_ORDER, Alarm, State
from django_agents.queue.writes import PutOff

RECENT = timedelta(days=1)
MOST_CAUSES = 20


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
    orphaned: int  # Claimed by a worker that has died, and not yet released by another.
    all_queues: list[QueueHealth]  # The latest first.
    instances: list[InstanceHealth]  # Those that are behind, the latest first.
    put_off: list[PutOffWork]
    waiting_for_limits: int
    errored_runs: int  # In the last day.
    errored_fibers: int  # In the last day.
    errored_tasks: int  # In the last day.
    failed_schedules: int  # Those that have stopped, with hooks; all that are still kept.
    failing_schedules: int  # Those, and the recurring ones whose last run failed.
    keep_failing: list[KeepsFailing]
    pending_approvals: int

    @property
    def queues(self) -> list[QueueHealth]:
        """Those with due work."""
        return [queue for queue in self.all_queues if queue.due]

    @property
    def paused_queues(self) -> list[QueueHealth]:
        return [queue for queue in self.all_queues if queue.paused_at is not None]


def snapshot() -> Snapshot:
    now = clock.now()
    # Before the workers, each of which is alive before it claims.
    claims = dict(Alarm.objects.filter(IS_CLAIMED).values_list("worker_id").annotate(n=Count("*")))
    workers = _live_workers(now)
    running = sum(claims.get(worker.pk, 0) for worker in workers)
    stored = _stored_queues()
    all_queues = queues.measure(now, workers, stored)
    stopped = bounded_count(Alarm.objects.filter(state=State.FAILED))
    return Snapshot(
        taken_at=now,
        workers=workers,
        running=min(running, MOST_COUNTED),
        orphaned=min(sum(claims.values()) - running, MOST_COUNTED),
        all_queues=all_queues,
        instances=instances.measure(now, all_queues, stored),
        put_off=_put_off(now),
        waiting_for_limits=limits.count_waiting(),
        errored_runs=count_ended(WorkflowRun, "errored", finished_at__gte=now - RECENT),
        errored_fibers=count_ended(Fiber, "errored", finished_at__gte=now - RECENT),
        errored_tasks=count_ended(TaskRecord, "errored", finished_at__gte=now - RECENT),
        failed_schedules=stopped,
        failing_schedules=min(stopped + schedules.count_going_on(), MOST_COUNTED),
        keep_failing=schedules.keep_failing(),
        pending_approvals=bounded_count(Approval.all_tenants.pending()),
    )


def of_queues() -> list[QueueHealth]:
    """As `Snapshot.all_queues`, without the rest."""
    now = clock.now()
    return queues.measure(now, _live_workers(now), _stored_queues())


def _live_workers(now: datetime) -> list[Worker]:
    return list(Worker.objects.alive(now).order_by("started_at"))


def _stored_queues() -> dict[str, Queue]:
    return {queue.name: queue for queue in Queue.objects.all()}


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
