"""The engine without its threads: one claim at a time, on the caller's own connection."""

import contextvars
import threading
from collections.abc import Sequence

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from django_agents.execution import handler
from django_agents.queue import rescue
from django_agents.queue.claim import Claim
from django_agents.queue.commit import commit_batch
from django_agents.queue.ready import Capacity, ReadyQueue, new_id
from django_agents.queue.writes import Outcome, Write


def _commit_on(own: Sequence[BaseDatabaseWrapper], batch: list[Write]) -> None:
    # Under a running event loop Django keeps connections by context, and would open others.
    for current in own:
        connections[current.alias] = current
    commit_batch(batch)


class InlineWorker:
    stopping = False
    has_threads = False

    def __init__(self) -> None:
        self.id = new_id()
        self.ready = ReadyQueue()
        self._thread = threading.current_thread()
        self._waiting: list[Write] = []

    def submit(self, write: Write) -> None:
        self._waiting.append(write)
        # Async code runs on another thread, which cannot use the caller's connection.
        if threading.current_thread() is self._thread:
            batch, self._waiting = self._waiting, []
            # In a context of its own, as on a real worker, where the committer is another thread.
            contextvars.Context().run(_commit_on, connections.all(), batch)
        write.settled.set()

    def commit_here(self, write: Write) -> bool:
        return False

    def give_way(self) -> None:
        pass

    def passed(self, claim: Claim, checkpoint: str) -> None:
        pass

    def rescue_the_dead(self) -> None:
        for worker_id in rescue.silent_among(rescue.holders()):
            rescue.rescue(worker_id, lambda: True)

    def claim_next(self) -> Claim | None:
        """Claim the next alarm that is due."""
        while True:
            while self.ready.promote():
                pass
            batch = self.ready.claim(self.id, Capacity(short=1, long_lived=0))
            if not batch.has_moved:
                batch = self.ready.claim(self.id, Capacity(short=0, long_lived=1))
            if batch.chains:
                return Claim(batch.chains[0][0], self)
            if not batch.has_moved:
                return None

    def run(self, claim: Claim) -> Outcome | None:
        """Returns the outcome, if it was committed."""
        outcome = handler.execute(claim)
        if not claim.conclude():
            return None
        self.submit(outcome)
        if not outcome.was_applied:
            return None
        handler.log(outcome)
        return outcome
