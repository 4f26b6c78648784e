"""What running work asks its worker to commit. Writes of one class are applied together."""

from collections.abc import Hashable, Sequence
from datetime import timedelta
from typing import Any, Self

from django_agents.core.failures import storable
from django_agents.core.locks import Latch
from django_agents.core.logs import logger
from django_agents.core.names import printable
from django_agents.database.clock import clock
from django_agents.queue import alarms
from django_agents.queue.claim import Claim
from django_agents.queue.models import Signal, State


class Write:
    """It may be applied twice if a connection breaks during COMMIT, so that must be harmless."""

    # Among the classes in one commit, lower ones lock and apply first.
    order = 0
    is_progress = False
    # Whether the work goes on without waiting for it. If it fails, nothing later may be stored.
    is_optimistic = False
    # Whether it is applied even if its claim is lost. Then no work may depend on it.
    outlives_claim = False

    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.settled = Latch()
        # The alarm's signal as read under its lock. `claim.signal` may be stale.
        self.signal: int = Signal.NONE
        self.was_applied = False
        self.error: Exception | None = None

    @property
    def slot(self) -> Hashable:
        """A write replaces a waiting one that has the same slot."""
        return self

    @property
    def applied_by(self) -> type["Write"]:
        return type(self)

    def commit_alone(self) -> bool:
        """Try to commit in one statement, which checks the claim itself. Say if that worked."""
        return False

    @classmethod
    def lock(cls, writes: Sequence[Self]) -> None:
        """Lock the rows that come before alarms in the lock order."""

    @classmethod
    def apply(cls, writes: Sequence[Self]) -> None:
        """Make the changes. Each of `writes` has a valid claim, which is locked."""


class Outcome(Write):
    """The last write of a claim. `changes` are made to its alarm; None deletes the alarm."""

    order = 100
    # What failed the work for good, if anything did.
    failure: BaseException | None = None

    def __init__(self, claim: Claim, changes: dict[str, Any] | None = None) -> None:
        super().__init__(claim)
        self.changes = changes

    @property
    def is_release(self) -> bool:
        """Whether the work is due again at once, so that what follows in its lane must wait."""
        return self.changes is not None and self.changes.get("state") == State.READY

    def log(self) -> None:
        """Write the one line that tells of this outcome, now that it is committed."""


class Release(Outcome):
    """Return work to its place in the queue, without using an attempt."""

    def __init__(self, claim: Claim, **changes: Any) -> None:
        verdict = claim.alarm.encoded_verdict
        unrecorded = {"encoded_verdict": verdict} if verdict else {}
        super().__init__(claim, {"state": State.READY, **unrecorded, **changes})


class PutOff(Outcome):
    """Leave work that this worker cannot do for a later one, and say why."""

    SHORTEST = timedelta(seconds=1)
    LONGEST = timedelta(minutes=5)

    def __init__(self, claim: Claim, subject: str, because: str) -> None:
        now = clock.now()
        delay = min(max((now - claim.alarm.scheduled_for) / 10, self.SHORTEST), self.LONGEST)
        self.subject = subject
        self.because = storable(because, 2000)
        super().__init__(claim, {**alarms.due(now + delay), "put_off_because": self.because})

    def log(self) -> None:
        if self.because != self.claim.alarm.put_off_because:
            logger.warning("%s is put off: %s", self.subject, printable(self.because))
