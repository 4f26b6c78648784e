"""Steps that call a user's function, and their undoing: each call is an attempt."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

from asgiref.sync import iscoroutinefunction
from django.db import transaction

from django_agents.core import logs
from django_agents.core.errors import ClaimLost, InvalidType, StepError
from django_agents.core.failures import Failure
from django_agents.core.logs import logger
from django_agents.core.names import quoted, type_name
from django_agents.core.options import INHERIT, Timeout, check_retry, check_timeout
from django_agents.core.retry import Retry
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
    encode_result,
)
from django_agents.execution.context import Execution
from django_agents.execution.deadline import Deadline
from django_agents.execution.executors import Background
from django_agents.live.streams import Stream
from django_agents.queue.fence import writing
from django_agents.queue.rescue import FREE_DISCONNECTS
from django_agents.queue.writes import Outcome
from django_agents.workflows import records, waits, writes
from django_agents.workflows.models import WHOLE, StepRecord
from django_agents.workflows.replay import AwaitLoop, Replay, StorageFailed


@dataclass(frozen=True)
class Policy:
    retry: Retry
    timeout: float | None
    undo: Callable[[Any], Any] | None = None
    is_atomic: bool = False

    @classmethod
    def check(
        cls,
        replay: Replay,
        retry: Retry | None,
        timeout: Timeout,
        undo: object,
        *,
        is_atomic: bool = False,
    ) -> "Policy":
        workflow = replay.workflow
        return cls(
            workflow.retry if retry is None else check_retry(retry),
            replay.timeout if timeout is INHERIT else check_timeout(timeout),
            None if undo is None else check_function(undo, "undo"),
            is_atomic,
        )


class Undo(NamedTuple):
    record: StepRecord
    policy: Policy


def check_function(function: object, what: str) -> Callable[..., Any]:
    if not callable(function):
        raise InvalidType(
            f"{what} must be a function, not {type_name(function)}. "
            "Pass the function without calling it, and its arguments after it."
        )
    return function


def _identify(replay: Replay, record: StepRecord) -> Work:
    return replace(
        replay.work(),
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
        return replay.is_cut_short or (may_repeat and is_contention(error))

    return Attempt(
        function,
        args,
        work=partial(_identify, replay, record),
        identity=("step", run.salt, *record.key),
        scheduled_for=record.wakes_at or record.started_at,
        number=record.attempts + 1,
        retry=policy.retry,
        deadline=Deadline(policy.timeout, within=replay.deadline),
        stream=Stream(run.address, **source),
        encode=None if record.is_undo else encode_result,
        is_interruption=is_interruption,
        is_item=record.item != WHOLE and not record.is_undo,
    )


def record_after(replay: Replay, record: StepRecord, result: Result) -> StepRecord:
    """The step's record after an attempt. An error that is not the step's own ends the pass."""
    if isinstance(result, Succeeded):
        return records.complete(record, result.encoded)
    if isinstance(result, Failed):
        return records.after_failure(record, result)
    if replay.is_cut_short:
        raise cast(BaseException, replay.ending)
    if isinstance(result.error, Exception):
        replay.unwind(StorageFailed(result.error))
    raise result.error


def log_failure(replay: Replay, record: StepRecord, result: Result) -> None:
    """Called once the failure is recorded. `record` is the one from before the attempt."""

    def tell(failed: Failed) -> None:
        with logs.about(partial(_identify, replay, record)):
            failed.log(f"Step {quoted(str(record))} of {replay.run}")

    if isinstance(result, Failed):
        result.context.run(tell, result)
        replay.causes[record.position] = result.error


def perform(
    replay: Replay, record: StepRecord, policy: Policy, function: Callable[..., Any], *args: Any
) -> Any:
    """The step's result: from the record, or by calling `function` now."""
    if not record.is_settled:
        if record.status:
            waits.wait(replay, [waits.backoff(record)])
        replay.go_live(record)
        attempt = attempt_at(replay, record, policy, function, *args)
        (_call_atomically if policy.is_atomic else _call_and_save)(replay, record, attempt)
        record = replay.history[record.key]
    if not record.is_settled:
        waits.park(replay, [waits.backoff(record)])
    if record.status == "failed":
        replay.fail(record, StepError(record.name, record.error_type, record.error_message))
    if policy.undo is not None:
        replay.undos.append(Undo(record, policy))
    return replay.result_of(record)


def background_for(replay: Replay, function: Callable[..., Any]) -> Background | None:
    """Where an async function starts, unless it must share what the run has on its thread."""
    background = kernel.executor_of(replay.claim).background
    if background is None or not iscoroutinefunction(function):
        return None
    if not background.has_room(replay.claim):
        replay.unwind(AwaitLoop())
    return None if thread_state.is_changed() else background


def _call(
    replay: Replay, record: StepRecord, attempt: Attempt, background: Background | None = None
) -> Result | Future[Result]:
    """Returns a future if the function is async, and is being awaited elsewhere."""
    claim = replay.claim
    # Whoever comes first, the result or the caller, leaves that or a future for the other.
    meeting: dict[None, Result | Future[Result]] = {}

    def suspend(result: TimedOut) -> Outcome:
        claim.host.submit(writes.RecordStep(claim, record_after(replay, record, result)))
        return writes.timed_out(claim, partial(log_failure, replay, record, result))

    def done(result: Result) -> None:
        if isinstance(result, TimedOut) and result.took_the_thread:
            kernel.advance(claim, partial(suspend, result))
        elif isinstance(waiting := meeting.setdefault(None, result), Future):
            waiting.set_result(result)

    (background or kernel.executor_of(claim)).submit(claim, attempt, done)
    if claim.is_lost and not meeting:
        raise ClaimLost("The step has timed out, and the run goes on elsewhere.")
    return meeting.get(None) or meeting.setdefault(None, Future())


def _save(replay: Replay, record: StepRecord, result: Result) -> None:
    if replay.is_cut_short:
        raise cast(BaseException, replay.ending)
    replay.save(record_after(replay, record, result))
    log_failure(replay, record, result)


def _call_and_save(replay: Replay, record: StepRecord, attempt: Attempt) -> None:
    background = background_for(replay, attempt.function)
    with replay.in_step(record):
        ended = _call(replay, record, attempt, background)
        if isinstance(ended, Future):
            replay.wait_or_detach(ended, lambda: _save(replay, record, ended.result()))
        else:
            _save(replay, record, ended)


def _call_atomically(replay: Replay, record: StepRecord, attempt: Attempt) -> None:
    committed: list[bool] = []
    result: Result | None = None
    try:
        with replay.in_step(record), lifecycle.CleanSessions(), writing(claim=replay.claim):
            transaction.on_commit(lambda: committed.append(True), using=alias())
            ended = _call(replay, record, attempt)
            result = ended.result() if isinstance(ended, Future) else ended
            if replay.ending is not None:
                raise replay.ending
            if not isinstance(result, Succeeded):
                raise result.error  # To roll back.
            done = record_after(replay, record, result)
            replay.save_in_transaction(done)
    except BaseException as error:
        if not committed:
            if isinstance(result, Succeeded) and isinstance(error, Exception) and is_outage(error):
                replay.unwind(StorageFailed(error))  # Only the record can say if it committed.
            if result is None or isinstance(result, Succeeded):  # The transaction itself failed.
                result = Execution(attempt, replay.claim).raised(error)
            _save(replay, record, result)
            return
        with logs.about(attempt.work):
            logger.exception("An on_commit callback of the step %s failed", quoted(str(record)))
    replay.saved(done)


def undo_all(replay: Replay) -> list[str]:
    """Undo the recorded steps, newest first. Returns a sentence for each that failed for good."""
    failures = []
    for done, policy in reversed(replay.undos):
        key = done.key._replace(is_undo=True)
        record = replay.history.get(key) or replay.blank(key, "undo")
        function, own_policy = cast(Callable[..., Any], policy.undo), replace(policy, undo=None)
        try:
            perform(replay, record, own_policy, function, replay.result_of(done))
        except StepError as error:
            cause = Failure(error.error_type, error.message).text
            failures.append(f"The step {quoted(str(done))} could not be undone: {cause}")
    return failures
