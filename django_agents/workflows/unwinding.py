"""The signals by which a step leaves plain code for now, past its `except Exception`."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from django_agents.workflows.waits import Wait


class Unwind(BaseException):
    """A later replay comes back to where it was raised."""


class Park(Unwind):
    """The code can go on only when one of `waits` is over, and gives its thread back meanwhile."""

    def __init__(self, waits: Sequence["Wait"]) -> None:
        super().__init__()
        self.waits = waits


class Detach(Unwind):
    """Attempts go on without the code's thread. `record` is due once they have `ended`."""

    def __init__(self, ended: Future[Any], record: Callable[[], object] = lambda: None) -> None:
        super().__init__()
        self.ended = ended
        self.record = record


class Yield(Unwind):
    """The run or its queue is paused, it has ended, or its worker is stopping."""


class AwaitLoop(Yield):
    """The next step is async, and this worker's event loop is full."""


class Stopped(Unwind):
    """The branch or task is no longer wanted, and has replayed all that it had done."""


class EndOfRecord(Unwind):
    """A run that is undoing has replayed all that it had done."""


class Overdue(Unwind):
    """A run that is past its deadline has replayed all that it had done."""


class Continue(BaseException):
    """The run starts afresh. It leaves the code as an error does, so `finally` can take steps."""

    def __init__(self, encoded_payload: str) -> None:
        super().__init__()
        self.encoded_payload = encoded_payload


class StorageFailed(Unwind):
    """The database has failed, not the workflow, whose `except Exception` must not see it."""

    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        self.error = error


class Unreplayable(Unwind):
    """The code of a branch hung or crashed between two steps, so it cannot say what to undo."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(error)
        self.error = error
