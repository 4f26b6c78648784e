"""The `step` that an `async def run` is given."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Literal,
    NoReturn,
    ParamSpec,
    TypeAlias,
    TypeVar,
    cast,
    overload,
)

from django_agents.core import values
from django_agents.core.errors import AgentsError, ReplayError
from django_agents.core.limits import Limit
from django_agents.core.names import check_name
from django_agents.core.options import INHERIT, Timeout
from django_agents.core.retry import Retry
from django_agents.workflows.async_groups import await_group
from django_agents.workflows.async_run import AsyncRun
from django_agents.workflows.awaited import Action
from django_agents.workflows.branch import Branch
from django_agents.workflows.expected import Raises
from django_agents.workflows.groups import Group
from django_agents.workflows.step import Args, Item, Key, Step

P = ParamSpec("P")
T = TypeVar("T")

Later: TypeAlias = Coroutine[Any, Any, T]
Branches: TypeAlias = Mapping[Key, Callable[["AsyncStep"], Awaitable[Any]]]

_current: ContextVar["AsyncStep | None"] = ContextVar("django_agents.step", default=None)


def _awaited(
    method: Callable[Concatenate[Step, P], T],
) -> Callable[Concatenate["AsyncStep", P], Later[T]]:
    """The very same method, which returns what `_take` does: here, a coroutine."""
    return cast(Any, method)  # type: ignore[no-any-return]


class Answer:
    """It is right without `await` too, where a coroutine would always be true."""

    def __init__(self, value: bool) -> None:
        self._value = value

    def __bool__(self) -> bool:
        return self._value

    def __await__(self) -> Generator[Any, None, bool]:
        yield from ()
        return self._value


class AsyncStep:
    """The methods of `Step`, to be awaited.

    A step is matched with its record when it is called, and begins when it is awaited or given to
    a task. Cancelling that task withdraws it.
    """

    def __init__(self, run: AsyncRun, branch: Branch) -> None:
        self._run = run
        self._branch = branch
        self._loaded = run.loaded

    if TYPE_CHECKING:  # The types that `_awaited` cannot carry over.

        @overload
        async def do(
            self,
            name: str,
            fn: Callable[[*Args], Awaitable[T]],
            *args: *Args,
            retry: Retry | None = None,
            timeout: Timeout = INHERIT,
            undo: Callable[[T], object] | None = None,
            raises: Raises = (),
            limit: Limit | None = None,
        ) -> T: ...

        @overload
        async def do(
            self,
            name: str,
            fn: Callable[[*Args], T],
            *args: *Args,
            retry: Retry | None = None,
            timeout: Timeout = INHERIT,
            undo: Callable[[T], object] | None = None,
            raises: Raises = (),
            limit: Limit | None = None,
        ) -> T: ...

        async def do(self, *args: Any, **options: Any) -> Any: ...  # type: ignore[misc]

        async def atomic(
            self,
            name: str,
            fn: Callable[[*Args], T],
            *args: *Args,
            retry: Retry | None = None,
            timeout: Timeout = INHERIT,
            undo: Callable[[T], object] | None = None,
            raises: Raises = (),
            limit: Limit | None = None,
        ) -> T: ...

        @overload
        async def map(
            self,
            name: str,
            fn: Callable[[Item], Awaitable[T]],
            items: Iterable[Item],
            *,
            concurrency: int = 8,
            retry: Retry | None = None,
            timeout: Timeout = INHERIT,
            undo: Callable[[T], object] | None = None,
            raises: Raises = (),
            limit: Limit | None = None,
            return_exceptions: Literal[False] = False,
        ) -> list[T]: ...

        @overload
        async def map(
            self,
            name: str,
            fn: Callable[[Item], T],
            items: Iterable[Item],
            *,
            concurrency: int = 8,
            retry: Retry | None = None,
            timeout: Timeout = INHERIT,
            undo: Callable[[T], object] | None = None,
            raises: Raises = (),
            limit: Limit | None = None,
            return_exceptions: Literal[False] = False,
        ) -> list[T]: ...

        @overload
        async def map(
            self,
            name: str,
            fn: Callable[[Item], Awaitable[T]],
            items: Iterable[Item],
            *,
            concurrency: int = 8,
            retry: Retry | None = None,
            timeout: Timeout = INHERIT,
            undo: Callable[[T], object] | None = None,
            raises: Raises = (),
            limit: Limit | None = None,
            return_exceptions: bool,
        ) -> list[T | Exception]: ...

        @overload
        async def map(
            self,
            name: str,
            fn: Callable[[Item], T],
            items: Iterable[Item],
            *,
            concurrency: int = 8,
            retry: Retry | None = None,
            timeout: Timeout = INHERIT,
            undo: Callable[[T], object] | None = None,
            raises: Raises = (),
            limit: Limit | None = None,
            return_exceptions: bool,
        ) -> list[T | Exception]: ...

        async def map(self, *args: Any, **options: Any) -> Any: ...

        async def gather(
            self, name: str, branches: Branches[Key], *, return_exceptions: bool = False
        ) -> dict[Key, Any]: ...

        async def race(self, name: str, branches: Branches[Key]) -> tuple[Key, Any]: ...

    else:
        do, atomic, map, gather, race = Step.do, Step.atomic, Step.map, Step.gather, Step.race

    sleep = _awaited(Step.sleep)
    sleep_until = _awaited(Step.sleep_until)
    wait_for_event = _awaited(Step.wait_for_event)
    wait_for_approval = _awaited(Step.wait_for_approval)
    start_workflow = _awaited(Step.start_workflow)
    wait_for_workflow = _awaited(Step.wait_for_workflow)
    report_complete = _awaited(Step.report_complete)
    report_error = _awaited(Step.report_error)
    send_event = _awaited(Step.send_event)
    update_agent_state = _awaited(Step.update_agent_state)
    merge_agent_state = _awaited(Step.merge_agent_state)
    reset_agent_state = _awaited(Step.reset_agent_state)
    _change_state = Step._change_state

    def patch(self, name: str) -> Answer:
        """False where the run retraces what it did before this call existed, and true from then."""
        name = check_name(name, "A patch's name")
        self._run.check_on_loop(name)
        try:
            return Answer(self._branch.patch(name, lambda: self._run.now))
        except ReplayError as error:
            self._run.refuse(str(error))

    def continue_as_new(self, payload: Any = None) -> Later[NoReturn]:
        """Start this run afresh with `payload`, under the same `workflow_id`."""
        encoded, name = values.encode(payload, "payload"), "continue_as_new()"
        self._run.check_on_loop(name)
        return self._run.unawaited.coroutine(name, "", partial(self._run.continue_as_new, encoded))

    async def _give_to(self, code: Callable[["AsyncStep"], Any]) -> Any:
        """Call `run` or a branch, in the task that is made for it."""
        _current.set(self)
        value = code(self)
        return await value if inspect.isawaitable(value) else value

    def _retrace(self, name: str, kind: str) -> None:
        """Even a recorded result has to wait for its turn."""

    def _take(
        self, name: str, kind: str, action: Action, function: Callable[..., Any] | None = None
    ) -> Later[Any]:
        name = check_name(name, "A step's name")
        step = self._branch, self._run.reach(self._branch, name, kind), action, function
        return self._run.unawaited.coroutine(name, kind, partial(self._run.submit, *step))

    def _branch_out(self, name: str, group: Group) -> Later[Any]:
        run, name = self._run, check_name(name, "A step's name")
        record = run.reach(self._branch, name, group.kind)

        async def call(label: str) -> Any:
            return await AsyncStep(run, self._branch.child(record, label))._give_to(
                group.functions[label]
            )

        start = partial(await_group, run, self._branch, record, group, call)
        return run.unawaited.coroutine(name, group.kind, start)


def step_at_hand() -> AsyncStep | None:
    """None but on a run's own loop. A step's function inherits the variable, and runs elsewhere."""
    step = _current.get()
    return step if step and step._run.loop is asyncio._get_running_loop() else None


def current_step() -> AsyncStep:
    """The `step` of the async `run`, or of the branch, that this code is part of."""
    if (step := step_at_hand()) is None:
        raise AgentsError(
            "current_step() works only in an `async def run` and what it awaits, and not inside a "
            "step. A model's tool is a step, unless it is declared with durable=False."
        )
    return step
