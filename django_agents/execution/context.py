"""A running attempt: `current()`, and how users' code is called."""

import asyncio
import inspect
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from asgiref.sync import async_to_sync

from django_agents.core import logs
from django_agents.core.conf import conf
from django_agents.core.errors import AgentsError, ClaimLost, MiddlewareFailed
from django_agents.core.names import digest
from django_agents.database.transactions import is_out_of_space, is_outage
from django_agents.execution import defaults
from django_agents.execution.attempt import (
    Attempt,
    Failed,
    Interrupted,
    Result,
    Succeeded,
    TimedOut,
)
from django_agents.execution.deadline import KeepAlive
from django_agents.execution.middleware import run_inside
from django_agents.queue.claim import Claim
from django_agents.queue.rescue import FREE_DISCONNECTS

ABANDON_CHECK_SECONDS = 0.1

_execution: ContextVar["Execution | None"] = logs.execution


class Execution:
    """One attempt at a callback, step or fiber, or one call from a client.

    Attributes:
        attempt: Counts from 1.
        scheduled_for: When the work was first due.
        user: In an `@rpc` method, the caller.
    """

    def __init__(self, attempt: Attempt, claim: Claim | None = None, user: Any = None) -> None:
        self.attempt = attempt.number
        self.scheduled_for = attempt.scheduled_for
        self.user = user
        self.claim = claim
        self.deadline = attempt.deadline
        self.work = attempt.work
        self.has_timed_out = False
        self._attempt = attempt
        self._context = defaults.fork() if attempt.context is None else attempt.context

    @property
    def idempotency_key(self) -> str:
        """The same across retries and crashes. Give it to outside APIs."""
        return digest(*self._attempt.identity)

    @property
    def stopping(self) -> bool:
        """Whether the work was cancelled or timed out, or its worker is shutting down."""
        return self.has_timed_out or (self.claim is not None and self.claim.stopping)

    def stream(self, chunk: Any) -> None:
        """Send a piece of output, such as a model's token, to the agent's clients."""
        if self._attempt.stream is None or self.claim is None:
            raise AgentsError("stream() works in a callback, a step or a fiber.")
        self.check()
        self._attempt.stream.write(self.claim, chunk, is_retry=self.attempt > 1)

    def check(self) -> None:
        if self.claim is not None:
            self.claim.check()
        if self.has_timed_out:
            raise ClaimLost("This attempt has timed out, so it cannot write.")

    def run(self) -> Result:
        """Make the attempt on this thread, and say how it ended."""
        attempt, context = self._attempt, self._context
        started, may_retry = time.monotonic(), True
        try:
            returned = self.call()
            may_retry = False  # If the result cannot be stored, a retry only repeats side effects.
            encoded = "null" if attempt.encode is None else context.run(attempt.encode, returned)
        except BaseException as error:
            return self.raised(error, may_retry=may_retry)
        return Succeeded(encoded, time.monotonic() - started, context)

    def call(self) -> Any:
        """Call the function, plain or async, inside the middleware, with this as `current()`."""
        return self._context.run(self._call_as_current)

    def raised(self, error: BaseException, *, may_retry: bool = True) -> Failed | Interrupted:
        if self._is_interrupted_by(error):
            return Interrupted(error, self._context)
        retry = self._attempt.retry if may_retry else None
        return Failed.of(error, self.attempt, retry, self._context)

    def timed_out(self) -> TimedOut:
        """The result of an attempt whose deadline has passed."""
        assert self.deadline is not None
        retry = self._attempt.retry if self.deadline.may_retry else None
        return TimedOut.of(self.deadline.error(), self.attempt, retry, self._context.copy())

    def _call_as_current(self) -> Any:
        token = _execution.set(self)
        try:
            if conf.middleware:
                return run_inside(conf.middleware, self.work(), self._call_function)
            return self._call_function()
        finally:
            _execution.reset(token)
            if self._attempt.stream is not None and self.claim is not None:
                self._attempt.stream.close(self.claim, is_abandoned=self.has_timed_out)

    def _call_function(self) -> Any:
        try:
            result = call_hook(self._attempt.function, *self._attempt.arguments)
        finally:
            # Middleware sees what is on record, however the code went on to end.
            if self.has_timed_out and self.deadline is not None:
                raise self.deadline.error()
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise AgentsError(
                f"{result.__name__}() is a generator, so calling it did nothing. "
                "Return a value, and send pieces with current().stream()."
            )
        return result

    def _is_interrupted_by(self, error: BaseException) -> bool:
        claim, is_interruption = self.claim, self._attempt.is_interruption
        if claim is None or (is_interruption is not None and is_interruption(error)):
            return True
        if isinstance(error, KeyboardInterrupt):  # Ctrl-C reaches only an inline test run.
            return threading.current_thread() is threading.main_thread()
        if isinstance(error, ClaimLost):
            return claim.is_void  # Or it is about other work, and an error like any other.
        if isinstance(error, MiddlewareFailed) or is_out_of_space(error):
            return True
        return is_outage(error) and claim.alarm.disconnect_count < FREE_DISCONNECTS

    def _is_abandoned(self) -> bool:
        return self.has_timed_out or (self.claim is not None and self.claim.is_lost)

    async def _until_abandoned(self, awaitable: Awaitable[Any]) -> Any:
        """Unlike a thread, a task can be cancelled once nobody wants its result."""
        task = asyncio.ensure_future(_without_exit(awaitable))
        while not task.done():
            await asyncio.wait([task], timeout=ABANDON_CHECK_SECONDS)
            if not task.done() and self._is_abandoned():
                task.cancel()
                with suppress(asyncio.CancelledError):
                    await task
                self.check()
                return None
        return task.result()


async def _without_exit(awaitable: Awaitable[Any]) -> Any:
    # These two would stop the event loop, and leave the calling thread waiting for ever.
    try:
        return await awaitable
    except (SystemExit, KeyboardInterrupt) as error:
        raise RuntimeError(f"Async code raised {error!r}.") from error


def current() -> Execution:
    """The callback, step, fiber or `@rpc` call that is running."""
    execution = _execution.get()
    if execution is None:
        raise AgentsError("current() works only in a callback, step, fiber, task or @rpc method.")
    return execution


def keep_alive() -> KeepAlive:
    """Hold off the running code's time limit. Where there is none, there is nothing to hold."""
    execution = _execution.get()
    if execution is None or execution.deadline is None:
        return KeepAlive()
    return execution.deadline.hold()


def call_hook(function: Callable[..., Any], /, *args: Any) -> Any:
    """Call a plain or async function as part of whatever is running."""
    result = function(*args)
    if not inspect.isawaitable(result):
        return result
    execution = _execution.get()
    return async_to_sync(execution._until_abandoned if execution else _without_exit)(result)
