"""Periodic maintenance, which the dispatcher does between claims."""

import logging
import math
import time
from typing import TYPE_CHECKING

from django_agents.database.dialects import dialect_of
from django_agents.database.routing import connection
from django_agents.database.transactions import is_transient
from django_agents.execution.handler import all_handlers
from django_agents.queue import lanes, rescue
from django_agents.queue.models import Alarm

if TYPE_CHECKING:
    from django_agents.worker.worker import Worker

logger = logging.getLogger("django_agents")

AUDIT_SECONDS = 1.0


class Maintenance:
    def __init__(self, worker: "Worker") -> None:
        self.worker = worker
        self.awaits_rescue = False
        self._has_started = False
        self._audit_at = self._maintain_at = -math.inf

    def audit_soon(self) -> None:
        self._audit_at = -math.inf

    def do(self) -> float:
        """Do what is due, and return the time until more is."""
        worker = self.worker
        interval = worker.heartbeat.interval
        if time.monotonic() >= self._maintain_at and not worker.is_isolated and not worker.stopping:
            self._maintain()
            self._maintain_at = time.monotonic() + interval
        if not self._has_started:
            self._has_started = True
            worker.announce()
        if time.monotonic() >= self._audit_at:
            self._audit_at = time.monotonic() + min(AUDIT_SECONDS, interval)
            self._audit()
        return max(self._audit_at - time.monotonic(), 0)

    def _maintain(self) -> None:
        is_starting = not self._has_started
        if is_starting and not dialect_of(connection()).has_one_writer:
            lanes.make_locks()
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
        holders = rescue.holders()
        if worker.held or worker.id in holders:
            self._audit_own_claims()
        others = set() if worker.is_isolated else holders - {worker.id}
        silent = rescue.silent_among(others) if others else set()
        self.awaits_rescue = bool(silent)
        for worker_id in silent:
            if rescue.rescue(worker_id, lambda: worker.heartbeat.may_judge_others):
                self.audit_soon()

    def _audit_own_claims(self) -> None:
        known = self.worker.held.copy()
        own = Alarm.objects.filter(worker_id=self.worker.id)
        rows = own.values_list("pk", "token", "signal")
        signals = {(pk, token): signal for pk, token, signal in rows}
        for key, claim in known.items():
            if key in signals:
                claim.hear(signals[key])
            else:
                claim.is_lost = True
        # These were claimed by a COMMIT whose answer never came.
        if unknown := [pk for pk, _ in signals.keys() - known.keys()]:
            self.worker.disown(own.filter(pk__in=unknown))
