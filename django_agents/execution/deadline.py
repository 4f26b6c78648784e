"""Time limits on running code, and `keep_alive`, which suspends them."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

from django_agents.core.errors import WorkTimeoutError


class KeepAlive:
    """Call it, or leave its `with` block, to let the timeout count again. Twice is harmless."""

    def __init__(self, release: Callable[["KeepAlive"], None] | None = None) -> None:
        self._release = release

    def __call__(self) -> None:
        if self._release is not None:
            self._release(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self()


class Deadline:
    """When an attempt times out. It starts over after a hold.

    A hold on the deadline that it lies `within` counts as its own.
    """

    may_retry = True
    on_change: Callable[[], None] | None = None
    _lock = threading.Lock()
    _stops = 0
    _stopped_at = -math.inf

    def __init__(
        self,
        seconds: float | None,
        *,
        within: "Deadline | None" = None,
        advice: str = "Raise the timeout, or use keep_alive().",
    ) -> None:
        self.seconds = seconds
        self._within = within
        self._advice = advice
        self._holds: set[KeepAlive] = set()
        self._pauses: list[None] = []  # A count that threads can share.
        self.start_over()

    @property
    def expires_at(self) -> float:
        is_stopped = self._stops and self._stopped_at < self._at
        return math.inf if is_stopped or self._pauses or self._is_held() else self._at

    def _is_held(self) -> bool:
        return bool(self._holds) or (self._within is not None and self._within._is_held())

    @property
    def has_passed(self) -> bool:
        return time.monotonic() >= self.expires_at

    def error(self) -> WorkTimeoutError:
        return WorkTimeoutError(f"It ran past its timeout of {self.seconds:g} s. {self._advice}")

    def allowance(self) -> float | None:
        """The seconds left, if it starts over now."""
        return self.seconds

    def start_over(self) -> None:
        seconds, now = self.allowance(), time.monotonic()
        self._at, self._stopped_at = math.inf if seconds is None else now + seconds, now
        self._changed()

    def pause(self) -> None:
        """Until `resume`. Unlike a hold, this leaves the deadlines within it running."""
        self._pauses.append(None)
        self._changed()

    def resume(self) -> None:
        self.start_over()
        self._pauses.pop()
        self._changed()

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """The time inside does not count. Unlike after a pause, the time before it still does."""
        with self._lock:
            if not self._stops:
                self._stopped_at = time.monotonic()
            self._stops += 1
            self._changed()
        try:
            yield
        finally:
            with self._lock:
                if self._stops == 1:
                    self._at += time.monotonic() - self._stopped_at
                self._stops -= 1
                self._changed()

    def hold(self) -> KeepAlive:
        hold = KeepAlive(self._release)
        self._holds.add(hold)
        self._changed()
        return hold

    def _release(self, hold: KeepAlive) -> None:
        with self._lock:
            if hold in self._holds:
                self.start_over()
                self._holds.remove(hold)
                self._changed()

    def _changed(self) -> None:
        if (on_change := self.on_change) is not None:
            on_change()
