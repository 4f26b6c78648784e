"""The gauges of the view, which are read from the database at each scrape."""

from collections.abc import Iterable, Iterator, Mapping

from django.db.models import Min
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from django_agents import health
from django_agents.core import registry
from django_agents.core.names import printable
from django_agents.database.querysets import MOST_COUNTED, bounded_count
from django_agents.health import limits
from django_agents.models import Approval


class StateCollector(Collector):
    def collect(self) -> Iterable[Metric]:
        now = health.snapshot()
        for part in (_workers, _queues, _instances, _failures, _limits, _approvals):
            yield from part(now)


def _workers(now: health.Snapshot) -> Iterator[Metric]:
    live = sum(not worker.is_isolated for worker in now.workers)
    yield _gauge("workers", "Worker processes with a heartbeat.", live)
    yield _gauge("running_jobs", "Jobs that live workers hold.", now.running)
    yield _gauge("orphaned_jobs", "Jobs that dead workers still hold.", now.orphaned)
    put_off = sum(work.count for work in now.put_off)
    yield _gauge("put_off_jobs", "Jobs that workers cannot run, such as unknown ones.", put_off)


def _queues(now: health.Snapshot) -> Iterator[Metric]:
    queues = now.all_queues
    yield _gauges(
        "queue_due_jobs",
        "Jobs that are due, and wait for a worker.",
        "queue",
        {queue.name: queue.due for queue in queues},
    )
    yield _gauges(
        "queue_lateness_seconds",
        "How long the oldest due job has waited. 0 while the queue is paused.",
        "queue",
        {queue.name: queue.lateness.total_seconds() for queue in queues},
    )
    yield _gauges(
        "queue_workers",
        "Live workers that take the queue.",
        "queue",
        {queue.name: queue.workers for queue in queues},
    )
    yield _gauges(
        "queue_paused",
        "1 if the queue is paused.",
        "queue",
        {queue.name: queue.paused_at is not None for queue in queues},
    )


def _instances(now: health.Snapshot) -> Iterator[Metric]:
    seconds = dict.fromkeys(registry.agents.labels(), 0.0)
    for instance in reversed(now.instances):
        seconds[instance.address.label] = instance.lateness.total_seconds()
    yield _gauges(
        "instance_lateness_seconds",
        "How long a callback of the most delayed instance has waited for earlier ones.",
        "agent",
        seconds,
    )


def _failures(now: health.Snapshot) -> Iterator[Metric]:
    yield _gauges(
        "recently_errored_jobs",
        "Runs, fibers and tasks that have errored in the last day.",
        "kind",
        {"workflow": now.errored_runs, "fiber": now.errored_fibers, "task": now.errored_tasks},
    )
    yield _gauge(
        "failed_schedules",
        "Schedules and hooks that have failed, or whose last run has.",
        now.failing_schedules,
    )
    yield _gauges(
        "repeatedly_failing_schedules",
        "Recurring schedules that keep failing, and are not paused.",
        "name",
        {failing.name: failing.count for failing in now.keep_failing},
    )


def _limits(now: health.Snapshot) -> Iterator[Metric]:
    names, waiting, running = limits.names(), limits.waiting_by_name(), limits.running_by_name()
    yield _gauges(
        "limit_waiting_jobs",
        "Jobs and steps that wait for the limit, under all its keys.",
        "limit",
        {name: waiting[name] for name in names},
    )
    yield _gauges(
        "limit_running_attempts",
        "Attempts that run under the limit, under all its keys.",
        "limit",
        {name: running[name] for name in names},
    )


def _approvals(now: health.Snapshot) -> Iterator[Metric]:
    yield _gauge("pending_approvals", "Requests that can be decided.", now.pending_approvals)
    overdue = Approval.all_tenants.filter(status="pending", expires_at__lte=now.taken_at)
    yield _gauge(
        "overdue_approvals",
        "Requests past their timeout, whose runs have not yet acted on that.",
        bounded_count(overdue),
    )
    pending = Approval.all_tenants.pending().values("created_at")[:MOST_COUNTED]
    oldest = pending.aggregate(at=Min("created_at"))["at"] or now.taken_at
    yield _gauge(
        "oldest_pending_approval_age_seconds",
        "How long the oldest pending request has waited.",
        max((now.taken_at - oldest).total_seconds(), 0),
    )


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"django_agents_{name}", meaning, value=value)


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"django_agents_{name}", meaning, labels=[label])
    # Escaping could make two names alike, and Prometheus refuses a series that comes twice.
    for text, value in sorted({printable(key): value for key, value in values.items()}.items()):
        family.add_metric([text], float(value))
    return family
