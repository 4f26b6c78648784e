"""Keeps a worker quick while an old snapshot stops PostgreSQL from removing dead rows.

Every finished job then stays at the front of the indexes, and each read passes them all again.
Once that is slow, a worker starts its reads near where it last found a live row, and reads from
the very front only now and then. That can delay a row which appears behind its place, such as a
rescued one. It cannot reorder a lane or overrun a limit, since those checks always read everything.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from django_agents.core.moments import EARLIEST
from django_agents.database.clock import clock
from django_agents.database.dialects import dialect_of
from django_agents.database.routing import connection
from django_agents.queue.models import Alarm

HARMLESS_SECONDS = 0.02
PAUSE_PER_SECOND_LOST = 20
LONGEST_PAUSE_SECONDS = 10.0
# Without partial reads their last time is trusted less and less, so that one is tried again.
FADING = 0.9
# For rows that were committed a little late, or were given back soon after their claim.
SLACK = timedelta(seconds=2)
FIRST_PRIORITY, LAST_PRIORITY = -(2**15), 2**15 - 1

# Gives the ready alarms from one priority to another that came due at a time or later.
Between = Callable[[int, int, datetime], list[Alarm]]


class Pace:
    """Says when to make a full read, by how much longer that takes than a partial one."""

    def __init__(self, *, is_on: bool = True) -> None:
        self._is_on = is_on and dialect_of(connection()).keeps_dead_rows
        self._full_seconds = deque([0.0, 0.0], maxlen=2)  # One slow read may be chance.
        self._partial_seconds = 0.0
        self._full_at = -math.inf
        self._were_full = deque([True], maxlen=2)

    @property
    def is_slow(self) -> bool:
        """Whether reads are being saved on. Those that are far enough apart are all full."""
        return not all(self._were_full) and self._seconds_lost > 0

    @contextmanager
    def reading(self) -> Iterator[bool]:
        """Times a read, and says whether it is to be a full one."""
        started = time.monotonic()
        pause = min(PAUSE_PER_SECOND_LOST * self._seconds_lost, LONGEST_PAUSE_SECONDS)
        is_full = not self._is_on or started >= self._full_at + pause
        yield is_full
        ended = time.monotonic()
        self._were_full.append(is_full)
        if is_full:
            self._full_seconds.append(ended - started)
            self._full_at = ended
            self._partial_seconds = FADING * min(self._partial_seconds, ended - started)
        else:
            self._partial_seconds = ended - started

    def hurry(self) -> None:
        self._full_at = -math.inf

    @property
    def _seconds_lost(self) -> float:
        # A busy process or a distant server slows both kinds alike.
        return min(self._full_seconds) - 2 * self._partial_seconds - HARMLESS_SECONDS


class Bookmark:
    """Where the live rows begin in one of the ready queues."""

    def __init__(self, pace: Pace) -> None:
        self.pace = pace
        self._priority = 0
        self._since = EARLIEST  # At that priority, and the more urgent ones.
        self._rest_since = EARLIEST  # At the less urgent ones.
        self._holds: deque[tuple[datetime, float]] = deque()  # Where and until when, in order.

    def front(
        self, most: int, read_all: Callable[[], list[Alarm]], between: Between
    ) -> list[Alarm]:
        with self.pace.reading() as is_full:
            found = read_all() if is_full else self._from_here(most, between)
        if len(found) < most:  # That was all.
            self._priority = found[0].sort_priority if found else self._priority
            self._since = self._rest_since = just_before([])
        if behind := [alarm.due_at for alarm in found if self._has_passed(alarm)]:
            self._hold(just_before(behind))
        # A few urgent jobs do not move it, since the backlog behind them is still there.
        if len(found) == most and (is_full or found[-1].sort_priority >= self._priority):
            self._priority = found[-1].sort_priority
            self._since = just_before([alarm.due_at for alarm in found])
            self._rest_since = EARLIEST if is_full else self._rest_since
        return found

    def _has_passed(self, alarm: Alarm) -> bool:
        is_less_urgent = alarm.sort_priority > self._priority
        return alarm.due_at < (self._rest_since if is_less_urgent else self._since)

    def _hold(self, since: datetime) -> None:
        """Read from there for a while, as more may follow: a limit wakes old jobs one by one."""
        while self._holds and self._holds[-1][0] >= since:
            self._holds.pop()
        self._holds.append((since, time.monotonic() + LONGEST_PAUSE_SECONDS))
        self._drop_old_holds()

    def _drop_old_holds(self) -> None:
        while self._holds and self._holds[0][1] <= time.monotonic():
            self._holds.popleft()

    def _from_here(self, most: int, between: Between) -> list[Alarm]:
        """Its own priority has a read to itself, as only then can the index skip to the time."""
        self._drop_old_holds()
        held = self._holds[0][0] if self._holds else clock.now()
        since, rest_since = min(self._since, held), min(self._rest_since, held)
        found = between(FIRST_PRIORITY, self._priority - 1, since)
        if len(found) < most:
            found += between(self._priority, self._priority, since)
        if len(found) < most:
            found += between(self._priority + 1, LAST_PRIORITY, rest_since)
        return found[:most]


def just_before(times: list[datetime]) -> datetime:
    """Where the next partial read starts, if the first live rows are due at these times."""
    return max(min([clock.now(), *times]), EARLIEST + SLACK) - SLACK
