"""Where a running fiber stops."""

from django.db import transaction

from django_agents.core.errors import FiberStopped
from django_agents.database.routing import connection
from django_agents.queue.claim import Claim

STASH = "stash"


class Checkpoints:
    """Given to the `Fiber` that the fiber's own code holds."""

    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self._outer_depth = len(connection().atomic_blocks)
        self._was_asked_to_stop = False

    def passed(self) -> None:
        """After a stash: raise `FiberStopped` if the fiber is to stop."""
        self.claim.host.passed(self.claim, STASH)
        if not self.claim.stopping:
            return
        if self._was_asked_to_stop or len(connection().atomic_blocks) <= self._outer_depth:
            raise FiberStopped
        self._was_asked_to_stop = True
        _stop_after_commit()

    def is_a_stop(self, error: BaseException) -> bool:
        if isinstance(error, BaseExceptionGroup):  # It stashed inside an `asyncio.TaskGroup`.
            return self.claim.stopping and error.subgroup(FiberStopped) is not None
        return self.claim.stopping and isinstance(error, FiberStopped)


def _stop_after_commit() -> None:
    """Raising inside the fiber's own transaction would roll back the stash and its rows."""
    current = connection()
    callbacks = current.run_on_commit

    def stop() -> None:
        # An exception drops the callbacks that follow it, so this one goes last. If Django has
        # moved on to another list, its place is unknown, and the next stash stops the fiber.
        if not callbacks:
            raise FiberStopped
        if entry not in callbacks:
            callbacks.append(entry)

    transaction.on_commit(stop, using=current.alias)
    entry = callbacks[-1]
