"""Steps that call a user's function: its attempts, their timeouts and their records."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from django.db import transaction

from django_agents.core import logs
from django_agents.core.errors import InvalidType, StepError
from django_agents.core.failures import Failure
from django_agents.core.names import quoted, type_name
from django_agents.core.options import INHERIT, Timeout, check_retry, check_timeout
from django_agents.core.retry import Retry
from django_agents.core.work import Work
from django_agents.database.clock import clock
from django_agents.database.routing import alias
from django_agents.database.transactions import is_contention, is_outage
from django_agents.execution.attempt import Setback, encode_result, timeout_error
from django_agents.execution.context import Execution, call_hook
from django_agents.execution.deadline import Deadline
from django_agents.execution.handler import FREE_DISCONNECTS, is_blameless
from django_agents.live.streams import Stream
from django_agents.queue import alarms
from django_agents.queue.fence import writing
from django_agents.queue.writes import Outcome
from django_agents.workflows import records, store, writes
from django_agents.workflows.models import WHOLE, StepRecord
from django_agents.workflows.replay import Interrupted, Park, Replay

logger = logging.getLogger("django_agents")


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


class Attempt:
    """One call of a step's function."""

    def __init__(self, replay: Replay, record: StepRecord, policy: Policy) -> None:
        self.replay = replay
        self.record = record
        self.policy = policy
        self.setback: Setback | None = None
        self.deadline = Deadline.after(policy.timeout, within=replay.deadline)
        run = replay.run
        source = {
            "workflow_id": run.workflow_id,
            "step": record.name,
            "occurrence": record.occurrence,
        }
        if record.item != WHOLE:
            source["item"] = record.item
        self.execution = Execution(
            replay.claim,
            identity=("step", run.salt, *record.key),
            scheduled_for=record.wakes_at or record.started_at,
            attempt=record.attempts + 1,
            deadline=self.deadline,
            stream=Stream(run.address, **source),
            work=partial(_identify, replay, record),
        )

    def call(self, function: Callable[..., Any], *args: Any) -> StepRecord:
        return records.complete(self.record, encode_result(self.execution.call(function, *args)))

    def failed(self, error: BaseException) -> StepRecord:
        """The record of this attempt's failure. An error that is not the step's own passes on."""
        claim = self.replay.claim
        if self.replay.ending is not None:
            raise self.replay.ending
        lost_a_race = is_contention(error) and claim.alarm.disconnect_count < FREE_DISCONNECTS
        if is_blameless(claim, error) or (self.policy.is_atomic and lost_a_race):
            if isinstance(error, Exception):
                self.replay.unwind(Interrupted(error))
            raise error
        self.setback = Setback.of(error, self.execution.attempt, self.policy.retry)
        return records.set_back(self.record, self.setback)

    def timed_out(self) -> StepRecord:
        error = timeout_error(self.policy.timeout)
        self.setback = Setback.of(error, self.execution.attempt, self.policy.retry)
        return records.set_back(self.record, self.setback)

    def log(self) -> None:
        """Tell of a failure, once it is recorded."""
        if self.setback is not None:
            with logs.about(self.execution.work):
                self.setback.log(f"Step {quoted(str(self.record))} of {self.replay.run}")
            self.replay.causes[self.record.position] = self.setback.error


def perform(
    replay: Replay, record: StepRecord, policy: Policy, function: Callable[..., Any], *args: Any
) -> Any:
    """The step's result: from the record, or by calling `function` now."""
    if not record.is_settled:
        replay.go_live(record)
        if record.wakes_at is None or record.wakes_at <= clock.now():
            record = _attempt(replay, Attempt(replay, record, policy), partial(function, *args))
    if not record.is_settled:
        replay.unwind(Park(next_attempt_of(record), record.wakes_at))
    if record.status == "failed":
        replay.fail(record, StepError(record.name, record.error_type, record.error_message))
    if policy.undo is not None:
        replay.undos.append(Undo(record, policy))
    return replay.result_of(record)


def next_attempt_of(record: StepRecord) -> str:
    return f"attempt {record.attempts + 1} of the step {quoted(str(record))}"


def _attempt(replay: Replay, attempt: Attempt, function: Callable[[], Any]) -> StepRecord:
    def timed_out() -> Outcome:
        return writes.timed_out(replay.claim, attempt.timed_out(), attempt.log)

    def call() -> StepRecord:
        replay.claim.watch(attempt.deadline, timed_out)
        try:
            record = attempt.call(function)
        finally:
            replay.claim.watch(None, timed_out)
        if replay.ending is not None:
            raise replay.ending
        return record

    replay.step_under_way = attempt.record
    try:
        record = _call_atomically(replay, attempt, call) if attempt.policy.is_atomic else call()
    except BaseException as error:
        record = attempt.failed(error)
    finally:
        replay.step_under_way = None
    if attempt.policy.is_atomic and attempt.setback is None:
        replay.saved(record)
        replay.watch_own_code()
    else:
        replay.save(record)
    attempt.log()
    return record


def _call_atomically(
    replay: Replay, attempt: Attempt, call: Callable[[], StepRecord]
) -> StepRecord:
    committed: list[bool] = []
    record = None
    try:
        with writing(execution=attempt.execution):
            transaction.on_commit(lambda: committed.append(True), using=alias())
            record = call()
            store.save_steps([record])
            alarms.note_progress([replay.claim])
    except BaseException as error:
        if record is None or not committed:
            if record is not None and isinstance(error, Exception) and is_outage(error):
                replay.unwind(Interrupted(error))  # Only the record can say if it committed.
            raise
        with logs.about(attempt.execution.work):
            logger.exception("An on_commit callback of the step %s failed", quoted(str(record)))
    return record


def undo_all(replay: Replay) -> list[str]:
    """Undo the recorded steps, newest first. Returns a sentence for each that failed for good."""
    failures = []
    for done, policy in reversed(replay.undos):
        key = done.key._replace(is_undo=True)
        record = replay.history.get(key) or replay.blank(key, "undo")
        own_policy = replace(policy, undo=None)
        try:
            perform(replay, record, own_policy, _discarding(policy.undo), replay.result_of(done))
        except StepError as error:
            cause = Failure(error.error_type, error.message).text
            failures.append(f"The step {quoted(str(done))} could not be undone: {cause}")
    return failures


def _discarding(undo: Any) -> Callable[[Any], Any]:
    """Nobody reads what an undo returns, so it need not be a value that can be stored."""

    def call(result: Any) -> None:
        call_hook(undo, result)

    return call
