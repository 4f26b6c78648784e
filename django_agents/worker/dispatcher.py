"""The worker's polling loop: claim what is due, do periodic maintenance, and sleep."""

import math
import time
from datetime import datetime
from typing import TYPE_CHECKING

from django.db import Error

from django_agents.core.conf import conf
from django_agents.database.clock import clock
from django_agents.database.dialects import dialect_of
from django_agents.database.routing import connection
from django_agents.database.transactions import is_contention
from django_agents.queue import notify
from django_agents.queue.models import RunsOn
from django_agents.queue.ready import ReadyQueue
from django_agents.worker.maintenance import Maintenance
from django_agents.worker.service import Service

if TYPE_CHECKING:
    from django_agents.worker.worker import Worker

# Due alarms that another transaction has locked are looked at again after this time.
LOCKED_OUT_SECONDS = 0.02
# News of a row that a partial read has missed does not come again.
PARTIAL_POLL_SECONDS = 1.0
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
            if self.ready.skips_dead_rows:
                pause = min(pause, PARTIAL_POLL_SECONDS)
            self._poll_at = time.monotonic() + pause
        if had_news or (polls and (self.ready.skips_dead_rows or self.ready.has_work())):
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
