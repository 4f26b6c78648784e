"""Runs the plain functions that async work calls, on bounded pools of threads.

As in an ASGI request, one attempt's `sync_to_async` calls, and so its ORM queries, run in order.
Unlike there, the thread serves others in between, unless a call has left something on it.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from asgiref.sync import SyncToAsync, ThreadSensitiveContext

from django_agents.database import lifecycle
from django_agents.execution import thread_state
from django_agents.queue.claim import Claim

Call: TypeAlias = Callable[[], None]
# Has a thread of some pool make the call, for a claim.
Spawn: TypeAlias = Callable[[Claim | None, Call], None]

_current: ContextVar["SyncCalls | None"] = ContextVar("django_agents.sync_calls", default=None)


class Pools(NamedTuple):
    in_order: Spawn  # For `sync_to_async`.
    side_by_side: Spawn  # For `asyncio.to_thread` and name lookups, which the ORM must not delay.


class SyncCalls:
    """Those of one attempt."""

    def __init__(self, pools: Pools, claim: Claim | None) -> None:
        self.threads: set[threading.Thread] = set()
        self.has_left_transaction = False
        self._pools = pools
        self._claim = claim
        self._queue: deque[Call] = deque()
        self._is_served = False
        self._is_closed = claim is None
        self._pending: set[object] = set()
        self._then: Call | None = None
        self._changed = threading.Condition()

    def use(self) -> None:
        """Take the calls that are made in the current context."""
        _current.set(self)
        SyncToAsync.thread_sensitive_context.set(_THREAD_SENSITIVE)

    def in_order(self, call: Call) -> None:
        with self._changed:
            self._queue.append(call)
            self._changed.notify()
            was_served, self._is_served = self._is_served, True
        if not was_served:
            self._spawn(self._pools.in_order, self._serve)

    def side_by_side(self, call: Call) -> None:
        self._spawn(self._pools.side_by_side, call)

    def close(self, then: Call) -> None:
        """Call `then` once the calls so far have ended. A task that outlives it may make more."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()
            if self._pending:
                self._then = then
                return
        then()

    def _spawn(self, spawn: Spawn, call: Call) -> None:
        def run() -> None:
            self.threads.add(threading.current_thread())
            try:
                with lifecycle.CleanSessions():
                    call()
                    self.has_left_transaction |= lifecycle.open_transactions() > 0
            finally:
                self.threads.discard(threading.current_thread())
                self._ended(run)

        with self._changed:
            if not self._is_closed:
                self._pending.add(run)
        spawn(self._claim, run)

    def _ended(self, run: Call) -> None:
        with self._changed:
            self._pending.discard(run)
            if self._pending or (then := self._then) is None:
                return
            self._then = None
        then()

    def _serve(self) -> None:
        must_stay = False
        while True:
            with self._changed:
                while must_stay and not self._queue and not self._is_closed:
                    self._changed.wait()
                if not self._queue:
                    self._is_served = False
                    return
                call = self._queue.popleft()
            call()
            must_stay = thread_state.is_changed()


class Dispatch(ThreadPoolExecutor):
    """Gives each call to the attempt that makes it. asyncio accepts no other base class."""

    def __init__(self, method: Callable[[SyncCalls, Call], None], pools: Pools | None) -> None:
        super().__init__()
        self._method = method
        self._pools = pools

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        if (calls := _current.get()) is None:
            assert self._pools is not None
            calls = SyncCalls(self._pools, None)
        self._method(calls, partial(_resolve, future, partial(function, *args, **kwargs)))
        return future


def _resolve(future: Future[Any], function: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except BaseException as error:
            # asyncio cannot pass on a StopIteration, and its caller would wait for ever.
            is_stop = isinstance(error, StopIteration)
            future.set_exception(RuntimeError(f"It raised {error!r}.") if is_stop else error)


_THREAD_SENSITIVE = ThreadSensitiveContext()
SyncToAsync.context_to_thread_executor[_THREAD_SENSITIVE] = Dispatch(SyncCalls.in_order, None)


def install(loop: asyncio.AbstractEventLoop, pools: Pools) -> None:
    loop.set_default_executor(Dispatch(SyncCalls.side_by_side, pools))
