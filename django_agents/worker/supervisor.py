"""Runs a worker: enforces time limits, notices dead threads, and shuts it down.

It keeps away from the database while the worker runs, as the code that it must interrupt may be
what is blocking the database.
"""

import enum
import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from django.db import Error, connections

from django_agents.core.logs import logger
from django_agents.database import lifecycle, watchdog
from django_agents.database.lifecycle import ThreadConnections
from django_agents.execution import defaults
from django_agents.execution.executors.threads import abandon, stuck_count
from django_agents.execution.handler import describe
from django_agents.execution.tally import tally
from django_agents.queue import notify
from django_agents.queue.claim import Claim
from django_agents.queue.writes import Release
from django_agents.signals import worker_started, worker_stopping
from django_agents.worker.heartbeat import mark_stopped
from django_agents.worker.loop_monitor import LoopMonitor
from django_agents.worker.pool import Pool
from django_agents.worker.worker import Worker

BUSY_TICK_SECONDS = 0.025
IDLE_TICK_SECONDS = 0.1
MOST_STUCK = 32
HUNG_LOOP_SECONDS = 3.0
# What cancelled coroutines get for their `finally` blocks.
CLEAN_UP_SECONDS = 2.0
RECEIVER_SECONDS = 3.0
# In worker timeouts. By default that is longer than a driver or the kernel tries to connect.
LONGEST_STANDSTILL = 10
# After the grace, how long the last outcomes get to reach the database.
FLUSH_SECONDS = 4.0


class Exit(enum.Enum):
    STOPPED = enum.auto()
    BROKEN = enum.auto()  # One of the worker's own threads died, or stands still.
    CLOGGED = enum.auto()  # Too many threads are stuck, and only a new process is rid of them.


class Supervisor:
    def __init__(
        self,
        worker: Worker,
        *,
        on_tick: Callable[[], None] = lambda: None,
        replace: Callable[[], None] | None = None,
    ) -> None:
        """`replace` gets another process started, and `worker` retired once that is ready."""
        self.worker = worker
        self.exit = Exit.STOPPED
        self._on_tick = on_tick
        self._replace = replace
        self._wants_replacement = False
        self._monitor = LoopMonitor()
        self._checked_at = 0.0

    def run(self, may_begin: Callable[[], bool] = lambda: True) -> Exit:
        worker = self.worker
        with ExitStack() as stack:
            worker.send(worker_started)
            stack.callback(self._send_stopping)
            connections.close_all()
            if may_begin():
                notify.local_workers.append(worker)
                stack.callback(notify.local_workers.remove, worker)
                for service in worker.services:
                    service.start()
                self._watch_until(self._is_done)
                self._shut_down()
        return self.exit

    def _send_stopping(self) -> None:
        """A receiver may hang, if only because the loop is blocked."""

        def send() -> None:
            self.worker.send(worker_stopping)
            connections.close_all()

        thread = threading.Thread(
            target=defaults.inheriting(send), name="agents-stopping", daemon=True
        )
        thread.start()
        thread.join(CLEAN_UP_SECONDS if self.worker.coroutines.is_blocked else RECEIVER_SECONDS)

    def _is_done(self) -> bool:
        worker = self.worker
        # Runs and fibers move on at their next checkpoint, or they would keep it for ever.
        worker.stopping |= time.monotonic() > worker.retired_at + max(worker.grace, 1)
        return worker.stop_by < math.inf or (worker.retired_at < math.inf and not worker.held)

    def _watch_until(self, is_done: Callable[[], bool]) -> None:
        worker = self.worker
        longest_standstill = LONGEST_STANDSTILL * worker.heartbeat.timeout.total_seconds()
        while not is_done():
            time.sleep(BUSY_TICK_SECONDS if worker.held else IDLE_TICK_SECONDS)
            for pool in worker.pools:
                if pool.runners:
                    pool.return_stale()
                    self._replace_dead_threads(pool)
            worker.executor.enforce_timeouts()
            if worker.scoreboard is not None:
                worker.scoreboard.board.ticked_at = time.monotonic()
            if time.monotonic() - self._checked_at >= IDLE_TICK_SECONDS or worker.limits.reached:
                self._checked_at = time.monotonic()
                self._check_resources()
            if not all(service.is_alive() or service.is_stopped for service in worker.services):
                self._leave(Exit.BROKEN, "one of its own threads died")
            elif watchdog.sever_overdue() >= longest_standstill:
                self._leave(Exit.BROKEN, "one of its own threads gets no answer from the database")
            else:
                self._on_tick()

    def _check_resources(self) -> None:
        worker = self.worker
        worker.executor.enforce_on_loop()
        for claim in worker.held.copy().values():
            if claim.open_attempts and (handler := claim.handler) is not None:
                handler.note_slow_attempts()
        lifecycle.close_idle()
        worker.isolation.tidy()
        tally.gather()
        worker.limits.check_memory()
        if worker.limits.reached:
            self._make_way(logging.INFO, worker.limits.reached)
        if stuck_count() + len(worker.coroutines.stuck()) > MOST_STUCK:
            self._make_way(
                logging.ERROR,
                "too many timed-out threads are still running. Give work that hangs isolate=True",
            )
        self._check_loop()

    def _check_loop(self) -> None:
        coroutines, monitor = self.worker.coroutines, self._monitor
        seconds = monitor.look() if coroutines.is_busy or coroutines.is_blocked else 0
        was_blocked, coroutines.is_blocked = coroutines.is_blocked, seconds > 0
        if was_blocked and not seconds:
            self.worker.expect_work()
        culprit = monitor.culprit
        is_hung = culprit is not None and culprit.has_timed_out and seconds > HUNG_LOOP_SECONDS
        if is_hung or seconds > max(
            self.worker.heartbeat.timeout.total_seconds(), HUNG_LOOP_SECONDS
        ):
            self._make_way(logging.ERROR, "its event loop stays blocked")
            for execution, flight in coroutines.in_flight.copy().items():
                if execution is not culprit and not (culprit and flight.claim is culprit.claim):
                    self._interrupt(flight.claim, "was on that event loop")

    def _make_way(self, level: int, because: str) -> None:
        if self._replace is None:
            self._leave(Exit.CLOGGED, because)
        elif not self._wants_replacement and not self.worker.stopping:
            self._wants_replacement = True
            logger.log(
                level, "Worker %s makes way for another: %s", self.worker.heartbeat.row, because
            )
            self._replace()

    def _replace_dead_threads(self, pool: Pool) -> None:
        for runner in pool.runners.copy():
            if not runner.is_alive():
                pool.abandon(runner)
                if (claim := runner.claim) is not None:
                    self.worker.conclude(Release(claim, crash_count=claim.alarm.crash_count + 1))

    def _leave(self, exit: Exit, because: str) -> None:
        if self.worker.stop_by == math.inf:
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
        for claim in worker.held.copy().values():
            if claim.handler is not None:
                self._interrupt(claim, "outlasted the grace")
        for flight in worker.coroutines.in_flight.copy().values():
            worker.coroutines.cancel(flight)
        worker.isolation.close()
        worker.dispatcher.join(FLUSH_SECONDS)
        worker.release(worker.held.copy().values())
        while worker.held and worker.committer.is_alive() and time.monotonic() < flush_by:
            time.sleep(0.005)
        cleaned_up_by = min(flush_by, time.monotonic() + CLEAN_UP_SECONDS)
        while worker.coroutines.in_flight and time.monotonic() < cleaned_up_by:
            time.sleep(0.005)
        for service in (*worker.services, *(one for pool in worker.pools for one in pool.runners)):
            service.stop()
        self._sign_off()

    def _interrupt(self, claim: Claim, because: str) -> None:
        if (handler := claim.handler) is None or not claim.conclude():
            return
        logger.warning("%s %s, and is released", describe(claim.alarm), because)
        for pool in self.worker.pools:
            for runner in pool.runners.copy():
                if runner.claim is claim and pool not in self.worker.isolated_pools:
                    abandon(runner)
        self.worker.submit(handler.release())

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
        logger.info("Worker %s stopped", worker.heartbeat.row)
