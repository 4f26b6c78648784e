"""Lanes: groups of alarms that run in order, under one concurrency limit across all workers.

A due alarm whose lane is full becomes BLOCKED, which takes it out of the ready queue. The
invariant, kept under the lane's lock: a lane with blocked alarms has a claimed alarm or a wake-up.
A wake-up is a placeholder row that makes a worker recheck the lane's blocked alarms. Nobody can
cancel it, so cancelling an alarm never strands those behind it, and needs no lane lock. If
the next is in another queue, the caller adds a wake-up there (`alarms.wake_other_queues`).
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from django_agents.database.compiled import statements
from django_agents.database.dialects import dialect_of
from django_agents.database.pipeline import Future
from django_agents.database.routing import connection
from django_agents.queue import alarms, store
from django_agents.queue.models import WAKE_UP, Alarm, LaneLock, State

LOCK_COUNT = 1024
BLOCK_AT_ONCE = 2500


class LaneState(NamedTuple):
    holders: int
    first_blocked_id: int | None


FREE = LaneState(0, None)


class LockedLanes:
    """Locks the lanes of some alarms, and reads their state at a cost that no backlog raises.

    Lanes come last in the lock order. Two workers can still deadlock on MariaDB, whose SKIP LOCKED
    keeps the index entry of a row that it skips locked. The loser tries again.
    """

    def __init__(self, members: Iterable[Alarm], *, of_interest: list[State]) -> None:
        self._members = {alarm.lane: alarm.id for alarm in members}
        self._lock_ids = {lane % LOCK_COUNT for lane in self._members}
        needs_locks = not dialect_of(connection()).has_one_writer
        self._locks = store.lock_lanes.ask(self._lock_ids) if needs_locks else None
        self._any = store.any_in_lanes.ask(self._members.keys(), of_interest, limit=1)

    def states(self) -> dict[int, LaneState]:
        """Nothing at all, as is usual, if no lane has an alarm in a state of interest."""
        if self._locks is not None and len(self._locks.get()) < len(self._lock_ids):
            make_locks()
            store.lock_lanes(self._lock_ids)
        elif not self._any.get():
            return {}
        rows = store.lanes_of(self._members.values())
        return {lane: LaneState(count or 0, first) for lane, count, first in rows}


def update_if_alone(alarm: Alarm, columns: dict[str, Any]) -> Future[int]:
    """Lock an alarm's lane, and update the alarm if nothing there holds it or comes before it."""
    store.lock_lanes.ask([alarm.lane % LOCK_COUNT], keeps_plan=True)
    rivals: list[tuple[Any, tuple[Any, ...]]] = [
        (store.any_in_lanes, ([alarm.lane], [State.BLOCKED, State.CLAIMED])),
        (store.earlier_in_lanes, ([alarm.lane], *alarm.place)),
    ]
    return statements.update_unless(Alarm, alarm.locator, columns, rivals)


def make_locks() -> None:
    """Best done before any is held, as rival inserts can deadlock on MySQL."""
    if LaneLock.objects.count() < LOCK_COUNT:
        locks = [LaneLock(pk=pk) for pk in range(LOCK_COUNT)]
        LaneLock.objects.bulk_create(locks, ignore_conflicts=True)


def wake_after(leaving: Sequence[Alarm]) -> None:
    """Add a wake-up for each lane with blocked alarms in which these claims are about to end."""
    leaving = [alarm for alarm in leaving if alarm.lane_width is not None]
    if not leaving:
        return
    states = LockedLanes(leaving, of_interest=[State.BLOCKED]).states()
    if not states:
        return
    freed = Counter(alarm.lane for alarm in leaving)
    member = {alarm.lane: alarm for alarm in leaving}
    waiting = {
        state.first_blocked_id: member[lane]
        for lane, state in states.items()
        if state.first_blocked_id and state.holders - freed[lane] < (member[lane].lane_width or 1)
    }
    if waiting:
        # The next alarm lends the wake-up its queue and priority, unless it was just cancelled.
        known = {alarm.id: alarm for alarm in store.placements(waiting.keys())}
        alarms.add_all([alarms.wake_up_for(known.get(pk, one)) for pk, one in waiting.items()])


def by_lane(members: Iterable[Alarm]) -> dict[int, list[Alarm]]:
    lanes = defaultdict(list)
    for alarm in members:
        lanes[alarm.lane].append(alarm)
    return lanes


def block_the_rest(lanes: Iterable[int]) -> None:
    """Block all the ready alarms of full lanes at once, so that others get to the front."""
    for lane in lanes:
        ready = store.ready_in_lane(lane, limit=BLOCK_AT_ONCE)
        block([pk for pk, kind, width in ready if kind != WAKE_UP and width is not None])


def block(ids: Collection[int]) -> None:
    statements.update(Alarm, ids, {"state": State.BLOCKED})
