"""A running attempt: `current()`, and how users' code is called."""

import asyncio
import inspect
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar
from functools import partial
from types import AsyncGeneratorType, GeneratorType
from typing import Any, TypeVar

from asgiref.sync import async_to_sync, iscoroutinefunction

from django_agents.core import greenlets, logs
from django_agents.core.conf import conf
from django_agents.core.errors import AgentsError, ClaimLost, MiddlewareFailed
from django_agents.database import lifecycle
from django_agents.database.transactions import is_out_of_space, is_outage
from django_agents.execution import defaults, verdicts
from django_agents.execution.attempt import (
    Attempt,
    Failed,
    Interrupted,
    Result,
    Succeeded,
    TimedOut,
    Unwanted,
)
from django_agents.execution.counting import count_attempt
from django_agents.execution.deadline import KeepAlive
from django_agents.execution.middleware import Entered
from django_agents.execution.scoreboard import Scoreboard
from django_agents.execution.tally import tally
from django_agents.queue.claim import Claim
from django_agents.queue.limits.permits import Permit
from django_agents.queue.models import RunsOn
from django_agents.queue.rescue import FREE_DISCONNECTS

ABANDON_CHECK_SECONDS = 0.1
GENERATORS = (GeneratorType, AsyncGeneratorType)

R = TypeVar("R", bound=Result)

_execution: ContextVar["Execution | None"] = logs.execution


class Execution:
    """What `current()` returns: one attempt at a task, callback, step or fiber, or an RPC call.

    Attributes:
        attempt: Counts from 1.
        scheduled_for: When the work was first due.
        user: In an `@rpc` method, the caller.
        callback: In a callback, and in the `on_error` that follows it, the name of the method.
        payload: There, what it was scheduled with.
    """

    def __init__(self, attempt: Attempt, claim: Claim | None = None, user: Any = None) -> None:
        self.attempt = attempt.number
        self.scheduled_for = attempt.scheduled_for
        self.user = user
        self.callback, self.payload = attempt.callback, attempt.payload
        self.claim = claim
        self.deadline = attempt.deadline
        self.work = attempt.work
        self.facts: dict[str, Any] = {}
        self.has_timed_out = self.was_cancelled = self.has_left_transaction = False
        if claim is not None and claim.alarm.encoded_verdict:
            attempt = verdicts.applied(claim.alarm.encoded_verdict, attempt)
        self._attempt = attempt
        self._middleware = Entered()
        self._posted: list[Callable[[], None]] = []
        self._returned: Any = None
        self._error: BaseException | None = None
        self._has_moved = self._was_told_to_stop = self._is_counted = False
        self._started = time.monotonic()
        self.context = defaults.fork() if attempt.context is None else attempt.context

    @property
    def idempotency_key(self) -> str:
        """The same across retries and crashes. Give it to outside APIs."""
        return self._attempt.idempotency_key

    @property
    def workflow_id(self) -> str | None:
        """Of the run that this work is for, if any."""
        return self.work().workflow_id or None

    @property
    def stopping(self) -> bool:
        """Whether the work was cancelled or timed out, or its worker is shutting down."""
        self._was_told_to_stop |= self._is_unwanted()
        is_claim_stopping = self.claim is not None and self.claim.stopping
        return self.has_timed_out or is_claim_stopping or self._was_told_to_stop

    def stream(self, chunk: Any) -> None:
        """Send a piece of output, such as a model's token, to the agent's clients."""
        if self._attempt.stream is None or self.claim is None:
            raise AgentsError("stream() works in a callback, a step or a fiber.")
        self.check()
        self._attempt.stream.write(self.claim, chunk, is_retry=self.attempt > 1)

    def report_progress(self, progress: Any) -> None:
        """Show plain JSON in the admin. It never waits, so async code may call it too."""
        if self._attempt.report_progress is None:
            raise AgentsError(
                "current().report_progress() works in a task or a fiber. "
                "In a workflow, use self.report_progress()."
            )
        self.check()
        self._attempt.report_progress(progress)

    def check(self) -> None:
        if self.claim is not None:
            self.claim.check()
        if self.has_timed_out:
            raise ClaimLost("This attempt has timed out, so it cannot write.")

    def run(self) -> Result:
        """Make the attempt on this thread, and say how it ended."""
        if (awaitable := self.start()) is not None:
            self.wait_here(awaitable)
        return self.end()

    def call(self) -> Any:
        """As `run`, but return or raise what the function does."""
        if (awaitable := self.start()) is not None:
            self.wait_here(awaitable)
        return self.context.run(self._leave)

    def start(self) -> Awaitable[Any] | None:
        """Enter the middleware, and call the function. What this returns is still to be awaited."""
        self.context.run(self._enter)
        returned = self._returned
        return returned if returned is not None and inspect.isawaitable(returned) else None

    def wait_here(self, awaitable: Awaitable[Any]) -> None:
        """Await on the loop, while this thread runs the `sync_to_async` calls."""
        try:
            self._returned = self.context.run(_wait_for, awaitable)
        except BaseException as error:
            self._error = error

    async def settle(self, awaitable: Awaitable[Any]) -> None:
        """Await in a task of `context`, which has left its thread. `end` may be on any."""
        self._has_moved = True
        defaults.arrive()
        defaults.return_clients()
        try:
            self._returned = await _without_exit(awaitable)
        except BaseException as error:
            self._error = error

    def end(self) -> Result:
        """Leave the middleware, and say how the attempt ended."""
        encode, context, may_retry = self._attempt.encode, self.context, True
        try:
            returned = context.run(self._leave)
            may_retry = False  # If the result cannot be stored, a retry only repeats side effects.
            encoded = "null" if encode is None else context.run(encode, returned)
        except BaseException as error:
            return self._counted(self.raised(error, may_retry=may_retry))
        return self._counted(
            Succeeded(encoded, time.monotonic() - self._started, context, self.facts)
        )

    def raised(self, error: BaseException, *, may_retry: bool = True) -> Failed | Interrupted:
        if self.is_interrupted_by(error):
            return Interrupted(error, self.context)
        retry = self._attempt.retry if may_retry else None
        return Failed.of(error, self.attempt, retry, self.context)

    def timed_out(self) -> TimedOut:
        """The result of an attempt whose deadline has passed."""
        assert self.deadline is not None
        self.unpost()
        self._release_permit()
        retry = self._attempt.retry if self.deadline.may_retry else None
        context = self.context.copy()
        return self._counted(TimedOut.of(self.deadline.error(), self.attempt, retry, context))

    def _counted(self, result: R) -> R:
        """After a timeout, only that counts, however the code goes on to end."""
        is_late = self.has_timed_out and not isinstance(result, TimedOut)
        if tally.is_on and not self._is_counted and not is_late:
            self._is_counted, label = True, self._attempt.label
            seconds = time.monotonic() - self._started + self._attempt.seconds_spent
            count_attempt(self.work, result, seconds, label and label())
        return result

    def post(self, scoreboard: Scoreboard | None) -> None:
        """Show the parent process that this is under way, until it ends or times out."""
        if scoreboard is None or self.claim is None:
            return
        if (index := scoreboard.post(self.claim, self._attempt)) is not None:
            self._posted.append(partial(scoreboard.remove, index, self._attempt))

    def unpost(self) -> None:
        if self._posted:
            with suppress(IndexError):  # A timeout has just done it.
                self._posted.pop()()

    def _enter(self) -> None:
        self._token = _execution.set(self)
        try:
            if conf.middleware:
                self._middleware.enter(conf.middleware, self.work())
            self._outer_transactions = lifecycle.open_transactions()
            if self._attempt.permit is None:
                self._returned = self._attempt.function(*self._attempt.arguments)
            else:
                self._returned = self._call_under(self._attempt.permit)
        except BaseException as error:
            self._error = error

    def _call_under(self, permit: Permit) -> Any:
        """Async code starts only when the loop gets to it, and is counted then."""
        function, is_for_the_loop = (
            self._attempt.function,
            permit.claim.alarm.runs_on == RunsOn.LOOP,
        )
        if not is_for_the_loop and not iscoroutinefunction(function):
            permit.start()
            return function(*self._attempt.arguments)
        returned = None
        try:
            returned = function(*self._attempt.arguments)
        finally:
            if not inspect.isawaitable(returned):
                permit.start()
        return permit.starting(returned) if inspect.isawaitable(returned) else returned

    def _release_permit(self) -> None:
        if self._attempt.permit is not None:
            self._attempt.permit.release()

    def _leave(self) -> Any:
        if self._has_moved:
            defaults.arrive()
        try:
            if (error := self._middleware.leave(self._what_went_wrong())) is not None:
                raise error
            return self._returned
        finally:
            self._returned = self._error = error = None  # They may be large, and form a cycle.
            self.unpost()
            self._release_permit()
            _execution.reset(self._token)
            if self._attempt.stream is not None and self.claim is not None:
                self._attempt.stream.close(self.claim, is_abandoned=self.has_timed_out)

    def _what_went_wrong(self) -> BaseException | None:
        """Middleware sees what is on record, however the code went on to end."""
        error, returned = self._error, self._returned
        if self.has_timed_out and self.deadline is not None:
            return self.deadline.error()
        was_cancelled = error is not None and self.was_cancelled
        if self._was_told_to_stop or (was_cancelled and self._is_unwanted()):
            return Unwanted()
        if was_cancelled and self.claim is not None:
            self.claim.is_lost = True
            return ClaimLost("This work was cancelled.")
        if not self._has_moved and error is None:
            self.has_left_transaction = lifecycle.open_transactions() > self._outer_transactions
        if error is None and self.has_left_transaction:
            return AgentsError("It left a transaction open, so its writes were rolled back.")
        if error is None and isinstance(returned, GENERATORS):
            return AgentsError(
                f"{returned.__name__}() is a generator, so calling it did nothing. "
                "Return a value, and send pieces with current().stream()."
            )
        return error

    def is_interrupted_by(self, error: BaseException) -> bool:
        claim, is_interruption = self.claim, self._attempt.is_interruption
        if claim is None or isinstance(error, Unwanted):
            return True
        if is_interruption is not None and is_interruption(error):
            return True
        if isinstance(error, KeyboardInterrupt):  # Ctrl-C reaches only an inline test run.
            return threading.current_thread() is threading.main_thread()
        if isinstance(error, ClaimLost):
            return claim.is_void  # Or it is about other work, and an error like any other.
        if isinstance(error, MiddlewareFailed) or is_out_of_space(error):
            return True
        return is_outage(error) and claim.alarm.disconnect_count < FREE_DISCONNECTS

    def is_abandoned(self) -> bool:
        if self.has_timed_out or self._is_unwanted():
            return True
        return self.claim is not None and self.claim.must_be_interrupted()

    def _is_unwanted(self) -> bool:
        return self._attempt.is_unwanted is not None and self._attempt.is_unwanted()

    async def until_abandoned(self, awaitable: Awaitable[Any]) -> Any:
        """Unlike a thread, a task can be cancelled once nobody wants its result."""
        task = asyncio.ensure_future(_without_exit(awaitable))
        while not task.done():
            await asyncio.wait([task], timeout=ABANDON_CHECK_SECONDS)
            if not task.done() and self.is_abandoned():
                self.was_cancelled = True
                task.cancel()
                await asyncio.wait([task])
                if task.cancelled():
                    self.check()
                    if self.claim is None:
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


def untimed() -> AbstractContextManager[None]:
    """For a wait that the worker imposes, which must not use up the running code's time limit."""
    execution = _execution.get()
    if execution is None or execution.deadline is None:
        return nullcontext()
    return execution.deadline.stopped()


def call_hook(function: Callable[..., Any], /, *args: Any) -> Any:
    """Call a plain or async function as part of whatever is running."""
    result = function(*args)
    return _wait_for(result) if inspect.isawaitable(result) else result


def _wait_for(awaitable: Awaitable[Any]) -> Any:
    execution = _execution.get()
    greenlets.keep_loops_apart()
    return async_to_sync(execution.until_abandoned if execution else _without_exit)(awaitable)
