"""How an attempt ended whose process was killed or crashed, and so could not record that.

The parent process writes a verdict on the alarm. The next claim begins as usual, and when it comes
to that attempt, raises the error in place of calling the function. So retries, hooks, middleware
and records are the same as for any other error.
"""

import json
from dataclasses import replace
from typing import Any, NoReturn

from django_agents.core.errors import WorkerCrashedError
from django_agents.execution.attempt import Attempt
from django_agents.execution.scoreboard import Slot

MOST_KEPT = 20


def timed_out(earlier: str | None, slot: Slot) -> str:
    return _add(earlier, slot, {})


def crashed(earlier: str | None, slot: Slot, cause: str, *, may_retry: bool = True) -> str:
    return _add(earlier, slot, {"crash": cause, "may_retry": may_retry})


def _add(earlier: str | None, slot: Slot, verdict: dict[str, Any]) -> str:
    """An earlier one may be unrecorded yet: that of a callback whose `on_error` has died too."""
    by_attempt = json.loads(earlier or "{}") | {slot.key.decode(): verdict}
    return json.dumps(dict(list(by_attempt.items())[-MOST_KEPT:]))


def applied(encoded: str, attempt: Attempt) -> Attempt:
    if (verdict := json.loads(encoded).get(attempt.key)) is None:
        return attempt
    error: Exception
    seconds = 0.0
    if "crash" in verdict:
        error, may_retry = WorkerCrashedError(verdict["crash"]), verdict["may_retry"]
    elif attempt.deadline is not None and attempt.deadline.allowance() is not None:
        error, may_retry = attempt.deadline.error(), attempt.deadline.may_retry
        seconds = attempt.deadline.seconds or 0
    else:
        return attempt  # A deploy has taken its timeout away.

    def fail(*_: Any) -> NoReturn:
        raise error

    retry = attempt.retry if may_retry else None
    return replace(attempt, function=fail, retry=retry, seconds_spent=seconds)
