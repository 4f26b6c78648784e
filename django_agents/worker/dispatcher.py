"""The worker's polling loop: claim what is due, do periodic maintenance, and sleep."""

import math
import time
from datetime import datetime
from typing import TYPE_CHECKING

from django.db import Error

from django_agents.core import limits
from django_agents.core.conf import conf
from django_agents.core.logs import logger
from django_agents.database.clock import clock
from django_agents.database.dialects import dialect_of
from django_agents.database.querysets import chunks
from django_agents.database.routing import connection
from django_agents.database.transactions import is_contention, is_transient
from django_agents.execution.handler import all_handlers
from django_agents.queue import lanes, notify, rescue, store
from django_agents.queue.limits import figures
from django_agents.queue.models import Alarm, RunsOn
from django_agents.queue.ready import ReadyQueue
from django_agents.worker.expiry import Expiry
from django_agents.worker.service import Service

if TYPE_CHECKING:
    from django_agents.worker.worker import Worker

# Due alarms that another transaction has locked are looked at again after this time.
LOCKED_OUT_SECONDS = 0.02
KINDS = [(runs_on, long_lived) for runs_on in RunsOn for long_lived in (False, True)]
HEAD_START_SECONDS = 1.5 * notify.COALESCE_SECONDS


class Dispatcher(Service):
    def __init__(self, worker: "Worker", ready: ReadyQueue, *, once: bool) -> None:
        super().__init__("dispatcher")
        self.worker = worker
        self.ready = ready
        self.maintenance = Maintenance(worker)
        self._once = once
        self._has_news = True
        # Whether the queue may hold work of each kind. If not, free capacity is no reason to claim.
        self._wanted: set[tuple[RunsOn, bool]] = set()
        self._next_due: datetime | None = None
        self._poll_at = 0.0
        self._read_due_at = math.inf
        dialect = dialect_of(connection())
        self._has_pipeline = dialect.has_pipeline
        interval = conf.poll_interval
        self._poll_seconds = dialect.poll_seconds if interval is None else interval.total_seconds()
        self._second_look = 1.5 * notify.COALESCE_SECONDS if dialect.has_notify else math.inf

    def expect_work(self) -> None:
        self._has_news = True
        self.wake()

    def on_capacity(self) -> None:
        if self._wanted or self._once:
            self.wake()

    def serve(self) -> None:
        try:
            pause = self._round()
        except Error as error:
            self._has_news = True
            if not is_contention(error):
                self.back_off_or_raise(error)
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
        until_maintenance = self.maintenance.do(has_news=self._has_news)
        if not worker.is_claiming:
            return until_maintenance

        had_news, self._has_news = self._has_news, False
        polls = time.monotonic() >= self._poll_at or (self._once and was_idle)
        if had_news or polls:
            pause = min(self._poll_seconds, self._second_look if had_news else math.inf)
            self._poll_at = time.monotonic() + pause
        if had_news or (polls and self.ready.has_work()):
            self._wanted = set(KINDS)
        has_moved = self._promote() | self._claim(had_news)
        if had_news:
            # It may be of a sleeping alarm. But work that has just been claimed gets a head start.
            delay = HEAD_START_SECONDS if has_moved else 0
            self._read_due_at = min(self._read_due_at, time.monotonic() + delay)
        if polls or time.monotonic() >= self._read_due_at:
            self._read_due_at = math.inf
            self._next_due = self.ready.next_due()
            has_moved |= self._promote()
        if has_moved:
            return 0
        if self._once and was_idle and not self.maintenance.awaits_rescue and self.ready.is_empty():
            worker.stop()
        until_due = self._until_due()
        until_poll = min(self._poll_at, self._read_due_at) - time.monotonic()
        return min(
            until_poll, until_maintenance, until_due if until_due > 0 else LOCKED_OUT_SECONDS
        )

    def _until_due(self) -> float:
        return (
            math.inf if self._next_due is None else (self._next_due - clock.now()).total_seconds()
        )

    def _promote(self) -> bool:
        if self._until_due() > 0:
            return False
        promoted = self.ready.promote()
        self._next_due = self.ready.next_due()
        # Also if another worker was quicker: it may have no capacity, or serve other queues.
        self._wanted = set(KINDS)
        return promoted > 0

    def _claim(self, had_news: bool) -> bool:
        return sum(self._claim_for(runs_on, had_news) for runs_on in RunsOn) > 0

    def _claim_for(self, runs_on: RunsOn, had_news: bool) -> bool:
        short, long_lived = (runs_on, False), (runs_on, True)
        if short not in self._wanted and long_lived not in self._wanted:
            return False
        free = self.worker.capacity(runs_on, for_news=had_news)
        capacity = free._replace(
            short=max(free.short, 0) if short in self._wanted else 0,
            long_lived=max(free.long_lived, 0) if long_lived in self._wanted else 0,
        )
        if not capacity.short and not capacity.long_lived:
            return False
        expects_one = self._has_pipeline and had_news and not self.worker.held
        batch = self.ready.claim(self.worker.id, capacity, expects_one=expects_one)
        if capacity.short and not batch.more_short:
            self._wanted.discard(short)
        if capacity.long_lived and not batch.more_long_lived:
            self._wanted.discard(long_lived)
        self._wanted = {
            kind for kind in self._wanted if kind[0] <= max(batch.last_runs_on, runs_on)
        }
        self.worker.take(batch.chains)
        return batch.has_moved


AUDIT_SECONDS = 1.0
# How often a worker looks for signals and wake-ups, while it runs work that can act on them.
SIGNAL_SECONDS = 0.2
SOONEST_WAKE_UP_SECONDS = 0.02


class Maintenance:
    def __init__(self, worker: "Worker") -> None:
        self.worker = worker
        self.awaits_rescue = False
        self._expiry = Expiry(worker)
        self._has_started = False
        self._audit_at = self._maintain_at = self._listen_at = self._wake_at = -math.inf
        self._woken_at = -math.inf
        self._published: dict[str, limits.Figures] = {}

    def audit_soon(self) -> None:
        self._audit_at = -math.inf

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
            if worker.coroutines.is_busy or worker.isolation.is_busy:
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
        holders = rescue.holders()
        if worker.held or worker.id in holders:
            self._audit_own_claims()
        others = holders - {worker.id}
        silent = rescue.silent_among(others) if others else set()
        self.awaits_rescue = bool(silent)
        for worker_id in silent:
            if rescue.rescue(worker_id, lambda: worker.heartbeat.may_judge_others):
                self.audit_soon()

    def _audit_own_claims(self) -> None:
        known = self.worker.held.copy()
        own = Alarm.objects.filter(worker_id=self.worker.id)
        rows = own.values_list("pk", "token", "signal", "crash_count", store.IN_PAUSED_QUEUE)
        signals = {(pk, token): news for pk, token, *news in rows}
        for key, claim in known.items():
            if key in signals:
                signal, crash_count, is_queue_paused = signals[key]
                claim.hear(signal)
                claim.is_queue_paused |= is_queue_paused
                # An isolated process resets it when the work has recorded something.
                claim.alarm.crash_count = min(claim.alarm.crash_count, crash_count)
            else:
                claim.is_lost = True
        # These were claimed by a COMMIT whose answer never came.
        if unknown := [pk for pk, _ in signals.keys() - known.keys()]:
            self.worker.disown(own.filter(pk__in=unknown))
