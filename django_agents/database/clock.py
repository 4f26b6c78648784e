"""The database's time, which is the only time that workers agree on."""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from django_agents.database.dialects import dialect_of
from django_agents.database.routing import connection

# Between readings the time is carried forward on the monotonic clock, so `now()` costs no query.
READING_LIFE_SECONDS = 5.0
# SQLite's clock counts whole milliseconds.
RESOLUTION_SECONDS = 0.002


class Clock:
    def __init__(self) -> None:
        self._offset = 0.0
        self._read_at = -math.inf
        self._source: Callable[[], datetime] | None = None
        self._keeper: threading.Thread | None = None

    def now(self) -> datetime:
        if self._source is not None:
            return self._source()
        if time.monotonic() - self._read_at > READING_LIFE_SECONDS and self._is_ours_to_read():
            if asyncio._get_running_loop() is None:  # On a loop, Django allows no query.
                self._read()
            elif self._read_at == -math.inf:
                return datetime.now(UTC)
        return datetime.fromtimestamp(time.monotonic() + self._offset, UTC)

    @contextmanager
    def following(self, source: Callable[[], datetime]) -> Iterator[None]:
        """Take the time from `source` for a while. This is how tests move it."""
        previous, self._source = self._source, source
        try:
            yield
        finally:
            self._source = previous

    @property
    def stands_still(self) -> bool:
        return self._source is not None

    def keep(self) -> None:
        """Do all readings on this thread, so that others can tell the time during an outage."""
        self._keeper = threading.current_thread()

    def _is_ours_to_read(self) -> bool:
        keeper = self._keeper
        if keeper is None or not keeper.is_alive() or self._read_at == -math.inf:
            return True
        return keeper is threading.current_thread()

    def _read(self) -> None:
        before = time.time()
        theirs = dialect_of(connection()).epoch()
        after, ticks = time.time(), time.monotonic()
        # Their reading is a little old by now, so it errs late and nothing runs early. Where
        # this machine's clock agrees with it, that one has no such delay.
        agrees = before - RESOLUTION_SECONDS <= theirs <= after
        offset = (after if agrees else theirs) - ticks
        # A slow answer is no reason to step back, which could swap two calls' order.
        if not offset < self._offset <= offset + (after - before) + RESOLUTION_SECONDS:
            self._offset = offset
        self._read_at = ticks


clock = Clock()
