"""The line of due alarms, and claiming from its front."""

import secrets
from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from django_agents.database.clock import clock
from django_agents.database.transactions import engine_transaction
from django_agents.engine import alarms
from django_agents.engine.admission import admit
from django_agents.models.alarm import LINE_ORDER, Alarm, Stage
from django_agents.models.base import Rows

PROMOTE_AT_ONCE = 500


class Room(NamedTuple):
    """How much a worker can take."""

    short: int
    long_lived: int
    chain_length: int = 1


class Line:
    """The line as a worker of `queues` sees it. No queues means all of them."""

    def __init__(self, queues: Collection[str] = ()) -> None:
        self.queues = queues

    def next_due(self) -> datetime | None:
        """When the next sleeping alarm is due, in any queue: whoever is awake promotes it."""
        sleeping = Alarm.objects.filter(stage=Stage.SLEEPING).order_by("due_at")
        return sleeping.values_list("due_at", flat=True).first()

    def promote(self) -> int:
        """Move alarms that have come due into the line, whose index so holds no future ones."""
        with engine_transaction():
            due = Alarm.objects.filter(stage=Stage.SLEEPING, due_at__lte=clock.now())
            locked = due.order_by("due_at").locked(skip=True)
            ids = list(locked.values_list("pk", flat=True)[:PROMOTE_AT_ONCE])
            return Alarm.objects.filter(pk__in=ids).update(stage=Stage.READY)

    def has_work_for(self, room: Room) -> bool:
        """Look without locking anything."""
        kinds = [kind for kind, n in ((False, room.short), (True, room.long_lived)) if n > 0]
        ready = Alarm.objects.filter(stage=Stage.READY, long_lived__in=kinds)
        if self.queues:
            ready = ready.filter(queue__in=self.queues)
        return ready.exists()

    def claim(self, worker_id: int, room: Room) -> list[list[Alarm]] | None:
        """Claim chains of alarms. None means an empty line; no chains, that the line moved up."""
        with engine_transaction():
            candidates = self._front(False, room.short) + self._front(True, room.long_lived)
            if not candidates:
                return None
            chains = [[alarm] for alarm in candidates if alarm.lane_width is None]
            if in_lanes := [alarm for alarm in candidates if alarm.lane_width is not None]:
                budget = max(room.short - sum(not chain[0].long_lived for chain in chains), 1)
                chains += admit(
                    in_lanes, budget=budget, chain_length=room.chain_length, queues=self.queues
                )
            _mark_claimed([alarm for chain in chains for alarm in chain], worker_id)
        return sorted(chains, key=lambda chain: chain[0].place)

    def _front(self, long_lived: bool, most: int) -> list[Alarm]:
        if most <= 0:
            return []
        # `__in`, since Django writes a plain test of a boolean as `NOT x`, which no index serves.
        ready = Alarm.objects.filter(stage=Stage.READY, long_lived__in=[long_lived])
        lines: list[Rows[Alarm]] = [ready.filter(queue=queue) for queue in self.queues] or [ready]
        found = [
            alarm for line in lines for alarm in line.order_by(*LINE_ORDER).locked(skip=True)[:most]
        ]
        return sorted(found, key=lambda alarm: alarm.place)[:most] if len(lines) > 1 else found


def new_id() -> int:
    return secrets.randbits(63)


def _mark_claimed(claimed: list[Alarm], worker_id: int) -> None:
    claim = {
        "stage": Stage.CLAIMED,
        "worker_id": worker_id,
        "token": new_id(),
        "claimed_at": clock.now(),
    }
    for chunk in alarms.chunks(claimed):
        Alarm.objects.filter(pk__in=[alarm.pk for alarm in chunk]).update(**claim)
    for alarm in claimed:
        vars(alarm).update(claim)
