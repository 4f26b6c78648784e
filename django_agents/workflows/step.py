"""The `step` that `Workflow.run` is given. Everything on it is recorded, and never repeats."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeVar, TypeVarTuple, cast, overload

from asgiref.sync import iscoroutinefunction
from django.db.models import Model
from django.forms import BaseForm

from django_agents.core import values
from django_agents.core.durations import Duration, to_timedelta
from django_agents.core.errors import InvalidType, ReplayError
from django_agents.core.limits import Limit
from django_agents.core.names import check_name, shown, type_name
from django_agents.core.options import (
    INHERIT,
    Timeout,
    check_count,
    check_flag,
    check_time,
    listed,
)
from django_agents.core.retry import Retry
from django_agents.database.clock import clock
from django_agents.execution import state
from django_agents.workflows import effects, waits
from django_agents.workflows.approvals import wait as approvals
from django_agents.workflows.approvals.request import Request
from django_agents.workflows.approvals.terms import Approvers, Decision, Escalation
from django_agents.workflows.attempts import Policy, check_function, perform
from django_agents.workflows.expected import Raises
from django_agents.workflows.generics import Payload
from django_agents.workflows.groups import Group
from django_agents.workflows.history import MOST_STEPS
from django_agents.workflows.map import perform_map
from django_agents.workflows.models import StepRecord
from django_agents.workflows.plain_groups import perform_group
from django_agents.workflows.replay import Replay
from django_agents.workflows.unwinding import Continue
from django_agents.workflows.waits import Event, Until

if TYPE_CHECKING:
    from django_agents.workflows.workflow import Workflow

Args = TypeVarTuple("Args")
Item = TypeVar("Item")
Key = TypeVar("Key")
T = TypeVar("T")


class Step:
    """Steps are matched with their records by name, and by how often that name has come up."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._loaded = replay.loaded
        self._retrace = replay.retrace
        self._result_of = replay.result_of

    @overload
    def do(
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
    def do(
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

    def do(  # type: ignore[misc]
        self,
        name: str,
        fn: Callable[..., Any],
        *args: Any,
        retry: Retry | None = None,
        timeout: Timeout = INHERIT,
        undo: Callable[[Any], object] | None = None,
        raises: Raises = (),
        limit: Limit | None = None,
    ) -> Any:
        """Call `fn(*args)` at least once, and return its result.

        Raises `StepError`, or at once and as itself, an error that `raises` names.
        """
        if undo is None and (record := self._retrace(name, "do")):
            return self._result_of(record)
        check_function(fn, "fn")
        policy = Policy.check(self._loaded, retry, timeout, undo, raises, limit)
        return self._take(name, "do", lambda r, record: perform(r, record, policy, fn, *args), fn)

    def atomic(
        self,
        name: str,
        fn: Callable[[*Args], T],
        *args: *Args,
        retry: Retry | None = None,
        timeout: Timeout = INHERIT,
        undo: Callable[[T], object] | None = None,
        raises: Raises = (),
        limit: Limit | None = None,
    ) -> T:
        """Like `do`, but the ORM writes of `fn` commit with the record: exactly once."""
        if undo is None and (record := self._retrace(name, "atomic")):
            return cast(T, self._result_of(record))
        if iscoroutinefunction(check_function(fn, "fn")):
            raise InvalidType("step.atomic needs a plain `def`. Use step.do for an `async def`.")
        policy = Policy.check(self._loaded, retry, timeout, undo, raises, limit, is_atomic=True)
        result: T = self._take(
            name, "atomic", lambda r, rec: perform(r, rec, policy, fn, *args), fn
        )
        return result

    @overload
    def map(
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
    def map(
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
    def map(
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
    def map(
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

    def map(
        self,
        name: str,
        fn: Callable[[Any], Any],
        items: Iterable[Any],
        *,
        concurrency: int = 8,
        retry: Retry | None = None,
        timeout: Timeout = INHERIT,
        undo: Callable[[Any], object] | None = None,
        raises: Raises = (),
        limit: Limit | None = None,
        return_exceptions: bool = False,
    ) -> Any:
        """Call `fn` for each item, side by side, and return the results in order.

        With `return_exceptions`, an item that fails stops no other, and its result is its error.
        """
        check_function(fn, "fn")
        check_count(concurrency, "concurrency", most=1000)
        check_flag(return_exceptions, "return_exceptions")
        if isinstance(items, set | frozenset | str) or not isinstance(items, Iterable):
            raise InvalidType(
                f"items must be a list, in the same order on every replay, not {type_name(items)}."
            )
        policy = Policy.check(self._loaded, retry, timeout, undo, raises, limit)
        self._loaded.is_newer |= return_exceptions
        advice = "Each is one of the run's steps: use child workflows, or a fiber."
        known = listed(items, MOST_STEPS, "items", advice)
        arguments = policy, fn, known, concurrency, return_exceptions
        return self._take(name, "map", lambda r, record: perform_map(r, record, *arguments), fn)

    def gather(
        self,
        name: str,
        branches: Mapping[Key, Callable[["Step"], Any]],
        *,
        return_exceptions: bool = False,
    ) -> dict[Key, Any]:
        """Run the branches side by side, and return their results under their keys.

        The first to fail stops the others, and its error is raised. With `return_exceptions`, all
        run to their end, and an error is the result of its branch.
        """
        group = Group.check("gather", branches, return_exceptions)
        results: dict[Key, Any] = self._branch_out(name, group)
        return results

    def race(self, name: str, branches: Mapping[Key, Callable[["Step"], Any]]) -> tuple[Key, Any]:
        """Return the key and result of the first branch to end, or raise its error.

        The others are stopped, and their waits withdrawn.
        """
        winner: tuple[Key, Any] = self._branch_out(name, Group.check("race", branches))
        return winner

    def sleep(self, name: str, duration: Duration) -> None:
        """Wait for this long."""

        def sleep(replay: Replay, record: StepRecord) -> None:
            length = None if record.status else to_timedelta(duration, "duration")
            waits.wait(replay, [waits.Sleep(record, length)])

        return None if self._retrace(name, "sleep") else self._take(name, "sleep", sleep)

    def sleep_until(self, name: str, when: datetime) -> None:
        """Wait until this time. A naive one is in `TIME_ZONE`."""
        end = check_time(when, "when") if isinstance(when, datetime | str) else None
        if not isinstance(end, datetime):
            raise InvalidType(
                f"when must be a datetime, not {shown(when)}. For a duration, use sleep."
            )
        return self._take(name, "sleep", lambda r, rec: waits.wait(r, [waits.Sleep(rec, end)]))

    def wait_for_event(
        self, name: str, type: str | Sequence[str], *, timeout: Until = None
    ) -> Event:
        """Take the oldest unread event of this type, or wait for one."""
        if known := self._retrace(name, "wait_for_event"):
            return Event(known.event_type, self._result_of(known))
        types = waits.check_types(type, "type")

        def wait(replay: Replay, record: StepRecord) -> Event:
            waiting = waits.EventWait(record, types, timeout)
            payload = waiting.result(replay)
            return Event(waiting.record.event_type, payload)

        return self._take(name, "wait_for_event", wait)

    def wait_for_approval(
        self,
        name: str = "wait-for-approval",
        *,
        title: str = "",
        details: Any = None,
        subject: Model | None = None,
        approvers: Approvers | None = None,
        quorum: int = 1,
        form: type[BaseForm] | None = None,
        initial: Mapping[str, Any] | None = None,
        timeout: Until = None,
        escalate: Sequence[Escalation] = (),
        cancel_on: str | Sequence[str] | None = None,
        outcomes: Mapping[str, Any] | None = None,
        requested_by: Any = None,
    ) -> Decision:
        """Ask people, and wait for their decision.

        Raises `WorkflowRejectedError`, `WorkflowTimeoutError` or `ApprovalCancelled`.
        """
        request = Request(
            title,
            details,
            subject,
            approvers,
            quorum,
            form,
            initial,
            timeout,
            escalate,
            cancel_on,
            outcomes,
            requested_by,
        )
        self._loaded.is_newer |= outcomes is not None or requested_by is not None
        wait = partial(approvals.wait_for_decision, request=request)
        return self._take(name, "wait_for_approval", wait)

    def start_workflow(
        self,
        name: str,
        workflow: "type[Workflow[Payload]]",
        payload: Payload = None,  # type: ignore[assignment]
    ) -> str:
        """Start a child run, for the same agent, and return its `workflow_id`."""
        if record := self._retrace(name, "start_workflow"):
            return record.child_id
        start = partial(effects.start_child, cls=workflow, payload=payload)
        return self._take(name, "start_workflow", start)

    def wait_for_workflow(self, name: str, child: str, *, timeout: Until = None) -> Any:
        """Return the child's result. Raises `StepError` if it ends without one."""
        if record := self._retrace(name, "wait_for_workflow"):
            return self._result_of(record)
        child = check_name(child, "child")
        return self._take(
            name, "wait_for_workflow", lambda r, rec: waits.ChildWait(rec, child, timeout).result(r)
        )

    def patch(self, name: str) -> bool:
        """False where the run retraces what it did before this call existed, and true from then."""
        name = check_name(name, "A patch's name")
        self._replay.check_position(name)
        self._loaded.is_newer = True
        try:
            return self._replay.branch.patch(name, clock.now)
        except ReplayError as error:
            self._replay.refuse(str(error))

    def continue_as_new(self, payload: Any = None) -> NoReturn:
        """Start this run afresh with `payload`, under the same `workflow_id`."""
        encoded = values.encode(payload, "payload")
        self._replay.check_position("continue_as_new()")
        self._replay.has_continued = self._loaded.is_newer = True
        raise Continue(encoded)

    def report_complete(self, result: Any = None) -> None:
        """Call the agent's `on_workflow_complete` now, instead of at the end."""
        report = partial(effects.report_complete, encoded=values.encode(result, "result"))
        return self._take("report_complete()", "report_complete", report)

    def report_error(self, error: BaseException | str) -> None:
        """Call the agent's `on_workflow_error`. The run goes on."""
        report = partial(effects.report_error, text=effects.error_text(error))
        return self._take("report_error()", "report_error", report)

    def send_event(self, event: Any) -> None:
        """Send plain JSON to the agent's `on_workflow_event` and to its clients."""
        if self._retrace("send_event()", "send_event"):
            return None
        send = partial(effects.send_event, plain=effects.plain_event(event))
        return self._take("send_event()", "send_event", send)

    def update_agent_state(self, value: Any) -> None:
        """Replace the agent's state, exactly once."""
        return self._change_state("update_agent_state", state.replacing(value))

    def merge_agent_state(self, entries: Mapping[str, Any]) -> None:
        """Merge top-level keys into the agent's state, exactly once."""
        return self._change_state("merge_agent_state", state.merging(entries))

    def reset_agent_state(self) -> None:
        """Put the agent's `initial_state` back, exactly once."""
        return self._change_state("reset_agent_state", state.resetting)

    def _change_state(self, kind: str, how: state.Change) -> None:
        if self._retrace(f"{kind}()", kind):
            return None
        return self._take(f"{kind}()", kind, partial(effects.change_agent_state, how=how), how)

    # `AsyncStep` has its own of these, and so its steps return coroutines.

    def _take(
        self,
        name: str,
        kind: str,
        action: Callable[[Replay, StepRecord], T],
        function: Callable[..., Any] | None = None,
    ) -> T:
        """`function` is what the step's attempts call, if it makes any."""
        return action(self._replay, self._replay.reach(name, kind))

    def _branch_out(self, name: str, group: Group) -> Any:
        self._loaded.is_newer = True
        return perform_group(self._replay, self._replay.reach(name, group.kind), group, Step)
