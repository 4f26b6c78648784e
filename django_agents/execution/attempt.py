"""One call of users' code, and the ways in which it can end."""

from collections.abc import Callable
from contextvars import Context, copy_context
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import Any, Self, TypeAlias

from django_agents.core import values
from django_agents.core.durations import took
from django_agents.core.errors import AgentsError, NonRetryableError
from django_agents.core.failures import Failure
from django_agents.core.logs import logger
from django_agents.core.names import digest, printable
from django_agents.core.retry import Retry, Snooze
from django_agents.core.work import Work
from django_agents.database.clock import clock
from django_agents.execution.deadline import Deadline
from django_agents.live.streams import Stream
from django_agents.queue import alarms
from django_agents.queue.limits.permits import Permit

# An alarm's `encoded_record` after a snooze. A schedule's has more, and the same outcome.
SNOOZED = '{"last": {"outcome": "snoozed"}}'


@dataclass(slots=True)
class Attempt:
    """All that an executor needs to make the call."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    _: KW_ONLY
    # Called only for middleware and log records, so that work without them pays nothing.
    work: Callable[[], Work]
    identity: tuple[str | int | datetime, ...]  # What its idempotency key is made from.
    scheduled_for: datetime
    number: int = 1
    retry: Retry | None = None
    deadline: Deadline | None = None
    stream: Stream | None = None
    # Gives the text to store for what the function returns. Without it, that is dropped.
    encode: Callable[[Any], str] | None = None
    # Picks the exceptions by which this kind of work stops without failing.
    is_interruption: Callable[[BaseException], bool] | None = None
    # That of an earlier attempt, to go on in. Otherwise it gets its own.
    context: Context | None = None
    is_item: bool = False  # Of a map, whose other items must not fail for it.
    # Whether it is on a spawned thread, which a timeout can take without ending the claim.
    is_spawned: bool = False
    # Says when this attempt is to stop, though its claim goes on. It then ends with `Unwanted`.
    is_unwanted: Callable[[], bool] | None = None
    permit: Permit | None = None  # Of its limits. It is released when the attempt ends.
    # For `current()`: the name of the agent's method, and what it was scheduled with.
    callback: str | None = None
    payload: Any = None
    report_progress: Callable[[Any], None] | None = None
    seconds_spent: float = 0  # By a process that was killed in it.
    # The name to count it under, if that of its `work` may hold an id.
    label: Callable[[], str] | None = None

    @property
    def idempotency_key(self) -> str:
        return digest(*(p.isoformat() if isinstance(p, datetime) else p for p in self.identity))

    @property
    def key(self) -> str:
        """The same in every process. The name tells a hook from the attempt that it follows."""
        return digest(self.idempotency_key, self.number, getattr(self.function, "__name__", ""))


@dataclass(slots=True)
class Succeeded:
    encoded: str
    seconds: float
    context: Context
    facts: dict[str, Any]  # What the code has noted for a step's record, besides its result.


@dataclass(slots=True)
class Failed:
    error: BaseException
    failure: Failure
    number: int
    failed_at: datetime
    retry_at: datetime | None  # None if this was the last attempt.
    context: Context

    @classmethod
    def of(
        cls,
        error: BaseException,
        number: int,
        retry: Retry | None = None,
        context: Context | None = None,
    ) -> Self:
        """Decide whether another attempt follows, and when."""
        now = clock.now()
        retry_at = None if retry is None else retry.next_attempt_at(error, number, now)
        context = copy_context() if context is None else context
        return cls(error, Failure.of(error), number, now, retry_at, context)

    @property
    def final_error(self) -> BaseException | None:
        return self.error if self.retry_at is None else None

    @property
    def is_snooze(self) -> bool:
        """Then nothing has failed, and no attempt is used."""
        return isinstance(self.error, Snooze) and self.retry_at is not None

    @property
    def attempts_used(self) -> int:
        return self.number - self.is_snooze

    def next_attempt(self) -> dict[str, Any]:
        """The changes to the alarm. Work that got as far as an error crashed nothing."""
        so_far = {
            "failures": self.attempts_used,
            "encoded_record": SNOOZED if self.is_snooze else "{}",
        }
        return alarms.due(self.retry_at) | so_far | alarms.NO_TROUBLE

    def log(self, subject: str) -> None:
        cause = printable(self.failure.text)
        if self.retry_at is None:
            message = "%s failed for good on attempt %d: %s"
            logger.error(message, subject, self.number, cause, exc_info=self.error)
        else:
            delay = took((self.retry_at - self.failed_at).total_seconds())
            if self.is_snooze:
                logger.info("%s snoozes for %s", subject, delay)
                return
            message = "%s failed on attempt %d, and tries again in %s: %s"
            logger.warning(message, subject, self.number, delay, cause)


class TimedOut(Failed):
    """The code may still be running. Whoever is told this must not block, or call users' code."""

    took_the_thread = False  # Whether the thread on which it began is now lost.


class Unwanted(BaseException):
    """An attempt was told to stop, and did. What it returned may be incomplete."""


@dataclass(slots=True)
class Interrupted:
    """The code stopped through no fault of its own, so no attempt is used."""

    error: BaseException
    context: Context


Result: TypeAlias = Succeeded | Failed | Interrupted


class UnstorableResult(NonRetryableError):
    """Another attempt would repeat the side effects, and return the same."""


def encode_result(result: Any) -> str:
    try:
        return values.encode(result, "result")
    except AgentsError as error:
        raise UnstorableResult(str(error)) from error
