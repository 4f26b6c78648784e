"""How a layer gives the engine its meaning for a type of alarm."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

from django_agents.core import logs
from django_agents.core.errors import (
    AgentsError,
    ClaimLost,
    MiddlewareFailed,
    UnknownWork,
    WorkerCrashedError,
)
from django_agents.core.failures import Failure
from django_agents.core.names import printable
from django_agents.core.work import Work
from django_agents.database.clock import clock
from django_agents.database.transactions import is_out_of_space, is_outage, is_passing
from django_agents.queue import alarms
from django_agents.queue.claim import Claim
from django_agents.queue.models import Alarm, Signal
from django_agents.queue.rescue import ISOLATED_CRASHES, SHARED_CRASHES
from django_agents.queue.writes import Outcome, PutOff, Release

logger = logging.getLogger("django_agents")
# Past this, a broken connection is taken to be the work's own doing.
FREE_DISCONNECTS = 5
OUTAGE_DELAY = timedelta(milliseconds=100)


class Handler(ABC):
    # Whether the due alarms of one lane are all the same wake-up, which one claim serves.
    merges = False
    # What an alarm's work is called on log records, if it runs users' code.
    identify: Callable[[Alarm], Work] | None = None

    @abstractmethod
    def execute(self, claim: Claim) -> Outcome:
        """Do the work, on one of the worker's threads."""

    @abstractmethod
    def give_up(self, claim: Claim, error: Exception) -> Outcome:
        """Fail the work without running it."""

    def release(self, claim: Claim, **changes: Any) -> Outcome:
        """Return work that has begun."""
        return Release(claim, **changes)

    def may_follow(self, alarm: Alarm) -> bool:
        """Whether it may be claimed while those before it in its lane have yet to run."""
        return True

    def describe(self, alarm: Alarm) -> str:
        return str(alarm)

    def declares(self) -> list[str]:
        """What this process's code stands for. Other workers see it in its heartbeat."""
        return []

    def attend(self, is_starting: bool) -> None:  # noqa: B027
        """Do a short chore: when a worker starts, and then about once a heartbeat."""


handlers: dict[str, Handler] = {}


def register(handler: Handler, *alarm_types: str) -> None:
    handlers.update(dict.fromkeys(alarm_types, handler))


def all_handlers() -> list[Handler]:
    return list(dict.fromkeys(handlers.values()))


def describe(alarm: Alarm) -> str:
    handler = handlers.get(alarm.type)
    return str(alarm) if handler is None else handler.describe(alarm)


def log(outcome: Outcome) -> None:
    """Tell of a committed outcome."""
    with logs.about(_subject(outcome.claim.alarm)):
        outcome.log()


def _subject(alarm: Alarm) -> Callable[[], Work] | None:
    handler = handlers.get(alarm.type)
    return partial(handler.identify, alarm) if handler and handler.identify else None


def execute(claim: Claim) -> Outcome:
    """Run a claim's work. Whatever happens, there is an outcome."""
    alarm = claim.alarm
    handler = handlers.get(alarm.type)
    if claim.signal != Signal.NONE or claim.is_lost:
        return Release(claim)
    try:
        if handler is None:
            raise UnknownWork(f'This worker has no handler for "{alarm.type}".')
        if alarm.crash_count >= SHARED_CRASHES + ISOLATED_CRASHES:
            cause = (
                f"It crashed {ISOLATED_CRASHES} times: the process died while running only this."
            )
            return handler.give_up(claim, WorkerCrashedError(cause))
        return handler.execute(claim)
    except ClaimLost as error:
        if not claim.is_void:
            return after_error(claim, AgentsError(f"It was told of another's lost claim: {error}"))
        with logs.about(_subject(alarm)):
            logger.info("%s stopped: it no longer has its claim", describe(alarm))
        return Release(claim)
    except Exception as error:
        return after_error(claim, error)


def after_error(claim: Claim, error: Exception) -> Outcome:
    """The outcome when something other than the user's code has failed."""
    with logs.about(_subject(claim.alarm)):
        return _after_error(claim, error)


def _after_error(claim: Claim, error: Exception) -> Outcome:
    alarm = claim.alarm
    handler = handlers.get(alarm.type)
    if handler is None or isinstance(error, UnknownWork):
        return PutOff(claim, describe(alarm), str(error))
    if isinstance(error, MiddlewareFailed):
        outcome = _held_up(handler, claim, str(error), error.__cause__)
        outcome.failure = error  # For the test kit to raise.
        return outcome
    cause = Failure.of(error).text
    if is_passing(error) and alarm.disconnect_count < FREE_DISCONNECTS:
        logger.warning("%s will start again after %s", describe(alarm), printable(cause))
        # At once the first time, so that it keeps its place.
        again = (
            alarms.due(clock.now() + OUTAGE_DELAY * 2**alarm.disconnect_count)
            if alarm.disconnect_count
            else {}
        )
        return handler.release(claim, disconnect_count=alarm.disconnect_count + 1, **again)
    if is_passing(error):
        return _held_up(handler, claim, cause)
    try:
        return handler.give_up(claim, error)
    except Exception:
        logger.exception("%s could not be marked as failed", describe(alarm))
    return PutOff(claim, describe(alarm), cause)


def _held_up(
    handler: Handler, claim: Claim, because: str, error: BaseException | None = None
) -> Outcome:
    """Put off work that its layer already shows as running."""
    later = PutOff(claim, describe(claim.alarm), because)
    if later.because != claim.alarm.put_off_because:
        cause = printable(later.because)
        logger.error("%s is put off: %s", later.subject, cause, exc_info=error)
    return handler.release(claim, **later.changes or {})


def is_blameless(claim: Claim, error: BaseException) -> bool:
    """Whether an exception from users' code should pass on, and not cost them an attempt."""
    if isinstance(error, KeyboardInterrupt):
        return not claim.host.has_threads  # Someone pressed Ctrl-C in a test run.
    if isinstance(error, ClaimLost):
        return claim.is_void  # Or it is about other work, and an error like any other.
    if isinstance(error, MiddlewareFailed) or is_out_of_space(error):
        return True
    return is_outage(error) and claim.alarm.disconnect_count < FREE_DISCONNECTS
