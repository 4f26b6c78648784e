"""What the dispatcher does between claims: audits, rescues, signals and the handlers' upkeep."""

import math
import time
from typing import TYPE_CHECKING

from django.db.models import QuerySet

from django_agents.core import limits
from django_agents.core.logs import logger
from django_agents.database.dialects import dialect_of
from django_agents.database.querysets import chunks
from django_agents.database.routing import connection
from django_agents.database.transactions import is_transient
from django_agents.execution.handler import all_handlers
from django_agents.queue import lanes, rescue, store
from django_agents.queue.claim import Claim
from django_agents.queue.dead_rows import Pace
from django_agents.queue.limits import figures
from django_agents.queue.models import Alarm
from django_agents.worker.expiry import Expiry

if TYPE_CHECKING:
    from django_agents.worker.worker import Worker

AUDIT_SECONDS = 1.0
# How often a worker looks for signals and wake-ups, while it runs work that can act on them.
SIGNAL_SECONDS = 0.2
SOONEST_WAKE_UP_SECONDS = 0.02


class Maintenance:
    def __init__(self, worker: "Worker") -> None:
        self.worker = worker
        self.awaits_rescue = False
        self._expiry = Expiry(worker)
        self._audits = Pace()
        self._has_started = False
        self._audit_at = self._maintain_at = self._listen_at = self._wake_at = -math.inf
        self._woken_at = -math.inf
        self._published: dict[str, limits.Figures] = {}

    def audit_soon(self) -> None:
        self._audit_at = -math.inf
        self._audits.hurry()

    def do(self, *, has_news: bool) -> float:
        """Do what is due, and return the time until more is."""
        worker = self.worker
        interval = worker.heartbeat.interval
        if time.monotonic() >= self._maintain_at and worker.is_claiming:
            self._maintain()
            self._maintain_at = time.monotonic() + interval
        if not self._has_started:
            self._has_started = True
            worker.announce()
        if time.monotonic() >= self._audit_at:
            self._audit_at = time.monotonic() + min(AUDIT_SECONDS, interval)
            self._audit()
        self._expiry.look()
        if not worker.held:
            return max(self._audit_at - time.monotonic(), 0)
        if time.monotonic() >= self._listen_at:
            self._listen_at = time.monotonic() + SIGNAL_SECONDS
            is_busy = worker.coroutines.is_busy or worker.isolation.is_busy
            if is_busy and not self._audits.is_slow:  # An audit hears signals too.
                self._listen()
        if has_news:
            self._wake_at = min(self._wake_at, self._woken_at + SOONEST_WAKE_UP_SECONDS)
        if time.monotonic() >= self._wake_at:
            self._woken_at = time.monotonic()
            self._wake_at = self._woken_at + SIGNAL_SECONDS
            self._pass_on_wake_ups()
        return max(min(self._audit_at, self._listen_at, self._wake_at) - time.monotonic(), 0)

    def _pass_on_wake_ups(self) -> None:
        claims = {one.alarm.lane: one for one in self.worker.held.copy().values() if one.on_wake_up}
        for lanes_asked in chunks(list(claims)):
            for lane, due in store.due_in_lanes(lanes_asked):
                claim = claims[lane]
                if due != claim.wake_ups_seen and (on_wake_up := claim.on_wake_up) is not None:
                    claim.wake_ups_seen = due
                    on_wake_up()

    def _listen(self) -> None:
        for pk, token, signal in store.signalled(self.worker.id):
            if (claim := self.worker.held.get((pk, token))) is not None:
                claim.hear(signal)

    def _maintain(self) -> None:
        is_starting = not self._has_started
        if is_starting and not dialect_of(connection()).has_one_writer:
            lanes.make_locks()
        if (declared := limits.declared.copy()) != self._published:
            figures.publish_declared()
            self._published = declared
        for handler in all_handlers():
            try:
                handler.maintain(is_starting=is_starting)
            except Exception as error:
                if not is_transient(error):
                    logger.exception("The maintenance of %s failed", handler.__name__)
                elif is_starting:
                    raise

    def _audit(self) -> None:
        """Check this worker's claims against the table, and rescue those of dead workers."""
        worker = self.worker
        with self._audits.reading() as is_full:
            if not is_full:
                self._check_held()
                return
            holders, unknown = self._check_all()
        if unknown:  # These were claimed by a COMMIT whose answer never came.
            worker.disown(Alarm.objects.filter(worker_id=worker.id, pk__in=unknown))
        others = holders - {worker.id}
        silent = rescue.silent_among(others) if others else set()
        self.awaits_rescue = bool(silent)
        for worker_id in silent:
            if rescue.rescue(worker_id, lambda: worker.heartbeat.may_judge_others):
                self.audit_soon()

    def _check_all(self) -> tuple[set[int], list[int]]:
        """Returns the workers that hold claims, and this one's alarms that it knows nothing of."""
        worker, holders = self.worker, rescue.holders()
        if not worker.held and worker.id not in holders:
            return holders, []
        return holders, _check(worker.held.copy(), Alarm.objects.filter(worker_id=worker.id))

    def _check_held(self) -> None:
        """By id, which passes no dead rows of other claims."""
        known = self.worker.held.copy()
        for some in chunks(list(known)):
            rows = Alarm.objects.filter(pk__in=[pk for pk, _ in some])
            _check({key: known[key] for key in some}, rows)


def _check(claims: dict[tuple[int, int | None], Claim], alarms: QuerySet[Alarm]) -> list[int]:
    """Tell claims what has become of their alarms. Returns the ids of the other alarms."""
    rows = alarms.values_list("pk", "token", "signal", "crash_count", store.IN_PAUSED_QUEUE)
    signals = {(pk, token): news for pk, token, *news in rows}
    for key, claim in claims.items():
        if key in signals:
            signal, crash_count, is_queue_paused = signals[key]
            claim.hear(signal)
            claim.is_queue_paused |= is_queue_paused
            # An isolated process resets it when the work has recorded something.
            claim.alarm.crash_count = min(claim.alarm.crash_count, crash_count)
        else:
            claim.is_lost = True
    return [pk for pk, _ in signals.keys() - claims.keys()]
