"""The queries for claiming. Each is served by one of the indexes of `Alarm`."""

from datetime import datetime
from typing import Any

from django.db.models import Count, Exists, OuterRef, Q, QuerySet, Subquery, Sum
from django.db.models.functions import Substr

from django_agents.database.compiled.queries import Prepared
from django_agents.queue.models import IS_CLAIMED, READY_ORDER, Alarm, LaneLock, Queue, State

Alarms = QuerySet[Alarm]
Ids = QuerySet[Alarm, int]
Tuples = QuerySet[Alarm, Any]

SMALL_PAYLOAD = 16 * 1024
IN_PAUSED_QUEUE = Exists(Queue.objects.paused().filter(name=OuterRef("queue")))

# The ready queue. `long_lived__in`, since Django writes a plain test of a boolean as `NOT x`,
# which no index serves.


@Prepared
def front(runs_on: int, kinds: list[bool]) -> QuerySet[Alarm]:
    return _front(runs_on=runs_on, long_lived__in=kinds)


@Prepared
def front_of_queue(runs_on: int, kinds: list[bool], queue: str) -> QuerySet[Alarm]:
    return _front(runs_on=runs_on, long_lived__in=kinds, queue=queue)


@Prepared
def front_between(
    runs_on: int, kinds: list[bool], first: int, last: int, since: datetime
) -> Alarms:
    return _front_between(runs_on, kinds, first, last, since)


@Prepared
def front_of_queue_between(
    runs_on: int, kinds: list[bool], first: int, last: int, since: datetime, queue: str
) -> Alarms:
    return _front_between(runs_on, kinds, first, last, since).filter(queue=queue)


def _front_between(
    runs_on: int, kinds: list[bool], first: int, last: int, since: datetime
) -> Alarms:
    ready = _front(runs_on=runs_on, long_lived__in=kinds, due_at__gte=since)
    return ready.filter(sort_priority__gte=first, sort_priority__lte=last)


@Prepared
def of_owners(runs_on: int, kinds: list[bool], priority: int, after: int, before: int) -> Alarms:
    return _of_owners(runs_on, kinds, priority, after, before)


@Prepared
def of_owners_in_queues(
    runs_on: int, kinds: list[bool], priority: int, after: int, before: int, queues: list[str]
) -> Alarms:
    return _of_owners(runs_on, kinds, priority, after, before).filter(queue__in=queues)


def _of_owners(runs_on: int, kinds: list[bool], priority: int, after: int, before: int) -> Alarms:
    ready = _to_claim(state=State.READY, runs_on=runs_on, long_lived__in=kinds)
    others = ready.filter(sort_priority=priority, owner__gt=after, owner__lt=before)
    return others.order_by("owner", "due_at", "id")


def _front(**which: Any) -> QuerySet[Alarm]:
    return _to_claim(state=State.READY, **which).order_by(*READY_ORDER)


def _to_claim(**which: Any) -> QuerySet[Alarm]:
    """A large payload is left for the thread that needs it, since hundreds may be prefetched."""
    rows = Alarm.objects.filter(**which).locked(skip=True).defer("encoded_payload")
    start = Substr("encoded_payload", 1, SMALL_PAYLOAD)
    return rows.annotate(payload_start=start, in_paused_queue=IN_PAUSED_QUEUE)


def is_paused(candidate: Alarm) -> bool:
    return bool(vars(candidate)["in_paused_queue"])


def keep_small_payload(alarm: Alarm) -> None:
    if len(start := vars(alarm).pop("payload_start")) < SMALL_PAYLOAD:
        alarm.encoded_payload = start


@Prepared
def last_kind() -> Tuples:
    """The highest `runs_on` and `long_lived` of any ready alarm."""
    ready = Alarm.objects.filter(state=State.READY).order_by("-runs_on", "-long_lived")
    return ready.values_list("runs_on", "long_lived")


@Prepared
def any_ready() -> Tuples:
    ready = Alarm.objects.filter(state=State.READY).order_by("long_lived", *READY_ORDER)
    return ready.values_list("runs_on", "long_lived")


@Prepared
def first_unpaused() -> Tuples:
    """It reads past all of a paused backlog, so it is only for the test kit."""
    ready = Alarm.objects.filter(~IN_PAUSED_QUEUE, state=State.READY)
    return ready.order_by("long_lived", *READY_ORDER).values_list("runs_on", "long_lived")


@Prepared
def next_queue(after: str) -> Tuples:
    ready = Alarm.objects.filter(state=State.READY, queue__gt=after).order_by("queue")
    return ready.values_list("queue", IN_PAUSED_QUEUE)


@Prepared
def next_priority(queue: str, kinds: list[bool], after: int) -> Tuples:
    """The earliest ready alarm at a queue's next priority."""
    ready = Alarm.objects.filter(
        state=State.READY, queue=queue, long_lived__in=kinds, sort_priority__gt=after
    )
    columns = "long_lived", "sort_priority", "queue", "due_at", "bucket"
    return ready.order_by("sort_priority", "due_at").values_list(*columns)


@Prepared
def any_in_queues(queues: list[str]) -> Ids:
    ready = Alarm.objects.filter(state=State.READY, queue__in=queues)
    return ready.order_by("queue", "long_lived", *READY_ORDER).values_list("pk", flat=True)


@Prepared
def next_due(since: datetime) -> QuerySet[Alarm, datetime]:
    sleeping = Alarm.objects.filter(state=State.SLEEPING, due_at__gte=since).order_by("due_at")
    return sleeping.values_list("due_at", flat=True)


@Prepared
def come_due(since: datetime, now: datetime) -> Ids:
    due = Alarm.objects.filter(state=State.SLEEPING, due_at__gte=since, due_at__lte=now)
    return due.order_by("due_at").locked(skip=True).values_list("pk", flat=True)


# Claims.


@Prepared
def lock_claims(ids: list[int]) -> Tuples:
    rows = Alarm.objects.filter(pk__in=ids).order_by("pk").locked()
    return rows.values_list("pk", "token", "signal")


@Prepared
def holders() -> QuerySet[Alarm, Any]:
    return Alarm.objects.filter(IS_CLAIMED).values_list("worker_id", flat=True).distinct()


@Prepared
def claimed(id: int, token: int) -> QuerySet[Alarm]:
    return Alarm.objects.filter(pk__in=[id], token=token)


@Prepared
def signalled(worker_id: int) -> Tuples:
    rows = Alarm.objects.filter(worker_id=worker_id, signal__gt=0)
    return rows.values_list("pk", "token", "signal")


# Lanes.


@Prepared
def lock_lanes(ids: list[int]) -> QuerySet[LaneLock, int]:
    return LaneLock.objects.filter(pk__in=ids).order_by("pk").locked().values_list("pk", flat=True)


@Prepared
def any_in_lanes(lanes: list[int], states: list[int]) -> Ids:
    return Alarm.objects.filter(lane__in=lanes, state__in=states).values_list("pk", flat=True)


@Prepared
def due_in_lanes(lanes: list[int]) -> Tuples:
    """With a number that changes when the alarms do."""
    due = Alarm.objects.filter(lane__in=lanes, state__in=[State.READY, State.BLOCKED])
    return due.values("lane").annotate(ids=Sum("id")).values_list("lane", "ids")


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
        "lane", "lane_width", "queue", "runs_on", "owner", "sort_priority", "due_at"
    )


@Prepared
def backlog(lane: int) -> Tuples:
    blocked = Alarm.objects.filter(lane=lane, state=State.BLOCKED).order_by(*READY_ORDER)
    return blocked.values_list("lane", "type", *READY_ORDER)


@Prepared
def lock(ids: list[int]) -> QuerySet[Alarm]:
    return _to_claim(pk__in=ids)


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
