"""One worker process: its threads, and the claims that they hold."""

import contextvars
import threading
import time
from collections import deque
from collections.abc import Collection, Iterable, Sequence

from django_agents.core.logs import logger
from django_agents.database import watchdog
from django_agents.database.dialects import dialect_of
from django_agents.database.routing import connection
from django_agents.database.transactions import in_transaction
from django_agents.execution import defaults, kernel
from django_agents.execution.executors.threads import ThreadExecutor
from django_agents.queue import notify, rescue
from django_agents.queue.claim import Claim, Host
from django_agents.queue.commit import commit_batch
from django_agents.queue.models import Alarm
from django_agents.queue.ready import Capacity, ReadyQueue, new_id
from django_agents.queue.writes import Outcome, Release, Write
from django_agents.worker.committer import Committer
from django_agents.worker.dispatcher import Dispatcher
from django_agents.worker.heartbeat import Heartbeat
from django_agents.worker.isolation import run_isolated
from django_agents.worker.listener import Listener
from django_agents.worker.pool import Pool, Runner
from django_agents.worker.service import Service

DEFAULT_THREADS = 8
DEFAULT_GRACE_SECONDS = 25.0
TINY_WORK_CHAIN = 10
LEAST_REPLY_TIMEOUT_SECONDS = 1.0


class Worker(Host):
    """The parts, and what they ask of each other. A `Supervisor` runs it."""

    def __init__(
        self,
        *,
        threads: int = DEFAULT_THREADS,
        queues: Collection[str] = (),
        once: bool = False,
        grace: float = DEFAULT_GRACE_SECONDS,
        isolated_as: int | None = None,
    ) -> None:
        self.id = isolated_as or new_id()
        self.is_isolated = isolated_as is not None
        self.grace = grace
        self.stopping = False
        self.stop_by = 0.0
        self.held: dict[tuple[int, int | None], Claim] = {}

        self.executor = ThreadExecutor(self._replace_thread)
        self._script_prefix = defaults.script_prefix()
        self._by_thread = threading.local()
        self.heartbeat = Heartbeat(self.id, threads, queues, self.is_isolated)
        self.dispatcher = Dispatcher(self, ReadyQueue(queues), once=once)
        self.committer = Committer(self)
        # Long-lived work has threads of its own, so it can never crowd out the rest.
        self.short_pool = self._pool("runner", threads)
        self.long_pool = self._pool("fiber", threads)
        self.pools = (self.short_pool, self.long_pool)
        self.services: list[Service] = [
            self.heartbeat,
            self.committer,
            self.committer.retry_committer,
            self.dispatcher,
        ]
        dialect = dialect_of(connection())
        self._reply_timeout = self.heartbeat.timeout.total_seconds()
        if not dialect.has_one_writer:  # There, a long wait is only for the lock.
            for service in self.services:
                service.reply_timeout = self._reply_timeout
            # Soon enough to beat again before the others take this worker for dead.
            self.heartbeat.reply_timeout = max(self.heartbeat.interval, LEAST_REPLY_TIMEOUT_SECONDS)
        self._may_commit_on_runners = dialect.has_local_limits
        if dialect.has_notify and not self.is_isolated:
            self.services.append(Listener(notify.CHANNEL, self.expect_work))

    def stop(self) -> None:
        """Begin to shut down. Asked again, skip the grace. Safe in a signal handler."""
        self.stop_by = time.monotonic() + (0 if self.stopping else self.grace)
        self.stopping = True

    def announce(self) -> None:
        if not self.is_isolated:
            row = self.heartbeat.row
            queues = f"queues {', '.join(row.queues)}" if row.queues else "all queues"
            vendor = connection().display_name
            logger.info(
                "Worker %s started: %d threads, %s, on %s", row, row.threads, queues, vendor
            )

    def capacity(self, *, for_news: bool) -> Capacity:
        ahead, chain_length = self.short_pool.prefetch.allowance()
        # An outcome holds its lane until it is committed. A large claim of quick work before that
        # would find the worker in its own way. Slower work must not leave threads idle meanwhile.
        concluding = self.committer.outcomes_in_hand
        short = (
            self.short_pool.capacity(0 if concluding and chain_length > 1 else ahead) - concluding
        )
        if concluding and chain_length > TINY_WORK_CHAIN and not for_news:
            short = 0  # Such work gains from large batches, and nothing from busy threads.
        return Capacity(short, self.long_pool.capacity(), chain_length)

    def take(self, chains: Sequence[Sequence[Alarm]]) -> None:
        for pool, long_lived in ((self.short_pool, False), (self.long_pool, True)):
            own = [chain for chain in chains if chain[0].long_lived == long_lived]
            pool.add([deque(map(self._hold, chain)) for chain in own])

    def disown(self, alarms: Iterable[Alarm]) -> None:
        self.release([self._hold(alarm) for alarm in alarms])

    def release(self, claims: Iterable[Claim]) -> None:
        """Return claims that have not begun."""
        for claim in claims:
            self.conclude(Release(claim))

    def conclude(self, outcome: Outcome) -> None:
        if outcome.claim.conclude():
            self.committer.submit(outcome)

    def submit(self, write: Write) -> None:
        self.committer.submit(write)

    def commit_here(self, write: Write) -> bool:
        if len(self.held) > 1 or not self._may_commit_on_runners or in_transaction():
            return False
        if not isinstance(threading.current_thread(), Runner):
            return False  # Each thread of a map would open a connection for it.
        try:
            with watchdog.expecting_answers(connection(), self._reply_timeout):
                # In a context of its own, as on the committer's thread.
                contextvars.Context().run(commit_batch, [write])
        except Exception:
            return False  # The committer knows what to do about trouble.
        return True

    def give_way(self) -> None:
        committers = (self.committer, self.committer.retry_committer)
        has_one_to_spare = connection().connection is not None and not in_transaction()
        if has_one_to_spare and any(each.cannot_connect for each in committers):
            connection().close()  # It may be the very one that the server has no room for.

    def expect_work(self) -> None:
        self.dispatcher.expect_work()

    def on_signal(self, alarm_ids: Iterable[int], signal: int) -> None:
        signalled = set(alarm_ids)
        for (alarm_id, _), claim in self.held.copy().items():
            if alarm_id in signalled:
                claim.hear(signal)

    def on_settled(self, writes: Sequence[Write]) -> None:
        outcomes = [write for write in writes if isinstance(write, Outcome)]
        for outcome in outcomes:
            if outcome.was_applied:
                kernel.log(outcome)
            self.held.pop((outcome.claim.alarm.pk, outcome.claim.alarm.token), None)
        if outcomes and not self.held:
            self.dispatcher.on_capacity()

    def on_capacity(self) -> None:
        self.dispatcher.on_capacity()

    def try_writing(self) -> None:
        self.heartbeat.try_writing()

    def _pool(self, name: str, size: int) -> Pool:
        return Pool(
            name,
            size,
            run=self._run,
            release=self.release,
            on_capacity=self.dispatcher.on_capacity,
        )

    def _replace_thread(self, thread: threading.Thread, claim: Claim) -> bool:
        return isinstance(thread, Runner) and thread.pool.abandon(thread, unless_past=claim)

    def _defaults(self) -> contextvars.Context:
        if not hasattr(self._by_thread, "context"):
            self._by_thread.context = defaults.new_context(self._script_prefix)
        context: contextvars.Context = self._by_thread.context
        return context

    def _hold(self, alarm: Alarm) -> Claim:
        claim = self.held[alarm.pk, alarm.token] = Claim(alarm, self)
        return claim

    def _run(self, claim: Claim) -> None:
        if self.stopping:
            self.conclude(Release(claim))
        elif rescue.is_suspected(claim.alarm) and not self.is_isolated:
            self.conclude(run_isolated(claim, self.grace))
            self.dispatcher.maintenance.audit_soon()
            self.dispatcher.wake()
        else:
            kernel.process(claim, self._defaults())
