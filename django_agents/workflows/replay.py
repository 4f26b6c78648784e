"""One pass through a run's code, and the rules that keep it consistent with its steps."""

import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any, NoReturn

from django.db import Error, connections

from django_agents.core.errors import LimitExceeded, ReplayError, UnreadableValue
from django_agents.core.names import check_name, quoted
from django_agents.core.options import check_timeout
from django_agents.core.work import Work
from django_agents.database.clock import clock
from django_agents.execution.deadline import Deadline
from django_agents.execution.middleware import read_headers
from django_agents.queue import alarms
from django_agents.queue.claim import Claim
from django_agents.queue.fence import write
from django_agents.queue.models import Signal
from django_agents.workflows import stack, store, writes
from django_agents.workflows.models import WHOLE, RunEvent, StepKey, StepRecord, WorkflowRun

if TYPE_CHECKING:
    from django_agents.workflows.attempts import Undo
    from django_agents.workflows.workflow import Workflow


class Unwind(BaseException):
    """Leaves `run` for now, past its `except Exception`. A later replay comes back here."""


class Park(Unwind):
    """The run has to wait, and gives its thread back meanwhile."""

    def __init__(self, waiting_for: str, wakes_at: datetime | None) -> None:
        super().__init__(waiting_for)
        self.waiting_for = waiting_for
        self.wakes_at = wakes_at


class Yield(Unwind):
    """The run is paused or ended, or its worker is stopping."""


class Detach(Unwind):
    """Async attempts go on without the run's thread. `record` is due once they have `ended`."""

    def __init__(self, ended: Future[Any], record: Callable[[], object]) -> None:
        super().__init__()
        self.ended = ended
        self.record = record


class AwaitLoop(Yield):
    """The next step is async, and this worker's event loop is full."""


class StorageFailed(Unwind):
    """The database has failed, not the workflow, whose `except Exception` must not see it."""

    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        self.error = error


class EndOfRecord(Unwind):
    """A run that is undoing has replayed all that it had done."""


MOST_STEPS = 25_000
# A run waits for an async step about as long as the replay that this saves would take.
LINGER_SECONDS = 0.002
LINGER_SECONDS_A_STEP = 0.00005


def _open_transactions() -> int:
    return sum(len(current.atomic_blocks) for current in connections.all(initialized_only=True))


class Replay:
    def __init__(
        self, claim: Claim, run: WorkflowRun, workflow: "Workflow", history: list[StepRecord]
    ) -> None:
        self.claim = claim
        self.run = run
        self.workflow = workflow
        self.history = {record.key: record for record in history}
        self.undos: list[Undo] = []
        # What the agent has been told, so that the run's end does not tell it again.
        self.has_reported_completion = False
        self.reported_errors: set[str] = set()
        # The exceptions that failed steps have raised, with the position of each step.
        self.raised: list[tuple[Exception, int]] = []
        self.causes: dict[int, BaseException] = {}
        self.last_position: int | None = None
        # Once set, this is how the pass ends, whatever the run's code does about it.
        self.ending: Unwind | ReplayError | None = None
        self.step_under_way: StepRecord | None = None
        self.events_at_hand: list[RunEvent] = []  # The oldest unread one, read as the pass began.

        self._own_writes: list[None] = []  # A list, since a map's threads share it.
        self._occurrences: Counter[str] = Counter()
        self._positions = 1 + max((r.position for r in self.history.values()), default=-1)
        self._ahead = sum(key.item == WHOLE and not key.is_undo for key in self.history)
        self._thread = threading.current_thread()
        self._outer_transactions = _open_transactions()
        self.timeout = check_timeout(workflow.timeout)
        self.deadline = Deadline(self.timeout)  # For the code between two steps.

    def work(self) -> Work:
        work = writes.identify(self.claim.alarm)
        work.headers = read_headers(self.run.encoded_headers)
        return work

    @property
    def is_catching_up(self) -> bool:
        return self._ahead > 0

    @property
    def is_writing(self) -> bool:
        return bool(self._own_writes)

    @property
    def must_stop(self) -> bool:
        """Whether no further step may begin."""
        return self.claim.stopping or self.claim.signal == Signal.PAUSE

    def reach(self, name: str, kind: str) -> StepRecord:
        """The record of the step that the code has come to. A new one has no status yet."""
        name = check_name(name, "A step's name")
        self._check_position(name)
        key = StepKey(name, self._occurrences[name])
        self._occurrences[name] += 1
        record = self.history.get(key)
        if record is None:
            self.check_room_for(1)
            record = self.blank(key, kind, self._vacated_position())
        elif record.kind == kind:
            self._ahead -= 1
            self.deadline.start_over()
        else:
            self.refuse(
                f"The step {quoted(name)} was recorded by step.{record.kind}, and the code now "
                f"calls step.{kind}. Give the new step a name of its own, then retry the run."
            )
        self.last_position = record.position
        return record

    def _vacated_position(self) -> int | None:
        """A step that `retry()` forgot takes its old place, before those that handled it."""
        following = 0 if self.last_position is None else self.last_position + 1
        if following == self._positions:
            return None
        is_taken = any(record.position == following for record in self.history.values())
        return None if is_taken else following

    def blank(self, key: StepKey, kind: str, position: int | None = None) -> StepRecord:
        if position is None:
            position, self._positions = self._positions, self._positions + 1
        return StepRecord.unsaved(
            run_id=self.run.pk,
            kind=kind,
            position=position,
            started_at=clock.now(),
            **key._asdict(),
        )

    def check_room_for(self, more: int) -> None:
        if len(self.history) + more > MOST_STEPS and not self.run.undoing:
            raise LimitExceeded(
                f"A run can have {MOST_STEPS:,} steps, counting the items of a map. "
                "Split the work into child workflows, or use a fiber."
            )

    def go_live(self, record: StepRecord) -> None:
        """Called before a step does anything that is not on record."""
        self._ahead = 0
        if self.run.undoing and not record.is_undo:
            self.unwind(EndOfRecord())
        self.claim.check()
        if self.must_stop:
            self.unwind(Yield())

    def save(self, *changed: StepRecord, is_progress: bool = True) -> None:
        """Record steps that change nothing else, in the group commit."""
        *earlier, last = [writes.RecordStep(self.claim, record) for record in changed]
        for one in (*earlier, last):
            one.is_progress = is_progress
        with self.bookkeeping():
            for one in earlier:
                self.claim.submit(one)
            self.claim.commit(last)
            for one in earlier:
                self.claim.wait_for(one)
        self.saved(*changed)

    def save_in_transaction(self, *changed: StepRecord) -> None:
        """Record steps together with their effects. `saved` must follow the commit."""
        store.save_steps(changed)
        if any(record.is_settled for record in changed):
            alarms.note_progress([self.claim])

    def transact(self, action: Callable[[], list[StepRecord]]) -> list[StepRecord]:
        """Do `action` under the run's lock, and record the steps that it returns."""

        def apply() -> list[StepRecord]:
            run = store.lock_all([self.run.pk]).get(self.run.pk)
            if run is None or run.status != "running":
                self.unwind(Yield())
            self.run.unread_events = run.unread_events
            changed = action()
            self.save_in_transaction(*changed)
            return changed

        self.events_at_hand = []
        with self.bookkeeping():
            changed = write(apply, self.claim)
        self.saved(*changed)
        return changed

    def saved(self, *changed: StepRecord) -> None:
        for record in changed:
            self.history[record.key] = record
            if record.is_settled and record.item == WHOLE and not record.is_undo:
                self.claim.host.passed(self.claim, record.name)

    def wait_or_detach(self, ended: Future[Any], record: Callable[[], object]) -> None:
        """Call `record` once async attempts have `ended`. If that takes long, the pass ends."""
        wait([ended], LINGER_SECONDS + LINGER_SECONDS_A_STEP * len(self.history))
        if not ended.done() and self.ending is None and not stack.holds_something_open():
            self.unwind(Detach(ended, record))
        wait([ended])
        record()

    @property
    def is_cut_short(self) -> bool:
        return self.ending is not None and not isinstance(self.ending, Detach)

    def result_of(self, record: StepRecord) -> Any:
        """Read from the stored text, so that the first pass sees just what a replay will."""
        try:
            return record.result
        except UnreadableValue as error:
            self.unwind(StorageFailed(error))

    def fail(self, record: StepRecord, error: Exception) -> NoReturn:
        self.raised.append((error, record.position))
        raise error

    def unwind(self, ending: Unwind) -> NoReturn:
        self.ending = ending
        raise ending

    def refuse(self, message: str) -> NoReturn:
        self.ending = ReplayError(message)
        raise self.ending

    @contextmanager
    def in_step(self, record: StepRecord) -> Iterator[None]:
        """While a step's attempts are under way, their deadlines count, and not the run's own."""
        outer, self.step_under_way = self.step_under_way, record
        self.deadline.pause()
        try:
            yield
        finally:
            self.deadline.resume()
            self.step_under_way = outer

    @contextmanager
    def own_writes(self) -> Iterator[None]:
        """Writes in here are the app's own, and earn no warning."""
        self._own_writes.append(None)
        try:
            yield
        finally:
            self._own_writes.pop()

    @contextmanager
    def bookkeeping(self) -> Iterator[None]:
        """Waiting for the database is no fault of the run's, so no timeout counts meanwhile."""
        self.deadline.pause()
        self._own_writes.append(None)
        try:
            yield
        except (Error, UnreadableValue) as error:
            self.unwind(StorageFailed(error))
        finally:
            self._own_writes.pop()
            self.deadline.resume()

    def check_not_swallowed(self, escaping: BaseException | None) -> None:
        """Make the pass end as it must, unless `escaping` is on its way to do so."""
        ending = self.ending
        if ending is None or ending is escaping or isinstance(escaping, Detach):
            return
        if isinstance(ending, Unwind):
            self.refuse(
                "run() caught the signal with which a step suspends the run, or raised something "
                "else while it passed. Catch `Exception`, never `BaseException` or everything."
            )
        raise ending

    def _check_position(self, name: str) -> None:
        is_elsewhere = threading.current_thread() is not self._thread
        if self.is_cut_short or (self.ending is not None and not is_elsewhere):
            assert self.ending is not None
            # A `finally` block may try a step while the signal passes. That step must wait too.
            self.check_not_swallowed(sys.exception())
            raise self.ending
        if self.step_under_way is not None:
            self.refuse(
                f"The step {quoted(name)} was called inside the step "
                f"{quoted(self.step_under_way.name)}. Call steps one after another, from run()."
            )
        if is_elsewhere:
            self.refuse(f"The step {quoted(name)} was called on another thread. Use step.map.")
        if _open_transactions() > self._outer_transactions:
            self.refuse(
                f"The step {quoted(name)} was called inside transaction.atomic(), whose rollback "
                "could not take the record back. Use step.atomic."
            )
