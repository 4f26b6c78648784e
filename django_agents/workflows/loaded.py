"""A run in a worker's memory: what all its code shares, on whichever thread."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from asgiref.sync import iscoroutinefunction

from django_agents.core.errors import ReplayError
from django_agents.core.options import check_timeout
from django_agents.core.work import Work
from django_agents.database.clock import clock
from django_agents.execution import kernel
from django_agents.execution.deadline import Deadline
from django_agents.execution.middleware import read_headers
from django_agents.queue.claim import Claim
from django_agents.workflows import writes
from django_agents.workflows.history import History
from django_agents.workflows.models import RunEvent, StepKey, StepRecord, WorkflowRun
from django_agents.workflows.unwinding import Continue, Unwind

if TYPE_CHECKING:
    from django_agents.workflows.attempts import Undo
    from django_agents.workflows.workflow import Workflow

# A timer holds the run in memory until it fires, so a long one is set again and again.
LONGEST_TIMER_SECONDS = 60.0


class Raised(NamedTuple):
    """An exception that a failed step has raised in the run's code."""

    error: BaseException
    record: StepRecord
    reached: float  # How far the code of its branch had come by then.


class Lag(NamedTuple):
    """A wait's end came at one time, and the run got to it at another."""

    came_at: datetime
    seen_at: datetime


class LoadedRun:
    def __init__(self, claim: Claim, run: WorkflowRun, workflow: "Workflow", history: History):
        self.is_async = iscoroutinefunction(workflow.run)
        # Whether its code has used something that the first release's replay would get wrong.
        self.is_newer = self.is_async or workflow.isolate
        self.history = history
        self.timeout = check_timeout(workflow.timeout)
        self.deadline = Deadline(self.timeout)  # For the code between two steps.
        self.causes: dict[StepKey, BaseException] = {}
        self.own_writes: list[None] = []  # A count that threads can share.
        self.storing = threading.RLock()  # So that `history` is up to date for whoever has it.
        # The strands that have an attempt under way. The claim must outlast them.
        self.under_way: set[object] = set()
        self.has_undelivered: Callable[[], bool] = lambda: False
        self.wake_ups = self._wake_ups_taken = 0
        self.changed: Future[None] = Future()  # Take it before looking at what it tells of.
        self._changing = threading.Lock()
        self._timer_at = math.inf
        self.take_up(claim, run)
        self.start_over(workflow)

    def start_over(self, workflow: "Workflow") -> None:
        """Forget what the code has done, since it is about to be replayed."""
        self.workflow = workflow
        workflow._loaded = self
        self.undos: dict[StepKey, Undo] = {}
        self.raised: list[Raised] = []
        # What the agent has been told, so that the run's end does not tell it again.
        self.has_reported_completion = False
        self.reported_errors: set[str] = set()
        self.steps_ahead = self.history.steps
        # Once set, this is how the run ends, whatever its code does about it.
        self.refusal: ReplayError | None = None

    def take_up(self, claim: Claim, run: WorkflowRun) -> None:
        self.claim = claim
        self.run = run
        self.executor = kernel.executor_of(claim)
        self.is_halted = False  # No step may begin, since the pass is about to end.
        self.events_at_hand: list[RunEvent] = []  # The oldest unread one, as the claim began.
        self.lag: Lag | None = None
        self._overdue_at = math.inf
        if run.deadline is not None:
            self._overdue_at = time.monotonic() + (run.deadline - clock.now()).total_seconds()

    def work(self) -> Work:
        work = writes.identify(self.claim.alarm)
        work.headers = read_headers(self.run.encoded_headers)
        return work

    @property
    def is_catching_up(self) -> bool:
        return self.steps_ahead > 0 or self.has_undelivered()

    @property
    def is_overdue(self) -> bool:
        return self.run.deadline is not None and self.run.deadline <= clock.now()

    def seems_overdue(self) -> bool:
        """For threads that must not ask the database for the time."""
        return time.monotonic() >= self._overdue_at

    def refuse(self, message: str) -> NoReturn:
        self.refusal = self.refusal or ReplayError(message)
        raise self.refusal

    def is_interruption(self, error: BaseException) -> bool:
        """Whether this leaves the run's code without being a failure of it."""
        return isinstance(error, Unwind | Continue) or error is self.refusal

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Writes in here are the app's own, and earn no warning."""
        self.own_writes.append(None)
        try:
            yield
        finally:
            self.own_writes.pop()

    def notify(self) -> None:
        with self._changing:
            changed, self.changed = self.changed, Future()
        changed.set_result(None)

    def notify_at(self, moment: datetime) -> None:
        """For a run that keeps its claim and gives up its thread."""
        background = self.executor.background
        assert background is not None
        seconds = min((moment - clock.now()).total_seconds(), LONGEST_TIMER_SECONDS)
        now = time.monotonic()
        if not now < self._timer_at <= now + seconds:
            self._timer_at = now + seconds
            background.call_soon(self.claim, self.notify, seconds)

    def listen(self) -> None:
        """Hear of events, decisions and children's ends that come while this has the claim."""
        self.claim.on_wake_up = self._on_wake_up

    def take_wake_ups(self) -> bool:
        """Whether one has come since this was last asked."""
        taken, self._wake_ups_taken = self._wake_ups_taken, self.wake_ups
        return taken != self._wake_ups_taken

    def _on_wake_up(self) -> None:
        self.wake_ups += 1
        self.notify()
