"""Lanes: alarms that take turns, in order, across all workers.

A due alarm whose lane is full becomes BLOCKED, which takes it out of the line that workers poll.
The invariant, kept under the lane's lock: a lane with blocked alarms has a claimed alarm or a
*turn*. A turn is a place in the line for the lane as a whole. Nobody can cancel it, so cancelling
an alarm never strands those behind it, and needs no lane lock.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from django.db.models import Count, OuterRef, Subquery

from django_agents.database.dialects import dialect_of
from django_agents.database.routing import connection
from django_agents.engine import alarms
from django_agents.models import LaneLock
from django_agents.models.alarm import LINE_ORDER, Alarm, Stage

TURN = "turn"
LOCK_COUNT = 1024


class LaneState(NamedTuple):
    holders: int
    first_blocked_id: int | None


def lock(lanes: Iterable[int]) -> None:
    """Lock lanes. Whoever holds these waits for no other lock."""
    if dialect_of(connection()).has_one_writer:
        return
    ids = {lane % LOCK_COUNT for lane in lanes}
    rows = LaneLock.objects.filter(pk__in=ids).order_by("pk").locked()
    if len(rows.values_list("pk")) < len(ids):
        missing = [LaneLock(pk=pk) for pk in range(LOCK_COUNT)]
        LaneLock.objects.bulk_create(missing, ignore_conflicts=True)
        list(rows.values_list("pk"))


def survey(members: Iterable[Alarm]) -> dict[int, LaneState]:
    """The state of each member's lane, at a cost that does not grow with its backlog."""
    lane = Alarm.objects.filter(lane=OuterRef("lane"))
    holders = lane.filter(stage=Stage.CLAIMED).values("lane").annotate(n=Count("lane_width"))
    blocked = lane.filter(stage=Stage.BLOCKED).order_by(*LINE_ORDER)
    one_of_each = {alarm.lane: alarm.pk for alarm in members}.values()
    rows = Alarm.objects.filter(pk__in=one_of_each).values_list(
        "lane", Subquery(holders.values("n")), Subquery(blocked.values("pk")[:1])
    )
    return {lane: LaneState(count or 0, first) for lane, count, first in rows}


def turn_for(alarm: Alarm, at: datetime | None = None) -> Alarm:
    """A turn at the back of the line, for the lane in which `alarm` is next."""
    return Alarm(
        type=TURN,
        lane=alarm.lane,
        lane_width=alarm.lane_width,
        queue=alarm.queue,
        rank=alarm.rank,
        **alarms.new(at),
    )


def pass_on(leaving: Sequence[Alarm]) -> None:
    """Give a turn to each lane in which these claimed alarms are about to make room."""
    leaving = [alarm for alarm in leaving if alarm.lane_width is not None]
    if not leaving:
        return
    lock(alarm.lane for alarm in leaving)
    freed = Counter(alarm.lane for alarm in leaving)
    member = {alarm.lane: alarm for alarm in leaving}
    waiting = {
        state.first_blocked_id: member[lane]
        for lane, state in survey(leaving).items()
        if state.first_blocked_id and state.holders - freed[lane] < (member[lane].lane_width or 1)
    }
    if waiting:
        # The next alarm lends the turn its queue and priority, unless it was just cancelled.
        known = Alarm.objects.only("lane", "lane_width", "queue", "rank").in_bulk(list(waiting))
        alarms.add_all([turn_for(known.get(pk, leaver)) for pk, leaver in waiting.items()])


def by_lane(members: Iterable[Alarm]) -> dict[int, list[Alarm]]:
    lanes = defaultdict(list)
    for alarm in members:
        lanes[alarm.lane].append(alarm)
    return lanes


def block_the_rest(lanes: Collection[int], most: int = 2000) -> None:
    """Take a burst for full lanes out of the line in one go, so that others get to the front."""
    if not lanes:
        return
    in_line = Alarm.objects.filter(lane__in=lanes, stage=Stage.READY, lane_width__isnull=False)
    block(list(in_line.exclude(type=TURN).locked(skip=True).values_list("pk", flat=True)[:most]))


def block(ids: Sequence[int]) -> None:
    for chunk in alarms.chunks(ids):
        Alarm.objects.filter(pk__in=chunk).update(stage=Stage.BLOCKED)
