"""Decides how long each thing is kept, and so which rules a sweep follows."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import chain

from django.db.models import Q

from django_agents.core.conf import conf
from django_agents.core.options import STATUSES, Periods, read_periods
from django_agents.database.clock import clock
from django_agents.queue.models import State, Worker
from django_agents.retention import rules
from django_agents.retention.rules import Rule
from django_agents.workflows import workflow_classes
from django_agents.workflows.models import WorkflowRun

DEAD_WORKERS = timedelta(minutes=30)
UNUSED_INSTANCES = timedelta(days=7)
UNUSED_KEY_LOCKS = timedelta(minutes=30)
ADMIN_RECORDS = timedelta(days=7)
# What fibers and tasks call each status of the policy.
OWN_STATUSES = {"complete": "complete", "errored": "errored", "terminated": "cancelled"}

DECLARATION = "retention:"


def overrides() -> dict[str, Periods]:
    """The `retention` of each workflow in this process's code that has one."""
    found = {
        cls._label: read_periods(cls.retention, f"{cls.__name__}.retention")
        for cls in workflow_classes
    }
    return {label: periods for label, periods in found.items() if periods}


def declarations() -> list[str]:
    return [DECLARATION + label for label in overrides()]


def known_only_elsewhere() -> set[str]:
    """Workflows whose own `retention` only other workers know, as in a rolling deploy."""
    items = chain(*Worker.objects.values_list("declares", flat=True))
    declared = {item.removeprefix(DECLARATION) for item in items if item.startswith(DECLARATION)}
    return {label for label in declared if workflow_classes.find(label) is None}


def shortest_period() -> timedelta:
    policies = [conf.retention, *overrides().values()]
    periods = [period for own in policies for period in own.values() if period is not None]
    return min(periods, default=timedelta.max)


def automatic(now: datetime | None = None, statuses: list[str] | None = None) -> list[Rule]:
    """The project's policy: for every table, or for finished work in `statuses` alone."""
    now, periods = now or clock.now(), conf.retention
    work = finished_work(now, statuses or STATUSES, periods, overrides())
    if statuses:
        return work
    found: list[Rule] = [
        rules.LiveUpdates(),
        rules.DeadWorkers(now - DEAD_WORKERS),
        *work,
        rules.UnusedInstances(now - UNUSED_INSTANCES, has_state__in=[False], encoded_state=None),
        rules.KeyLocks(now - UNUSED_KEY_LOCKS),
        rules.Operations(now - ADMIN_RECORDS),
        rules.Receipts(now - ADMIN_RECORDS),
    ]
    if (period := periods["approvals"]) is not None:
        found.append(rules.Approvals(now - period, run=None))
    return found


def finished_work(
    now: datetime, statuses: list[str], periods: Periods, own: dict[str, Periods]
) -> list[Rule]:
    """The rules for runs, fibers, tasks and ended schedules. `own` has workflows' periods."""
    own = own | {label: dict.fromkeys(STATUSES) for label in known_only_elsewhere()}
    found: list[Rule] = []
    leaving_parents, staying_hooks = Q(pk__in=[]), Q()
    # Failed hooks go first, which frees the work that they are about.
    if "errored" in statuses and (period := periods["errored"]) is not None:
        found.append(rules.FailedAlarms(now - period, state=State.FAILED))
        staying_hooks = Q(due_at__gt=now - period)
    # Then errored runs, which frees their children.
    for status in sorted(statuses, key=lambda status: status != "errored"):
        cutoffs = {
            label: now - period
            for label, oldest in _oldest_by_class(status)
            if (period := own.get(label, {}).get(status, periods[status])) is not None
            and oldest <= now - period
        }
        if status == "errored":
            for label, cutoff in cutoffs.items():
                leaving_parents |= Q(parent__workflow=label, parent__finished_at__lte=cutoff)
        for label, cutoff in cutoffs.items():
            which = {"status": status, "workflow": label}
            found.append(rules.Runs(cutoff, staying_hooks, leaving_parents, **which))
        if (period := periods[status]) is not None:
            found.append(rules.Fibers(now - period, staying_hooks, status=OWN_STATUSES[status]))
            found.append(rules.Tasks(now - period, status=OWN_STATUSES[status]))
            if status == "terminated":
                found.append(rules.Fibers(now - period, staying_hooks, status="expired"))
                found.append(rules.ExpiredAlarms(now - period, state=State.EXPIRED))
    return found


def _oldest_by_class(status: str) -> Iterator[tuple[str, datetime]]:
    """One index lookup per class, so that runs which are kept cost nothing."""
    runs = WorkflowRun.objects.filter(status=status, finished_at__isnull=False)
    heads = runs.order_by("workflow", "finished_at").values_list("workflow", "finished_at")
    head = heads.first()
    while head is not None and head[1] is not None:
        yield head[0], head[1]
        head = heads.filter(workflow__gt=head[0]).first()
