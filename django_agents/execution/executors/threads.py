"""Runs attempts on threads. Python cannot kill one, so a thread that times out is left to run."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import NamedTuple

from django_agents.core.locks import SpinLock
from django_agents.database import lifecycle
from django_agents.execution import defaults, loop, thread_state
from django_agents.execution.attempt import Attempt, Result
from django_agents.execution.context import Execution
from django_agents.execution.executors import Done, Executor, Post
from django_agents.execution.executors.coroutines import Coroutines
from django_agents.execution.scoreboard import Scoreboard
from django_agents.execution.sync_calls import Spawn
from django_agents.queue.claim import Claim

_stuck: set[threading.Thread] = set()

# Takes a thread out of its pool. False if the thread has just moved on from that claim.
Replace = Callable[[threading.Thread, Claim], bool]


class Running(NamedTuple):
    claim: Claim
    done: Done
    thread: threading.Thread
    replace: Replace | None  # None on the claim's own thread.


class ThreadExecutor:
    """Calls on the thread that holds the claim, so that short work pays for no hand-over.

    If the function turns out to be async, the attempt goes on among the `coroutines`.
    """

    def __init__(
        self,
        replace: Replace,
        coroutines: Coroutines,
        scoreboard: Scoreboard | None,
        *,
        runners: Spawn,
        spare_threads: Spawn,
    ) -> None:
        self._runners = runners
        self._spare_threads = spare_threads
        self.coroutines = coroutines
        self.background = InBackground(self)
        self.replace = replace
        self._scoreboard = scoreboard
        self._running: dict[Execution, Running] = {}
        self._lock = SpinLock()

    def capacity(self) -> int:
        return 1

    def submit(self, claim: Claim, attempt: Attempt, done: Done) -> None:
        self.call(claim, attempt, done, self.replace if attempt.is_spawned else None)

    def spawn(self, claim: Claim, call: Callable[[], None], *, may_queue: bool) -> None:
        (self._runners if may_queue else self._spare_threads)(claim, defaults.inheriting(call))

    def background_with(self, post: Post) -> "InBackground":
        return self.background

    @contextmanager
    def parallel(self, most: int) -> Iterator[Executor]:
        pool = ParallelThreads(self, most)
        try:
            yield pool
        finally:
            pool.close()

    def call(
        self, claim: Claim, attempt: Attempt, done: Done, replace: Replace | None = None
    ) -> bool:
        """Start `attempt` here and now. False if a timeout has taken this thread meanwhile."""
        execution, coroutines = Execution(attempt, claim), self.coroutines
        execution.post(self._scoreboard)
        with lifecycle.CleanSessions():
            self._running[execution] = Running(claim, done, threading.current_thread(), replace)
            try:
                if (awaitable := execution.start()) is not None:
                    # Far past the limit, threads wait, so that the worker claims no more.
                    may_leave = coroutines.capacity() > -coroutines.size or replace is not None
                    if may_leave and not thread_state.is_changed() and self._forget(execution):
                        coroutines.adopt(execution, awaitable, done)
                        return True
                    execution.wait_here(coroutines.in_slot(execution, awaitable))
                result = execution.end()
            finally:
                is_in_time = self._forget(execution)
        if is_in_time:
            done(result)
        return is_in_time

    def enforce_timeouts(self) -> None:
        """Called many times a second, by a thread that runs no attempts."""
        for execution, running in self._running.copy().items():
            deadline = execution.deadline
            if deadline is not None and deadline.has_passed and self._take(execution, running):
                if (running.replace or self.replace)(running.thread, running.claim):
                    abandon(running.thread)
                result = execution.timed_out()
                result.took_the_thread = True
                running.done(result)

    def enforce_on_loop(self) -> None:
        late = self.coroutines.overdue()
        for flight in late + self.coroutines.stuck():
            for thread in flight.calls.threads - _stuck:
                if self.replace(thread, flight.claim):
                    abandon(thread)
        for flight in late:
            flight.done(flight.execution.timed_out())

    def _forget(self, execution: Execution) -> bool:
        with self._lock:
            return self._running.pop(execution, None) is not None

    def _take(self, execution: Execution, running: Running) -> bool:
        """Take an attempt from its thread, unless it has just ended."""
        with self._lock:
            if execution not in self._running:
                return False
            execution.has_timed_out = True
            running.claim.is_lost |= running.replace is None
            for other, its in self._running.copy().items():
                if its.thread is running.thread:  # A step takes its run's pass along.
                    other.unpost()
                    del self._running[other]
        return True


class InBackground:
    """Starts attempts on the helper threads of the event loop, in their caller's context."""

    def __init__(self, parent: ThreadExecutor) -> None:
        self._parent = parent
        self.has_room = parent.coroutines.has_room
        self.call_soon = parent.coroutines.call_soon

    def submit(self, claim: Claim, attempt: Attempt, done: Done) -> None:
        def start() -> None:
            if attempt.deadline is not None:
                attempt.deadline.start_over()
            self._parent.call(claim, attempt, done, self._parent.replace)

        self._parent.coroutines.expected.add(claim)
        self.call_soon(claim, defaults.inheriting(start))


class ParallelThreads:
    """Threads that are started as they are needed, and see what their starter has set."""

    background = None

    def __init__(self, parent: ThreadExecutor, most: int) -> None:
        self.parallel, self.spawn = parent.parallel, parent.spawn
        self.background_with = parent.background_with
        self._parent = parent
        self._most = most
        self._calls: SimpleQueue[Callable[[], bool] | None] = SimpleQueue()
        self._threads: set[threading.Thread] = set()
        self._busy: set[object] = set()  # The attempts that have a thread, or wait for one.

    def capacity(self) -> int:
        return self._most

    def submit(self, claim: Claim, attempt: Attempt, done: Done) -> None:
        mark = object()

        def report(result: Result) -> None:
            self._busy.discard(mark)
            done(result)

        def call() -> bool:
            thread_state.reset()
            is_in_time = self._parent.call(claim, attempt, report, self._drop)
            self._busy.discard(mark)
            return is_in_time

        if len(self._threads) <= len(self._busy):
            serve = defaults.inheriting(self._serve)
            thread = threading.Thread(target=serve, name="agents-parallel", daemon=True)
            thread.start()
            self._threads.add(thread)
        self._busy.add(mark)
        self._calls.put(call)

    def close(self) -> None:
        threads = self._threads.copy()
        for _ in threads:
            self._calls.put(None)
        for thread in threads:
            while thread in self._threads and thread.is_alive():
                thread.join(0.1)

    def _drop(self, thread: threading.Thread, claim: Claim) -> bool:
        self._threads.discard(thread)
        return True

    def _serve(self) -> None:
        connections = lifecycle.ThreadConnections(runs_users_code=True)
        try:
            with loop.for_async_to_sync():
                while (call := self._calls.get()) is not None and call():
                    connections.tidy()
        finally:
            connections.close()


def abandon(thread: threading.Thread) -> None:
    """Count `thread` as stuck, and make it give up its database locks."""
    _stuck.add(thread)
    if (connections := lifecycle.connections_of(thread)) is not None:
        # On a thread of its own, since it may have to wait for the database.
        threading.Thread(target=connections.cut_off, name="agents-cut-off", daemon=True).start()


def stuck_count() -> int:
    _stuck.difference_update([thread for thread in _stuck.copy() if not thread.is_alive()])
    return len(_stuck)
