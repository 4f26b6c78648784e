"""Several waits of one run. They end one at a time, in the order in which their ends came.

So the code reacts to each before the next takes anything, and an event that was sent in time beats
a timer however late the worker is. So do the steps that follow it, if they would have.
"""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Generic, TypeVar

from django_agents.database.clock import clock
from django_agents.workflows import records
from django_agents.workflows.loaded import Lag
from django_agents.workflows.models import StepRecord
from django_agents.workflows.replay import Replay
from django_agents.workflows.waits import Moment, Wait

Owner = TypeVar("Owner")


class WaitSet(Generic[Owner]):
    def __init__(self) -> None:
        self.by_owner: dict[Owner, Sequence[Wait]] = {}
        self.held_until: datetime | None = None  # Set while the first is overdue, and held back.
        self._owners: dict[Wait, Owner] = {}
        self._new: list[Wait] = []
        self._arrivals: dict[Wait, Moment] = {}
        self._unchecked: set[type[Wait]] = set()  # The kinds whose arrivals may be out of date.

    def __iter__(self) -> Iterator[Wait]:
        return iter(self._owners)

    def __len__(self) -> int:
        return len(self._owners)

    def add(self, owner: Owner, waits: Sequence[Wait], *, are_polled: bool) -> None:
        self.by_owner[owner] = waits
        self._owners.update(dict.fromkeys(waits, owner))
        if not are_polled:
            self._new += [one for one in waits if not one.record.status]
            self._unchecked.update(map(type, waits))

    def remove(self, owner: Owner) -> None:
        for one in self.by_owner.pop(owner, ()):
            del self._owners[one]
            self._arrivals.pop(one, None)

    def check_again(self) -> None:
        self._unchecked.update(map(type, self))

    def advance(self, replay: Replay, *, is_racing: bool) -> list[Owner] | None:
        """Begin the new waits, or else poll the first. Returns whose wait is over.

        None if there was nothing to do. `is_racing` says that steps may yet beat a timer.
        """
        replay.go_live()
        self._new = [one for one in self._new if one in self._owners]
        if self._new:
            chosen = self._new
            self._update(replay, chosen, is_new=True)
            self._new = []
        elif (first := self._first(replay, is_racing)) is not None:
            chosen = [first]
            self._update(replay, chosen, is_new=False)
            self._arrivals.pop(first, None)
            if first.event_types and first.is_over:  # Another may have counted on that event.
                self._unchecked.add(type(first))
        else:
            return None
        owners = list(dict.fromkeys(self._owners[one] for one in chosen if one.is_over))
        for owner in owners:
            self.remove(owner)
        return owners

    def _first(self, replay: Replay, is_racing: bool) -> Wait | None:
        with replay.bookkeeping():
            for kind in list(self._unchecked):
                alike = [one for one in self if type(one) is kind]
                self._arrivals = {w: at for w, at in self._arrivals.items() if type(w) is not kind}
                self._arrivals |= kind.arrivals(replay.run, alike) if alike else {}
                self._unchecked.remove(kind)
        moments, now = self._arrivals.copy(), clock.now()
        for one in self:
            if (at := one.wakes_at) is not None and at <= now:
                moments[one] = min(moments.get(one, (at, math.inf)), (at, math.inf))
        first = min(moments, key=lambda one: (moments[one], one.record.position), default=None)
        self.held_until = None
        if first is None:
            return None
        (at, rank), lag = moments[first], replay.loaded.lag
        if lag is None or not is_racing:
            replay.loaded.lag = Lag(at, now)
            return first
        # The steps get the time that they would have had on a punctual worker.
        is_a_timer = rank == math.inf and first.record.kind in records.WAITS
        if is_a_timer and at <= lag.seen_at and now < (fair := lag.seen_at + (at - lag.came_at)):
            self.held_until = fair
            return None
        return first

    def _update(self, replay: Replay, waits: list[Wait], *, is_new: bool) -> None:
        polled: list[StepRecord] = []

        def changed() -> list[StepRecord]:
            polled[:] = [(one.begin if is_new else one.poll)(replay.run) for one in waits]
            return [new for one, new in zip(waits, polled, strict=True) if new is not one.record]

        if any(one.needs_lock for one in waits):
            replay.transact(changed)
        elif records := changed():
            replay.save(*records)
        for one, record in zip(waits, polled, strict=True):
            one.record = record
