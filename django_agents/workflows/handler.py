"""Runs workflows: replays the code against the record, and goes on from where that ends."""

from typing import Any

from django.db.models import Q

from django_agents.core.errors import ReplayError, StepError, UnknownWork, WorkflowFailedError
from django_agents.core.failures import MAX_TRACEBACK_LENGTH, storable
from django_agents.execution.attempt import (
    Attempt,
    Interrupted,
    Result,
    Succeeded,
    TimedOut,
    encode_result,
)
from django_agents.execution.handler import Handler, handles
from django_agents.execution.models import agent_for
from django_agents.live.streams import Stream
from django_agents.queue.fence import write
from django_agents.queue.writes import Outcome
from django_agents.workflows import records, store, workflow_classes, writes
from django_agents.workflows.attempts import undo_all
from django_agents.workflows.models import WorkflowRun
from django_agents.workflows.replay import EndOfRecord, Park, Replay, StorageFailed, Yield
from django_agents.workflows.step import Step
from django_agents.workflows.stray_writes import warn_of_stray_writes
from django_agents.workflows.workflow import WorkflowEvent


@handles(store.RUN_TYPE)
class RunHandler(Handler):
    """Its attempt is one pass through `run`. The steps' attempts are made inside that."""

    merges = True
    identify = staticmethod(writes.identify)
    describe = staticmethod(writes.describe)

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
        begin = writes.Begin(claim)
        claim.commit(begin)
        if (run := begin.run) is None:
            return Outcome(claim)
        replay = self.replay = workflow._replay = Replay(claim, run, workflow, begin.history(run))
        replay.events_at_hand = begin.oldest_event.get() if begin.oldest_event else []
        return Attempt(
            _play,
            (replay, WorkflowEvent(run.payload, run.workflow_id, run.created_at, run.version)),
            work=replay.work,
            identity=("run", run.salt),
            scheduled_for=run.created_at,
            deadline=replay.deadline,
            stream=Stream(None),  # Outside a step, each replay would stream it again.
            encode=encode_result,
            is_interruption=lambda error: error is replay.ending,
        )

    def finish(self, result: Result) -> Outcome:
        if isinstance(result, TimedOut):
            result.error.add_note("This was the code of run() between two steps.")
            return writes.errored(self.claim, result.error)
        try:
            # In the pass's context, so that an undo sees what `run` has set.
            return result.context.run(_after_pass, self.replay, result)
        except Park as park:
            return writes.parked(self.claim, park.waiting_for, park.wakes_at)
        except Yield:
            return self.release()
        except StorageFailed as trouble:
            # The cause must stay: it is the driver's error, which tells an outage from a mistake.
            raise trouble.error from trouble.error.__cause__
        except ReplayError as error:
            # Nothing is undone, so that the run can be retried once the code is mended.
            return writes.errored(self.claim, error)

    interrupted = finish

    def give_up(self, error: Exception) -> Outcome:
        return writes.errored(self.claim, error)

    def release(self, **changes: Any) -> Outcome:
        return writes.released(self.claim, **changes)


def _play(replay: Replay, event: WorkflowEvent) -> Any:
    with warn_of_stray_writes(replay):
        return replay.workflow.run(event, Step(replay))


def _after_pass(replay: Replay, result: Result) -> Outcome:
    error = None if isinstance(result, Succeeded) else result.error
    replay.claim.check()
    replay.check_not_swallowed(error)
    if isinstance(error, EndOfRecord):
        replay.ending = error = None
    elif isinstance(result, Interrupted):
        raise result.error
    if not isinstance(result, Succeeded) or replay.run.undoing:
        return _unwind(replay, error)
    return writes.Ended(
        replay.claim,
        {"status": "complete", "encoded_result": result.encoded},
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
