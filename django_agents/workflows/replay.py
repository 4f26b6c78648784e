"""One pass through a piece of a run's code, and the rules that keep it in line with the record.

The piece is a plain `run`, a branch of one, or a single step of an async `run`.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

from django.db import Error, connections, transaction

from django_agents.core import values
from django_agents.core.errors import ClaimLost, ReplayError, UnknownValue, UnreadableValue
from django_agents.core.names import check_name, quoted
from django_agents.database import lifecycle
from django_agents.database.clock import clock
from django_agents.database.routing import alias
from django_agents.execution.deadline import Deadline
from django_agents.queue import alarms
from django_agents.queue.fence import write
from django_agents.queue.models import FORMAT, Signal
from django_agents.workflows import open_attempts, records, stack, store, wakeups, writes
from django_agents.workflows.approvals import store as approvals
from django_agents.workflows.branch import Branch
from django_agents.workflows.loaded import Raised
from django_agents.workflows.models import StepRecord
from django_agents.workflows.unwinding import (
    Detach,
    EndOfRecord,
    Overdue,
    Stopped,
    StorageFailed,
    Unwind,
    Yield,
)

if TYPE_CHECKING:
    from django_agents.workflows.scheduler import Strand

# A run waits for an async step about as long as the replay that this saves would take.
LINGER_SECONDS = 0.002
LINGER_SECONDS_A_STEP = 0.00001


def _open_transactions() -> int:
    own = [kept.current for kept in lifecycle.pooled()] or connections.all(initialized_only=True)
    return sum([len(current.atomic_blocks) for current in own])


class Replay:
    def __init__(
        self, branch: Branch, deadline: Deadline | None = None, strand: "Strand | None" = None
    ) -> None:
        """`strand` is given if the code runs beside other code of the run."""
        loaded = self.loaded = branch.loaded
        self.branch = branch
        self.strand = strand
        self.claim = loaded.claim
        self.run = loaded.run
        self.history = loaded.history
        self.deadline = deadline or loaded.deadline
        self.polls = strand is None  # Otherwise its scheduler says which wait is over first.
        self.is_spawned = self.has_lost_thread = self.has_continued = False
        # Once set, this is how the pass ends, whatever the code does about it.
        self.ending: Unwind | None = None
        self.step_under_way: StepRecord | None = None
        self._outer: Replay | None = None
        self._thread = threading.current_thread()
        self._outer_transactions = _open_transactions()

    def inside(self, branch: Branch) -> "Replay":
        """For a branch that is replayed here and now, as a part of this code."""
        inner = Replay(branch, self.deadline, self.strand)
        inner.polls, inner.is_spawned, inner._outer = self.polls, self.is_spawned, self
        return inner

    def lose_thread(self) -> None:
        """A timeout has left the code running, and it must do no more."""
        self.has_lost_thread = True
        if self._outer is not None:
            self._outer.lose_thread()

    @property
    def is_stopped(self) -> bool:
        return self.branch.is_stopped or (self.strand is not None and self.strand.is_stopped)

    @property
    def must_stop(self) -> bool:
        """Whether no further step may begin."""
        return self._must_yield() or self.is_stopped or self.loaded.is_overdue

    def _must_yield(self) -> bool:
        return self.claim.must_yield or self.claim.signal == Signal.PAUSE or self.loaded.is_halted

    def retrace(self, name: str, kind: str) -> StepRecord | None:
        """The step's record, if it is complete and the code may pass it."""
        is_in_order = self.ending is None and self.step_under_way is None and type(name) is str
        if is_in_order and (record := self.branch.retrace(name, kind)) is not None:
            self.deadline.start_over()
            return record
        return None

    def reach(self, name: str, kind: str) -> StepRecord:
        """The record of the step that the code has come to. A new one has no status yet."""
        name = check_name(name, "A step's name")
        self.check_position(name)
        self.deadline.start_over()
        try:
            return self.latest(self.branch.reach(name, kind))
        except ReplayError as error:
            self.refuse(str(error))

    def latest(self, record: StepRecord) -> StepRecord:
        record = self.history.latest(record)
        if not record.status:
            record.started_at = clock.now()
        return record

    def go_live(self, record: StepRecord | None = None) -> None:
        """Called before a step does anything that is not on record."""
        if self.is_stopped:
            self.unwind(Stopped())
        self.loaded.steps_ahead = 0
        if record is None or not record.is_undo:
            if self.run.undoing:
                self.unwind(EndOfRecord())
            if self.loaded.is_overdue:
                self.unwind(Overdue())
        self.claim.check()
        if self._must_yield():
            self.unwind(Yield())
        self.store_deferred()

    def store_deferred(self) -> None:
        self.keep_from_older()
        history = self.history
        if not history.moves and not history.markers:
            return

        def apply() -> None:
            for run in store.lock_all([self.run.pk]).values() if moves else ():
                store.move(run, revision=self.run.revision + 1)
                approvals.move_steps(run.pk, store.move_steps(run.pk, moves))
            store.save_steps(markers, update=["position"])

        # Under a lock, so that no other branch gets ahead of its own part of this.
        with self.bookkeeping(), self.loaded.storing:
            with history.lock:
                moves = history.moves.copy()
                count = len(history.markers)
                markers = list({one.key: history[one.key] for one in history.markers}.values())
            if moves or markers:
                write(apply, self.claim)
                self.run.revision += bool(moves)
                with history.lock:
                    history.moves = dict(history.moves.items() - moves.items())
                    del history.markers[:count]

    def keep_from_older(self, encoded: str = "") -> None:
        """Called before the run stores a step or a value that the first release may not know."""

        def apply() -> None:
            for run in store.lock_all([self.run.pk]).values():
                wakeups.keep_from_older(run)

        if self.run.format < FORMAT and (self.loaded.is_newer or values.is_typed(encoded)):
            with self.bookkeeping():
                write(apply, self.claim)
            transaction.on_commit(lambda: setattr(self.run, "format", FORMAT), using=alias())

    def stamp(self, *changed: StepRecord) -> None:
        for record in changed:
            self.keep_from_older(record.encoded_result)
        with self.history.lock:
            self.history.stamp(*changed)
            if self.strand and changed and changed[-1].is_step and changed[-1].is_settled:
                self.strand.sequence = changed[-1].sequence

    def save(self, *changed: StepRecord, is_progress: bool = True) -> None:
        """Record steps that change nothing else, in the group commit."""
        self.stamp(*changed)
        *earlier, last = [writes.RecordStep(self.claim, record) for record in changed]
        for one in (*earlier, last):
            one.is_progress = is_progress
            one.closes = open_attempts.row_closed_by(self.claim, one.record)
        with self.bookkeeping():
            for one in earlier:
                self.claim.submit(one)
            self.claim.commit(last)
            for one in earlier:
                self.claim.wait_for(one)
        for record in changed:
            open_attempts.forget(self.claim, record)
        self.saved(*changed)

    def save_in_transaction(self, *changed: StepRecord) -> None:
        """Record steps together with their effects. `saved` must follow the commit."""
        self.stamp(*changed)
        store.save_steps(changed)
        if any(record.is_settled for record in changed):
            alarms.note_progress([self.claim])

    def transact(self, action: Callable[[], list[StepRecord]]) -> list[StepRecord]:
        """Do `action` under the run's lock, and record the steps that it returns."""

        def apply() -> list[StepRecord]:
            run = store.lock_all([self.run.pk]).get(self.run.pk)
            if run is None or run.status != "running":
                self.unwind(Yield())
            if self.is_stopped:  # Whoever stopped it withdraws its waits under this lock.
                self.unwind(Stopped())
            self.run.unread_events = run.unread_events
            changed = action()
            self.save_in_transaction(*changed)
            return changed

        self.loaded.events_at_hand = []
        with self.bookkeeping(), self.loaded.storing:
            changed = write(apply, self.claim)
            self.saved(*changed)
        return changed

    def saved(self, *changed: StepRecord) -> None:
        for record in changed:
            self.history.put(record)
            if record.is_settled and record.is_step:
                for name in records.names_of(record):
                    self.claim.host.passed(self.claim, name)

    def wait_or_detach(self, ended: Future[Any], record: Callable[[], object]) -> None:
        """Call `record` once async attempts have `ended`. If that takes long, the pass ends."""
        if self.strand is None:
            wait([ended], LINGER_SECONDS + LINGER_SECONDS_A_STEP * len(self.history))
        if not ended.done() and self.ending is None and self._may_detach():
            self.unwind(Detach(ended, record))
        wait([ended])
        record()

    def _may_detach(self) -> bool:
        if self.strand is not None:
            return self.strand.may_detach
        return not (self._outer or self.loaded.under_way or stack.holds_something_open())

    @property
    def cut_short_by(self) -> BaseException | None:
        """What keeps the attempt that is under way from being recorded."""
        if self.has_lost_thread:
            return ClaimLost("The step has timed out, and the run goes on elsewhere.")
        return self.loaded.refusal or (None if isinstance(self.ending, Detach) else self.ending)

    def payload(self) -> Any:
        try:
            return self.run.payload
        except UnknownValue as error:
            self.unwind(StorageFailed(error))

    def result_of(self, record: StepRecord) -> Any:
        """Read from the stored text, so that the first pass sees just what a replay will."""
        try:
            return record.result
        except UnreadableValue as error:
            self.unwind(StorageFailed(error))

    def note_failure(self, record: StepRecord, error: BaseException) -> None:
        def note() -> None:
            self.loaded.raised.append(Raised(error, record, self.branch.position))

        if self.strand is None:
            note()
        else:
            self.strand.note_failure(note)

    def fail(self, record: StepRecord, error: BaseException) -> NoReturn:
        self.note_failure(record, error)
        raise error

    def unwind(self, ending: Unwind) -> NoReturn:
        self.ending = ending
        raise ending

    def refuse(self, message: str) -> NoReturn:
        self.loaded.refuse(message)

    @contextmanager
    def in_step(self, record: StepRecord) -> Iterator[None]:
        """While a step's attempts are under way, their deadlines count, and not the code's own."""
        outer, self.step_under_way = self.step_under_way, record
        self.deadline.pause()
        self.loaded.own_writes.append(None)
        try:
            yield
        finally:
            self.loaded.own_writes.pop()
            self.deadline.resume()
            self.step_under_way = outer

    def note_attempt(self) -> None:
        """Tell the scheduler that this code will take a while."""
        if self.strand is not None:
            self.strand.on_attempt()

    @contextmanager
    def bookkeeping(self) -> Iterator[None]:
        """Waiting for the database is no fault of the run's, so no timeout counts meanwhile."""
        self.deadline.pause()
        self.loaded.own_writes.append(None)
        try:
            yield
        except (Error, UnreadableValue) as error:
            self.unwind(StorageFailed(error))
        finally:
            self.loaded.own_writes.pop()
            self.deadline.resume()

    def check_not_swallowed(self, escaping: BaseException | None) -> None:
        """Make the pass end as it must, unless `escaping` is on its way to do so."""
        ending = self.loaded.refusal or self.ending
        went_on = self.has_continued and escaping is None
        if (ending in (None, escaping) and not went_on) or isinstance(escaping, Detach):
            return
        if ending is None or isinstance(ending, Unwind):
            self.refuse(
                "run() caught the signal with which a step suspends the run, or raised something "
                "else while it passed. Catch `Exception`, never `BaseException` or everything."
            )
        raise ending

    def check_position(self, name: str) -> None:
        is_elsewhere = threading.current_thread() is not self._thread
        if self.has_lost_thread:
            raise ClaimLost("This code has timed out, and the run goes on elsewhere.")
        if ending := self.cut_short_by or (None if is_elsewhere else self.ending):
            # A `finally` block may try a step while the signal passes. That step must wait too.
            self.check_not_swallowed(sys.exception())
            raise ending
        if (outer := self.step_under_way) is not None and outer.kind in records.GROUPS:
            self.refuse(
                f"The step {quoted(name)} was called in a branch of {quoted(outer.name)}, on the "
                "`step` from outside it. Use the one that the branch is given."
            )
        if outer is not None:
            self.refuse(
                f"The step {quoted(name)} was called inside the step "
                f"{quoted(outer.name)}. Call steps one after another, from run()."
            )
        if is_elsewhere:
            self.refuse(
                f"The step {quoted(name)} was called on another thread. Use step.map or "
                "step.gather."
            )
        if _open_transactions() > self._outer_transactions:
            self.refuse(
                f"The step {quoted(name)} was called inside transaction.atomic(), whose rollback "
                "could not take the record back. Use step.atomic."
            )
