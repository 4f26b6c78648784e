"""Which schedules are failing."""

from collections import defaultdict
from dataclasses import dataclass

from django.db.models import Q

from django_agents.database.querysets import MOST_COUNTED, bounded_count
from django_agents.models import Schedule
from django_agents.queue.models import Signal, State
from django_agents.queue.store import IN_PAUSED_QUEUE

# From this many failed runs in a row, a recurring schedule "keeps failing".
TOO_MANY_FAILURES = 2
# The two parts of `ScheduleRows.failing`, each of which has an index.
STOPPED = Schedule.with_hooks.filter(state=State.FAILED)
LAST_RUN_FAILED = Schedule.with_hooks.filter(failed_runs__gt=0)


@dataclass(frozen=True)
class KeepsFailing:
    """The recurring schedules of one method or task that do, and are not paused."""

    name: str
    count: int
    failed_runs: int  # The most in a row.


def count_going_on() -> int:
    """Those whose last run failed, and that will run again."""
    return bounded_count(LAST_RUN_FAILED.exclude(state=State.FAILED))


def keep_failing() -> list[KeepsFailing]:
    rows = LAST_RUN_FAILED.exclude(state=State.PAUSED).exclude(signal=Signal.PAUSE)
    # One that has stopped gets no second run to fail.
    rows = rows.filter(Q(failed_runs__gte=TOO_MANY_FAILURES) | Q(state=State.FAILED))
    worst = rows.filter(~IN_PAUSED_QUEUE).order_by("-failed_runs")[:MOST_COUNTED]
    by_name = defaultdict(list)
    for label, callback, count in worst.values_list("agent_label", "callback", "failed_runs"):
        by_name[f"{label}.{callback}" if label else callback].append(count)
    return [KeepsFailing(name, len(counts), max(counts)) for name, counts in by_name.items()]
