"""Keeps one instance's flood from holding up the others at its priority.

While the oldest ready work belongs to an instance that this worker has just served, the other
instances get a claim each, in turn. Then the oldest work gets one again.
"""

import time
from collections import deque
from collections.abc import Callable

from django_agents.queue.alarms import merges
from django_agents.queue.models import Alarm

LOWEST, HIGHEST = -1, 2**63 - 1
PAUSE_SECONDS = 0.2  # After a look that found nobody else.
# A look is slow only beside a backlog in a queue that the worker does not take, or that is paused.
SLOW_SECONDS, PAUSE_PER_SECOND_SPENT = 0.02, 20

# Gives the ready alarms at a priority whose owner lies between two numbers, by owner.
Between = Callable[[int, int, int], list[Alarm]]


class Rotation:
    """For one of a worker's ready queues."""

    def __init__(self) -> None:
        self._served: deque[int | None] = deque(maxlen=16)
        self._ranges: list[tuple[int, int]] = []  # Of the owners whose turn is yet to come.
        self._paused_until = 0.0

    def others(self, front: list[Alarm], between: Between, *, may_be_slow: bool) -> list[Alarm]:
        """What to claim in place of `front`, which is all that the worker has room for."""
        first = front[0]
        if not self._is_flooding(first):
            self._ranges.clear()
        elif (started := time.monotonic()) >= self._paused_until:
            is_new = not self._ranges
            if is_new:
                self._ranges = [(LOWEST, first.owner or 0), (first.owner or 0, HIGHEST)]
            found = self._next_in_turn(first.sort_priority, between)
            spent = time.monotonic() - started
            pause = PAUSE_PER_SECOND_SPENT * spent if may_be_slow and spent > SLOW_SECONDS else 0
            self._paused_until = started + max(pause, PAUSE_SECONDS if is_new and not found else 0)
            if found:
                return found
        self._served.extend({alarm.owner for alarm in front})
        return []

    def _next_in_turn(self, priority: int, between: Between) -> list[Alarm]:
        while self._ranges:
            after, before = self._ranges.pop()
            if found := between(priority, after, before):
                self._ranges.append((found[-1].owner or 0, before))
                return found
        return []

    def _is_flooding(self, alarm: Alarm) -> bool:
        """A lane of one blocks its own backlog, but each run has a lane to itself."""
        is_bound = alarm.lane_width == 1 and not merges(alarm.type)
        return alarm.owner is not None and alarm.owner in self._served and not is_bound
