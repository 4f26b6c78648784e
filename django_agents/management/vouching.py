"""What the parent of `--processes` tells the other workers about its children."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial

from django.db import Error

from django_agents.core.conf import conf
from django_agents.database.clock import clock
from django_agents.database.transactions import worker_transaction
from django_agents.execution import verdicts
from django_agents.execution.scoreboard import Slot
from django_agents.queue import rescue
from django_agents.queue.models import Alarm, Worker
from django_agents.worker.heartbeat import mark_stopped
from django_agents.worker.service import Service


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

    def report_dead(self, worker_id: int, under_way: list[Slot], overdue: list[Slot]) -> None:
        """`overdue` are the attempts for which it was killed."""
        self._vouched_at.pop(worker_id, None)
        is_clear = len({slot.alarm_id for slot in under_way}) == 1
        self._reports.append(partial(_bury, worker_id, overdue, is_clear))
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


def _bury(worker_id: int, overdue: list[Slot], is_clear: bool) -> None:
    """Beside other work, an overdue attempt may only have been starved. Isolation will tell."""
    for slot in overdue:
        with worker_transaction():
            row = Alarm.objects.filter(pk=slot.alarm_id, token=slot.token)
            for earlier in row.locked().values_list("encoded_verdict", flat=True):
                if is_clear:
                    row.update(encoded_verdict=verdicts.timed_out(earlier, slot))
                else:
                    row.update(crash_count=rescue.SHARED_CRASHES)
    mark_stopped(worker_id)
    while rescue.rescue(worker_id, lambda: True):
        pass
