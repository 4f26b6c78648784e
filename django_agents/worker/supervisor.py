"""Runs a worker: enforces time limits, notices dead threads, and shuts it down.

It keeps away from the database while the worker runs, as the code that it must interrupt may be
what is blocking the database.
"""

import enum
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from django.db import Error

from django_agents.core.logs import logger
from django_agents.database import watchdog
from django_agents.database.lifecycle import ThreadConnections
from django_agents.execution.executors.threads import abandon, stuck_count
from django_agents.execution.handler import describe, handlers
from django_agents.queue import notify
from django_agents.queue.claim import Claim
from django_agents.queue.writes import Release
from django_agents.worker.heartbeat import mark_stopped
from django_agents.worker.isolation import Handover
from django_agents.worker.pool import Pool, Runner
from django_agents.worker.worker import Worker

BUSY_TICK_SECONDS = 0.025
IDLE_TICK_SECONDS = 0.1
MOST_STUCK_THREADS = 32
# In worker timeouts. By default that is longer than a driver or the kernel tries to connect.
LONGEST_STANDSTILL = 10
# After the grace, how long the last outcomes get to reach the database.
FLUSH_SECONDS = 4.0


class Exit(enum.Enum):
    STOPPED = enum.auto()
    BROKEN = enum.auto()  # One of the worker's own threads died, or stands still.
    CLOGGED = enum.auto()  # Too many threads are stuck, and only a new process is rid of them.


class Supervisor:
    def __init__(self, worker: Worker, on_tick: Callable[[], None] = lambda: None) -> None:
        self.worker = worker
        self._on_tick = on_tick
        self.exit = Exit.STOPPED

    def run(self, handover: Handover | None = None) -> Exit:
        worker = self.worker
        notify.local_workers.append(worker)
        try:
            if handover is not None:
                self._take_over(handover)
            for service in worker.services:
                service.start()
            self._watch_until(lambda: worker.stopping or (worker.is_isolated and not worker.held))
            self._shut_down()
        finally:
            notify.local_workers.remove(worker)
        return self.exit

    def _take_over(self, handover: Handover) -> None:
        if (alarm := handover.accept(self.worker.heartbeat)) is not None:
            self.worker.take([[alarm]])

    def _watch_until(self, is_done: Callable[[], bool]) -> None:
        longest_standstill = LONGEST_STANDSTILL * self.worker.heartbeat.timeout.total_seconds()
        while not is_done():
            time.sleep(BUSY_TICK_SECONDS if self.worker.held else IDLE_TICK_SECONDS)
            for pool in self.worker.pools:
                pool.return_stale()
                self._replace_dead_threads(pool)
            self.worker.executor.enforce_timeouts()
            if not all(
                service.is_alive() or service.is_stopped for service in self.worker.services
            ):
                self._leave(Exit.BROKEN, "one of its own threads died")
            elif watchdog.sever_overdue() >= longest_standstill:
                self._leave(Exit.BROKEN, "one of its own threads gets no answer from the database")
            elif stuck_count() > MOST_STUCK_THREADS:
                self._leave(Exit.CLOGGED, "too many timed-out threads are still running")
            else:
                self._on_tick()

    def _replace_dead_threads(self, pool: Pool) -> None:
        for runner in pool.runners.copy():
            if not runner.is_alive():
                pool.abandon(runner)
                if (claim := runner.claim) is not None:
                    self.worker.conclude(Release(claim, crash_count=claim.alarm.crash_count + 1))

    def _leave(self, exit: Exit, because: str) -> None:
        if not self.worker.stopping:
            logger.error("Worker %s is leaving: %s", self.worker.heartbeat.row, because)
            self.exit = exit
            self.worker.stop()
        if exit is Exit.BROKEN:
            self.worker.stop_by = 0

    def _shut_down(self) -> None:
        worker = self.worker
        if worker.held:
            logger.info("Stopping: work under way has %g s to reach a checkpoint", worker.grace)
        self._watch_until(lambda: not worker.held or time.monotonic() >= worker.stop_by)
        flush_by = time.monotonic() + FLUSH_SECONDS
        worker.dispatcher.stop()
        for pool in worker.pools:
            pool.return_stale(everything=True)
            for runner in pool.runners.copy():
                runner.stop()
                if (claim := runner.claim) is not None:
                    self._interrupt(runner, claim)
        worker.dispatcher.join(FLUSH_SECONDS)
        worker.release(worker.held.copy().values())
        while worker.held and worker.committer.is_alive() and time.monotonic() < flush_by:
            time.sleep(0.005)
        for service in worker.services:
            service.stop()
        self._sign_off()

    def _interrupt(self, runner: Runner, claim: Claim) -> None:
        if claim.conclude():
            logger.warning("%s outlasted the grace and is released", describe(claim.alarm))
            abandon(runner)
            handler = handlers.get(claim.alarm.type)
            self.worker.submit(handler(claim).release() if handler else Release(claim))

    def _sign_off(self) -> None:
        """Tell the others, if the database can be reached. If not, the heartbeat runs out."""
        worker = self.worker

        def sign_off() -> None:
            own = ThreadConnections()
            worker.heartbeat.join()
            with suppress(Error):
                mark_stopped(worker.id)
            own.close()

        thread = threading.Thread(target=sign_off, name="agents-sign-off", daemon=True)
        thread.start()
        thread.join(1.0)
        if not worker.is_isolated:
            logger.info("Worker %s stopped", worker.heartbeat.row)
