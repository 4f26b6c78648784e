"""Awaits async attempts on the shared event loop. They hold no thread meanwhile."""

import asyncio
import inspect
import threading
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from django_agents.execution import loop, sync_calls
from django_agents.execution.context import Execution
from django_agents.execution.executors import Done
from django_agents.execution.sync_calls import Call, Pools, Spawn, SyncCalls
from django_agents.queue.claim import Claim

# A coroutine that is still there this long after its cancellation has swallowed that.
STUCK_SECONDS = 5.0


@dataclass(eq=False)
class InFlight:
    execution: Execution
    claim: Claim
    done: Done
    calls: SyncCalls
    task: asyncio.Task[None] | None = None
    has_slot: bool = False
    cancelled_at: float | None = None
    awaits_helper: bool = False  # Its body has ended, so this wait cannot time it out.


class Coroutines:
    def __init__(
        self, size: int, helpers: Spawn, pools: Pools, on_capacity: Callable[[], None]
    ) -> None:
        """`helpers` begin and end attempts, since middleware and handlers may use the database."""
        self.size = size
        self.in_flight: dict[Execution, InFlight] = {}
        self.expected: set[Claim] = set()  # They count until their attempt is here.
        self.is_blocked = False
        self._helpers = helpers
        self._pools = pools
        self._on_capacity = on_capacity
        self._loop = loop.shared().loop
        self._slots = asyncio.Semaphore(size)
        self._with_threads: list[None] = []  # A count that threads can share.
        self._timed_out: set[InFlight] = set()
        sync_calls.install(self._loop, pools)

    @property
    def is_busy(self) -> bool:
        return bool(self.in_flight or self._with_threads)

    def capacity(self) -> int:
        taken = len(self.in_flight) + len(self.expected) + len(self._with_threads)
        return 0 if self.is_blocked else self.size - taken

    def has_room(self, claim: Claim) -> bool:
        return claim in self.expected or self.capacity() > 0

    def call_soon(self, claim: Claim, call: Call, after: float = 0) -> None:
        if after > 0:
            self._loop.call_soon_threadsafe(
                self._loop.call_later, after, self._helpers, claim, call
            )
        else:
            self._helpers(claim, call)

    def adopt(self, execution: Execution, awaitable: Awaitable[Any], done: Done) -> None:
        """Take over an attempt that has started on the calling thread."""
        claim = execution.claim
        assert claim is not None
        flight = InFlight(execution, claim, done, SyncCalls(self._pools, claim))
        self.in_flight[execution] = flight
        self.expected.discard(claim)
        self._loop.call_soon_threadsafe(self._start, flight, awaitable)

    async def in_slot(self, execution: Execution, awaitable: Awaitable[Any]) -> Any:
        """For an attempt that keeps its thread, and yet counts against the limit."""
        self._with_threads.append(None)
        self.expected.discard(execution.claim)
        try:
            await self._take_slot(execution, awaitable)
            try:
                return await awaitable
            finally:
                self._slots.release()
        finally:
            self._with_threads.pop()

    def overdue(self) -> list[InFlight]:
        """Cancel what nobody wants any more. Returns the attempts that have just timed out."""
        late = []
        for execution, flight in self.in_flight.copy().items():
            if flight.awaits_helper:
                continue
            if execution.deadline is not None and execution.deadline.has_passed:
                if self.in_flight.pop(execution, None) is not None:
                    execution.has_timed_out = True
                    flight.cancelled_at = time.monotonic()
                    self._timed_out.add(flight)
                    self.cancel(flight)
                    late.append(flight)
            elif flight.cancelled_at is None and execution.is_abandoned():
                self.cancel(flight)
        return late

    def cancel(self, flight: InFlight) -> None:
        flight.cancelled_at = time.monotonic()
        self._loop.call_soon_threadsafe(self._cancel, flight)

    def stuck(self) -> list[InFlight]:
        """Those that timed out long ago, and whose body or middleware has still not ended."""
        long_ago = time.monotonic() - STUCK_SECONDS
        return [one for one in self._timed_out.copy() if (one.cancelled_at or 0) < long_ago]

    def _start(self, flight: InFlight, awaitable: Awaitable[Any]) -> None:
        async def in_slot() -> Any:
            flight.calls.use()
            await self._take_slot(flight.execution, awaitable)
            flight.has_slot = True
            return await awaitable

        execution = flight.execution
        flight.task = self._loop.create_task(execution.settle(in_slot()), context=execution.context)
        flight.task.add_done_callback(partial(self._settled, flight))

    async def _take_slot(self, execution: Execution, awaitable: Awaitable[Any]) -> None:
        deadline = execution.deadline if self._slots.locked() else None
        if deadline is not None:
            deadline.pause()
        try:
            await self._slots.acquire()
        except asyncio.CancelledError:
            if inspect.iscoroutine(awaitable):
                awaitable.close()
            raise
        finally:
            if deadline is not None:
                deadline.resume()

    def _cancel(self, flight: InFlight) -> None:
        if flight.task is None or not flight.task.done():
            flight.execution.was_cancelled = True
            # A turn later, since a task that is cancelled before its first step runs no code.
            self._loop.call_soon(lambda: flight.task and flight.task.cancel())
        if flight.execution.has_timed_out:
            self._free_slot(flight)

    def _free_slot(self, flight: InFlight) -> None:
        if flight.has_slot:
            flight.has_slot = False
            self._slots.release()

    def _settled(self, flight: InFlight, _: object) -> None:
        self._free_slot(flight)
        flight.calls.close(partial(self._end_soon, flight))

    def _end_soon(self, flight: InFlight) -> None:
        flight.awaits_helper = True
        self._helpers(flight.claim, partial(self._end, flight))

    def _end(self, flight: InFlight) -> None:
        if flight.execution.deadline is not None:
            flight.execution.deadline.start_over()
        flight.awaits_helper = False
        flight.execution.has_left_transaction = flight.calls.has_left_transaction
        flight.calls.threads.add(threading.current_thread())
        result = flight.execution.end()
        flight.calls.threads.discard(threading.current_thread())
        self._timed_out.discard(flight)
        if self.in_flight.pop(flight.execution, None) is not None:
            flight.done(result)
        self._on_capacity()
