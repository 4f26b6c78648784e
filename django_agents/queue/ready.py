"""The ready queue: the alarms that are due, by priority and time, and claiming a batch of them."""

import secrets
from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

from django_agents.database.clock import clock
from django_agents.database.compiled import statements
from django_agents.database.dialects import dialect_of
from django_agents.database.routing import connection
from django_agents.database.transactions import worker_transaction
from django_agents.queue import store
from django_agents.queue.admission import RECHECK_DELAY, admit
from django_agents.queue.lanes import WAKE_UP, update_if_alone
from django_agents.queue.models import Alarm, State

PROMOTE_AT_ONCE = 500


class Capacity(NamedTuple):
    """How much a worker can take."""

    short: int
    long_lived: int
    chain_length: int = 1


class ClaimedBatch(NamedTuple):
    """`chains` is empty, though the queue has moved, if every candidate's lane was full."""

    chains: list[list[Alarm]]
    has_moved: bool
    more_short: bool
    more_long_lived: bool


class ReadyQueue:
    """As a worker of `queues` sees it. No queues means all of them."""

    def __init__(self, queues: Collection[str] = ()) -> None:
        self.queues = queues

    def next_due(self) -> datetime | None:
        """When the next sleeping alarm is due, in any queue: whoever is awake promotes it."""
        return next(iter(store.next_due(limit=1)), None)

    def promote(self) -> int:
        """Mark sleeping alarms that are due as ready. The queue's index holds no future ones."""
        with worker_transaction():
            ids = store.come_due(clock.now(), limit=PROMOTE_AT_ONCE)
            statements.update(Alarm, ids, {"state": State.READY})
        return len(ids)

    def has_work(self) -> bool:
        """Look without locking anything."""
        if self.queues:
            return bool(store.any_in_queues(self.queues, limit=1))
        return bool(store.any_ready(limit=1))

    def is_empty(self) -> bool:
        """Whether nothing is due, not even a lane's wake-up in a moment."""
        soon = Alarm.objects.filter(state=State.SLEEPING, due_at__lte=clock.now() + RECHECK_DELAY)
        return not soon.filter(type=WAKE_UP).exists() and not self.has_work()

    def claim(
        self, worker_id: int, capacity: Capacity, *, expects_one: bool = False
    ) -> ClaimedBatch:
        """With `expects_one`, a lone alarm takes a round trip less, or more if its lane is busy."""
        if not capacity.short and not store.any_long_lived(limit=1):
            return ClaimedBatch([], has_moved=False, more_short=False, more_long_lived=False)
        lone, is_left = None, False
        with worker_transaction():
            short, long_lived = self._fronts(capacity, keeps_plans=expects_one)
            claim = _new_claim(worker_id)
            if expects_one and not long_lived and _is_one_in_a_lane(short):
                chains, lone = [short], update_if_alone(short[0], claim)
            else:
                chains, is_left = self._admit(short, capacity)
                chains += [[alarm] for alarm in long_lived]
                statements.update(Alarm, [alarm.pk for chain in chains for alarm in chain], claim)
        if lone is not None and not lone.get():
            return self.claim(worker_id, capacity)
        for chain in chains:
            for alarm in chain:
                vars(alarm).update(claim)
        return ClaimedBatch(
            sorted(chains, key=lambda chain: chain[0].place),
            has_moved=bool(short or long_lived),
            more_short=is_left or 0 < capacity.short == len(short),
            more_long_lived=0 < capacity.long_lived == len(long_lived),
        )

    def _admit(self, short: list[Alarm], capacity: Capacity) -> tuple[list[list[Alarm]], bool]:
        unbound = [[alarm] for alarm in short if alarm.lane_width is None]
        if len(unbound) == len(short):
            return unbound, False
        admitted, is_left = admit(
            [alarm for alarm in short if alarm.lane_width is not None],
            budget=capacity.short - len(unbound),
            chain_length=capacity.chain_length,
            queues=self.queues,
        )
        return unbound + admitted, is_left

    def _fronts(self, capacity: Capacity, *, keeps_plans: bool) -> tuple[list[Alarm], list[Alarm]]:
        if not capacity.short:
            return [], self._front(True, capacity.long_lived)
        if keeps_plans:
            dialect_of(connection()).rule_out_sorting()  # That leaves each query one index.
        has_long_lived = None
        if capacity.long_lived:
            # Seldom is there any, and this look is cheaper than the full query.
            has_long_lived = store.any_long_lived.ask(limit=1, keeps_plan=keeps_plans)
        short = self._front(False, capacity.short, keeps_plan=keeps_plans)
        if has_long_lived is None or not has_long_lived.get():
            return short, []
        return short, self._front(True, capacity.long_lived)

    def _front(self, long_lived: bool, most: int, *, keeps_plan: bool = False) -> list[Alarm]:
        if not self.queues:
            return store.front.ask([long_lived], limit=most, keeps_plan=keeps_plan).get()
        fronts = [store.front_of_queue.ask([long_lived], q, limit=most) for q in self.queues]
        ready = [alarm for front in fronts for alarm in front.get()]
        return sorted(ready, key=lambda alarm: alarm.place)[:most]


def new_id() -> int:
    return secrets.randbits(63)


def _is_one_in_a_lane(front: list[Alarm]) -> bool:
    return len(front) == 1 and front[0].type != WAKE_UP and front[0].lane_width is not None


def _new_claim(worker_id: int) -> dict[str, Any]:
    return {
        "state": State.CLAIMED,
        "worker_id": worker_id,
        "token": new_id(),
        "claimed_at": clock.now(),
    }
