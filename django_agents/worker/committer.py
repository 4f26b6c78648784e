"""The group commit. It flushes at once when idle, and batches what arrives meanwhile."""

import threading
import time
from collections import Counter, deque
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from django.db import Error

from django_agents.core.locks import SpinLock
from django_agents.core.logs import logger
from django_agents.database.dialects import dialect_of
from django_agents.database.querysets import chunks
from django_agents.database.routing import connection
from django_agents.database.transactions import is_contention, is_out_of_space, is_outage
from django_agents.execution.handler import describe
from django_agents.execution.kernel import after_error
from django_agents.queue.claim import Claim
from django_agents.queue.commit import commit_batch
from django_agents.queue.models import RunsOn
from django_agents.queue.writes import Outcome, PutOff, Write
from django_agents.worker.service import Service

# A write that breaks its connection this often, with the database up, is itself the cause.
MOST_BREAKS = 5
# A firewall may drop an idle connection in silence, and the next use would hang.
IDLE_SECONDS = 30
HEAD_START_SECONDS = 0.002
GATHER_SECONDS = 0.02


class Owner(Protocol):
    is_isolated: bool

    def on_settled(self, writes: Sequence[Write]) -> None: ...

    def on_capacity(self) -> None: ...

    def try_writing(self) -> None:
        """Raise unless the database takes writes. A full or read-only one still answers reads."""


def _frees_a_runner(write: Write) -> bool:
    return isinstance(write, Outcome) and write.claim.alarm.runs_on == RunsOn.THREAD


class CommitService(Service):
    def __init__(self, name: str, owner: Owner) -> None:
        super().__init__(name)
        self._owner = owner
        # An isolated job's signal handler may raise anywhere, which only a plain lock survives.
        self._lock: AbstractContextManager[object] = (
            threading.Lock() if owner.is_isolated else SpinLock()
        )

    def settle(self, writes: Sequence[Write]) -> None:
        for write in writes:
            write.settled.set()
        self._owner.on_settled(writes)

    def await_database(self, error: Exception) -> None:
        while not self.is_stopped:
            self.back_off_or_raise(error)
            try:
                self._owner.try_writing()
            except Error as still:
                error = still
            else:
                return


class Committer(CommitService):
    def __init__(self, owner: Owner) -> None:
        super().__init__("committer", owner)
        self.outcomes_in_hand = 0
        self.retry_committer = RetryCommitter(owner)
        self._waiting: dict[Hashable, Write] = {}

    def submit(self, write: Write) -> None:
        with self._lock:
            # It goes to the back, or it would overtake what its claim has submitted since.
            replaced = self._waiting.pop(write.slot, None)
            self._waiting[write.slot] = write
            self.outcomes_in_hand += _frees_a_runner(write)
        if replaced is not None:
            replaced.settled.set()
        self.wake()

    def serve(self) -> None:
        if not self.rest(IDLE_SECONDS):
            self.connections.close()
        with self._lock:
            can_wait = [write.is_optimistic for write in self._waiting.values()] == [True]
        if can_wait:  # Its code is about to begin a step, and needs the interpreter more.
            self.rest(HEAD_START_SECONDS)
        self._gather()
        with self._lock:
            waiting, self._waiting = list(self._waiting.values()), {}
        for chunk in chunks(waiting):
            batch = self.retry_committer.take_followers(chunk)
            is_committed = bool(batch) and self._commit(batch)
            # Before the outcomes are logged, so that the next claim runs meanwhile.
            if any(isinstance(write, Outcome) for write in chunk):
                with self._lock:
                    self.outcomes_in_hand -= sum(map(_frees_a_runner, chunk))
                self._owner.on_capacity()
            if is_committed:
                self.settle(batch)
        self.connections.tidy()

    def _gather(self) -> None:
        """Yield the GIL while writes keep coming. Their threads would hold up the commit anyway."""
        until, count = time.monotonic() + GATHER_SECONDS, 1
        while count < len(self._waiting) and time.monotonic() < until:
            count = len(self._waiting)
            time.sleep(0)

    def _commit(self, batch: list[Write]) -> bool:
        breaks = 0
        while not self.is_stopped:
            try:
                commit_batch(batch)
            except Exception as error:
                if is_contention(error) and dialect_of(connection()).has_one_writer:
                    self.back_off(error, longest=0.05)
                elif is_outage(error) and breaks < MOST_BREAKS:
                    breaks += 1
                    self.await_database(error)
                else:
                    self.retry_committer.take(batch)
                    return False
            else:
                self.recovered()
                return True
        return False


class RetryCommitter(CommitService):
    """Retries a failed batch write by write, so that one locked row holds up only its own work."""

    def __init__(self, owner: Owner) -> None:
        super().__init__("retry-committer", owner)
        self._queues: dict[Claim, deque[Write]] = {}
        self._breaks: Counter[Write] = Counter()
        self._replacements: set[Write] = set()

    def take(self, writes: Sequence[Write]) -> None:
        with self._lock:
            for write in writes:
                queue = self._queues.setdefault(write.claim, deque())
                # The first in a queue may be under way.
                if len(queue) > 1 and queue[-1].slot == write.slot:
                    queue.pop().settled.set()
                queue.append(write)
        self.wake()

    def take_followers(self, writes: Sequence[Write]) -> list[Write]:
        """Take the writes that must wait behind a retried one of their claim. Return the others."""
        behind = set(self._queues)
        if followers := [write for write in writes if write.claim in behind]:
            self.take(followers)
        return [write for write in writes if write.claim not in behind]

    def serve(self) -> None:
        if not self._queues and not self.rest(IDLE_SECONDS):
            self.connections.close()
        for claim, queue in self._queues.copy().items():
            write = queue[0]
            if self._is_over(write):
                with self._lock:
                    queue.popleft()
                    if not queue:
                        del self._queues[claim]
                self._breaks.pop(write, None)
                self._replacements.discard(write)

    def _is_over(self, write: Write) -> bool:
        try:
            commit_batch([write])
        except Exception as error:
            if is_contention(error):
                return False
            if is_outage(error) and self._breaks[write] < MOST_BREAKS:
                self._breaks[write] += not is_out_of_space(error)
                self.await_database(error)
                return False
            subject = describe(write.claim.alarm)
            logger.error("%s could not be recorded", subject, exc_info=error)
            if isinstance(write, Outcome) and not isinstance(write, PutOff):
                self._replace(write, error)
                return True
            write.error = error
            if write.is_optimistic:  # An outcome takes its place, so the fence refuses the rest.
                write.claim.is_lost = True
                self._queues[write.claim][0] = after_error(write.claim, error)
                write.settled.set()
                return False
        self.recovered()
        self.settle([write])
        return True

    def _replace(self, outcome: Outcome, error: Exception) -> None:
        """Record the failure to record. If that fails too, put the work off."""
        claim = outcome.claim
        if outcome in self._replacements:
            replacement: Outcome = PutOff(claim, describe(claim.alarm), repr(error))
        else:
            replacement = after_error(claim, error)
        self._replacements.add(replacement)
        self.take([replacement])
