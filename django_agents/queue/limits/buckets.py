"""Counts a bucket's permits under its lock, and wakes as much waiting work as it has room for."""

import sys
from collections.abc import Collection
from datetime import datetime, timedelta
from itertools import takewhile
from typing import TypeAlias

from django_agents.core.limits import Figures, Share
from django_agents.database.clock import clock
from django_agents.database.compiled import statements
from django_agents.database.querysets import chunks
from django_agents.database.transactions import worker_transaction
from django_agents.queue import notify
from django_agents.queue.limits import figures, store
from django_agents.queue.limits.models import Bucket, PermitRecord
from django_agents.queue.limits.window import Window
from django_agents.queue.models import Alarm, State

Place: TypeAlias = tuple[int, datetime, float]  # As `Alarm.place`.

DUE = (State.LIMITED, State.READY, State.BLOCKED, State.CLAIMED)
DUE_AT_ONCE = 25
WAKE_AT_ONCE = 500
# Woken work may never ask for its permit, and a dead worker returns none. So a bucket looks again.
SOONEST_RECHECK, LATEST_RECHECK = timedelta(milliseconds=50), timedelta(seconds=10)
RECHECK_OF_PERMITS = timedelta(seconds=1)
TIME_TO_ASK = timedelta(milliseconds=500)
KEPT_IDLE = timedelta(minutes=1)
# A body begins a little after the time that is noted for it, which the window must outlast.
MARGIN_OF_PERIOD, LONGEST_MARGIN_SECONDS = 0.02, 0.25


class LockedBucket:
    def __init__(self, row: Bucket, figures: Figures | None, now: datetime) -> None:
        self.row = row
        self.now = now
        self.rate, self.concurrency = figures[1:] if figures else (None, None)
        self.window = Window(self.rate, row.encoded_starts, now) if self.rate else None
        self.permits: dict[int, PermitRecord] = {}  # By ticket.
        self.heads: dict[str, Place] = {}  # By queue, the first that is waiting.
        self.has_newcomer = False  # One that is LIMITED only when this transaction ends.

    @property
    def free(self) -> int:
        slots = sys.maxsize if self.concurrency is None else self.concurrency - len(self.permits)
        return slots if self.window is None else min(slots, self.window.free - self._promised)

    @property
    def _promised(self) -> int:
        return sum(not permit.has_started for permit in self.permits.values())

    def admits(self, queue: str, place: Place) -> bool:
        """Threads ask in any order, so room is left for earlier work that is about to."""
        if self.free <= 0 or place > self.heads.get(queue, place):
            return False
        return self.free > WAKE_AT_ONCE or self.free > self._coming(queue, place)

    def give(self, ticket: int, alarm_id: int, token: int | None) -> None:
        holder = {"alarm_id": alarm_id, "token": token or 0}
        self.permits[ticket] = PermitRecord.unsaved(bucket=self.row.pk, ticket=ticket, **holder)
        PermitRecord.objects.insert_all([self.permits[ticket]])
        self.row.active_at = self.now

    def note(self, ticket: int, started_at: datetime | None, *, has_ended: bool) -> None:
        """Doing so twice changes nothing."""
        if (permit := self.permits.get(ticket)) is None:
            return
        if started_at is not None and not permit.has_started:
            permit.has_started = True
            self._count_start(started_at)
            statements.update(PermitRecord, [] if has_ended else [permit.pk], {"has_started": True})
        if has_ended:
            statements.delete(PermitRecord, [self.permits.pop(ticket).pk])

    def settle(self) -> None:
        """Wake what there is room for, and store the bucket with the time of its next look."""
        free = self.free
        for queue, head in self.heads.items() if free > 0 else ():
            self._wake(queue, head, min(free, WAKE_AT_ONCE))
        wakes_at = self._next_look(free)
        columns = {
            "encoded_starts": "[]" if self.window is None else self.window.encode(),
            "wakes_at": wakes_at,
            "active_at": self.row.active_at,
        }
        statements.update(Bucket, [self.row.pk], columns)
        if self.heads or self.has_newcomer or wakes_at < self.row.wakes_at:
            notify.wake_after_commit()

    @property
    def is_idle(self) -> bool:
        return not (self.heads or self.permits or (self.window and self.window.used))

    def _count_start(self, at: datetime) -> None:
        if self.window is not None and self.rate is not None:
            margin = min(self.rate.seconds * MARGIN_OF_PERIOD, LONGEST_MARGIN_SECONDS)
            self.window.add(at if clock.stands_still else at + timedelta(seconds=margin))

    def _moved_at(self, states: list[State], queue: str, place: Place) -> list[datetime | None]:
        rows = store.ahead(self.row.pk, states, queue, *place[:2], limit=WAKE_AT_ONCE)
        return [at for at, *its_place in rows if tuple(its_place) < place]

    def _coming(self, queue: str, place: Place) -> int:
        """Work that finds no thread holds the room only briefly, unless there is a lot of it."""
        moved_at = self._moved_at([State.READY, State.CLAIMED], queue, place)
        if len(moved_at) == WAKE_AT_ONCE:
            return WAKE_AT_ONCE
        return sum(at is not None and self.now - at < TIME_TO_ASK for at in moved_at)

    def _wake(self, queue: str, head: Place, room: int) -> None:
        if (room := room - self._coming(queue, head)) <= 0:
            return
        # Those that are stuck in a busy lane use no room, and more like them are likely to follow.
        blocked = self._moved_at([State.BLOCKED], queue, head)
        room += sum(at is not None and self.now - at >= TIME_TO_ASK for at in blocked)
        # Read first and locked after, so that an alarm that is being cancelled is not overtaken.
        ids = store.waiting(self.row.pk, queue, limit=room)
        states = dict(store.lock_states(ids))
        if woken := list(takewhile(lambda pk: states.get(pk) == State.LIMITED, ids)):
            statements.update(Alarm, woken, {"state": State.READY, "claimed_at": self.now})
            self.row.active_at = self.now

    def _next_look(self, free: int) -> datetime:
        now, window = self.now, self.window
        if not self.heads and not self.has_newcomer:
            return max((window and window.empties_at()) or now, now + KEPT_IDLE)
        if free > 0:
            quiet = min(max(now - self.row.active_at, SOONEST_RECHECK), LATEST_RECHECK)
            return now if self.has_newcomer else now + quiet
        is_spent = window is not None and window.free <= self._promised
        opens_at = window.opens_at(self._promised) if window and is_spent else None
        if opens_at is not None and not self._promised:
            return opens_at
        is_held = any(permit.token for permit in self.permits.values())
        recheck = now + (RECHECK_OF_PERMITS if is_held else KEPT_IDLE)
        return min(opens_at or recheck, recheck)


def lock(shares: Collection[Share]) -> dict[int, LockedBucket]:
    """Buckets are locked after alarms and before lanes. Their own alarms are never waited for."""
    wanted = {share.bucket: share for share in shares}
    while len(rows := store.lock_buckets(sorted(wanted))) < len(wanted):
        times = dict.fromkeys(["wakes_at", "active_at"], clock.now())
        missing = sorted(wanted.keys() - {row.pk for row in rows})
        new = [
            Bucket.unsaved(id=pk, name=wanted[pk].name, key=wanted[pk].key, **times)
            for pk in missing
        ]
        Bucket.objects.upsert(new, unique=["id"], update=["name"])
    return _load(rows, shares)


def wake_due() -> int:
    with worker_transaction():
        rows = store.come_due(clock.now(), limit=DUE_AT_ONCE)
        for bucket in _load(rows).values() if rows else ():
            if bucket.is_idle:
                statements.delete(Bucket, [bucket.row.pk])
            else:
                bucket.settle()
    return len(rows)


def _load(rows: list[Bucket], shares: Collection[Share] = ()) -> dict[int, LockedBucket]:
    permits = store.permits.ask([row.pk for row in rows])
    in_force, now = figures.in_force({row.name for row in rows}, shares), clock.now()
    buckets = {row.pk: LockedBucket(row, in_force.get(row.name), now) for row in rows}
    for permit in permits.get():
        buckets[permit.bucket].permits[permit.ticket] = permit
        if not permit.token:
            if vars(permit)["holders_state"] not in DUE:
                buckets[permit.bucket].note(permit.ticket, None, has_ended=True)
        elif not permit.is_held:  # It may have started, unheard.
            buckets[permit.bucket].note(permit.ticket, now, has_ended=True)
    cursors = [(pk, "") for pk in buckets]
    while cursors:
        found = [
            row for some in chunks(cursors, 100) for row in store.first_waiting.for_each(some, 1)
        ]
        for pk, queue, sort_priority, due_at, alarm_id in found:
            buckets[pk].heads[queue] = sort_priority, due_at, alarm_id
        cursors = [row[:2] for row in found]
    return buckets
