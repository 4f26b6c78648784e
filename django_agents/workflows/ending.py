"""What follows when a run's code has ended: withdrawing its waits, undoing, and its outcome."""

from dataclasses import replace
from typing import Any

from django_agents.core.conf import conf
from django_agents.core.errors import StepError, WorkflowFailedError, WorkflowTimeoutError
from django_agents.core.failures import MAX_TRACEBACK_LENGTH, Failure, storable
from django_agents.core.names import quoted
from django_agents.database.clock import clock
from django_agents.execution.context import current
from django_agents.queue.fence import write
from django_agents.queue.writes import Outcome
from django_agents.workflows import blame, rounds, store, tree, withdrawal, writes
from django_agents.workflows.attempts import Undo, perform
from django_agents.workflows.replay import Replay
from django_agents.workflows.unwinding import Continue, EndOfRecord, Overdue, Yield


def outcome_of(replay: Replay, encoded: str, error: BaseException | None) -> Outcome:
    """The outcome of a run that has ended. Whatever else stopped the pass is raised."""
    loaded, run = replay.loaded, replay.run
    replay.claim.check()
    replay.check_not_swallowed(error)
    is_signal = isinstance(error, Continue | EndOfRecord | Overdue)
    if error is not None and not is_signal and current().is_interrupted_by(error):
        raise error
    replay.ending, loaded.is_halted = None, False
    if not run.undoing:
        replay.store_deferred()
        if loaded.history.open_records():
            withdrawal.withdraw(replay, loaded.history.open_records, "The run ended without it.")
    if run.undoing:
        return _unwind(replay, None if is_signal else error)
    if isinstance(error, Overdue) or (isinstance(error, Continue | None) and loaded.is_overdue):
        error = WorkflowTimeoutError(f"The run passed its deadline, {run.deadline:%F %T} UTC.")
    if isinstance(error, Continue):
        replay.keep_from_older(error.encoded_payload)
        return rounds.Continued(replay.claim, error.encoded_payload, loaded.workflow.version)
    if error is not None:
        return _unwind(replay, error)
    if run.parent_id is not None:
        replay.keep_from_older(encoded)
    return writes.Ended(
        replay.claim,
        {"status": "complete", "encoded_result": encoded},
        tells_agent=not loaded.has_reported_completion,
    )


def _unwind(replay: Replay, error: BaseException | None) -> Outcome:
    """End a run that has failed or was terminated, after undoing its steps."""
    loaded, run = replay.loaded, replay.run
    columns: dict[str, Any] = {"error": run.error, "traceback": run.traceback}
    if error is not None and not run.undoing:
        blamed = blame.columns(replay.branch, error)
        columns = writes.error_columns(error) | blamed
        if loaded.undos:
            # From here on no replay may go forward, even if a deploy mends the error.
            with replay.bookkeeping():
                write(lambda: _begin_undoing(replay, columns), replay.claim)
            run.undoing = True
    text = columns["error"] or ""
    was_reported = not loaded.reported_errors.isdisjoint([text, text.partition(": ")[2]])
    if failures := _undo_all(replay):
        columns["error"] = storable("\n".join([text, *failures]).strip(), MAX_TRACEBACK_LENGTH)
        was_reported = False
    return writes.Ended(
        replay.claim,
        {"status": "errored", **columns},
        tells_agent=not was_reported,
        drops_approvals=bool(loaded.history.open_records()),
        failure=error or (WorkflowFailedError(text) if text else None),
        was_logged=blame.is_a_failed_attempt(loaded, error),
    )


def _begin_undoing(replay: Replay, columns: dict[str, Any]) -> None:
    row = store.lock_all([replay.run.pk]).get(replay.run.pk)
    if row is None or row.status != "running":
        replay.unwind(Yield())
    store.move(row, undoing=True, **columns)


def _undo_all(replay: Replay) -> list[str]:
    """Undo the recorded steps, newest first. Returns a sentence for each that failed for good."""
    loaded, history, failures = replay.loaded, replay.history, []

    def order(undo: Undo) -> tuple[int, int, int]:
        """By the code where that is in line, and otherwise by when they finished."""
        done = undo.record
        if loaded.is_async:
            return 0, done.order, 0
        top = [done, *tree.around(history, done)][-1]
        return top.position, done.order if done.branch else 0, done.item

    for done, policy, tenant in sorted(loaded.undos.values(), key=order, reverse=True):
        key = done.key._replace(is_undo=True)
        record = history.get(key) or history.blank(key, kind="undo", started_at=clock.now())
        assert policy.undo is not None
        own_policy = replace(policy, undo=None, raises=())
        try:
            with conf.tenancy.within(tenant):
                perform(replay, record, own_policy, policy.undo, replay.result_of(done))
        except StepError as error:
            cause = Failure(error.error_type, error.message).text
            failures.append(f"The step {quoted(str(done))} could not be undone: {cause}")
    return failures
