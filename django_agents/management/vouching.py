"""What the parent of `--processes` tells the other workers about its children."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial

from django.db import Error

from django_agents.core.conf import conf
from django_agents.database.clock import clock
from django_agents.database.transactions import worker_transaction
from django_agents.queue import rescue
from django_agents.queue.models import Alarm, Worker
from django_agents.worker.heartbeat import mark_stopped
from django_agents.worker.service import Service

Verdicts = dict[tuple[int, int], str]  # By alarm and token.


class Witness(Service):
    """A thread of its own, since the database may be slow, or locked by that very child."""

    def __init__(self) -> None:
        super().__init__("witness")
        self._reports: deque[Callable[[], None]] = deque()
        self._frozen: dict[int, list[int] | None] = {}
        self._vouched_at: dict[int, float] = {}

    @property
    def is_idle(self) -> bool:
        return not self._reports

    def vouch(self, worker_id: int, *, keeping: list[int] | None) -> None:
        """Beat for a child that cannot. With `keeping`, its other claims go to other workers."""
        if (
            time.monotonic() - self._vouched_at.get(worker_id, 0)
            > conf.worker_timeout.total_seconds() / 6
        ):
            self._vouched_at[worker_id] = time.monotonic()
            self._frozen[worker_id] = keeping
            self.wake()

    def report_dead(self, worker_id: int, verdicts: Verdicts) -> None:
        self._vouched_at.pop(worker_id, None)
        self._reports.append(partial(_bury, worker_id, verdicts))
        self.wake()

    def serve(self) -> None:
        try:
            while self._frozen:
                _beat_for(*self._frozen.popitem())
            if self._reports:
                self._reports[0]()
                self._reports.popleft()
        except Error as error:
            self.back_off(error)
            return
        self.recovered()
        if not self._reports and not self.rest(5):
            self.connections.close()


def _beat_for(worker_id: int, keeping: list[int] | None) -> None:
    with worker_transaction():
        now = clock.now()
        alive = Worker.objects.filter(pk=worker_id, stopped_at=None)
        alive.update(beat_at=now, expires_at=now + conf.worker_timeout)
    if keeping is not None:
        rescue.release_idle(worker_id, keeping)


def _bury(worker_id: int, verdicts: Verdicts) -> None:
    for (alarm_id, token), verdict in verdicts.items():
        with worker_transaction():
            Alarm.objects.filter(pk=alarm_id, token=token).update(encoded_verdict=verdict)
    mark_stopped(worker_id)
    while rescue.rescue(worker_id, lambda: True):
        pass
