"""Runs pieces of a run's code side by side: the branches of plain code, or async code's steps.

Each piece is a strand: plain code that is called again, as a run is replayed, when what it waits
for is over. One thread drives a scheduler. The strands report to it from any.
"""

from collections import deque
from collections.abc import Callable
from contextvars import copy_context
from datetime import datetime
from functools import partial
from typing import Any

from django_agents.core import logs
from django_agents.core.errors import ClaimLost
from django_agents.database.clock import clock
from django_agents.execution import defaults
from django_agents.execution.deadline import Deadline
from django_agents.workflows import parking
from django_agents.workflows.branch import Branch
from django_agents.workflows.loaded import LoadedRun
from django_agents.workflows.replay import Replay
from django_agents.workflows.unwinding import (
    Detach,
    EndOfRecord,
    Overdue,
    Park,
    Stopped,
    Unwind,
    Yield,
)
from django_agents.workflows.waitset import WaitSet

Code = Callable[[Replay], Any]

# If several strands end a pass, the later kind here wins, and any other error beats them all.
MILD_ENDINGS = (Yield, Overdue, EndOfRecord)


def seconds_until(moment: datetime | None) -> float | None:
    return None if moment is None else max((moment - clock.now()).total_seconds(), 0)


class Strand:
    may_detach = False  # Whether it can be unwound while an async step goes on.
    may_queue = False  # Whether it counts against `--threads`.

    def __init__(self, scheduler: "Scheduler", branch: Branch, code: Code) -> None:
        self.scheduler = scheduler
        self.branch = branch
        self.code = code
        self.is_stopped = False
        self.sequence: int | None = None  # Of the last result that it has begun to record.
        self.value: Any = None
        self.error: BaseException | None = None
        self.context = copy_context()

    def deadline(self) -> Deadline | None:
        """For its own code, if that is not the app's."""
        return None

    def note_failure(self, note: Callable[[], None]) -> None:
        note()

    def on_attempt(self) -> None:
        if self in self.scheduler.starting:
            self.scheduler.post(partial(self.scheduler.starting.discard, self))

    def call_here(self, *, polls: bool = False) -> None:
        self._in_context(lambda: defaults.inheriting(partial(self.call, polls=polls))())

    def start_anew(self, first: Code | None = None) -> None:
        """Call the code on another thread. After a timeout, `first` records that."""
        loaded, call = self.branch.loaded, partial(self.call, first, is_spawned=True)
        self._in_context(
            lambda: loaded.executor.spawn(loaded.claim, call, may_queue=self.may_queue)
        )

    def call(
        self, first: Code | None = None, *, polls: bool = False, is_spawned: bool = False
    ) -> None:
        replay = Replay(self.branch, self.deadline(), self)
        replay.polls, replay.is_spawned = polls, is_spawned
        value, error = None, None
        try:
            if first is not None:
                first(replay)
            value = self.code(replay)
        except BaseException as raised:
            error = raised
        if replay.has_lost_thread and is_spawned:
            return  # Another thread has taken over.
        self.scheduler.report(self, value, error, are_polled=polls)

    def _in_context(self, function: Callable[[], None]) -> None:
        context = self.context.copy()
        context.run(logs.execution.set, self.scheduler.execution)
        context.run(function)


class Scheduler:
    def __init__(self, loaded: LoadedRun, *, may_race: bool) -> None:
        self.loaded = loaded
        self._may_race = may_race  # Whether the end of one strand may stop another.
        self.execution = logs.execution.get()  # Of the current pass.
        self.background = loaded.executor.background  # Where async steps start.
        self.ready: deque[Strand] = deque()
        self.under_way: set[Strand] = set()
        # Those under way that may yet end or wait at once. Until they have, no wait is polled.
        self.starting: set[Strand] = set()
        self.waits = WaitSet[Strand]()
        self.done: deque[Strand] = deque()
        self.stopped: list[Strand] = []
        self.held: list[Strand] = []  # They have ended the pass, and go on in the next.
        self.ending: BaseException | None = None
        self._inbox: deque[Callable[[], None]] = deque()
        self._wake_ups = loaded.wake_ups

    def post(self, call: Callable[[], None]) -> None:
        """Have the driving thread make a call."""
        self._inbox.append(call)
        self.loaded.notify()

    def report(
        self, strand: Strand, value: Any, error: BaseException | None, *, are_polled: bool = False
    ) -> None:
        if not isinstance(error, Detach):
            self.loaded.under_way.discard(strand)
        self.post(partial(self._ended, strand, value, error, are_polled))

    def take_in(self) -> None:
        while self._inbox:
            self._inbox.popleft()()

    def begin(self, strand: Strand) -> None:
        """Count it as under way, just before it is called."""
        self.under_way.add(strand)
        self.loaded.under_way.add(strand)

    def end_pass(self, ending: BaseException) -> None:
        def weight(one: BaseException) -> int:
            mild = (index for index, kind in enumerate(MILD_ENDINGS) if isinstance(one, kind))
            return next(mild, len(MILD_ENDINGS) + (one is self.loaded.refusal))

        self.ending = max(self.ending or ending, ending, key=weight)
        self.loaded.is_halted = True

    def poll(self, replay: Replay, *, has_steps_due: bool = False) -> bool:
        """Do the next thing for the waits. Returns whether there was one."""
        if not self.waits or self.starting or self.ending is not None:
            return False
        if self._wake_ups != (wake_ups := self.loaded.wake_ups):
            self._wake_ups = wake_ups
            self.waits.check_again()
        is_racing = self._may_race and (has_steps_due or bool(self.under_way))
        try:
            over = self.waits.advance(replay, is_racing=is_racing)
        except Stopped:
            return False
        except (Unwind, ClaimLost) as ending:
            self.end_pass(ending)
            return True
        self.ready.extend(over or ())
        return over is not None

    def wakes_at(self) -> datetime | None:
        """When to poll again, while something is under way."""
        if not self.waits or self.ending is not None or self.starting:
            return None
        self.loaded.listen()
        if (held_until := self.waits.held_until) is not None:
            return min(held_until, parking.wakes_at(self.loaded.run, []) or held_until)
        return parking.wakes_at(self.loaded.run, list(self.waits))

    def seconds_to_wait(self) -> float | None:
        return seconds_until(self.wakes_at())

    def _ended(
        self, strand: Strand, value: Any, error: BaseException | None, are_polled: bool
    ) -> None:
        self.starting.discard(strand)
        if isinstance(error, Detach):
            reattach = partial(self._reattach, strand, error)
            error.ended.add_done_callback(lambda _: self.post(reattach))
            return
        self.under_way.discard(strand)
        if isinstance(error, Stopped) or (isinstance(error, Park) and strand.is_stopped):
            self.stopped.append(strand)
        elif isinstance(error, Park):
            self.waits.add(strand, error.waits, are_polled=are_polled)
        elif error is not None and self._ends_the_pass(error):
            self.held.append(strand)
            self.end_pass(error)
        else:
            strand.value, strand.error = value, error
            self.done.append(strand)

    def _ends_the_pass(self, error: BaseException) -> bool:
        is_a_signal = isinstance(error, Unwind | ClaimLost | KeyboardInterrupt)
        return is_a_signal or error is self.loaded.refusal

    def _reattach(self, strand: Strand, detach: Detach) -> None:
        self.loaded.under_way.discard(strand)
        try:
            detach.record()
        except BaseException as error:
            self._ended(strand, None, error, False)
        else:
            self.under_way.discard(strand)
            self.ready.append(strand)
