"""Runs workflows: replays the code against the record, and goes on from where that ends."""

from functools import partial
from typing import Any

from django.db.models import Q

from django_agents.core.errors import (
    ReplayError,
    StepError,
    UnknownWork,
    WorkflowFailedError,
    WorkTimeoutError,
)
from django_agents.core.failures import MAX_TRACEBACK_LENGTH, storable
from django_agents.execution import kernel
from django_agents.execution.attempt import (
    Attempt,
    Failed,
    Result,
    Succeeded,
    encode_result,
)
from django_agents.execution.context import current
from django_agents.execution.handler import Handler, handles
from django_agents.execution.models import agent_for
from django_agents.live.streams import Stream
from django_agents.queue.fence import write
from django_agents.queue.models import Alarm, RunsOn, Signal
from django_agents.queue.writes import Outcome
from django_agents.workflows import records, store, workflow_classes, writes
from django_agents.workflows.attempts import undo_all
from django_agents.workflows.models import WorkflowRun
from django_agents.workflows.replay import (
    AwaitLoop,
    Detach,
    EndOfRecord,
    Park,
    Replay,
    StorageFailed,
    Unwind,
    Yield,
)
from django_agents.workflows.step import Step
from django_agents.workflows.stray_writes import warn_of_stray_writes
from django_agents.workflows.workflow import WorkflowEvent


@handles(store.RUN_TYPE)
class RunHandler(Handler):
    """Its attempt is one pass through `run`. The steps' attempts are made inside that."""

    merges = needs_runner = True
    interrupted_by = Signal.REVOKE  # Before an undo, a step under way finishes, and is undone too.
    identify = staticmethod(writes.identify)
    describe = staticmethod(writes.describe)
    replay: Replay | None = None

    def begin(self) -> Attempt | Outcome:
        claim, alarm = self.claim, self.alarm
        try:
            workflow = workflow_classes.get(alarm.callback)()
            if alarm.address is not None:
                workflow.agent = agent_for(alarm)
        except UnknownWork:
            row = WorkflowRun.objects.filter(pk=alarm.subject_id or 0)
            if row.filter(Q(finished_at=None) | Q(undoing=True)).exists():
                raise
            return Outcome(claim)  # A spare wake-up, which would be put off for ever.
        begin = writes.Begin(claim, has_history=self.replay is not None)
        claim.commit(begin)
        if (run := begin.run) is None:
            return Outcome(claim)
        earlier = self.replay
        history = begin.history(run) if earlier is None else list(earlier.history.values())
        replay = self.replay = workflow._replay = Replay(claim, run, workflow, history)
        replay.causes = {} if earlier is None else earlier.causes
        replay.events_at_hand = begin.oldest_event.get() if begin.oldest_event else []
        self._ending: tuple[BaseException | None, Outcome] | None = None
        return Attempt(
            self._play,
            (replay, WorkflowEvent(run.payload, run.workflow_id, run.created_at, run.version)),
            work=replay.work,
            identity=("run", run.salt),
            scheduled_for=run.created_at,
            deadline=replay.deadline,
            stream=Stream(None),  # Outside a step, each replay would stream it again.
            is_interruption=lambda error: isinstance(error, Unwind) or error is replay.ending,
        )

    def finish(self, result: Result) -> Outcome | None:
        error = None if isinstance(result, Succeeded) else result.error
        if self._ending is not None and self._ending[0] is error:
            return self._ending[1]
        assert error is not None
        if isinstance(error, WorkTimeoutError):
            error.add_note("This was the code of run() between two steps.")
        if isinstance(result, Failed):  # Not by its code, which so cannot say what to undo.
            return writes.errored(self.claim, error)
        return self._suspend(error)

    interrupted = finish

    def give_up(self, error: Exception) -> Outcome:
        return writes.errored(self.claim, error)

    def release(self, **changes: Any) -> Outcome:
        return writes.released(self.claim, **changes)

    @staticmethod
    def runs_on(alarm: Alarm) -> int:
        if (cls := workflow_classes.find(alarm.callback)) is None:
            return alarm.runs_on
        if cls.isolate:
            return RunsOn.PROCESS
        return RunsOn.LOOP if alarm.runs_on == RunsOn.LOOP else RunsOn.THREAD

    def _play(self, replay: Replay, event: WorkflowEvent) -> None:
        """Undoing is part of the pass, so that it sees what `run` has set."""
        encoded, error = "null", None
        try:
            with warn_of_stray_writes(replay):
                encoded = encode_result(replay.workflow.run(event, Step(replay)))
        except BaseException as raised:
            error = raised
        self._ending = error, _after_pass(replay, encoded, error)
        if error is not None:
            raise error  # For middleware to see.

    def _suspend(self, error: BaseException) -> Outcome | None:
        claim = self.claim
        match error:
            case Park():
                return writes.parked(claim, error.waiting_for, error.wakes_at)
            case AwaitLoop():
                return self.release(runs_on=RunsOn.LOOP.value)
            case Yield():
                return self.release()
            case Detach():
                background = kernel.executor_of(claim).background
                assert background is not None
                go_on = partial(kernel.advance, claim, partial(self._reattach, error))
                error.ended.add_done_callback(lambda _: background.call_soon(claim, go_on))
                return None
            case StorageFailed():
                # The cause is the driver's error, which tells an outage from a mistake.
                raise error.error from error.error.__cause__
            case ReplayError():
                # Nothing is undone, so that the run can be retried once the code is mended.
                return writes.errored(claim, error)
        raise error

    def _reattach(self, detach: Detach) -> Outcome | None:
        """Record the async step that the last pass left under way, and make another pass."""
        try:
            detach.record()
        except (Unwind, ReplayError) as error:
            return self._suspend(error)
        self.claim.host.resume(self.claim)
        return None


def _after_pass(replay: Replay, encoded: str, error: BaseException | None) -> Outcome:
    """The outcome of a run that has ended. Whatever else stopped the pass is raised."""
    replay.claim.check()
    replay.check_not_swallowed(error)
    if isinstance(error, EndOfRecord):
        replay.ending = error = None
    elif error is not None and current().is_interrupted_by(error):
        raise error
    if error is not None or replay.run.undoing:
        return _unwind(replay, error)
    return writes.Ended(
        replay.claim,
        {"status": "complete", "encoded_result": encoded},
        tells_agent=not replay.has_reported_completion,
        drops_approvals=_has_open_approval(replay),
    )


def _unwind(replay: Replay, error: BaseException | None) -> Outcome:
    """End a run that has failed or was terminated, after undoing its steps."""
    run = replay.run
    columns: dict[str, Any] = {"error": run.error, "traceback": run.traceback}
    if error is not None and not run.undoing:
        failed_step = _blame(replay, error)
        columns = writes.error_columns(error) | {"failed_step": failed_step}
        if replay.undos:
            # From here on no replay may go forward, even if a deploy mends the error.
            with replay.bookkeeping():
                write(lambda: _begin_undoing(replay, columns), replay.claim)
            run.undoing = True
    text = columns["error"] or ""
    was_reported = not replay.reported_errors.isdisjoint([text, text.partition(": ")[2]])
    if failures := undo_all(replay):
        columns["error"] = storable("\n".join([text, *failures]).strip(), MAX_TRACEBACK_LENGTH)
        was_reported = False
    return writes.Ended(
        replay.claim,
        {"status": "errored", **columns},
        tells_agent=not was_reported,
        drops_approvals=run.undoing and _has_open_approval(replay),
        failure=error or (WorkflowFailedError(text) if text else None),
        was_logged=_is_a_failed_attempt(replay, error),
    )


def _is_a_failed_attempt(replay: Replay, error: BaseException | None) -> bool:
    """Whether `error` only repeats what a step's own function raised."""
    positions = {position for raised, position in replay.raised if raised is error}
    return isinstance(error, StepError) and any(
        record.position in positions and record.kind != "wait_for_workflow"
        for record in replay.history.values()
    )


def _begin_undoing(replay: Replay, columns: dict[str, Any]) -> None:
    row = store.lock_all([replay.run.pk]).get(replay.run.pk)
    if row is None or row.status != "running":
        replay.unwind(Yield())
    store.move(row, undoing=True, **columns)


def _blame(replay: Replay, error: BaseException) -> int | None:
    """The position of the step that `retry()` should give fresh attempts."""
    seen: list[BaseException] = []
    link: BaseException | None = error
    is_said_to_be_the_cause = True
    while link is not None and not any(link is earlier for earlier in seen):
        for raised, position in replay.raised:
            if raised is link:
                # Only now, since a replay could not show the workflow the original exception.
                raised.__cause__ = raised.__cause__ or replay.causes.get(position)
                if is_said_to_be_the_cause or not _was_handled(replay, position):
                    return position
        seen.append(link)
        is_said_to_be_the_cause &= link.__cause__ is not None
        link = link.__cause__ or link.__context__
    if not replay.raised:
        return None
    _, last_to_fail = replay.raised[-1]
    is_open = last_to_fail == replay.last_position or not _was_handled(replay, last_to_fail)
    return last_to_fail if is_open else None


def _was_handled(replay: Replay, position: int) -> bool:
    """A later step may have taken the place of this one, and then both must not take effect."""
    later = (step for step in replay.history.values() if step.position > position)
    return any(step.kind not in records.UNNAMED_KINDS for step in later)


def _has_open_approval(replay: Replay) -> bool:
    """A deploy can remove the wait that a run was in."""
    steps = replay.history.values()
    return any(step.kind == "wait_for_approval" and not step.is_settled for step in steps)
