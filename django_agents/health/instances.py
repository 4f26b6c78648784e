"""Which agent instances are behind: their callbacks are due, and wait for earlier ones.

No index holds all blocked alarms. But a lane that has any also has a claim or a wake-up
(see `queue/lanes.py`), and those are few.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db.models import OuterRef, QuerySet, Subquery

from django_agents.core.address import Address
from django_agents.database.querysets import MOST_COUNTED, bounded_count, chunks
from django_agents.health.queues import OVERDUE, READY, SAMPLE, QueueHealth, lateness
from django_agents.models import Queue
from django_agents.queue.admission import RECHECK_DELAY
from django_agents.queue.models import IS_CLAIMED, READY_ORDER, WAKE_UP, Alarm, State

# How many lanes are read again, because their first callback began between two queries.
MOST_MOVED_ON = 20
HOLDERS = Alarm.objects.filter(IS_CLAIMED, lane_width__isnull=False).exclude(agent_label="")
BLOCKED = Alarm.objects.filter(state=State.BLOCKED)
IN_ITS_LANE = BLOCKED.filter(lane=OuterRef("lane")).order_by(*READY_ORDER).values("pk")


@dataclass(frozen=True)
class InstanceHealth:
    address: Address
    lateness: timedelta  # Of the callback that has waited longest.

    @property
    def is_overdue(self) -> bool:
        return self.lateness > OVERDUE

    def count_waiting(self) -> int:
        return bounded_count(BLOCKED.filter(lane=self.address.lane))


def measure(
    now: datetime, queues: list[QueueHealth], stored: Mapping[str, Queue]
) -> list[InstanceHealth]:
    """The latest first."""
    # A busy lane goes back and forth between the two, and could slip through a single look.
    firsts = _first_blocked(HOLDERS)
    for ids in chunks(_wake_ups(now, queues)):
        firsts |= _first_blocked(Alarm.objects.filter(pk__in=ids))
    firsts |= _first_blocked(HOLDERS)
    behind: dict[Address, timedelta] = {}
    for lane, label, name, queue, due_at, woken_at in _heads(firsts):
        address = Address(label, name)
        # A run has a lane of its own. And work that a limit has held is late only from then.
        if lane == address.lane:
            late = lateness(max(due_at, woken_at or due_at), now, stored.get(queue))
            behind[address] = max(late, behind.get(address, late))
    instances = [InstanceHealth(address, late) for address, late in behind.items() if late]
    return sorted(instances, key=lambda instance: (-instance.lateness, instance.address))


def _first_blocked(members: QuerySet[Alarm]) -> dict[int, int]:
    """By lane, for the lanes of these alarms that have any."""
    rows = members.values_list("lane", Subquery(IN_ITS_LANE[:1]))[:MOST_COUNTED]
    return {lane: first for lane, first in rows if first is not None}


def _wake_ups(now: datetime, queues: list[QueueHealth]) -> list[int]:
    """One that is far back in its queue is missed, but then the queue itself is behind."""
    soon = Alarm.objects.filter(state=State.SLEEPING, due_at__lte=now + RECHECK_DELAY)
    windows = [soon.order_by("due_at")[:SAMPLE]]
    if sum(queue.due for queue in queues) < SAMPLE:
        windows.append(READY.order_by("long_lived", *READY_ORDER)[:SAMPLE])
    else:
        names = [queue.name for queue in queues if queue.due and queue.paused_at is None]
        for name in names:
            ready = READY.filter(queue=name).order_by("long_lived", *READY_ORDER)
            windows.append(ready[: min(SAMPLE, MOST_COUNTED // len(names))])
    return [
        pk for rows in windows for pk, type in rows.values_list("pk", "type") if type == WAKE_UP
    ]


def _heads(firsts: dict[int, int]) -> Iterator[list[Any]]:
    """The earliest at each priority of those lanes, since the index sorts by priority first."""
    following = Subquery(IN_ITS_LANE.filter(sort_priority__gt=OuterRef("sort_priority"))[:1])
    columns = "lane", "agent_label", "agent_name", "queue", "due_at", "claimed_at"
    heads = Alarm.objects.values_list("state", following, *columns)

    def still_blocked(ids: list[int]) -> list[tuple[Any, ...]]:
        rows = (row for some in chunks(ids) for row in heads.filter(pk__in=some))
        return [row for row in rows if row[0] == State.BLOCKED]

    rows = still_blocked(list(firsts.values()))
    for lane in list(firsts.keys() - {row[2] for row in rows})[:MOST_MOVED_ON]:
        rows += heads.filter(lane=lane, state=State.BLOCKED).order_by(*READY_ORDER)[:1]
    while rows:
        yield from (head for _, _, *head in rows)
        rows = still_blocked([row[1] for row in rows if row[1] is not None])
