"""A worker's hold on one alarm."""

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

from django_agents.core.errors import ClaimLost
from django_agents.execution.deadline import Deadline
from django_agents.queue.models import Alarm, Signal

if TYPE_CHECKING:
    from django_agents.queue.writes import Outcome, Write

LONG_WAIT_SECONDS = 1.0


class Host(Protocol):
    """What running work needs of a worker, or of the test kit that stands in for one."""

    stopping: bool
    has_threads: bool

    def submit(self, write: "Write") -> None:
        """Queue `write` for the next group commit."""

    def commit_here(self, write: "Write") -> bool:
        """Commit on the caller's thread, if there is nothing to batch it with. Say if it did."""

    def give_way(self) -> None:
        """Called now and then by a thread that has waited long for a commit."""

    def passed(self, claim: "Claim", checkpoint: str) -> None:
        """Hear that a step or a stash was recorded. The test kit crashes here."""


class Watch(NamedTuple):
    deadline: Deadline
    on_timeout: Callable[[], "Outcome"]


class Claim:
    def __init__(self, alarm: Alarm, host: Host) -> None:
        self.alarm = alarm
        self.host = host
        self.signal: int = alarm.signal
        self.taken_at = time.monotonic()
        self.is_lost = False
        self._is_concluded = False
        self._watch: Watch | None = None
        self._last_write: Write | None = None
        self._lock = threading.Lock()

    @property
    def stopping(self) -> bool:
        return self.host.stopping or self.is_lost or self.signal >= Signal.CANCEL

    @property
    def is_void(self) -> bool:
        return self.is_lost or self.signal == Signal.REVOKE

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
        is_next = self._last_write is None or self._last_write.settled.is_set
        if is_next and self.host.commit_here(write):
            write.settled.set()
        else:
            self.submit(write)
        self.wait_for(write)

    def wait_for(self, write: "Write") -> None:
        """Wait until a submitted write is committed, or raise the reason why it is not."""
        self._await(write)
        if write.error is not None:
            raise write.error
        self.is_lost |= not write.was_applied
        self.check()

    def flush(self) -> None:
        """Wait for what was submitted, so that the next write comes after it."""
        if self._last_write is not None:
            self._await(self._last_write)

    def _await(self, write: "Write") -> None:
        while not write.settled.wait(LONG_WAIT_SECONDS):
            self.host.give_way()

    def watch(self, deadline: Deadline | None, on_timeout: Callable[[], "Outcome"]) -> None:
        """Replace the time limit. If the last one has struck, this is where the code finds out."""
        with self._lock:
            self.check()
            self._watch = None if deadline is None else Watch(deadline, on_timeout)

    def time_out(self) -> "Callable[[], Outcome] | None":
        """If the time limit has passed, take the claim from its thread, and say what follows."""
        with self._lock:
            watch = self._watch
            if watch is None or self._is_concluded or not watch.deadline.has_passed:
                return None
            self._is_concluded = self.is_lost = True
        return watch.on_timeout

    def conclude(self) -> bool:
        """Whether the caller is the first to end this claim, and so the one to give its outcome."""
        with self._lock:
            was_concluded, self._is_concluded = self._is_concluded, True
            self.is_lost = True  # Threads that the work left behind write no more.
            self._watch = None  # It refers back to this claim, which would wait for the collector.
            return not was_concluded
