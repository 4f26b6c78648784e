"""Steps that call a user's function, and their undoing: each call is an attempt."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from asgiref.sync import iscoroutinefunction
from django.db import transaction

from django_agents.core import logs
from django_agents.core.conf import conf
from django_agents.core.errors import (
    ClaimLost,
    InvalidType,
    StepError,
    UnreadableValue,
    WorkerCrashedError,
    WorkTimeoutError,
)
from django_agents.core.failures import Failure
from django_agents.core.limits import Share, check_limit
from django_agents.core.logs import logger
from django_agents.core.names import quoted, type_name
from django_agents.core.options import INHERIT, Timeout, check_retry, check_timeout
from django_agents.core.retry import Retry, RetryAfter, Snooze
from django_agents.core.work import Work
from django_agents.database import lifecycle
from django_agents.database.routing import alias
from django_agents.database.transactions import is_contention, is_outage
from django_agents.execution import kernel, thread_state
from django_agents.execution.attempt import (
    Attempt,
    Failed,
    Result,
    Succeeded,
    TimedOut,
    UnstorableResult,
    Unwanted,
    encode_result,
)
from django_agents.execution.context import Execution
from django_agents.execution.deadline import Deadline
from django_agents.execution.executors import Background
from django_agents.live.streams import Stream
from django_agents.queue.fence import check_claim_early, writing
from django_agents.queue.rescue import FREE_DISCONNECTS
from django_agents.queue.writes import Outcome
from django_agents.workflows import expected, limiting, open_attempts, records, waits, writes
from django_agents.workflows.loaded import LoadedRun
from django_agents.workflows.models import WHOLE, OpenAttempt, StepRecord
from django_agents.workflows.replay import Replay
from django_agents.workflows.step_labels import label_of
from django_agents.workflows.unwinding import AwaitLoop, StorageFailed


@dataclass(frozen=True)
class Policy:
    retry: Retry
    timeout: float | None
    undo: Callable[[Any], Any] | None = None
    is_atomic: bool = False
    raises: expected.Classes = ()
    limit: Share | None = None

    @classmethod
    def check(
        cls,
        loaded: LoadedRun,
        retry: Retry | None,
        timeout: Timeout,
        undo: object,
        raises: object,
        limit: object,
        *,
        is_atomic: bool = False,
    ) -> "Policy":
        policy = cls(
            loaded.workflow.retry if retry is None else check_retry(retry),
            loaded.timeout if timeout is INHERIT else check_timeout(timeout),
            None if undo is None else check_function(undo, "undo"),
            is_atomic,
            () if raises == () else expected.check_raises(raises),
            None if limit is None else check_limit(limit),
        )
        given = policy.retry
        if policy.raises or policy.limit or given.on or given.delays or given.attempts is None:
            loaded.is_newer = True
        return policy


class Undo(NamedTuple):
    record: StepRecord
    policy: Policy
    tenant: str  # The run's code may have switched to another for this step.


def check_function(
    function: object,
    what: str,
    advice: str = "Pass the function without calling it, and its arguments after it.",
) -> Callable[..., Any]:
    if not callable(function):
        raise InvalidType(f"{what} must be a function, not {type_name(function)}. {advice}")
    return function


def _identify(replay: Replay, record: StepRecord) -> Work:
    return replace(
        replay.loaded.work(),
        kind="undo" if record.is_undo else "step",
        name=f"{replay.run.workflow}.{record.name}",
        step=record.name,
        item=None if record.item == WHOLE else record.item,
        attempt=record.attempts + 1,
    )


def attempt_at(
    replay: Replay, record: StepRecord, policy: Policy, function: Callable[..., Any], *args: Any
) -> Attempt:
    run = replay.run
    source = {"workflow_id": run.workflow_id, "step": record.name, "occurrence": record.occurrence}
    if record.item != WHOLE:
        source["item"] = record.item

    def is_interruption(error: BaseException) -> bool:
        may_repeat = policy.is_atomic and replay.claim.alarm.disconnect_count < FREE_DISCONNECTS
        return replay.cut_short_by is not None or (may_repeat and is_contention(error))

    def is_unwanted() -> bool:
        return replay.is_stopped or replay.loaded.seems_overdue()

    # One that has an undo is left to finish, so that it is recorded and can be undone.
    may_stop = policy.undo is None and not record.is_undo

    return Attempt(
        function,
        args,
        work=partial(_identify, replay, record),
        label=partial(label_of, type(replay.loaded.workflow), run.workflow, record),
        identity=("step", run.salt, *record.key),
        scheduled_for=record.wakes_at or record.started_at,
        number=record.attempts + 1,
        retry=policy.retry,
        deadline=Deadline(policy.timeout, within=replay.deadline),
        stream=Stream(run.address, **source),
        encode=None if record.is_undo else encode_result,
        is_interruption=is_interruption,
        is_item=record.item != WHOLE and not record.is_undo,
        is_spawned=replay.is_spawned,
        is_unwanted=is_unwanted if may_stop else None,
    )


def record_after(replay: Replay, record: StepRecord, policy: Policy, result: Result) -> StepRecord:
    """The step's record after an attempt. An error that is not the step's own ends the pass."""
    if isinstance(result, Succeeded):
        return records.complete(record, result.encoded, **result.facts)
    if isinstance(result, Failed):
        return _record_failure(replay, record, policy, result)
    if (ending := replay.cut_short_by) is not None:
        raise ending
    if isinstance(result.error, Unwanted):
        return records.withdrawn(record)
    if isinstance(result.error, Exception):
        replay.unwind(StorageFailed(result.error))
    raise result.error


def _record_failure(
    replay: Replay, record: StepRecord, policy: Policy, result: Failed
) -> StepRecord:
    if _is_expected(policy, result):
        try:
            encoded = expected.encode(result.error, policy.raises)
        except UnstorableResult as error:
            result.error, result.failure, result.retry_at = error, Failure.of(error), None
        else:
            return records.after_expected(record, result, encoded)
    if replay.is_stopped and result.retry_at is not None:
        return records.withdrawn(records.after_failure(record, result))
    return records.after_failure(record, result)


def _is_expected(policy: Policy, result: Failed) -> bool:
    is_the_apps = isinstance(
        result.error, WorkTimeoutError | WorkerCrashedError | UnstorableResult | RetryAfter | Snooze
    )
    is_retried = policy.retry._retries_expected_errors and result.retry_at is not None
    return isinstance(result.error, policy.raises) and not is_the_apps and not is_retried


def error_of(replay: Replay, record: StepRecord, policy: Policy) -> Exception:
    """What a failed step raises: the same on the first pass as on a replay."""
    error = None
    if policy.raises and record.facts.get("is_expected"):
        try:
            error = expected.decode(record.encoded_result, policy.raises)
        except UnreadableValue as trouble:
            replay.unwind(StorageFailed(trouble))
    if error is None:
        return StepError(record.name, record.error_type, record.error_message)
    return error


def log_failure(replay: Replay, record: StepRecord, policy: Policy, result: Result) -> None:
    """Called once the failure is recorded. `record` is the one from before the attempt."""

    def tell(failed: Failed) -> None:
        with logs.about(partial(_identify, replay, record)):
            failed.log(f"Step {quoted(str(record))} of {replay.run}")

    if isinstance(result, Failed) and not _is_expected(policy, result):
        result.context.run(tell, result)
        replay.loaded.causes[record.whole] = result.error


def perform(
    replay: Replay, record: StepRecord, policy: Policy, function: Callable[..., Any], *args: Any
) -> Any:
    """The step's result: from the record, or by calling `function` now."""
    if not record.is_settled:
        if record.status:
            waits.wait(replay, [waits.backoff(record)])
        replay.go_live(record)
        attempt = attempt_at(replay, record, policy, function, *args)
        background = None if policy.is_atomic else background_for(replay, function)
        if (limit := policy.limit) is not None:
            attempt.permit = limiting.acquire(replay, record, limit)
            if attempt.permit is None:
                waits.park(replay, [limiting.LimitWait(replay.history[record.key], limit)])
        if policy.is_atomic:
            _call_atomically(replay, record, policy, attempt)
        else:
            _call_and_save(replay, record, policy, attempt, background)
        record = replay.history[record.key]
    if not record.is_settled:
        if record.is_withdrawn:
            replay.go_live(record)  # It raises whatever made the step unwanted.
        waits.park(replay, [waits.backoff(record)])
    if record.status == "failed":
        replay.fail(record, error_of(replay, record, policy))
    if policy.undo is not None:
        replay.loaded.undos[record.key] = Undo(record, policy, conf.tenancy.current())
    return replay.result_of(record)


def is_awaited_elsewhere(background: Background | None, function: Callable[..., Any]) -> bool:
    """Whether it is async, and need not share what the caller has on its thread."""
    is_async = background is not None and iscoroutinefunction(function)
    return is_async and not thread_state.is_changed()


def background_for(replay: Replay, function: Callable[..., Any]) -> Background | None:
    """Where an async function starts."""
    strand = replay.strand
    background = strand.scheduler.background if strand else replay.loaded.executor.background
    if background is None or not iscoroutinefunction(function):
        return None
    if replay.polls and not background.has_room(replay.claim):
        replay.unwind(AwaitLoop())
    return background if is_awaited_elsewhere(background, function) else None


def _call(
    replay: Replay,
    record: StepRecord,
    policy: Policy,
    attempt: Attempt,
    background: Background | None = None,
) -> Result | Future[Result]:
    """Returns a future if the function is async, and is being awaited elsewhere."""
    claim = replay.claim
    # Whoever comes first, the result or the caller, leaves that or a future for the other.
    meeting: dict[None, Result | Future[Result]] = {}

    def suspend(result: TimedOut) -> Outcome:
        replay.stamp(after := record_after(replay, record, policy, result))
        claim.host.submit(writes.RecordStep(claim, after))
        return writes.timed_out(claim, partial(log_failure, replay, record, policy, result))

    def done(result: Result) -> None:
        open_attempts.end(claim, record, result)
        if isinstance(result, TimedOut) and result.took_the_thread and background is None:
            replay.lose_thread()
            if replay.strand is not None and replay.is_spawned:
                replay.strand.start_anew(lambda new: _save(new, record, policy, result))
            else:
                kernel.advance(claim, partial(suspend, result))
        if isinstance(waiting := meeting.setdefault(None, result), Future):
            waiting.set_result(result)

    replay.note_attempt()
    open_attempts.begin(claim, record)
    (background or replay.loaded.executor).submit(claim, attempt, done)
    if claim.is_lost and not meeting:
        raise ClaimLost("The step has timed out, and the run goes on elsewhere.")
    return meeting.get(None) or meeting.setdefault(None, Future())


def _save(replay: Replay, record: StepRecord, policy: Policy, result: Result) -> None:
    if (ending := replay.cut_short_by) is not None:
        raise ending
    replay.save(record_after(replay, record, policy, result))
    log_failure(replay, record, policy, result)


def _call_and_save(
    replay: Replay,
    record: StepRecord,
    policy: Policy,
    attempt: Attempt,
    background: Background | None,
) -> None:
    with replay.in_step(record):
        ended = _call(replay, record, policy, attempt, background)
        if isinstance(ended, Future):
            replay.wait_or_detach(ended, lambda: _save(replay, record, policy, ended.result()))
        else:
            _save(replay, record, policy, ended)


def _call_atomically(replay: Replay, record: StepRecord, policy: Policy, attempt: Attempt) -> None:
    committed: list[bool] = []
    result: Result | None = None
    try:
        with replay.in_step(record), lifecycle.CleanSessions(), writing(claim=replay.claim):
            transaction.on_commit(lambda: committed.append(True), using=alias())
            ended = _call(replay, record, policy, attempt)
            result = ended.result() if isinstance(ended, Future) else ended
            if (ending := replay.cut_short_by) is not None:
                raise ending
            if not isinstance(result, Succeeded):
                raise result.error  # To roll back.
            done = record_after(replay, record, policy, result)
            replay.keep_from_older(done.encoded_result)  # The run is locked before its alarm.
            if (row_id := open_attempts.row_closed_by(replay.claim, done)) is not None:
                check_claim_early()  # Its row is written under the fence's lock.
                OpenAttempt.objects.erase_ids([row_id])
            replay.save_in_transaction(done)
    except BaseException as error:
        if not committed:
            if attempt.permit is not None:
                attempt.permit.release()  # Again, as the test kit's write was rolled back too.
            if isinstance(result, Succeeded) and isinstance(error, Exception) and is_outage(error):
                replay.unwind(StorageFailed(error))  # Only the record can say if it committed.
            if result is None or isinstance(result, Succeeded):  # The transaction itself failed.
                result = Execution(attempt, replay.claim).raised(error)
            _save(replay, record, policy, result)
            return
        with logs.about(attempt.work):
            logger.exception("An on_commit callback of the step %s failed", quoted(str(record)))
    open_attempts.forget(replay.claim, done)
    replay.saved(done)
