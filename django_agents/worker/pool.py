"""The threads that run claims, and how many claims a worker prefetches for them."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

from django_agents.core.locks import SpinLock
from django_agents.core.logs import logger
from django_agents.execution import loop, thread_state
from django_agents.execution.sync_calls import Pools
from django_agents.queue.claim import Claim
from django_agents.worker.service import Service

PREFETCH_WINDOW_SECONDS = 0.1
CHAIN_SECONDS = 0.02
MOST_AHEAD = 400
# A round of a busy lane is what other lanes' work may have to wait for.
LONGEST_CHAIN = 20


class Prefetch:
    """Prefetches as many claims as ended in the last 100 ms, so that none hoards slow work."""

    def __init__(self) -> None:
        self._recent: deque[tuple[float, float]] = deque(maxlen=MOST_AHEAD)

    def note(self, started: float, finished: float) -> None:
        if finished - started < PREFETCH_WINDOW_SECONDS:
            self._recent.append((finished, finished - started))

    def forget(self) -> None:
        self._recent.clear()

    def allowance(self) -> tuple[int, int]:
        """How many alarms to claim beyond the free threads, and how many of one lane in a row."""
        recent = self._recent.copy()
        if not recent or time.monotonic() - recent[-1][0] > 5 * PREFETCH_WINDOW_SECONDS:
            return 0, 1
        since = recent[-1][0] - PREFETCH_WINDOW_SECONDS
        durations = [duration for finished, duration in recent if finished > since]
        fitting = int(CHAIN_SECONDS * len(durations) / (sum(durations) or CHAIN_SECONDS))
        return len(durations), max(1, min(fitting, 2 * len(durations), LONGEST_CHAIN))


Chain = deque[Claim]

# A claim that has not begun by now is released, for a worker that has capacity.
STALE_SECONDS = 0.25
QUICK_SECONDS = 1.0

Code = tuple[str, str, str]


def code_of(claim: Claim) -> Code:
    return claim.alarm.type, claim.alarm.agent_label, claim.alarm.callback


class Pool:
    """Up to `size` threads, started as they are needed, and `spare` more while work is quick.

    Quick work mostly waits, for a query or a call. Slow work may take much memory or CPU.
    """

    def __init__(
        self,
        name: str,
        size: int,
        *,
        spare: int = 0,
        run: Callable[[Claim], bool] = lambda claim: True,
        release: Callable[[Iterable[Claim]], None] = lambda claims: None,
        on_capacity: Callable[[], None] = lambda: None,
        idle_seconds: float | None = None,
    ) -> None:
        """`run` returns whether the rest of the claim's chain may follow."""
        self.name = name
        self.size = size
        self.spare = spare
        self._quick_ends: deque[float] = deque(maxlen=spare)
        self._quick_code: set[Code] = set()  # By the last job that ran it.
        self.idle_seconds = idle_seconds  # After which a thread with nothing to do ends.
        self._run = run
        self.prefetch = Prefetch()
        self.runners: list[Runner] = []
        self._release = release
        self._on_capacity = on_capacity
        self._waiting: deque[Chain] = deque()
        self._calls: deque[tuple[Claim | None, Callable[[], None]]] = deque()
        self._idle: list[Runner] = []
        self._waking: Runner | None = None
        self._lock = SpinLock()

    def capacity(self, ahead: int = 0) -> int:
        with self._lock:
            free = self._allowed() - self._awake + (self._waking is not None)
            # Topping up a little at a time would make for small batches.
            return free - len(self._waiting) if self._waiting else free + ahead

    def add(self, chains: Iterable[Chain]) -> None:
        with self._lock:
            self._waiting.extend(chains)
            self._staff()

    def add_first(self, claim: Claim) -> None:
        claim.taken_at = time.monotonic()
        with self._lock:
            self._waiting.appendleft(deque([claim]))
            self._staff()

    def call_soon(self, claim: Claim | None, call: Callable[[], None]) -> None:
        """For a part of work that is under way, which goes before any claim that has not begun."""
        with self._lock:
            self._calls.append((claim, call))
            self._staff()

    def return_stale(self, *, everything: bool = False) -> None:
        """Release what has waited too long, in the queue or behind a slow member of its chain."""
        limit = time.monotonic() - (0 if everything else STALE_SECONDS)
        stale: list[Claim] = []
        with self._lock:
            for chain in (*self._waiting, *(runner.chain for runner in self.runners)):
                if chain and chain[0].taken_at <= limit:
                    stale += chain
                    chain.clear()
            self._waiting = deque(chain for chain in self._waiting if chain)
        if stale:
            self.prefetch.forget()
            self._release(stale)

    def abandon(self, runner: "Runner", unless_past: Claim | None = None) -> bool:
        """Replace a thread that is stuck, unless it has just moved on. Python cannot kill it."""
        with self._lock:
            if unless_past is not None and runner.claim is not unless_past:
                return False
            runner.stop()
            self.runners.remove(runner)
            if runner in self._idle:
                self._idle.remove(runner)
            if runner is self._waking:
                self._waking = None
            rest, runner.chain = runner.chain, deque()
            self._staff()
        self._release(rest)
        self._on_capacity()
        return True

    def retire(self, runner: "Runner") -> None:
        with self._lock:
            if runner in self._idle:  # Otherwise it has just been woken.
                runner.stop()
                self._idle.remove(runner)
                self.runners.remove(runner)

    def next_call(self, runner: "Runner") -> Callable[[], None] | None:
        """What `runner` is to do next, or None, in which case it counts as idle."""
        with self._lock:
            runner.claim, runner.may_be_slow = None, False
            if runner.is_stopped:
                return None
            if runner is self._waking:
                self._waking = None
            elif runner.is_idle:
                self._idle.remove(runner)
            if self._calls and self._may_begin(None):
                runner.is_idle, runner.may_be_slow = False, True
                runner.claim, call = self._calls.popleft()
                self._staff()
                return call
            if is_new := not runner.chain and bool(self._waiting):
                runner.chain = self._waiting.popleft()
            if runner.chain and not self._may_begin(runner.chain[0]):
                self._waiting.appendleft(runner.chain)
                runner.chain = deque()
            runner.is_idle = not runner.chain
            if runner.chain:
                runner.claim = runner.chain.popleft()
                runner.may_be_slow = not self._is_quick(runner.claim)
                if is_new:
                    self._staff()
                return partial(self._run_claim, runner, runner.claim)
            self._idle.append(runner)
        self._on_capacity()
        return None

    def _run_claim(self, runner: "Runner", claim: Claim) -> None:
        started = time.monotonic()
        has_ended = self._run(claim)
        if not has_ended and runner.chain:
            with self._lock:
                rest, runner.chain = runner.chain, deque()
            self._release(rest)
        finished = time.monotonic()
        self.prefetch.note(started, finished)
        if self.spare and finished - started >= QUICK_SECONDS:
            self._quick_code.discard(code_of(claim))
        elif self.spare and has_ended:
            self._quick_ends.append(finished)
            self._quick_code.add(code_of(claim))
        if finished - started > STALE_SECONDS:
            # The supervisor may not have had its turn: the whole process may have been frozen.
            self.return_stale()

    @property
    def _awake(self) -> int:
        return len(self.runners) - len(self._idle)

    def _allowed(self) -> int:
        """Each quick job that has just ended earns a spare thread, unless slow ones fill `size`."""
        if not self.spare:
            return self.size
        since = time.monotonic() - QUICK_SECONDS
        claims = [runner.claim for runner in self.runners]
        if sum([claim is not None and claim.taken_at < since for claim in claims]) >= self.size:
            return self.size
        earned = sum([ended > since for ended in self._quick_ends.copy()])
        return self.size + min(earned, self.spare)

    def _is_quick(self, claim: Claim | None) -> bool:
        return claim is not None and bool(self._quick_code) and code_of(claim) in self._quick_code

    def _may_begin(self, claim: Claim | None) -> bool:
        """What is not known to be quick, as a call never is, runs on `size` threads at most."""
        if not self.spare or self._is_quick(claim):
            return True
        return sum([runner.may_be_slow for runner in self.runners]) < self.size

    def _staff(self) -> None:
        """Wake one thread, which wakes the next. Short work is gone before many have woken."""
        if not (self._waiting or self._calls) or self._waking is not None:
            return
        if self._awake >= self.size and self._awake >= self._allowed():
            return
        if not self._may_begin(self._waiting[0][0] if self._waiting else None):
            return
        if self._idle:
            self._waking = self._idle.pop()  # The last to work, so that spare connections close.
            self._waking.wake()
        else:
            runner = Runner(self)
            try:
                runner.start()
            except RuntimeError as error:
                if not self.runners:
                    raise
                count = len(self.runners)
                self.size, self.spare = min(self.size, count), max(count - self.size, 0)
                logger.error("Going on with %d %s threads: %s", count, self.name, error)
            else:
                self._waking = runner
                self.runners.append(runner)


class Runner(Service):
    runs_users_code = True

    def __init__(self, pool: Pool) -> None:
        super().__init__(pool.name)
        self.pool = pool
        self.is_capped = pool.spare > 0
        self.chain: Chain = deque()
        self.claim: Claim | None = None
        self.is_idle = self.may_be_slow = False

    def run(self) -> None:
        with loop.for_async_to_sync():
            super().run()

    def serve(self) -> None:
        if (call := self.pool.next_call(self)) is None:
            if not self.rest(self.pool.idle_seconds):
                self.pool.retire(self)
            return
        thread_state.reset()
        call()
        self.connections.tidy()


LEAST_FOR_SYNC_TO_ASYNC = 8
FOR_TO_THREAD = 24


def pools_for_sync_calls(threads: int) -> tuple[list[Pool], Pools]:
    in_order = Pool("sync-to-async", max(threads, LEAST_FOR_SYNC_TO_ASYNC))
    side_by_side = Pool("to-thread", FOR_TO_THREAD)
    return [in_order, side_by_side], Pools(in_order.call_soon, side_by_side.call_soon)
