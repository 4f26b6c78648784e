"""The ready queue: the alarms that are due, by priority and time, and claiming a batch of them."""

import secrets
import sys
from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from django_agents.core.moments import EARLIEST
from django_agents.database.clock import clock
from django_agents.database.compiled import statements
from django_agents.database.compiled.queries import Prepared
from django_agents.database.dialects import dialect_of
from django_agents.database.routing import connection
from django_agents.database.transactions import worker_transaction
from django_agents.queue import pauses, store
from django_agents.queue.admission import RECHECK_DELAY, admit
from django_agents.queue.dead_rows import Bookmark, Pace, just_before
from django_agents.queue.fairness import Rotation
from django_agents.queue.lanes import update_if_alone
from django_agents.queue.limits import buckets
from django_agents.queue.limits import store as limit_store
from django_agents.queue.models import WAKE_UP, Alarm, RunsOn, State

PROMOTE_AT_ONCE = 500
NO_KIND, ANY_KIND = (-1, False), (max(RunsOn), True)


class Capacity(NamedTuple):
    """How much one of a worker's executors can take."""

    short: int
    long_lived: int
    chain_length: int = 1
    runs_on: RunsOn = RunsOn.THREAD
    in_all: int = sys.maxsize


class ClaimedBatch(NamedTuple):
    """`chains` is empty, though the queue has moved, if all lanes were full or a pause was met."""

    chains: list[list[Alarm]]
    has_moved: bool
    more_short: bool
    more_long_lived: bool
    last_runs_on: int  # No executor after this one has ready work.


class ReadyQueue:
    """As a worker of `queues` sees it. No queues means all of them.

    Each candidate says whether its queue is paused, so a pause takes no statement to notice. For
    as long as a paused queue has ready work, the others are read one by one, as for `queues`.
    """

    def __init__(self, queues: Collection[str] = (), *, in_real_time: bool = False) -> None:
        """Only `in_real_time`, as in a worker, does it take turns and skip dead rows."""
        self.queues = queues
        self._rotations = (
            defaultdict[tuple[int, bool], Rotation](Rotation) if in_real_time else None
        )
        self._bookmarks = defaultdict[tuple[int, bool], Bookmark](
            lambda: Bookmark(Pace(is_on=in_real_time))
        )
        self._sleepers, self._asleep_since = Pace(is_on=in_real_time), EARLIEST
        self._has_turned = False  # In the current claim.
        self._pauses: dict[str, bool] = {}  # By queue with ready work. Empty unless one is paused.

    def next_due(self) -> datetime | None:
        """When the next sleeping alarm or bucket is due, in any queue: whoever is awake acts."""
        with self._sleepers.reading() as is_full:
            first = store.next_due(EARLIEST if is_full else self._asleep_since, limit=1)
        self._asleep_since = just_before(first)
        return min(first + limit_store.next_due(limit=1), default=None)

    @property
    def skips_dead_rows(self) -> bool:
        """If so, a claim is quicker than a look, and one that finds nothing proves nothing."""
        return any(bookmark.pace.is_slow for bookmark in self._bookmarks.values())

    def promote(self) -> int:
        """Mark sleeping alarms that are due as ready. The queue's index holds no future ones."""
        with worker_transaction():
            bucket_due = limit_store.next_due.ask(limit=1)
            since = self._asleep_since if self._sleepers.is_slow else EARLIEST
            ids = store.come_due(since, clock.now(), limit=PROMOTE_AT_ONCE)
            statements.update(Alarm, ids, {"state": State.READY})
        has_buckets = any(at <= clock.now() for at in bucket_due.get())
        return len(ids) + (buckets.wake_due() if has_buckets else 0)

    def has_work(self) -> bool:
        """Look without locking anything."""
        if self._has_paused_work():
            return bool(self._to_read)
        if self.queues:
            return bool(store.any_in_queues(self.queues, limit=1))
        return bool(store.any_ready(limit=1))

    def capacity_for_first(self) -> Capacity | None:
        """What claims the first ready alarm, whichever executor it is for."""
        for runs_on, long_lived in store.first_unpaused(limit=1):
            return Capacity(int(not long_lived), int(long_lived), 1, RunsOn(runs_on))
        return None

    def is_empty(self) -> bool:
        """Whether nothing is due, not even a lane's wake-up in a moment."""
        soon = clock.now() + RECHECK_DELAY
        wake_ups = Alarm.objects.filter(state=State.SLEEPING, due_at__lte=soon, type=WAKE_UP)
        has_buckets = any(at <= clock.now() for at in limit_store.next_due(limit=1))
        return not has_buckets and not wake_ups.exists() and not self.has_work()

    def claim(
        self, worker_id: int, capacity: Capacity, *, expects_one: bool = False
    ) -> ClaimedBatch:
        """With `expects_one`, a lone alarm takes a round trip less, or more if its lane is busy."""
        # Seldom is there any of the other kinds, so look without locks.
        if (capacity.runs_on or not capacity.short) and not self.skips_dead_rows:
            last = max(store.last_kind(limit=1), default=NO_KIND)
            if last < (capacity.runs_on, not capacity.short):
                return ClaimedBatch([], False, False, False, last[0])
        lone, is_left, self._has_turned = None, False, False
        with worker_transaction():
            if self._has_paused_work() and not self._to_read:
                return ClaimedBatch([], False, False, False, NO_KIND[0])
            short, long_lived, last = self._fronts(capacity, keeps_plans=expects_one)
            if paused := {one.queue: True for one in short + long_lived if store.is_paused(one)}:
                self._pauses |= paused
                return ClaimedBatch([], True, True, True, ANY_KIND[0])
            more_short = 0 < capacity.short == len(short) or self._has_turned
            more_long_lived = 0 < capacity.long_lived == len(long_lived) or self._has_turned
            if len(short) + len(long_lived) > capacity.in_all:
                first = sorted(short + long_lived, key=lambda alarm: alarm.place)[: capacity.in_all]
                short = [alarm for alarm in first if not alarm.long_lived]
                long_lived = [alarm for alarm in first if alarm.long_lived]
                more_short = more_long_lived = True
            claim = new_claim(worker_id)
            if expects_one and not long_lived and _is_one_in_a_lane(short):
                chains, lone = [short], update_if_alone(short[0], claim)
            else:
                chains, is_left = self._admit(short, capacity, len(long_lived))
                chains += [[alarm] for alarm in long_lived]
                statements.update(Alarm, [alarm.id for chain in chains for alarm in chain], claim)
        if lone is not None and not lone.get():
            return self.claim(worker_id, capacity)
        for chain in chains:
            for alarm in chain:
                vars(alarm).update(claim)
                store.keep_small_payload(alarm)
        return ClaimedBatch(
            sorted(chains, key=lambda chain: chain[0].place),
            has_moved=bool(short or long_lived),
            more_short=is_left or more_short,
            more_long_lived=more_long_lived,
            last_runs_on=last[0],
        )

    def _has_paused_work(self) -> bool:
        """Look again, if there was some the last time."""
        if self._pauses:
            found = pauses.ready_queues(likely=self._pauses)
            has_any = any(is_paused for name, is_paused in found.items() if self._takes(name))
            self._pauses = found if has_any else {}
        return bool(self._pauses)

    @property
    def _to_read(self) -> Collection[str]:
        if not self._pauses:
            return self.queues
        return [name for name, paused in self._pauses.items() if not paused and self._takes(name)]

    def _takes(self, queue: str) -> bool:
        return not self.queues or queue in self.queues

    def _admit(
        self, short: list[Alarm], capacity: Capacity, others: int
    ) -> tuple[list[list[Alarm]], bool]:
        unbound = [[alarm] for alarm in short if alarm.lane_width is None]
        if len(unbound) == len(short):
            return unbound, False
        admitted, is_left = admit(
            [alarm for alarm in short if alarm.lane_width is not None],
            budget=min(capacity.short, capacity.in_all - others) - len(unbound),
            chain_length=capacity.chain_length,
            serves=partial(self._serves, capacity.runs_on),
        )
        return unbound + admitted, is_left

    def _serves(self, runs_on: RunsOn, alarm: Alarm) -> bool:
        return alarm.runs_on == runs_on and self._takes(alarm.queue) and not store.is_paused(alarm)

    def _fronts(
        self, capacity: Capacity, *, keeps_plans: bool
    ) -> tuple[list[Alarm], list[Alarm], tuple[int, bool]]:
        if keeps_plans:
            dialect_of(connection()).rule_out_sorting()  # That leaves each query one index.
        # This look is cheaper than the full query for each of the other kinds.
        looks = capacity.long_lived and not self.skips_dead_rows
        looked = store.last_kind.ask(limit=1, keeps_plan=keeps_plans) if looks else None
        short = self._front(capacity.runs_on, False, capacity.short, keeps_plan=keeps_plans)
        last = max(looked.get(), default=NO_KIND) if looked else ANY_KIND
        most = capacity.long_lived if last >= (capacity.runs_on, True) else 0
        return short, self._front(capacity.runs_on, True, most), last

    def _front(
        self, runs_on: RunsOn, long_lived: bool, most: int, *, keeps_plan: bool = False
    ) -> list[Alarm]:
        kind, queues = (int(runs_on), [long_lived]), self._to_read
        if not most:
            return []

        def of_queues(query: Prepared[Alarm], *bounds: Any) -> list[Alarm]:
            fronts = [query.ask(*kind, *bounds, queue, limit=most) for queue in queues]
            ready = [alarm for front in fronts for alarm in front.get()]
            return sorted(ready, key=lambda alarm: alarm.place)[:most]

        def read_all() -> list[Alarm]:
            if queues:
                return of_queues(store.front_of_queue)
            return store.front.ask(*kind, limit=most, keeps_plan=keeps_plan).get()

        def read_part(*bounds: Any) -> list[Alarm]:
            dialect_of(connection()).rule_out_sorting()
            if queues:
                return of_queues(store.front_of_queue_between, *bounds)
            return store.front_between(*kind, *bounds, limit=most)

        oldest = self._bookmarks[runs_on, long_lived].front(most, read_all, read_part)
        if self._rotations is None or len(oldest) < most:
            return oldest

        def between(*bounds: int) -> list[Alarm]:
            dialect_of(connection()).rule_out_sorting()
            if queues:
                return store.of_owners_in_queues(*kind, *bounds, queues, limit=most)
            return store.of_owners(*kind, *bounds, limit=most)

        rotation = self._rotations[runs_on, long_lived]
        others = rotation.others(oldest, between, may_be_slow=bool(queues) or self.skips_dead_rows)
        self._has_turned |= bool(others)
        return others or oldest


def new_id() -> int:
    return secrets.randbits(63)


def _is_one_in_a_lane(front: list[Alarm]) -> bool:
    return len(front) == 1 and front[0].type != WAKE_UP and front[0].lane_width is not None


def new_claim(worker_id: int) -> dict[str, Any]:
    return {
        "state": State.CLAIMED,
        "worker_id": worker_id,
        "token": new_id(),
        "claimed_at": clock.now(),
    }
