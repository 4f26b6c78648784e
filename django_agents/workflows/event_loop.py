"""The event loop of one async run. It has no thread, sockets or clock of its own.

It runs callbacks in a fixed order until none is left, which is how a run is known to be waiting.
Nothing is thrown into the code then: the loop is just not run, until there is a result to give it.
"""

import asyncio
import itertools
import sys
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context, copy_context
from functools import partial
from types import FrameType
from typing import Any, NoReturn, Protocol

from asgiref.sync import SyncToAsync

from django_agents.core import logs
from django_agents.core.errors import ReplayError
from django_agents.core.logs import logger
from django_agents.execution import defaults

NEVER_SECONDS = 1e10
# How often code that is being unloaded may await again, in `finally` blocks and the like.
MOST_CLEAN_UP_AWAITS = 1_000
IO_METHODS = ("sock_", "create_", "connect_", "subprocess_", "add_", "getaddr", "getname", "start_")


class Unloaded(BaseException):
    """Ends the code of a run that leaves memory. Its steps do nothing meanwhile."""


class Owner(Protocol):
    def start_timer(self, seconds: float) -> asyncio.Future[Any]: ...

    def on_task(self, task: "Task") -> None: ...

    def on_callback(self) -> None:
        """Hear that another thread has scheduled one."""

    def refuse(self, message: str) -> NoReturn: ...


class Task(asyncio.Task[Any]):
    """A set of these, as `asyncio.wait` returns, has the same order on every replay."""

    def __init__(self, number: int, coroutine: Any, context: Context, **options: Any) -> None:
        self.number = number
        self.context = context
        super().__init__(coroutine, context=context, **options)

    def __hash__(self) -> int:
        return self.number

    def cancel(self, msg: Any = None) -> bool:
        loop: Any = self.get_loop()
        return super().cancel(loop.cancel_message if msg is None else msg)


class RunLoop(asyncio.AbstractEventLoop):
    def __init__(self, owner: Owner) -> None:
        self.tasks: dict[Task, None] = {}  # Those that have not ended, oldest first.
        self.now = 0.0  # It moves with the results that the code is given.
        self.cancel_message: str | None = None  # Says which result a cancellation follows.
        self._owner = owner
        self._ready: deque[tuple[asyncio.Handle, Callable[[], Any], Context]] = deque()
        self._calls: deque[Callable[[], None]] = deque()
        self._timers: dict[int, asyncio.Future[Any]] = {}
        self._made_ahead: dict[Any, Task] = {}
        self._numbers = itertools.count()
        self._is_running = self._is_closed = False

    @property
    def has_work(self) -> bool:
        return bool(self._ready or self._calls)

    def run_until_idle(self) -> None:
        while self.has_work:
            with self._running():
                while self._ready:
                    self._run(*self._ready.popleft())
            if self._calls:  # Outside the loop, where the ORM may be used.
                self._calls.popleft()()

    def close(self) -> None:
        """Python cannot drop a coroutine without running its `finally` blocks."""
        self._is_closed = True
        with self._running():
            for task in list(self.tasks):
                self._enter(task.context)
                task.context.run(self._unload, task)
        self.tasks.clear()
        self._ready.clear()

    def _unload(self, task: Task) -> None:
        coroutine: Any = task.get_coro()
        asyncio._enter_task(self, task)
        with suppress(BaseException):
            awaited = coroutine.throw(Unloaded())
            for _ in range(MOST_CLEAN_UP_AWAITS):
                awaited = coroutine.send(None) if awaited is None else coroutine.throw(Unloaded())
        asyncio._leave_task(self, task)

    @contextmanager
    def _running(self) -> Iterator[None]:
        outer, hooks = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
        asyncio._set_running_loop(self)
        sys.set_asyncgen_hooks(firstiter=None, finalizer=self._finalize)
        self._is_running = True
        try:
            yield
        finally:
            self._is_running = False
            sys.set_asyncgen_hooks(*hooks)
            asyncio._set_running_loop(outer)

    def _finalize(self, generator: Any) -> None:
        self.call_soon(lambda: self.create_task(generator.aclose()))

    def _run(self, handle: asyncio.Handle, callback: Callable[[], Any], context: Context) -> None:
        if handle.cancelled():
            return
        self._enter(context)
        try:
            context.run(callback)
        except SystemExit:
            pass  # It is the task's result too.
        except Exception as error:
            self.call_exception_handler({"message": "A callback failed", "exception": error})

    def _enter(self, context: Context) -> None:
        """A task outlives the pass, the claim and the thread in which it began."""
        if context.get(logs.execution) is not (execution := logs.execution.get()):
            context.run(defaults.arrive)
            context.run(defaults.return_clients)
            context.run(logs.execution.set, execution)

    # What asyncio asks of a loop.

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., Any], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        context = copy_context() if context is None else context
        handle = asyncio.Handle(callback, args, self, context)
        if not self._is_closed:
            self._ready.append((handle, partial(callback, *args), context))
        return handle

    def call_soon_threadsafe(  # type: ignore[override]
        self, callback: Callable[..., Any], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        handle = self.call_soon(callback, *args, context=context)
        self._owner.on_callback()
        return handle

    def call_later(  # type: ignore[override]
        self, delay: float, callback: Callable[..., Any], *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        when, context = self.now + delay, copy_context() if context is None else context
        handle = asyncio.TimerHandle(when, callback, args, self, context)

        def fire(timer: asyncio.Future[Any] | None = None) -> None:
            self._timers.pop(id(handle), None)
            if not handle.cancelled():
                self.now = max(self.now, when)
                self._ready.appendleft((handle, partial(callback, *args), context))

        if delay <= 0:
            self.call_soon(fire)
        elif delay < NEVER_SECONDS and not self._is_closed:
            self._timers[id(handle)] = self._owner.start_timer(delay)
            self._timers[id(handle)].add_done_callback(fire)
        return handle

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., Any], *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        return self.call_later(round(when - self.now, 6), callback, *args, context=context)

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        if (timer := self._timers.pop(id(handle), None)) is not None:
            timer.cancel()

    def time(self) -> float:
        return self.now

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(  # type: ignore[override]
        self, coro: Coroutine[Any, Any, Any], *, name: Any = None, context: Any = None, **_: Any
    ) -> Task:
        if not self._made_ahead:
            self._made_ahead = {one: self._task(one) for one in self._given_to_as_completed()}
        return self._made_ahead.pop(coro, None) or self._task(coro, name, context)

    def _task(self, coroutine: Any, name: Any = None, context: Context | None = None) -> Task:
        context = copy_context() if context is None else context
        task = Task(next(self._numbers), coroutine, context, loop=self, name=name)
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop)
        self._owner.on_task(task)
        return task

    def _given_to_as_completed(self) -> list[Any]:
        """It starts coroutines in the order of their addresses, which no replay could repeat."""
        frame: FrameType | None = sys._getframe(2)
        while frame is not None and frame.f_globals.get("__name__") == "asyncio.tasks":
            if frame.f_code.co_name == "as_completed":
                if not isinstance(given := frame.f_locals["fs"], list | tuple):
                    self._owner.refuse("In run(), give asyncio.as_completed a list.")
                return [one for one in dict.fromkeys(given) if asyncio.iscoroutine(one)]
            frame = frame.f_back
        return []

    def run_in_executor(  # type: ignore[override]
        self, executor: Any, func: Callable[..., Any], *args: Any
    ) -> asyncio.Future[Any]:
        """On the run's own thread and in turn, so that the order is the same on a replay."""
        future = self.create_future()

        def call() -> None:
            before = vars(SyncToAsync.threadlocal).copy()
            try:
                if not future.cancelled():
                    future.set_result(func(*args))
            except BaseException as error:
                fail(future, error)
            finally:
                vars(SyncToAsync.threadlocal).clear()
                vars(SyncToAsync.threadlocal).update(before)

        self._calls.append(call)
        return future

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if not self._is_closed and not isinstance(error, ReplayError):
            logger.warning("In an async run: %s", context["message"], exc_info=error)

    def get_exception_handler(self) -> None:
        return None

    def get_task_factory(self) -> None:
        return None

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return self._is_running

    def is_closed(self) -> bool:
        return self._is_closed

    def _refuse_io(self, *_: Any, **__: Any) -> NoReturn:
        self._owner.refuse(
            "run() used the network or a process outside any step, which every replay would "
            "repeat. Move that into step.do, then retry the run."
        )


for _name in vars(asyncio.AbstractEventLoop).keys() - vars(RunLoop).keys():
    if _name.startswith(IO_METHODS):
        setattr(RunLoop, _name, RunLoop._refuse_io)


def fail(future: asyncio.Future[Any], error: BaseException) -> None:
    """asyncio cannot pass on a StopIteration."""
    is_stop = isinstance(error, StopIteration)
    future.set_exception(RuntimeError(f"It raised {error!r}.") if is_stop else error)
