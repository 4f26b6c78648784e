"""The loop itself: claim what is due, then sleep until more is."""

import logging
import math
import time
from typing import TYPE_CHECKING

from django.db import Error

from django_agents.conf import conf
from django_agents.database.clock import clock
from django_agents.database.dialects import dialect_of
from django_agents.database.routing import connection
from django_agents.database.transactions import is_contention, is_passing
from django_agents.engine import lanes, rescue, waking
from django_agents.engine.handlers import all_handlers
from django_agents.engine.line import Line
from django_agents.engine.service import Service
from django_agents.models.alarm import Alarm, Stage

if TYPE_CHECKING:
    from django_agents.engine.worker import Worker

logger = logging.getLogger("django_agents")

AUDIT_SECONDS = 1.0
# Due alarms that another transaction has locked are looked at again after this time.
LOCKED_OUT_SECONDS = 0.02


class Dispatcher(Service):
    def __init__(self, worker: "Worker", line: Line, *, once: bool) -> None:
        super().__init__("dispatcher")
        self.worker = worker
        self.line = line
        self.has_started = False
        self._once = once
        self._expects_work = True
        self._look_again_at = 0.0
        self._audited_at = self._attended_at = -math.inf
        self._suspects_dead_workers = False
        dialect = dialect_of(connection())
        interval = conf.poll_interval
        self._poll_seconds = dialect.poll_seconds if interval is None else interval.total_seconds()

    def expect_work(self) -> None:
        self._expects_work = True
        self._look_again_at = time.monotonic() + 1.5 * waking.COALESCE_SECONDS
        self.nudge()

    def serve(self) -> None:
        try:
            pause = self._round()
        except Error as error:
            self._expects_work = True
            if not is_contention(error):
                self.back_off(error)
            return
        self.recovered()
        self.connections.tidy()
        if pause > 0:
            self.rest(pause)

    def _round(self) -> float:
        """Returns how long there is nothing to do for."""
        worker = self.worker
        if not worker.heartbeat.is_alive_to_others:
            return 0.02  # Anything claimed now would be rescued at once.
        was_idle = not worker.held
        self._do_chores()
        if worker.stopping or worker.runs_apart:
            return AUDIT_SECONDS

        moved = self._claim()
        next_due = self.line.next_due()
        until_due = math.inf if next_due is None else (next_due - clock.now()).total_seconds()
        if until_due <= 0:
            if self.line.promote():
                moved = self._expects_work = True
            until_due = LOCKED_OUT_SECONDS
        if moved:
            return 0
        if self._once and was_idle and not worker.held and not self._suspects_dead_workers:
            worker.stop()
        now = time.monotonic()
        look_again = self._look_again_at - now if self._look_again_at > now else math.inf
        until_audit = self._audited_at + self._audit_seconds - now
        return min(self._poll_seconds, until_due, look_again, until_audit)

    def _claim(self) -> bool:
        room = self.worker.room()
        if room.short <= 0 and room.long_lived <= 0:
            return False
        expected, self._expects_work = self._expects_work, False
        if not expected and not self.line.has_work_for(room):
            return False
        chains = self.line.claim(self.worker.id, room)
        if chains is None:
            return False
        self.worker.take(chains)
        return True

    @property
    def _audit_seconds(self) -> float:
        return min(AUDIT_SECONDS, self.worker.heartbeat.interval)

    def _do_chores(self) -> None:
        worker = self.worker
        attends = not worker.runs_apart and not worker.stopping
        if attends and time.monotonic() - self._attended_at > worker.heartbeat.interval:
            self._attend()
        if not self.has_started:
            self.has_started = True
            worker.announce()
        if time.monotonic() - self._audited_at >= self._audit_seconds or worker.audit_is_due:
            worker.audit_is_due = False
            self._audited_at = time.monotonic()
            self._audit()

    def _attend(self) -> None:
        if not self.has_started and not dialect_of(connection()).has_one_writer:
            lanes.make_locks()
        self._attended_at = time.monotonic()
        for handler in all_handlers():
            try:
                handler.attend(is_starting=not self.has_started)
            except Exception as error:
                if is_passing(error) and not self.has_started:
                    self._attended_at = -math.inf
                    raise
                if not is_passing(error):
                    logger.exception("A chore of %s failed", type(handler).__name__)

    def _audit(self) -> None:
        """Compare the claims in the table with the living: this worker's own, then the others'."""
        worker = self.worker
        known = worker.held.copy()
        holders = rescue.holders()
        if known or worker.id in holders:
            own = Alarm.objects.filter(stage=Stage.CLAIMED, worker_id=worker.id)
            signals = {(pk, t): s for pk, t, s in own.values_list("pk", "token", "signal")}
            for key, claim in known.items():
                if key in signals:
                    claim.signal = signals[key]
                else:
                    claim.is_lost = True
            # These were claimed by a COMMIT whose answer never came.
            if unknown := [pk for pk, _ in signals.keys() - known.keys()]:
                worker.disown(own.filter(pk__in=unknown))
        others = set() if worker.runs_apart else holders - {worker.id}
        silent = rescue.silent_among(others) if others else set()
        self._suspects_dead_workers = bool(silent)
        for worker_id in silent:
            if rescue.rescue(worker_id, lambda: worker.heartbeat.may_judge_others):
                worker.audit_is_due = self._expects_work = True
