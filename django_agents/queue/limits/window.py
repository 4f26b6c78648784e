"""The recent starts under a rate, in a bounded space."""

import json
from datetime import datetime, timedelta

from django_agents.core.limits import Rate
from django_agents.core.moments import EPOCH

# Starts within one such part of the period are kept as a count, at the time of the latest.
PARTS = 100
_TICK = timedelta.resolution


class Window:
    """A sliding log. Times are whole microseconds, so that a period ends exactly."""

    def __init__(self, rate: Rate, encoded: str, now: datetime) -> None:
        self._most = rate.starts
        self._period = timedelta(seconds=rate.seconds) // _TICK
        self._parts: dict[int, tuple[int, int]] = {}
        since = (now - EPOCH) // _TICK - self._period
        try:
            for at, count in json.loads(encoded):
                if at > since:
                    self._add(int(at), int(count))
        except (ValueError, TypeError, OverflowError):  # Damaged, so assume the worst.
            self._parts = {}
            self._add(since + self._period, self._most)

    def add(self, at: datetime) -> None:
        self._add((at - EPOCH) // _TICK, 1)

    @property
    def used(self) -> int:
        return sum(count for _, count in self._parts.values())

    @property
    def free(self) -> int:
        return self._most - self.used

    def opens_at(self, promised: int) -> datetime | None:
        """When there is room for one start besides those promised, if waiting can bring that."""
        lacking = promised + 1 - self.free
        for at, count in sorted(self._parts.values()):
            if (lacking := lacking - count) <= 0:
                return self._end_of(at)
        return None

    def empties_at(self) -> datetime | None:
        return self._end_of(max(self._parts.values())[0]) if self._parts else None

    def encode(self) -> str:
        return json.dumps(sorted(self._parts.values()), separators=(",", ":"))

    def _add(self, at: int, count: int) -> None:
        part = at * PARTS // self._period
        latest, earlier = self._parts.get(part, (at, 0))
        self._parts[part] = max(latest, at), earlier + count

    def _end_of(self, at: int) -> datetime:
        return EPOCH + _TICK * (at + self._period)
