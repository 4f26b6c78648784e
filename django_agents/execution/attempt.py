"""What callbacks, steps, fibers and tasks share about trying, failing and telling of it."""

import logging
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django_agents.core import values
from django_agents.core.errors import AgentsError, NonRetryableError, WorkTimeoutError
from django_agents.core.failures import Failure
from django_agents.core.moments import after
from django_agents.core.names import printable
from django_agents.core.retry import Retry
from django_agents.database.clock import clock
from django_agents.queue import alarms

logger = logging.getLogger("django_agents")


class UnstorableResult(NonRetryableError):
    """Another attempt would repeat the side effects, and return the same."""


def encode_result(result: Any) -> str:
    try:
        return values.encode(result, "result")
    except AgentsError as error:
        raise UnstorableResult(str(error)) from error


def timeout_error(seconds: float | None) -> WorkTimeoutError:
    return WorkTimeoutError(
        f"It ran past its timeout of {seconds:g} s. Raise the timeout, or use keep_alive()."
    )


def took(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


@dataclass(frozen=True)
class Setback:
    """A failed attempt, and when the next one is, if there is one."""

    error: BaseException
    failure: Failure
    attempt: int
    failed_at: datetime
    retry_at: datetime | None

    @classmethod
    def of(cls, error: BaseException, attempt: int, retry: Retry | None) -> "Setback":
        now = clock.now()
        retry_at = None
        if retry and attempt < retry.attempts and not isinstance(error, NonRetryableError):
            retry_at = after(now, retry.delay_after(attempt))
        return cls(error, Failure.of(error), attempt, now, retry_at)

    @property
    def final_error(self) -> BaseException | None:
        return self.error if self.retry_at is None else None

    def next_attempt(self) -> dict[str, Any]:
        """The changes to the alarm. Getting as far as an error forgives crashes and disconnect_count."""
        return alarms.due(self.retry_at) | {
            "failures": self.attempt,
            "crash_count": 0,
            "disconnect_count": 0,
        }

    def log(self, subject: str) -> None:
        cause = printable(self.failure.text)
        if self.retry_at is None:
            message = "%s failed for good on attempt %d: %s"
            logger.error(message, subject, self.attempt, cause, exc_info=self.error)
        else:
            delay = took((self.retry_at - self.failed_at).total_seconds())
            message = "%s failed on attempt %d, and tries again in %s: %s"
            logger.warning(message, subject, self.attempt, delay, cause)
