"""`current()`, and how users' code is called."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from datetime import datetime
from functools import partial
from typing import Any, Protocol

from asgiref.sync import async_to_sync

from django_agents.core import logs
from django_agents.core.conf import conf
from django_agents.core.errors import AgentsError, ClaimLost
from django_agents.core.names import digest
from django_agents.core.work import Work
from django_agents.execution.deadline import Deadline, KeepAlive
from django_agents.execution.middleware import run_inside
from django_agents.queue.claim import Claim

ABANDON_CHECK_SECONDS = 0.1

_execution: ContextVar["Execution | None"] = logs.execution


class Stream(Protocol):
    def write(self, execution: "Execution", chunk: Any) -> None: ...

    def close(self, execution: "Execution") -> None: ...


class Execution:
    """One attempt at a callback, step or fiber, or one call from a client.

    Attributes:
        attempt: Counts from 1.
        scheduled_for: When the work was first due.
        user: In an `@rpc` method, the caller.
    """

    def __init__(
        self,
        claim: Claim | None,
        *,
        identity: tuple[str | int, ...],
        scheduled_for: datetime,
        attempt: int = 1,
        deadline: Deadline | None = None,
        stream: Stream | None = None,
        user: Any = None,
        work: Callable[[], Work] | None = None,
    ) -> None:
        self.attempt = attempt
        self.scheduled_for = scheduled_for
        self.user = user
        self.claim = claim
        self.deadline = deadline
        # For code that has timed out while its claim lives on: an item of a `map`.
        self.is_abandoned = False
        # Called only for middleware and log records, so that work without them pays nothing.
        self.work = work
        self._identity = identity
        self._stream = stream

    @property
    def idempotency_key(self) -> str:
        """The same across retries and crashes. Give it to outside APIs."""
        return digest(*self._identity)

    @property
    def stopping(self) -> bool:
        """Whether the work was cancelled or timed out, or its worker is shutting down."""
        return self.is_abandoned or (self.claim is not None and self.claim.stopping)

    def stream(self, chunk: Any) -> None:
        """Send a piece of output, such as a model's token, to the agent's clients."""
        if self._stream is None:
            raise AgentsError("stream() works in a callback, a step or a fiber.")
        self.check()
        self._stream.write(self, chunk)

    def check(self) -> None:
        if self.is_abandoned:
            raise ClaimLost("This attempt has timed out, so it cannot write.")
        if self.claim is not None:
            self.claim.check()

    def call(self, function: Callable[..., Any], /, *args: Any) -> Any:
        """Call a user's function, plain or async, with this as `current()`."""
        token = _execution.set(self)
        try:
            if conf.middleware and self.work is not None:
                return run_inside(conf.middleware, self.work(), partial(self._call, function, args))
            return self._call(function, args)
        finally:
            _execution.reset(token)
            if self._stream is not None:
                self._stream.close(self)

    def _call(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        result = function(*args)
        if inspect.isawaitable(result):
            return async_to_sync(self._until_abandoned)(result)
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise AgentsError(
                f"{result.__name__}() is a generator, so calling it did nothing. "
                "Return a value, and send pieces with current().stream()."
            )
        return result

    async def _until_abandoned(self, awaitable: Awaitable[Any]) -> Any:
        """Unlike a thread, a task can be cancelled once nobody wants its result."""
        task = asyncio.ensure_future(_without_exit(awaitable))
        while not task.done():
            await asyncio.wait([task], timeout=ABANDON_CHECK_SECONDS)
            if not task.done() and (self.is_abandoned or (self.claim and self.claim.is_lost)):
                task.cancel()
                with suppress(asyncio.CancelledError):
                    await task
                self.check()
        return task.result()


async def _without_exit(awaitable: Awaitable[Any]) -> Any:
    # These two would stop the event loop, and leave the calling thread waiting for ever.
    try:
        return await awaitable
    except (SystemExit, KeyboardInterrupt) as error:
        raise RuntimeError(f"Async code raised {error!r}.") from error


def active() -> Execution | None:
    return _execution.get()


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
    """Call a plain or async hook as part of whatever is running."""
    result = function(*args)
    return async_to_sync(_without_exit)(result) if inspect.isawaitable(result) else result
