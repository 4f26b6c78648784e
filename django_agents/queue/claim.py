"""A worker's hold on one alarm."""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextvars import Context
from typing import TYPE_CHECKING, Any

from django_agents.core.errors import ClaimLost
from django_agents.queue.models import Alarm, Signal

if TYPE_CHECKING:
    from django_agents.queue.writes import Outcome, Write

# How long cancelled code gets to see `current().stopping` and return by itself.
LEEWAY_SECONDS = 0.3


class Host(ABC):
    """What running work needs of a worker, or of the test kit that stands in for one."""

    stopping = False
    is_isolated = False
    executor: Any  # An `Executor`.

    @abstractmethod
    def submit(self, write: "Write") -> None:
        """Queue `write` for the next group commit."""

    @abstractmethod
    def conclude(self, outcome: "Outcome") -> None:
        """End a claim with `outcome`, unless it has ended already."""

    def move(self, claim: "Claim", runs_on: int) -> "Outcome | None":
        """The outcome that sends work to the executor that it needs, unless it can run here."""
        return None

    def resume(self, claim: "Claim") -> None:
        """Have a thread begin again with a claim that has been waiting without one."""
        raise NotImplementedError

    def spare(self, claim: "Claim") -> None:
        """Hear that work has cancelled itself, and so is not to be interrupted."""
        claim.is_spared = True

    def commit_here(self, write: "Write") -> bool:
        """Commit on the caller's thread, if there is nothing to batch it with. Say if it did."""
        return False

    def show_attempt(self, encoded: str, running_since: float = 0) -> None:  # noqa: B027
        """Tell the parent of an isolated process which attempt is open, if any."""

    def passed(self, claim: "Claim", checkpoint: str) -> None:  # noqa: B027
        """Hear that a step or a stash was recorded. The test kit crashes here."""


class Claim:
    def __init__(self, alarm: Alarm, host: Host) -> None:
        self.alarm = alarm
        self.host = host
        self.signal: int = alarm.signal
        self.taken_at = time.monotonic()
        self.is_lost = False
        self.is_queue_paused = False  # It is never taken back: the work is claimed anew.
        self.is_concluded = self.is_spared = self.is_released = False
        self.handler: Any = None  # Its `Handler`, once it has begun.
        self.interrupted_by = Signal.CANCEL
        self._cancelled_at = math.inf
        # What its outcome is logged in, so that the lines carry this work's tags alone.
        self.context: Context | None = None
        # Called when another alarm is due in its lane, which cannot be claimed until this ends.
        self.on_wake_up: Callable[[], None] | None = None
        self.wake_ups_seen = 0
        # The attempts inside its own whose end is not on record, and who hears that it is too late.
        self.open_attempts: dict[Hashable, Any] = {}
        self.on_end: Callable[[Claim], None] | None = None
        self._last_write: Write | None = None
        self._lock = threading.Lock()

    @property
    def stopping(self) -> bool:
        return self.host.stopping or self.is_lost or self.signal >= Signal.CANCEL

    @property
    def must_yield(self) -> bool:
        """Whether work that has checkpoints is to stop at the next."""
        return self.stopping or self.is_queue_paused

    @property
    def is_void(self) -> bool:
        return self.is_lost or self.signal == Signal.REVOKE

    def must_be_interrupted(self) -> bool:
        """Whether its coroutine is to be cancelled, or its process killed. Ask again and again."""
        if not self.is_lost and (self.signal < self.interrupted_by or self.is_spared):
            return False
        self._cancelled_at = min(self._cancelled_at, time.monotonic())
        return time.monotonic() - self._cancelled_at >= LEEWAY_SECONDS

    def hear(self, signal: int) -> None:
        """Take note of a signal that may be stale by now. A cancel is never taken back."""
        if self.signal < Signal.CANCEL or signal > self.signal:
            self.signal = signal

    def check(self) -> None:
        """Refuse to go on with a claim that is known to be lost. Only the database is sure."""
        if self.is_void:
            raise ClaimLost(
                "This work was ended, timed out or passed to another worker, so it cannot write."
            )

    def submit(self, write: "Write") -> None:
        """Have `write` committed soon, and go on."""
        self.check()
        self._last_write = write
        self.host.submit(write)

    def commit(self, write: "Write") -> None:
        """Have `write` committed, together with whatever other threads are waiting for."""
        self.check()
        is_next = self._last_write is None or self._last_write.settled.is_set()
        if is_next and self.host.commit_here(write):
            write.settled.set()
        else:
            self.submit(write)
        self.wait_for(write)

    def wait_for(self, write: "Write") -> None:
        """Wait until a submitted write is committed, or raise the reason why it is not."""
        write.settled.wait()
        if write.error is not None:
            raise write.error
        self.is_lost |= not write.was_applied
        self.check()

    def flush(self) -> None:
        """Wait for what was submitted, so that the next write comes after it."""
        if self._last_write is not None:
            self._last_write.settled.wait()

    def conclude(self) -> bool:
        """Whether the caller is the first to end this claim, and so the one to give its outcome."""
        with self._lock:
            was_concluded, self.is_concluded = self.is_concluded, True
            self.is_lost = True  # Threads that the work left behind write no more.
        if not was_concluded and self.on_end is not None:
            self.on_end(self)
        return not was_concluded
