"""A worker's heartbeat, and whether it is healthy enough to declare other workers dead."""

import math
import os
import socket
import time
from collections.abc import Collection

from django.db import Error

from django_agents.core.conf import conf
from django_agents.database.clock import clock
from django_agents.database.transactions import worker_transaction
from django_agents.execution.handler import all_handlers
from django_agents.queue.models import Worker
from django_agents.worker.service import Service

# Workers that an outage silenced try again at least this often.
RETRY_SECONDS = 0.5


class Heartbeat(Service):
    def __init__(self, worker_id: int, threads: int, queues: Collection[str]) -> None:
        super().__init__("heartbeat")
        self.timeout = conf.worker_timeout
        self.interval = self.timeout.total_seconds() / 3
        self.row = Worker(
            id=worker_id,
            host=socket.gethostname()[:255],
            pid=os.getpid(),
            threads=threads,
            queues=sorted(queues),
            declares=[item for handler in all_handlers() for item in handler.declares()],
        )
        self._beat_at = -math.inf
        self._trusted_from = math.inf

    @property
    def is_alive_to_others(self) -> bool:
        return time.monotonic() - self._beat_at < 2.5 * self.interval

    @property
    def is_steady(self) -> bool:
        return time.monotonic() - self._beat_at <= 1.5 * self.interval

    @property
    def may_judge_others(self) -> bool:
        """Whatever silenced this worker may have silenced them, so they get time to beat again."""
        return self.is_steady and time.monotonic() >= self._trusted_from

    def serve(self) -> None:
        clock.keep()
        try:
            self.beat()
        except Error as error:
            self.back_off_or_raise(error, longest=min(RETRY_SECONDS, self.interval / 4))
            return
        self.recovered()
        self.connections.tidy()
        self.rest(self.interval)

    def beat(self) -> None:
        is_first = self._beat_at == -math.inf
        with worker_transaction():
            ticks, now = time.monotonic(), clock.now()
            if is_first:
                self.row.started_at = now
            self.row.beat_at, self.row.expires_at = now, now + self.timeout
            Worker.objects.upsert([self.row], unique=["id"], update=["beat_at", "expires_at"])
        if not self.is_steady:
            probation = self.timeout.total_seconds()
            if is_first:
                probation = min(probation, 3 * RETRY_SECONDS)
            self._trusted_from = time.monotonic() + probation
        self._beat_at = ticks

    def try_writing(self) -> None:
        with worker_transaction():
            Worker.objects.filter(pk=self.row.pk).update(beat_at=clock.now())


def mark_stopped(worker_id: int) -> None:
    """Record that a process has ended for certain."""
    with worker_transaction():
        now = clock.now()
        Worker.objects.filter(pk=worker_id, stopped_at=None).update(stopped_at=now, expires_at=now)
