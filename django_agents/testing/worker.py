"""The worker of the test kit: inline, and able to crash."""

from collections.abc import Iterable

from django_agents.core.errors import ClaimLost
from django_agents.database.routing import connection
from django_agents.queue import notify
from django_agents.queue.claim import Claim
from django_agents.queue.writes import Outcome
from django_agents.testing.autocommit import as_in_autocommit
from django_agents.worker.inline import InlineWorker


class KitWorker(InlineWorker):
    def __init__(self) -> None:
        super().__init__()
        self.crash_points: list[str] = []
        self.checkpoints: set[str] = set()
        self.has_crashed = False
        self.running: Claim | None = None

    def run(self, claim: Claim) -> Outcome | None:
        self.running = claim
        notify.local_workers.append(self)
        try:
            with as_in_autocommit(connection()):
                return super().run(claim)
        finally:
            notify.local_workers.remove(self)
            self.running = None

    def passed(self, claim: Claim, checkpoint: str) -> None:
        self.checkpoints.add(checkpoint)
        if checkpoint in self.crash_points:
            self.crash_points.remove(checkpoint)
            self.has_crashed = True
            claim.conclude()  # No outcome follows, as after `kill -9`.
            raise ClaimLost("The test crashed this worker.")

    def expect_work(self) -> None:
        """The kit looks for work when the test says so."""

    def on_signal(self, alarm_ids: Iterable[int], signal: int) -> None:
        if self.running is not None and self.running.alarm.pk in alarm_ids:
            self.running.signal = signal
