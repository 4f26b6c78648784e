"""Time limits on running code, and `keep_alive`, which holds them off."""

import math
import threading
import time
from collections.abc import Callable
from typing import Self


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
    """`allowance` gives the seconds left from now, or None. It starts over after a hold.

    A hold on the deadline that it lies `within` counts as its own.
    """

    def __init__(
        self, allowance: Callable[[], float | None], within: "Deadline | None" = None
    ) -> None:
        self._allowance = allowance
        self._within = within
        self._holds: set[KeepAlive] = set()
        self._lock = threading.Lock()
        self.start_over()

    @classmethod
    def after(cls, seconds: float | None, within: "Deadline | None" = None) -> "Deadline":
        return cls(lambda: seconds, within)

    @property
    def has_passed(self) -> bool:
        is_held = self._holds or (self._within is not None and self._within._holds)
        return not is_held and time.monotonic() >= self._at

    def hold(self) -> KeepAlive:
        hold = KeepAlive(self._release)
        self._holds.add(hold)
        return hold

    def _release(self, hold: KeepAlive) -> None:
        with self._lock:
            if hold in self._holds:
                self.start_over()
                self._holds.remove(hold)

    def start_over(self) -> None:
        seconds = self._allowance()
        self._at = math.inf if seconds is None else time.monotonic() + seconds
