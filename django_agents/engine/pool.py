"""The threads that run users' code."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable

from django_agents.engine.claim import Claim
from django_agents.engine.pace import Pace
from django_agents.engine.service import Service

logger = logging.getLogger("django_agents")

Chain = deque[Claim]

# A claim that has not begun by now goes back to the line, for a worker that has room.
STALE_SECONDS = 0.25
IDLE_SECONDS = 60


class Pool:
    """Up to `size` threads, started as they are needed."""

    def __init__(
        self,
        name: str,
        size: int,
        *,
        run: Callable[[Claim], None],
        hand_back: Callable[[Iterable[Claim]], None],
        on_room: Callable[[], None],
    ) -> None:
        self.name = name
        self.size = size
        self.run = run
        self.pace = Pace()
        self.runners: list[Runner] = []
        self._hand_back = hand_back
        self._on_room = on_room
        self._waiting: deque[Chain] = deque()
        self._idle: list[Runner] = []
        self._waking: Runner | None = None
        self._lock = threading.Lock()

    def room(self, ahead: int = 0) -> int:
        with self._lock:
            free = self.size - len(self.runners) + len(self._idle) + (self._waking is not None)
            # Topping up a little at a time would make for small batches.
            return free - len(self._waiting) if self._waiting else free + ahead

    def add(self, chains: Iterable[Chain]) -> None:
        with self._lock:
            self._waiting.extend(chains)
            self._staff()

    def return_stale(self, *, everything: bool = False) -> None:
        """Hand back what has waited too long, in the queue or behind a slow member of its chain."""
        limit = time.monotonic() - (0 if everything else STALE_SECONDS)
        stale: list[Claim] = []
        with self._lock:
            for chain in (*self._waiting, *(runner.chain for runner in self.runners)):
                if chain and chain[0].taken_at <= limit:
                    stale += chain
                    chain.clear()
            self._waiting = deque(chain for chain in self._waiting if chain)
        if stale:
            self.pace.forget()
            self._hand_back(stale)

    def abandon(self, runner: "Runner", unless_past: Claim | None = None) -> bool:
        """Replace a thread that is stuck, unless it has just moved on. Python cannot kill it."""
        with self._lock:
            if unless_past is not None and runner.claim is not unless_past:
                return False
            runner.dismiss()
            self.runners.remove(runner)
            if runner in self._idle:
                self._idle.remove(runner)
            if runner is self._waking:
                self._waking = None
            rest, runner.chain = runner.chain, deque()
            self._staff()
        self._hand_back(rest)
        self._on_room()
        return True

    def next_claim(self, runner: "Runner") -> Claim | None:
        """The next claim for `runner`, or None, in which case it counts as idle."""
        with self._lock:
            runner.claim = None
            if runner.is_dismissed:
                return None
            if runner is self._waking:
                self._waking = None
            elif runner.is_idle:
                self._idle.remove(runner)
            if not runner.chain and self._waiting:
                runner.chain = self._waiting.popleft()
                self._staff()
            runner.is_idle = not runner.chain
            if runner.chain:
                runner.claim = runner.chain.popleft()
                return runner.claim
            self._idle.append(runner)
        self._on_room()
        return None

    def _staff(self) -> None:
        """Wake one thread, which wakes the next. Short work is gone before many have woken."""
        if not self._waiting or self._waking is not None:
            return
        if self._idle:
            self._waking = self._idle.pop()  # The last to work, so that spare connections close.
            self._waking.nudge()
        elif len(self.runners) < self.size:
            runner = Runner(self)
            try:
                runner.start()
            except RuntimeError as error:
                if not self.runners:
                    raise
                self.size = len(self.runners)
                logger.error("Going on with %d %s threads: %s", self.size, self.name, error)
            else:
                self._waking = runner
                self.runners.append(runner)


class Runner(Service):
    def __init__(self, pool: Pool) -> None:
        super().__init__(pool.name)
        self.pool = pool
        self.chain: Chain = deque()
        self.claim: Claim | None = None
        self.is_idle = False

    def serve(self) -> None:
        claim = self.pool.next_claim(self)
        if claim is None:
            if not self.rest(IDLE_SECONDS):
                self.connections.close()
            return
        started = time.monotonic()
        self.pool.run(claim)
        finished = time.monotonic()
        self.pool.pace.note(started, finished)
        if finished - started > STALE_SECONDS:
            # The supervisor may not have had its turn: the whole process may have been frozen.
            self.pool.return_stale()
        self.connections.tidy()
