"""What a run's claim commits: its beginning, its steps and its outcome."""

import threading
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, Self

from django_agents.core.errors import WorkflowRejectedError
from django_agents.core.failures import Failure
from django_agents.core.logs import logger
from django_agents.core.names import printable
from django_agents.core.work import Work
from django_agents.database.clock import clock
from django_agents.database.pipeline import Future
from django_agents.execution import hooks
from django_agents.execution.handler import work_of
from django_agents.execution.tally import tally
from django_agents.queue import alarms
from django_agents.queue.claim import Claim
from django_agents.queue.fence import insert_in_one_statement
from django_agents.queue.models import Alarm, RunsOn, Signal, State
from django_agents.queue.writes import Outcome, Write
from django_agents.workflows import reports, slots, store, wakeups
from django_agents.workflows.approvals import store as approvals
from django_agents.workflows.models import OpenAttempt, RunEvent, StepKey, StepRecord, WorkflowRun
from django_agents.workflows.parking import Parking


class RecordStep(Write):
    order = 10
    is_progress = True
    closes: int | None = None  # An `OpenAttempt`.

    def __init__(self, claim: Claim, record: StepRecord) -> None:
        super().__init__(claim)
        self.record = record

    def commit_alone(self) -> bool:
        # Copies share `_state`, so a step is new only once, even if that write is then lost.
        state = self.record._state
        is_new, state.adding = state.adding, False
        return is_new and self.closes is None and insert_in_one_statement(self.claim, self.record)

    @classmethod
    def apply(cls, writes: Sequence[Self]) -> None:
        store.save_steps([write.record for write in writes])
        OpenAttempt.objects.erase_ids([one.closes for one in writes if one.closes is not None])


class TakeEvent(RecordStep):
    """Also consumes the run's oldest unread event. After a crash, the wait takes the same one."""

    order = 5
    is_optimistic = True
    _locked: Future[list[WorkflowRun]]
    _events: Future[list[tuple[int, bool]]]

    def __init__(self, claim: Claim, record: StepRecord, event_id: int) -> None:
        super().__init__(claim, record)
        self.event_id = event_id

    def commit_alone(self) -> bool:
        return False

    @classmethod
    def lock(cls, writes: Sequence[Self]) -> None:
        locked = store.ask_to_lock(write.record.run_id for write in writes)
        events = store.states_of_events.ask([write.event_id for write in writes])
        for write in writes:
            write._locked, write._events = locked, events

    @classmethod
    def apply(cls, writes: Sequence[Self]) -> None:
        runs = {run.pk: run for run in writes[0]._locked.get()}
        is_consumed = dict(writes[0]._events.get())
        for write in writes:
            if not is_consumed.get(write.event_id, True):
                store.mark_read(runs[write.record.run_id], write.event_id)
        super().apply(writes)


def describe(alarm: Alarm) -> str:
    return printable(f"{alarm.callback} {alarm.key}")


def identify(alarm: Alarm) -> Work:
    return work_of(alarm, "workflow", alarm.callback, workflow_id=alarm.key or "")


def _may_go_on(run: WorkflowRun) -> bool:
    if run.status in store.ACTIVE:  # It needs no slot to be told that its time has come, or is up.
        has_its_turn = run.admitted or run.starts_at is not None
        return has_its_turn or (run.deadline is not None and run.deadline <= clock.now())
    return run.status == "terminated" and run.undoing


class RunWrite(Write):
    run: WorkflowRun | None = None
    needs_whole_row = False
    _locked: Future[list[WorkflowRun]]

    @classmethod
    def lock(cls, writes: Sequence[Self]) -> None:
        ids = [write.claim.alarm.subject_id for write in writes]
        locked = store.ask_to_lock(ids, whole=cls.needs_whole_row)
        for write in writes:
            write._locked = locked

    @classmethod
    def current(cls, writes: Sequence[Self]) -> list[tuple[Self, WorkflowRun]]:
        """Drop the writes of runs that were paused, ended or deleted under them."""
        runs = {run.pk: run for run in writes[0]._locked.get()}
        for write in writes:
            write.run = runs.get(write.claim.alarm.subject_id or 0)
            if write.run and (write.signal != Signal.NONE or not _may_go_on(write.run)):
                write.run = None
        return [(write, write.run) for write in writes if write.run is not None]


class Suspended(RunWrite, Outcome):
    """The run goes on later."""

    def __init__(
        self,
        claim: Claim,
        changes: dict[str, Any] | None,
        columns: dict[str, Any],
        *,
        log: Callable[[], None] | None = None,
    ) -> None:
        if changes is not None and claim.alarm.runs_on == RunsOn.LOOP:
            changes = {"runs_on": RunsOn.THREAD.value} | changes  # Its wait for the loop is over.
        super().__init__(claim, changes)
        self.columns = columns
        self._log = log

    @classmethod
    def apply(cls, writes: Sequence[Self]) -> None:
        store.move_all(
            [
                (run, write.columns | ({"status": run.status} if run.is_finished else {}))
                for write, run in cls.current(writes)
            ]
        )

    def log(self) -> None:
        subject = describe(self.claim.alarm)
        if self._log is not None:
            self._log()
        elif self.run is None:
            logger.info("%s stopped, as it was paused or ended", subject)
        elif self.run.waiting_for:
            logger.info("%s waits for %s", subject, printable(self.run.waiting_for))
        else:
            logger.info("%s stopped, and will go on from its last step", subject)


def _due_again(at: datetime | None) -> dict[str, Any] | None:
    if at is None:
        return None
    return alarms.due(at) | {"scheduled_for": at} | alarms.NO_TROUBLE


def parked(claim: Claim, columns: dict[str, Any]) -> Outcome:
    return Suspended(claim, _due_again(columns["wakes_at"]), {"status": "waiting", **columns})


def delayed(claim: Claim, starts_at: datetime) -> Outcome:
    """For a run that was started with `start_after`, and has not begun."""
    if starts_at <= clock.now():
        return StartTimeCame(claim)
    return Suspended(claim, _due_again(starts_at), slots.before_start(starts_at))


class StartTimeCame(RunWrite, Outcome):
    """Only now does the run compete for a slot."""

    @classmethod
    def apply(cls, writes: Sequence[Self]) -> None:
        for _, run in cls.current(writes):
            entering = slots.entering(run.workflow, run.concurrency_key)
            store.move(run, starts_at=None, **store.NOT_WAITING | entering)
            wakeups.set_going(run)


def released(claim: Claim, **changes: Any) -> Outcome:
    return Suspended(claim, {"state": State.READY, **changes}, {"status": "queued"})


def timed_out(claim: Claim, log: Callable[[], None]) -> Outcome:
    """The step's thread is lost, so a fresh replay decides what follows."""
    return Suspended(claim, _due_again(clock.now()), {"status": "queued"}, log=log)


RUN_OUTCOMES = ["complete", "errored", "rejected"]


class Ended(RunWrite, Outcome):
    def __init__(
        self,
        claim: Claim,
        columns: dict[str, Any],
        *,
        tells_agent: bool = True,
        drops_approvals: bool = False,
        failure: BaseException | None = None,
        was_logged: bool = False,
    ) -> None:
        super().__init__(claim)
        self.columns = columns
        self.tells_agent = tells_agent
        self.drops_approvals = drops_approvals
        self._failure = failure
        self._was_logged = was_logged

    @classmethod
    def apply(cls, writes: Sequence[Self]) -> None:
        ending = cls.current(writes)
        shared = {"finished_at": clock.now(), "undoing": False} | slots.LEAVING | store.NOT_WAITING
        wakeups.after_ending(run for _, run in ending)
        dropping = [run for write, run in ending if write.drops_approvals]
        if dropping:
            approvals.cancel_pending(dropping, "The run ended without it.")
        moves = []
        for write, run in ending:
            if run.status == "terminated":  # Only its undoing has ended, and no hook follows.
                error = write.columns.get("error")
                moves.append((run, shared | {"finished_at": run.finished_at, "error": error}))
            else:
                moves.append((run, shared | write.columns))
                write.failure = write._failure
        store.move_all(moves)
        hooks.call_later(_hook(run) for write, run in ending if write.tells_agent)

    def log(self) -> None:
        subject, run = describe(self.claim.alarm), self.run
        if tally.is_on and run is not None and run.status in RUN_OUTCOMES:
            outcome = "rejected" if isinstance(self.failure, WorkflowRejectedError) else run.status
            seconds = (clock.now() - run.created_at).total_seconds()
            tally.observe(("run", self.claim.alarm.callback, outcome), seconds)
        if run is None:
            logger.info("%s stopped, as it was paused or ended", subject)
        elif run.status == "terminated":
            logger.info("%s is terminated and undone", subject, exc_info=self._failure)
        elif run.status == "complete":
            logger.info("%s is complete", subject)
        elif isinstance(self.failure, WorkflowRejectedError):  # A person's choice is no fault.
            logger.info("%s was rejected: %s", subject, printable(str(self.failure)))
        elif self._was_logged:  # By its step. A second error would be a second alert.
            logger.warning("%s errored: %s", subject, printable(run.error or ""))
        else:
            logger.error(
                "%s errored: %s", subject, printable(run.error or ""), exc_info=self.failure
            )


def _hook(run: WorkflowRun) -> Alarm | None:
    if run.status == "complete":
        return reports.hook_for(run, "on_workflow_complete", run.encoded_result)
    if run.status == "errored":
        return reports.error_hook_for(run, run.error or "")
    return None


def error_columns(error: BaseException) -> dict[str, Any]:
    failure = Failure.of(error)
    return {"error": failure.text, "traceback": failure.traceback}


def errored(claim: Claim, error: BaseException) -> Outcome:
    """End a run whose code cannot be replayed, and so cannot say what to undo."""
    return Ended(claim, {"status": "errored", **error_columns(error)}, failure=error)


class Begin(RunWrite):
    """Loads the run and marks it as running. `run` stays None if there is nothing to do."""

    needs_whole_row = True
    parking: Parking | None = None  # As the run was found.
    oldest_event: Future[list[RunEvent]] | None = None
    witness: Future[list[tuple[str, int]]] | None = None

    def __init__(self, claim: Claim, *, has_history: bool, witness: StepKey | None = None) -> None:
        """`witness` is a step whose state is to be read too."""
        super().__init__(claim)
        self._thread = None if has_history else threading.current_thread()
        self._witness = witness
        self._is_new = False
        self._steps: Future[list[StepRecord]] | None = None

    @classmethod
    def apply(cls, writes: Sequence[Self]) -> None:
        now = clock.now()
        moves, timers = [], []
        current = [(write, run) for write, run in cls.current(writes) if run.starts_at is None]
        for write, run in current:
            write._is_new, write.parking = run.started_at is None, Parking.of(run)
            columns: dict[str, Any] = dict(store.NOT_WAITING)
            if run.status != "terminated":
                columns["status"] = "running"
            if write._is_new:
                columns["started_at"] = now
            if run.wakes_at is not None:
                timers.append(run)
            moves.append((run, columns))
        store.move_all(moves)
        store.take_from_limits([write.claim.alarm for write in writes])
        # The replay sets the next timer, if it needs one.
        wakeups.drop_timers(timers)
        for write, run in current:
            # It saves a round trip, but a long history must not hold up the group commit.
            is_early = write._thread is threading.current_thread() and not write._is_new
            write._steps = store.steps_of.ask(run.pk) if is_early else None
            if (key := write._witness) is not None:
                write.witness = store.state_of_step.ask(
                    run.pk, [key.name], key.occurrence, key.item
                )
            if run.unread_events:
                write.oldest_event = store.all_unread.ask(run.pk, limit=1)

    def history(self, run: WorkflowRun) -> list[StepRecord]:
        if self._steps is not None:
            return self._steps.get()
        return [] if self._is_new else store.steps_of(run.pk)
