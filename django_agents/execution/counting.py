"""What goes into the tally when an attempt ends. Callers check that the tally is on."""

from collections.abc import Callable

from django_agents.core.errors import WorkTimeoutError
from django_agents.core.work import Work
from django_agents.execution.attempt import Failed, Result, Succeeded
from django_agents.execution.tally import tally

OUTCOMES = ["succeeded", "retried", "failed", "snoozed", "interrupted"]
TIMEOUT = "timeout"


def count_attempt(
    identify: Callable[[], Work], result: Result, seconds: float, name: str | None = None
) -> None:
    try:
        work = identify()
    except (ValueError, TypeError, LookupError):
        return  # Its row is damaged, which must not stop the thread that reports it.
    if work.kind == "workflow":
        return  # A pass or a branch says nothing about its run, which is counted when it ends.
    is_timeout = isinstance(result, Failed) and isinstance(result.error, WorkTimeoutError)
    labels = work.kind, _outcome(result), TIMEOUT if is_timeout else ""
    tally.observe(("attempt", name or work.name, *labels), seconds)


def _outcome(result: Result) -> str:
    if not isinstance(result, Failed):
        return "succeeded" if isinstance(result, Succeeded) else "interrupted"
    if result.retry_at is None:
        return "failed"
    return "snoozed" if result.is_snooze else "retried"
