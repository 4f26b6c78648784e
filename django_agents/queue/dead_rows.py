"""Keeps a worker quick while an old snapshot stops PostgreSQL from removing dead rows.

Every finished job then stays at the front of the indexes, and each read passes them all again.
Once that is slow, a worker starts its reads near where it last found a live row, and reads from
the very front only now and then. That can delay a row which appears behind its place, such as a
rescued one. It cannot reorder a lane or overrun a limit, since those checks always read everything.
"""

import math
import time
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
# For rows that were committed a little late, or were given back soon after their claim.
SLACK = timedelta(seconds=2)
FIRST_PRIORITY, LAST_PRIORITY = -(2**15), 2**15 - 1

# Gives the ready alarms from one priority to another that came due at a time or later.
Between = Callable[[int, int, datetime], list[Alarm]]


class Pace:
    """Says when to make a full read, by how much longer that takes than a partial one."""

    def __init__(self, *, is_on: bool = True) -> None:
        self._is_on = is_on and dialect_of(connection()).keeps_dead_rows
        self._full_seconds = (0.0, 0.0)  # One slow read may be chance.
        self._partial_seconds = 0.0
        self._full_at = -math.inf

    @property
    def is_slow(self) -> bool:
        return self._is_on and self._seconds_lost > 0

    @property
    def wants_full_read(self) -> bool:
        pause = min(PAUSE_PER_SECOND_LOST * self._seconds_lost, LONGEST_PAUSE_SECONDS)
        return not self.is_slow or time.monotonic() >= self._full_at + pause

    @contextmanager
    def reading(self) -> Iterator[bool]:
        """Times a read, and says whether it is to be a full one."""
        is_full, started = self.wants_full_read, time.monotonic()
        yield is_full
        ended = time.monotonic()
        if is_full:
            self._full_seconds, self._full_at = (self._full_seconds[1], ended - started), ended
            self._partial_seconds = 0.9 * min(self._partial_seconds, ended - started)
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
        self._since = EARLIEST  # At that priority, and before it.
        self._rest_since = EARLIEST

    def front(
        self, most: int, read_all: Callable[[], list[Alarm]], between: Between
    ) -> list[Alarm]:
        with self.pace.reading() as is_full:
            found = read_all() if is_full else self._from_here(most, between)
        since = just_before([alarm.due_at for alarm in found])
        if len(found) < most:  # That was all.
            self._priority = found[0].sort_priority if found else self._priority
            self._since = self._rest_since = since
        elif is_full or found[-1].sort_priority >= self._priority:  # Not for a few urgent jobs.
            self._priority, self._since = found[-1].sort_priority, since
            if is_full:
                self._rest_since = EARLIEST
        return found

    def _from_here(self, most: int, between: Between) -> list[Alarm]:
        """Its own priority has a read to itself, as only then can the index skip to the time."""
        found = between(FIRST_PRIORITY, self._priority - 1, self._since)
        if len(found) < most:
            found += between(self._priority, self._priority, self._since)
        if len(found) < most:
            found += between(self._priority + 1, LAST_PRIORITY, self._rest_since)
        return found[:most]


def just_before(times: list[datetime]) -> datetime:
    """Where the next partial read starts, if the first live rows are due at these times."""
    return max(min([clock.now(), *times]), EARLIEST + SLACK) - SLACK
