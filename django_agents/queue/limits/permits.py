"""What running work writes to a bucket: asking for a permit, using it, and waiting for one."""

import secrets
from collections.abc import Awaitable, Hashable, Sequence
from datetime import datetime
from typing import Any, Self

from django_agents.core.errors import ClaimLost
from django_agents.core.limits import Share
from django_agents.core.logs import logger
from django_agents.core.names import printable
from django_agents.database.clock import clock
from django_agents.database.compiled import statements
from django_agents.queue import alarms
from django_agents.queue.claim import Claim
from django_agents.queue.limits import buckets, store
from django_agents.queue.limits.buckets import LockedBucket
from django_agents.queue.models import Alarm, Signal, State
from django_agents.queue.writes import Outcome, Write

PARK_AT_ONCE = 2500


class Permit:
    """Leave for one attempt under all of `shares`, or under none."""

    def __init__(self, claim: Claim, shares: Sequence[Share]) -> None:
        self.claim = claim
        self.shares = shares
        self.ticket = secrets.randbits(63)
        self.started_at: datetime | None = None

    def acquire(self, stand_in: Alarm | None = None) -> Share | None:
        """Returns the limit that has no room, if there is one.

        Work that goes on under its claim gives a `stand_in`, which then waits in its place.
        """
        asking = Acquire(self, stand_in)
        self.claim.commit(asking)
        return asking.refused_by

    def start(self) -> None:
        """Until this is stored the permit counts against the rate, so a late start breaks none."""
        self.started_at = clock.now()
        self._submit(Use(self, has_ended=False))

    async def starting(self, awaitable: Awaitable[Any]) -> Any:
        self.start()
        return await awaitable

    def release(self) -> None:
        self._submit(Use(self, has_ended=True))

    def _submit(self, write: Write) -> None:
        try:
            self.claim.submit(write)
        except ClaimLost:  # After a timeout or a cancel, the alarm is still this claim's.
            self.claim.host.submit(write)


class BucketWrite(Write):
    """All kinds are applied together and in order, so that buckets are locked in one go."""

    order = 50
    shares: Sequence[Share]

    @property
    def applied_by(self) -> type[Write]:
        return BucketWrite

    def apply_to(self, own: list[LockedBucket]) -> None:
        raise NotImplementedError

    @classmethod
    def apply(cls, writes: Sequence[Self]) -> None:
        locked = buckets.lock([share for write in writes for share in write.shares])
        for write in writes:
            write.apply_to([locked[share.bucket] for share in write.shares])
        for bucket in locked.values():
            bucket.settle()


class Acquire(BucketWrite):
    refused_by: Share | None = None

    def __init__(self, permit: Permit, stand_in: Alarm | None) -> None:
        super().__init__(permit.claim)
        self.shares, self.ticket = permit.shares, permit.ticket
        self.stand_in = stand_in

    def apply_to(self, own: list[LockedBucket]) -> None:
        alarm, stand_in = self.claim.alarm, self.stand_in
        self.refused_by = None
        if self.ticket in own[0].permits:
            return
        # Steps tie only under a clock that stands still, and then do not wait for each other.
        place = alarm.place if stand_in is None else (stand_in.sort_priority, stand_in.due_at, 0)
        for share, bucket in zip(self.shares, own, strict=True):
            has_room_kept = stand_in is None and alarm.pk in bucket.permits
            if not has_room_kept and (
                not bucket.admits(alarm.queue, place) or _would_overtake(alarm, bucket)
            ):
                self.refused_by = share
                # Or it could go back and forth between two backlogs for ever.
                if bucket is not own[0] and own[0].heads and alarm.pk not in own[0].permits:
                    own[0].give(alarm.pk, alarm.pk, None)
                if stand_in is not None and self.signal == Signal.NONE:
                    _leave(stand_in, bucket)
                return
        for bucket in own:
            bucket.note(alarm.pk, None, has_ended=True)
            bucket.give(self.ticket, alarm.pk, alarm.token)
            if stand_in is None and bucket.free <= 0 and not bucket.heads:
                _park_behind(alarm, bucket)
        if stand_in is not None:
            withdraw([stand_in.lookup or ""])
        elif alarm.bucket is not None:
            statements.update(Alarm, [alarm.pk], {"bucket": None})


def _would_overtake(alarm: Alarm, bucket: LockedBucket) -> bool:
    """Earlier work of its lane may have been woken since it was claimed."""
    if alarm.lane_width != 1 or alarm.bucket is None or alarms.merges(alarm.type):
        return False
    rows = store.ahead_in_lane(alarm.lane, *alarm.place[:2], limit=buckets.WAKE_AT_ONCE)
    return any(row[:2] == (bucket.row.pk, alarm.queue) and row[2:] < alarm.place for row in rows)


def _leave(stand_in: Alarm, bucket: LockedBucket) -> None:
    if (State.LIMITED, bucket.row.pk) not in [
        row[2:] for row in store.stand_ins([stand_in.lookup])
    ]:
        withdraw([stand_in.lookup or ""])
        stand_in.state, stand_in.bucket = State.LIMITED, bucket.row.pk
        alarms.add_all([stand_in])
        bucket.has_newcomer = True


def _park_behind(alarm: Alarm, bucket: LockedBucket) -> None:
    """Those that are due behind it would be refused, each at the cost of a claim."""
    where = bucket.row.pk, alarm.queue, alarm.sort_priority, alarm.due_at
    behind = [
        place[-1]
        for kind, *place in store.lock_due_behind(*where, limit=PARK_AT_ONCE)
        if tuple(place) > alarm.place and not alarms.merges(kind)
    ]
    statements.update(Alarm, behind, {"state": State.LIMITED})
    bucket.has_newcomer |= bool(behind)


def withdraw(lookups: Sequence[str]) -> None:
    """Delete stand-ins. One that is locked or claimed is left, and is a spare wake-up."""
    if ids := [pk for _, pk, _, _ in store.stand_ins(lookups)]:
        states = store.lock_states(ids)
        statements.delete(Alarm, [pk for pk, state in states if state != State.CLAIMED])


def still_waiting(lookups: Sequence[str]) -> set[str]:
    return {lookup for lookup, _, state, _ in store.stand_ins(lookups) if state == State.LIMITED}


class Use(BucketWrite):
    def __init__(self, permit: Permit, *, has_ended: bool) -> None:
        super().__init__(permit.claim)
        self.shares, self.ticket, self.started_at = permit.shares, permit.ticket, permit.started_at
        self.has_ended = has_ended

    @property
    def slot(self) -> Hashable:
        return self.ticket

    def apply_to(self, own: list[LockedBucket]) -> None:
        for bucket in own:
            bucket.note(self.ticket, self.started_at, has_ended=self.has_ended)


class AwaitLimit(BucketWrite, Outcome):
    """The alarm keeps its place and its attempts, and leaves its lane to others."""

    def __init__(self, claim: Claim, share: Share, subject: str) -> None:
        Outcome.__init__(self, claim, {"state": State.LIMITED, "bucket": share.bucket})
        self.shares = [share]
        self._subject = subject

    @property
    def is_release(self) -> bool:
        return True  # What follows in its chain must see it waiting, or could overtake it.

    def apply_to(self, own: list[LockedBucket]) -> None:
        alarm, bucket = self.claim.alarm, own[0]
        is_new = alarm.key is not None and not alarm.failures and alarm.lookup is None
        if is_new and Alarm.objects.filter(pk=alarm.pk, key=None).exists():
            self.changes = None  # Its key was used again while it asked, and it has not begun.
            return
        was_first = bucket.has_newcomer or alarm.place < bucket.heads.get(alarm.queue, alarm.place)
        bucket.has_newcomer = True
        if not was_first:
            _park_behind(alarm, bucket)

    def log(self) -> None:
        logger.debug("%s waits for the limit %s", self._subject, printable(str(self.shares[0])))
