"""A worker's look for overdue work, which may be waiting where no claim would reach it."""

import math
import time
from typing import TYPE_CHECKING

from django_agents.execution import kernel
from django_agents.queue import expiry
from django_agents.queue.claim import Claim

if TYPE_CHECKING:
    from django_agents.worker.worker import Worker

LOOK_SECONDS = 1.0


class Expiry:
    def __init__(self, worker: "Worker") -> None:
        self._worker = worker
        self._look_at = -math.inf
        self._batch: list[Claim] = []

    def look(self) -> None:
        """One batch at a time, so that the outcomes of other work get between them."""
        worker = self._worker
        if time.monotonic() < self._look_at or not worker.is_claiming:
            return
        if any((claim.alarm.pk, claim.alarm.token) in worker.held for claim in self._batch):
            return
        self._look_at = time.monotonic() + LOOK_SECONDS
        self._batch = [worker.hold(alarm) for alarm in expiry.claim_overdue(worker.id)]
        for claim in self._batch:
            kernel.expire(claim)
        if len(self._batch) == expiry.AT_ONCE:
            self._look_at = -math.inf
