"""Runs attempts on threads. Python cannot kill one, so a thread that times out is left to run."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import NamedTuple

from django_agents.database import lifecycle
from django_agents.execution import defaults
from django_agents.execution.attempt import Attempt, Result
from django_agents.execution.context import Execution
from django_agents.execution.executors import Done, Executor
from django_agents.queue.claim import Claim

_stuck: set[threading.Thread] = set()


class Running(NamedTuple):
    claim: Claim
    done: Done
    thread: threading.Thread
    pool: "ParallelThreads | None"  # None on the claim's own thread.


class ThreadExecutor:
    """Calls on the thread that holds the claim, so that short work pays for no hand-over."""

    def __init__(self, replace_thread: Callable[[threading.Thread, Claim], bool]) -> None:
        """`replace_thread` returns False if the thread has just moved on from that claim."""
        self._replace_thread = replace_thread
        self._running: dict[Execution, Running] = {}
        self._lock = threading.Lock()

    def capacity(self) -> int:
        return 1

    def submit(self, claim: Claim, attempt: Attempt, done: Done) -> None:
        self.call(claim, attempt, done)

    @contextmanager
    def parallel(self, most: int) -> Iterator[Executor]:
        pool = ParallelThreads(self, most)
        try:
            yield pool
        finally:
            pool.close()

    def call(
        self, claim: Claim, attempt: Attempt, done: Done, pool: "ParallelThreads | None" = None
    ) -> bool:
        """Run `attempt` here and now. False if a timeout has taken this thread meanwhile."""
        execution = Execution(attempt, claim)
        with lifecycle.clean_sessions():
            self._running[execution] = Running(claim, done, threading.current_thread(), pool)
            try:
                result = execution.run()
            finally:
                with self._lock:
                    is_in_time = self._running.pop(execution, None) is not None
        if is_in_time:
            done(result)
        return is_in_time

    def enforce_timeouts(self) -> None:
        """Called many times a second, by a thread that runs no attempts."""
        for execution, running in self._running.copy().items():
            deadline = execution.deadline
            if deadline is not None and deadline.has_passed and self._take(execution, running):
                if running.pool is not None:
                    running.pool.drop(running.thread)
                if running.pool is not None or self._replace_thread(running.thread, running.claim):
                    abandon(running.thread)
                running.done(execution.timed_out())

    def _take(self, execution: Execution, running: Running) -> bool:
        """Take an attempt from its thread, unless it has just ended."""
        with self._lock:
            if execution not in self._running:
                return False
            execution.has_timed_out = True
            running.claim.is_lost |= running.pool is None
            for other, its in self._running.copy().items():
                if its.thread is running.thread:  # A step takes its run's pass along.
                    del self._running[other]
        return True


class ParallelThreads:
    """Threads that are started as they are needed, and see what their starter has set."""

    def __init__(self, parent: ThreadExecutor, most: int) -> None:
        self.parallel = parent.parallel
        self._parent = parent
        self._most = most
        self._calls: SimpleQueue[Callable[[], bool] | None] = SimpleQueue()
        self._threads: set[threading.Thread] = set()
        self._under_way: list[None] = []  # A count that threads can share.

    def capacity(self) -> int:
        return self._most

    def submit(self, claim: Claim, attempt: Attempt, done: Done) -> None:
        def report(result: Result) -> None:
            self._under_way.pop()
            done(result)

        if len(self._threads) <= len(self._under_way):
            serve = defaults.inheriting(self._serve)
            thread = threading.Thread(target=serve, name="agents-parallel", daemon=True)
            thread.start()
            self._threads.add(thread)
        self._under_way.append(None)
        self._calls.put(partial(self._parent.call, claim, attempt, report, self))

    def drop(self, thread: threading.Thread) -> None:
        self._threads.discard(thread)

    def close(self) -> None:
        threads = self._threads.copy()
        for _ in threads:
            self._calls.put(None)
        for thread in threads:
            while thread in self._threads and thread.is_alive():
                thread.join(0.1)

    def _serve(self) -> None:
        connections = lifecycle.ThreadConnections(runs_users_code=True)
        try:
            while (call := self._next_call(connections)) is not None and call():
                connections.tidy()
        finally:
            connections.close()

    def _next_call(self, connections: lifecycle.ThreadConnections) -> Callable[[], bool] | None:
        with suppress(Empty):
            return self._calls.get(timeout=1)
        connections.close()  # The committer may be waiting for one.
        return self._calls.get()


def abandon(thread: threading.Thread) -> None:
    """Count `thread` as stuck, and make it give up its database locks."""
    _stuck.add(thread)
    if (connections := lifecycle.connections_of(thread)) is not None:
        # On a thread of its own, since it may have to wait for the database.
        threading.Thread(target=connections.cut_off, name="agents-cut-off", daemon=True).start()


def stuck_count() -> int:
    _stuck.difference_update([thread for thread in _stuck.copy() if not thread.is_alive()])
    return len(_stuck)
