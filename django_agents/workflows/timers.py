"""asyncio's timers in an async run. Each is a step, and a timeout's may be why the run failed."""

from asyncio import CancelledError
from collections.abc import Iterator
from datetime import timedelta
from itertools import takewhile
from typing import Self

from django_agents.workflows import records, tree, waits
from django_agents.workflows.loaded import Raised
from django_agents.workflows.models import StepRecord
from django_agents.workflows.replay import Replay

LONGEST_SHORT_TIMER_SECONDS = 1.0


def sleep(replay: Replay, record: StepRecord, seconds: float) -> None:
    if seconds <= LONGEST_SHORT_TIMER_SECONDS:
        waits.wait(replay, [waits.ShortTimer(record, seconds)])
    else:
        waits.wait(replay, [waits.Sleep(record, timedelta(seconds=seconds))])


class Fired(str):
    """The message of a cancellation that follows a timer. asyncio passes it on to the code."""

    timer: StepRecord
    reached: int

    @classmethod
    def of(cls, timer: StepRecord, reached: int) -> Self:
        message = cls("A timer has fired.")
        message.timer, message.reached = timer, reached
        return message


def as_failure(error: BaseException) -> Raised | None:
    """If `error` is that of `asyncio.timeout` or `wait_for`, its timer counts as having failed."""
    cause = error.__cause__ if isinstance(error, TimeoutError) else None
    while isinstance(cause, CancelledError):
        if cause.args and isinstance(message := cause.args[0], Fired):
            return Raised(error, message.timer, message.reached)
        cause = cause.__context__
    return None


def timeouts(steps: tree.Records) -> Iterator[tuple[StepRecord, list[StepRecord]]]:
    """Each timer that has fired, and the steps whose end came with that."""
    written = sorted((one for one in steps.values() if one.is_step), key=lambda one: one.order)
    for index, timer in enumerate(written):
        if timer.kind == "timer" and timer.is_settled and timer.finished_at is not None:
            following = (written[later] for later in range(index + 1, len(written)))
            ended = list(takewhile(lambda one: one.is_withdrawn, following))
            # A step with an undo is left to finish.
            finished = [
                one for one in written[index + 1 : index + 2] if one.kind in records.ATTEMPTED
            ]
            yield timer, [one for one in ended or finished if one.started_at < timer.finished_at]
