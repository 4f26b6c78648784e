"""One worker process: its executors, and the claims that they hold."""

import contextvars
import math
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Sequence

from django_agents.core.logs import logger
from django_agents.database import lifecycle
from django_agents.database.dialects import dialect_of
from django_agents.database.routing import connection
from django_agents.execution import defaults, kernel
from django_agents.execution.context import untimed
from django_agents.execution.executors.coroutines import Coroutines
from django_agents.execution.executors.threads import ThreadExecutor
from django_agents.execution.handler import handlers
from django_agents.execution.scoreboard import Scoreboard
from django_agents.queue import notify
from django_agents.queue.claim import Claim
from django_agents.queue.models import Alarm, RunsOn
from django_agents.queue.ready import Capacity, ReadyQueue, new_id
from django_agents.queue.writes import Outcome, Release, Write
from django_agents.worker import isolated
from django_agents.worker.children import Launcher
from django_agents.worker.dispatcher import Dispatcher
from django_agents.worker.heartbeat import Heartbeat
from django_agents.worker.host import CommittingHost
from django_agents.worker.isolation import Isolation
from django_agents.worker.limits import Limits
from django_agents.worker.listener import Listener
from django_agents.worker.pool import Chain, Pool, Runner, pools_for_sync_calls
from django_agents.worker.service import Service

DEFAULT_THREADS = 8
DEFAULT_MAX_THREADS = 32
DEFAULT_ASYNC_CONCURRENCY = 500
DEFAULT_GRACE_SECONDS = 25.0
BRANCH_IDLE_SECONDS = 10
HELPER_THREADS = 8
# The heartbeat, the dispatcher, the two committers and the listener.
OWN_CONNECTIONS = 5
TINY_WORK_CHAIN = 10
LEAST_REPLY_TIMEOUT_SECONDS = 1.0


class Worker(CommittingHost):
    """The parts, and what they ask of each other. A `Supervisor` runs it."""

    def __init__(
        self,
        *,
        threads: int = DEFAULT_THREADS,
        max_threads: int | None = None,
        async_concurrency: int = DEFAULT_ASYNC_CONCURRENCY,
        max_connections: int | None = None,
        queues: Collection[str] = (),
        once: bool = False,
        grace: float = DEFAULT_GRACE_SECONDS,
        limits: Limits | None = None,
        launcher: Launcher | None = None,
        scoreboard: Scoreboard | None = None,
    ) -> None:
        super().__init__()
        self.id = new_id()
        self.grace = grace
        self.limits = limits or Limits()
        self.scoreboard = scoreboard
        self.stop_by = self.retired_at = math.inf
        self.held: dict[tuple[int, int | None], Claim] = {}
        self.max_connections = max_connections or OWN_CONNECTIONS + 2 * max(threads, 4)
        shared = self.max_connections - OWN_CONNECTIONS
        cap = max(threads, shared - shared // 4)
        self._may_lift_cap = max_connections is None
        lifecycle.limit(shared, cap, may_lift_cap=self._may_lift_cap, untimed=untimed)

        self._script_prefix = defaults.script_prefix()
        self._by_thread = threading.local()
        self.heartbeat = Heartbeat(self.id, max_threads or threads, queues)
        self.dispatcher = Dispatcher(self, ReadyQueue(queues, in_real_time=True), once=once)
        # Long-lived work has threads of its own, so it can never crowd out the rest.
        self.short_pool = self._pool("runner", threads, spare=(max_threads or threads) - threads)
        self.long_pool = self._pool("fiber", threads)
        self.helpers = self._pool("async", HELPER_THREADS)
        self.isolated_pools = self._pool("isolated", threads), self._pool("isolated-fiber", threads)
        others, for_sync_calls = pools_for_sync_calls(threads)
        # Each `gather` bounds its own.
        self._branches = Pool("branch", sys.maxsize, idle_seconds=BRANCH_IDLE_SECONDS)
        others.append(self._branches)
        self.pools = (self.short_pool, self.long_pool, self.helpers, *self.isolated_pools, *others)
        self.coroutines = Coroutines(
            async_concurrency, self._call_on_helper, for_sync_calls, self.on_capacity
        )
        self.executor = ThreadExecutor(
            self._replace_thread,
            self.coroutines,
            scoreboard,
            runners=self.short_pool.call_soon,
            spare_threads=self._branches.call_soon,
        )
        self.isolation = Isolation(launcher or Launcher(), self.limits)

        committers = self.committer, self.committer.retry_committer
        self.services: list[Service] = [self.heartbeat, *committers, self.dispatcher]
        self.dispatcher.reply_timeout = self.reply_timeout
        if self.reply_timeout is not None:
            # Soon enough to beat again before the others take this worker for dead.
            self.heartbeat.reply_timeout = max(self.heartbeat.interval, LEAST_REPLY_TIMEOUT_SECONDS)
        if dialect_of(connection()).has_notify:
            self.services.append(Listener(notify.CHANNEL, self.expect_work))

    @property
    def is_claiming(self) -> bool:
        return not self.stopping and self.retired_at == math.inf and not self.limits.reached

    def stop(self) -> None:
        """Begin to shut down. Asked again, skip the grace. Safe in a signal handler."""
        self.stop_by = time.monotonic() + (self.grace if self.stop_by == math.inf else 0)
        self.stopping = True

    def retire(self) -> None:
        """Claim no more, and exit when the work under way has ended, however long that takes."""
        self.retired_at = min(self.retired_at, time.monotonic())

    def announce(self) -> None:
        row = self.heartbeat.row
        logger.info(
            "Worker %s started: %d threads%s, %d async jobs, %s, on %s. It takes at most %d "
            "connections%s, and each isolated process %d",
            row,
            self.short_pool.size,
            f" and {spare} more for quick jobs" if (spare := self.short_pool.spare) else "",
            self.coroutines.size,
            f"queues {', '.join(row.queues)}" if row.queues else "all queues",
            connection().display_name,
            self.max_connections,
            " unless its jobs stall for want of one" if spare and self._may_lift_cap else "",
            isolated.CONNECTIONS + 2,
        )

    def capacity(self, runs_on: RunsOn, *, for_news: bool) -> Capacity:
        if runs_on == RunsOn.LOOP:
            ahead, _ = self.helpers.prefetch.allowance()
            free = min(self.coroutines.capacity(), self.helpers.capacity(ahead))
            return Capacity(free, free, 1, runs_on, in_all=free)
        if runs_on == RunsOn.PROCESS:
            short_pool, long_pool = self.isolated_pools
            _, chain_length = short_pool.prefetch.allowance()
            return Capacity(short_pool.capacity(), long_pool.capacity(), chain_length, runs_on)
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
        by_pool: dict[Pool, list[Chain]] = defaultdict(list)
        for chain in chains:
            claims = deque(map(self.hold, chain))
            if chain[0].runs_on == RunsOn.LOOP:
                self.coroutines.expected.update(claims)
            by_pool[self._pool_for(chain[0])].append(claims)
        for pool, own in by_pool.items():
            pool.add(own)

    def disown(self, alarms: Iterable[Alarm]) -> None:
        self.release([self.hold(alarm) for alarm in alarms])

    def release(self, claims: Iterable[Claim]) -> None:
        """Return claims that are waiting for a thread."""
        for claim in claims:
            outcome = kernel.unbegun(claim)
            if (
                claim.alarm.runs_on == RunsOn.LOOP
                and self._pool_for(claim.alarm) is not self.helpers
            ):
                outcome.changes = (outcome.changes or {}) | {"runs_on": RunsOn.THREAD.value}
            self.conclude(outcome)

    def conclude(self, outcome: Outcome) -> None:
        if outcome.claim.conclude():
            outcome.claim.is_released = outcome.is_release
            self.coroutines.expected.discard(outcome.claim)
            self.committer.submit(outcome)

    def move(self, claim: Claim, runs_on: int) -> Outcome | None:
        if runs_on == claim.alarm.runs_on:
            return None
        is_on_a_runner = claim.alarm.runs_on == RunsOn.THREAD
        if runs_on == RunsOn.LOOP and is_on_a_runner and self.coroutines.has_room(claim):
            return None
        return Release(claim, runs_on=runs_on)

    def resume(self, claim: Claim) -> None:
        self.short_pool.add_first(claim)

    def has_one_job(self) -> bool:
        # Each thread of a map or a branch would open a connection for it.
        thread = threading.current_thread()
        is_runner = isinstance(thread, Runner) and thread.pool is not self._branches
        return is_runner and len(self.held) == 1

    def expect_work(self) -> None:
        self.dispatcher.expect_work()

    def on_signal(self, alarm_ids: Iterable[int], signal: int) -> None:
        signalled = set(alarm_ids)
        for (alarm_id, _), claim in self.held.copy().items():
            if alarm_id in signalled:
                claim.hear(signal)

    def on_settled(self, writes: Sequence[Write]) -> None:
        super().on_settled(writes)
        self._forget([write.claim for write in writes if isinstance(write, Outcome)])

    def on_capacity(self) -> None:
        self.dispatcher.on_capacity()

    def try_writing(self) -> None:
        self.heartbeat.try_writing()

    def _pool(self, name: str, size: int, spare: int = 0) -> Pool:
        return Pool(
            name,
            size,
            spare=spare,
            run=self._run,
            release=self.release,
            on_capacity=self.on_capacity,
        )

    def _pool_for(self, alarm: Alarm) -> Pool:
        if alarm.runs_on == RunsOn.PROCESS:
            return self.isolated_pools[alarm.long_lived]
        handler = handlers.get(alarm.type)
        if alarm.runs_on == RunsOn.LOOP and not (handler and handler.needs_runner):
            return self.helpers
        return self.long_pool if alarm.long_lived else self.short_pool

    def _replace_thread(self, thread: threading.Thread, claim: Claim) -> bool:
        return isinstance(thread, Runner) and thread.pool.abandon(thread, unless_past=claim)

    def _defaults(self) -> contextvars.Context:
        if not hasattr(self._by_thread, "context"):
            self._by_thread.context = defaults.new_context(self._script_prefix)
        context: contextvars.Context = self._by_thread.context
        return context

    def _call_on_helper(self, claim: Claim | None, call: Callable[[], None]) -> None:
        self.helpers.call_soon(claim, lambda: self._defaults().run(defaults.fork).run(call))

    def hold(self, alarm: Alarm) -> Claim:
        claim = self.held[alarm.id, alarm.token] = Claim(alarm, self)
        return claim

    def _forget(self, claims: list[Claim]) -> None:
        for claim in claims:
            self.held.pop((claim.alarm.id, claim.alarm.token), None)
        if claims and not self.held:
            self.on_capacity()

    def _run(self, claim: Claim) -> bool:
        """Returns whether it is over, so that the next in its lane may follow."""
        is_isolated = claim.alarm.runs_on == RunsOn.PROCESS
        is_new = claim.handler is None and not is_isolated
        if self.stopping or (is_new and not self.limits.admits_another()):
            self.release([claim])
        elif is_isolated:
            kernel.advance(claim, lambda: self._run_isolated(claim))
        else:
            kernel.process(claim, self._defaults())
        return claim.is_concluded and not claim.is_released

    def _run_isolated(self, claim: Claim) -> Outcome | None:
        if (outcome := kernel.admit(claim) or self.isolation.run(claim)) is not None:
            return outcome
        if claim.conclude():
            self._forget([claim])
        self.expect_work()
        return None
