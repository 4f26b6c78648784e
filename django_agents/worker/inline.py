"""A worker without threads: one claim at a time, on the caller's own connection."""

import asyncio
import contextvars
import threading

from django.db import connections

from django_agents.execution import defaults, kernel, loop
from django_agents.execution.executors import InlineExecutor
from django_agents.queue import expiry
from django_agents.queue.claim import Claim, Host
from django_agents.queue.commit import commit_batch
from django_agents.queue.ready import ReadyQueue, new_id
from django_agents.queue.writes import Outcome, Write


def _with_connections(context: contextvars.Context) -> contextvars.Context:
    # Under a running event loop Django keeps connections by context, and would open others.
    for current in connections.all():
        context.run(connections.__setitem__, current.alias, current)
    return context


class InlineWorker(Host):
    executor = InlineExecutor()

    def __init__(self) -> None:
        self.id = new_id()
        self.ready = ReadyQueue()
        self._thread = threading.current_thread()
        self._loop = asyncio._get_running_loop()
        self._waiting: list[Write] = []
        self._outcomes: dict[Claim, Outcome] = {}

    def submit(self, write: Write) -> None:
        self._waiting.append(write)
        # Async code cannot use the caller's connection, on this thread or another.
        if threading.current_thread() is self._thread and asyncio._get_running_loop() is self._loop:
            batch, self._waiting = self._waiting, []
            # In a context of its own, as on a real worker, where the committer is another thread.
            _with_connections(contextvars.Context()).run(commit_batch, batch)
        write.settled.set()

    def conclude(self, outcome: Outcome) -> None:
        if outcome.claim.conclude():
            self._outcomes[outcome.claim] = outcome

    def expire_overdue(self) -> bool:
        """Say if there was any."""
        overdue = [Claim(alarm, self) for alarm in expiry.claim_overdue(self.id)]
        for claim in overdue:
            kernel.expire(claim)
            self._commit_outcome(claim)
        return bool(overdue)

    def claim_next(self) -> Claim | None:
        """Claim the next alarm that is due."""
        while True:
            while self.ready.promote():
                pass
            if (capacity := self.ready.capacity_for_first()) is None:
                return None
            batch = self.ready.claim(self.id, capacity)
            if batch.chains:
                return Claim(batch.chains[0][0], self)
            if not batch.has_moved:
                return None

    def run(self, claim: Claim) -> Outcome | None:
        """Returns the outcome, if it was committed."""
        self._thread, self._loop = threading.current_thread(), asyncio._get_running_loop()
        with loop.for_async_to_sync():
            kernel.process(claim, _with_connections(defaults.new_context(defaults.script_prefix())))
        return self._commit_outcome(claim)

    def _commit_outcome(self, claim: Claim) -> Outcome | None:
        if (outcome := self._outcomes.pop(claim, None)) is None:
            return None
        self.submit(outcome)
        if not outcome.was_applied:
            return None
        kernel.log([outcome])
        return outcome
