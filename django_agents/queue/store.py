"""The queries for claiming. Each is served by one of the indexes of `Alarm`."""

from datetime import datetime
from typing import Any

from django.db.models import Count, OuterRef, Q, QuerySet, Subquery

from django_agents.database.compiled.queries import Prepared
from django_agents.queue.models import IS_CLAIMED, READY_ORDER, Alarm, LaneLock, State

Ids = QuerySet[Alarm, int]
Tuples = QuerySet[Alarm, Any]

# The ready queue. `long_lived__in`, since Django writes a plain test of a boolean as `NOT x`,
# which no index serves.


@Prepared
def front(kinds: list[bool]) -> QuerySet[Alarm]:
    return _front(long_lived__in=kinds)


@Prepared
def front_of_queue(kinds: list[bool], queue: str) -> QuerySet[Alarm]:
    return _front(long_lived__in=kinds, queue=queue)


def _front(**which: Any) -> QuerySet[Alarm]:
    ready = Alarm.objects.filter(state=State.READY, **which)
    return ready.order_by(*READY_ORDER).locked(skip=True)


@Prepared
def any_long_lived() -> Ids:
    ready = Alarm.objects.filter(state=State.READY, long_lived__in=[True])
    return ready.order_by(*READY_ORDER).values_list("pk", flat=True)


@Prepared
def any_ready() -> Ids:
    ready = Alarm.objects.filter(state=State.READY).order_by("long_lived", *READY_ORDER)
    return ready.values_list("pk", flat=True)


@Prepared
def any_in_queues(queues: list[str]) -> Ids:
    ready = Alarm.objects.filter(state=State.READY, queue__in=queues)
    return ready.order_by("queue", "long_lived", *READY_ORDER).values_list("pk", flat=True)


@Prepared
def next_due() -> QuerySet[Alarm, datetime]:
    sleeping = Alarm.objects.filter(state=State.SLEEPING).order_by("due_at")
    return sleeping.values_list("due_at", flat=True)


@Prepared
def come_due(now: datetime) -> Ids:
    due = Alarm.objects.filter(state=State.SLEEPING, due_at__lte=now).order_by("due_at")
    return due.locked(skip=True).values_list("pk", flat=True)


# Claims.


@Prepared
def lock_claims(ids: list[int]) -> Tuples:
    rows = Alarm.objects.filter(pk__in=ids).order_by("pk").locked()
    return rows.values_list("pk", "token", "signal")


@Prepared
def holders() -> QuerySet[Alarm, Any]:
    return Alarm.objects.filter(IS_CLAIMED).values_list("worker_id", flat=True).distinct()


# Lanes.


@Prepared
def lock_lanes(ids: list[int]) -> QuerySet[LaneLock, int]:
    return LaneLock.objects.filter(pk__in=ids).order_by("pk").locked().values_list("pk", flat=True)


@Prepared
def any_in_lanes(lanes: list[int], states: list[int]) -> Ids:
    return Alarm.objects.filter(lane__in=lanes, state__in=states).values_list("pk", flat=True)


@Prepared
def lanes_of(ids: list[int]) -> Tuples:
    """For each alarm: its lane, how many hold that, and the first that is blocked in it."""
    lane = Alarm.objects.filter(lane=OuterRef("lane"))
    holders = lane.filter(state=State.CLAIMED).values("lane").annotate(n=Count("lane_width"))
    blocked = lane.filter(state=State.BLOCKED).order_by(*READY_ORDER)
    return Alarm.objects.filter(pk__in=ids).values_list(
        "lane", Subquery(holders.values("n")), Subquery(blocked.values("pk")[:1])
    )


@Prepared
def placements(ids: list[int]) -> QuerySet[Alarm]:
    return Alarm.objects.filter(pk__in=ids).only(
        "lane", "lane_width", "queue", "sort_priority", "due_at"
    )


@Prepared
def backlog(lane: int) -> Tuples:
    blocked = Alarm.objects.filter(lane=lane, state=State.BLOCKED).order_by(*READY_ORDER)
    return blocked.values_list("lane", "type", *READY_ORDER)


@Prepared
def lock(ids: list[int]) -> QuerySet[Alarm]:
    return Alarm.objects.filter(pk__in=ids).locked(skip=True)


@Prepared
def ready_in_lane(lane: int) -> Tuples:
    ready = Alarm.objects.filter(lane=lane, state=State.READY).order_by(*READY_ORDER)
    return ready.locked(skip=True).values_list("pk", "type", "lane_width")


@Prepared
def earlier_in_lanes(lanes: list[int], sort_priority: int, due_at: datetime, id: int) -> Tuples:
    return Alarm.objects.filter(
        Q(due_at__lt=due_at) | Q(id__lt=id),
        lane__in=lanes,
        state__in=[State.SLEEPING, State.READY],
        sort_priority=sort_priority,
        due_at__lte=due_at,
    ).values_list("pk", "type")
