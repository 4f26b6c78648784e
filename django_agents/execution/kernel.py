"""Takes a claim to its outcome: the handler begins, an executor runs, the handler finishes."""

from collections.abc import Callable, Iterable
from contextvars import Context
from datetime import timedelta
from functools import partial

from django_agents.core import errors, logs
from django_agents.core.failures import Failure
from django_agents.core.logs import logger
from django_agents.core.names import printable
from django_agents.core.untraced import untraced
from django_agents.database.clock import clock
from django_agents.database.transactions import is_transient
from django_agents.execution import defaults
from django_agents.execution.attempt import Attempt, Failed, Interrupted, Result, TimedOut
from django_agents.execution.counting import count_attempt
from django_agents.execution.executors import Executor
from django_agents.execution.handler import (
    Ending,
    Handler,
    WithHook,
    describe,
    handlers,
    subject_of,
)
from django_agents.execution.tally import tally
from django_agents.queue import alarms
from django_agents.queue.claim import Claim
from django_agents.queue.expiry import Begun
from django_agents.queue.limits.permits import AwaitLimit, Permit
from django_agents.queue.models import FORMAT, Signal
from django_agents.queue.rescue import CRASHED_TOO_OFTEN, FREE_DISCONNECTS, MOST_CRASHES
from django_agents.queue.writes import Outcome, PutOff, Release

DISCONNECT_DELAY = timedelta(milliseconds=100)


def process(claim: Claim, project_defaults: Context) -> None:
    """Run a claim's work. Whatever happens, the claim's host is given an outcome."""
    claim.context = project_defaults.run(defaults.fork)
    claim.context.run(advance, claim, partial(_begin, claim))


def advance(claim: Claim, decide: Callable[[], Attempt | Ending | None]) -> None:
    """Act on what `decide` returns or raises. None means that an attempt is under way."""
    try:
        following = untraced(decide)
        if isinstance(following, Attempt):
            _submit(claim, following, partial(_finish, claim.handler))
            return
        if isinstance(following, WithHook):
            _submit(claim, following.hook, partial(_after_hook, following))
            return
    except errors.ClaimLost as error:
        following = _after_loss(claim, error)
    except Exception as error:
        following = after_error(claim, error)
    if isinstance(following, Outcome):
        claim.host.conclude(following)
        claim.handler = claim.on_wake_up = None  # They refer to the claim, and hold a payload.


def unbegun(claim: Claim) -> Outcome:
    """The outcome for a claim that was waiting for a thread, to begin or to go on."""
    return Release(claim) if claim.handler is None else claim.handler.release()


def executor_of(claim: Claim) -> Executor:
    executor: Executor = claim.host.executor
    return executor


def log(outcomes: Iterable[Outcome]) -> None:
    """Tell of committed outcomes."""
    for outcome in outcomes:
        context = Context() if outcome.claim.context is None else outcome.claim.context.copy()
        context.run(_log, outcome)
    for handler in logger.handlers:
        handler.flush()


def _log(outcome: Outcome) -> None:
    logs.subject.set(subject_of(outcome.claim.alarm))
    logs.is_batched.set(True)
    outcome.log()


def admit(claim: Claim) -> Outcome | None:
    """Give a claim its handler, or else return its outcome: it is not to run here."""
    alarm = claim.alarm
    if claim.signal != Signal.NONE or claim.is_lost or claim.is_queue_paused:
        return unbegun(claim)
    if alarm.type not in handlers:
        raise errors.UnknownWork(f'This worker has no handler for "{alarm.type}".')
    if alarm.format > FORMAT:
        raise errors.UnknownWork("It has options that only a newer django_agents knows.")
    handler = claim.handler or handlers[alarm.type](claim)
    if alarm.is_overdue and claim.handler is None:
        return handler.expire()
    if alarm.crash_count >= MOST_CRASHES:
        return _give_up(handler, errors.WorkerCrashedError(CRASHED_TOO_OFTEN))
    if claim.handler is None and (moved := handler.move()) is not None:
        return moved
    claim.handler = handler
    return None


def _begin(claim: Claim) -> Attempt | Ending:
    if (outcome := admit(claim)) is not None:
        return outcome
    handler: Handler = claim.handler
    # With a verdict, the claim only records how an attempt ended.
    if claim.alarm.encoded_verdict or not (shares := handler.limits(claim.alarm)):
        return _start(handler)
    permit = Permit(claim, shares)
    if (full := permit.acquire()) is not None:
        return AwaitLimit(claim, full, describe(claim.alarm))
    following = None
    try:
        return (following := _start(handler))
    finally:
        if isinstance(following, Attempt):
            following.permit = permit
        else:
            permit.release()


def _give_up(handler: Handler, error: Exception) -> Outcome:
    outcome = handler.give_up(error)
    if tally.is_on and (identify := subject_of(handler.alarm)) is not None:
        count_attempt(identify, Failed.of(error, handler.number), 0)
    return outcome


def _start(handler: Handler) -> Attempt | Ending:
    if tally.is_on and not handler.has_started and not handler.alarm.encoded_verdict:
        handler.has_started, alarm = True, handler.alarm
        tally.observe(("delay", alarm.queue), (clock.now() - alarm.due_at).total_seconds())
    if handler.alarm.expires_at is None:
        return handler.begin()
    if handler.alarm.is_overdue:  # Its permit was slow to come.
        return handler.expire()
    if isinstance(following := handler.begin(), Attempt):
        handler.claim.commit(Begun(handler.claim))
    return following


def expire(claim: Claim) -> None:
    """End a claim that was taken only because its work is overdue."""
    advance(claim, lambda: handlers[claim.alarm.type](claim).expire())


def _submit(claim: Claim, attempt: Attempt, finish: Callable[[Result], Ending | None]) -> None:
    def done(result: Result) -> None:
        advance(claim, partial(finish, result))

    executor_of(claim).submit(claim, attempt, done)


def _finish(handler: Handler, result: Result) -> Ending | None:
    handler.claim.context = result.context
    if not isinstance(result, Interrupted):
        handler.alarm.expires_at = None
    return (
        handler.interrupted(result) if isinstance(result, Interrupted) else handler.finish(result)
    )


def _after_hook(following: WithHook, result: Result) -> Outcome:
    if isinstance(result, Interrupted):
        raise result.error
    if isinstance(result, Failed) and not isinstance(result, TimedOut):
        with logs.about(following.hook.work):
            logger.error("%s failed", following.name, exc_info=result.error)
    return following.outcome


def _after_loss(claim: Claim, error: errors.ClaimLost) -> Outcome:
    if not claim.is_void:
        return after_error(
            claim, errors.AgentsError(f"It was told of another's lost claim: {error}")
        )
    with logs.about(subject_of(claim.alarm)):
        logger.info("%s stopped: it no longer has its claim", describe(claim.alarm))
    return Release(claim)


def after_error(claim: Claim, error: Exception) -> Outcome:
    """The outcome when something other than the user's code has failed."""
    with logs.about(subject_of(claim.alarm)):
        if isinstance(error, errors.UnknownValue):
            return _put_off(handlers[claim.alarm.type](claim), str(error))
        if claim.alarm.type not in handlers or isinstance(error, errors.UnknownWork):
            return PutOff(claim, describe(claim.alarm), str(error))
        return _after_error(handlers[claim.alarm.type](claim), error)


def _after_error(handler: Handler, error: Exception) -> Outcome:
    alarm = handler.alarm
    if isinstance(error, errors.MiddlewareFailed):
        outcome = _put_off(handler, str(error), error.__cause__)
        outcome.failure = error  # For the test kit to raise.
        if alarm.expires_at is not None and outcome.changes is not None:
            outcome.changes["expires_at"] = alarm.expires_at  # It has not begun after all.
        return outcome
    cause = Failure.of(error).text
    if is_transient(error) and (count := alarm.disconnect_count) < FREE_DISCONNECTS:
        logger.warning("%s will start again after %s", describe(alarm), printable(cause))
        # At once the first time, so that it keeps its place.
        again = alarms.due(clock.now() + DISCONNECT_DELAY * 2**count) if count else {}
        return handler.release(disconnect_count=count + 1, **again)
    if is_transient(error):
        return _put_off(handler, cause)
    try:
        return _give_up(handler, error)
    except Exception:
        logger.exception("%s could not be marked as failed", describe(alarm))
    return PutOff(handler.claim, describe(alarm), cause)


def _put_off(handler: Handler, because: str, error: BaseException | None = None) -> Outcome:
    """For work whose own row already shows it as running."""
    later = PutOff(handler.claim, describe(handler.alarm), because)
    if later.because != handler.alarm.put_off_because:
        cause = printable(later.because)
        logger.error("%s is put off: %s", later.subject, cause, exc_info=error)
    return handler.release(**later.changes or {})
