"""The `step` that `Workflow.run` is given. Everything on it is recorded, and never repeats."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar, TypeVarTuple, overload

from django.db.models import Model
from django.forms import BaseForm

from django_agents.core.durations import Duration, to_timedelta
from django_agents.core.errors import InvalidType
from django_agents.core.names import check_name, shown, type_name
from django_agents.core.options import INHERIT, Timeout, check_count, listed
from django_agents.core.retry import Retry
from django_agents.execution import state
from django_agents.workflows import effects, waits
from django_agents.workflows.approvals import wait as approvals
from django_agents.workflows.approvals.request import Request
from django_agents.workflows.approvals.terms import Approvers, Decision, Escalation
from django_agents.workflows.attempts import Policy, check_function, perform
from django_agents.workflows.map import perform_map
from django_agents.workflows.replay import MOST_STEPS, Replay
from django_agents.workflows.waits import Event, Limit

if TYPE_CHECKING:
    from django_agents.workflows.workflow import Workflow

Args = TypeVarTuple("Args")
Item = TypeVar("Item")
T = TypeVar("T")


class Step:
    """Steps are matched with their records by name, and by how often that name has come up."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay

    @overload
    def do(
        self,
        name: str,
        fn: Callable[[*Args], Awaitable[T]],
        *args: *Args,
        retry: Retry | None = None,
        timeout: Timeout = INHERIT,
        undo: Callable[[T], object] | None = None,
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
    ) -> T: ...

    def do(  # type: ignore[misc]
        self,
        name: str,
        fn: Callable[..., Any],
        *args: Any,
        retry: Retry | None = None,
        timeout: Timeout = INHERIT,
        undo: Callable[[Any], object] | None = None,
    ) -> Any:
        """Call `fn(*args)` at least once, and return its result. Raises `StepError`."""
        replay = self._replay
        check_function(fn, "fn")
        policy = Policy.check(replay, retry, timeout, undo)
        return perform(replay, replay.reach(name, "do"), policy, fn, *args)

    def atomic(
        self,
        name: str,
        fn: Callable[[*Args], T],
        *args: *Args,
        retry: Retry | None = None,
        timeout: Timeout = INHERIT,
        undo: Callable[[T], object] | None = None,
    ) -> T:
        """Like `do`, but the ORM writes of `fn` commit with the record: exactly once."""
        replay = self._replay
        if inspect.iscoroutinefunction(check_function(fn, "fn")):
            raise InvalidType("step.atomic needs a plain `def`. Use step.do for an `async def`.")
        policy = Policy.check(replay, retry, timeout, undo, is_atomic=True)
        result: T = perform(replay, replay.reach(name, "atomic"), policy, fn, *args)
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
    ) -> list[T]: ...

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
    ) -> list[Any]:
        """Call `fn` for each item, side by side, and return the results in order."""
        replay = self._replay
        check_function(fn, "fn")
        check_count(concurrency, "concurrency", most=1000)
        if isinstance(items, set | frozenset | str) or not isinstance(items, Iterable):
            raise InvalidType(
                f"items must be a list, in the same order on every replay, not {type_name(items)}."
            )
        policy = Policy.check(replay, retry, timeout, undo)
        advice = "Each is one of the run's steps: use child workflows, or a fiber."
        known = listed(items, MOST_STEPS, "items", advice)
        return perform_map(replay, replay.reach(name, "map"), policy, fn, known, concurrency)

    def sleep(self, name: str, duration: Duration) -> None:
        """Wait for this long."""
        record = self._replay.reach(name, "sleep")
        length = None if record.status else to_timedelta(duration, "duration")
        waits.wait(self._replay, [waits.Sleep(record, length)])

    def sleep_until(self, name: str, when: datetime) -> None:
        """Wait until this time. A naive one is in `TIME_ZONE`."""
        end = waits.check_limit(when, "when") if isinstance(when, datetime | str) else None
        if not isinstance(end, datetime):
            raise InvalidType(
                f"when must be a datetime, not {shown(when)}. For a duration, use sleep."
            )
        waits.wait(self._replay, [waits.Sleep(self._replay.reach(name, "sleep"), end)])

    def wait_for_event(
        self, name: str, type: str | Sequence[str], *, timeout: Limit = None
    ) -> Event:
        """Take the oldest unread event of this type, or wait for one."""
        types = waits.check_types(type, "type")
        wait = waits.EventWait(self._replay.reach(name, "wait_for_event"), types, timeout)
        payload = wait.result(self._replay)
        return Event(wait.record.facts["type"], payload)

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
        timeout: Limit = None,
        escalate: Sequence[Escalation] = (),
        cancel_on: str | Sequence[str] | None = None,
    ) -> Decision:
        """Ask people, and wait for their decision.

        Raises `WorkflowRejectedError`, `WorkflowTimeoutError` or `ApprovalCancelled`.
        """
        request = Request(
            title, details, subject, approvers, quorum, form, initial, timeout, escalate, cancel_on
        )
        return approvals.wait_for_decision(self._replay, name, request)

    def start_workflow(self, name: str, workflow: "type[Workflow]", payload: Any = None) -> str:
        """Start a child run, for the same agent, and return its `workflow_id`."""
        return effects.start_child(self._replay, name, workflow, payload)

    def wait_for_workflow(self, name: str, child: str, *, timeout: Limit = None) -> Any:
        """Return the child's result. Raises `StepError` if it ends without one."""
        child = check_name(child, "child")
        record = self._replay.reach(name, "wait_for_workflow")
        return waits.ChildWait(record, child, timeout).result(self._replay)

    def report_complete(self, result: Any = None) -> None:
        """Call the agent's `on_workflow_complete` now, instead of at the end."""
        effects.report_complete(self._replay, result)

    def report_error(self, error: BaseException | str) -> None:
        """Call the agent's `on_workflow_error`. The run goes on."""
        effects.report_error(self._replay, error)

    def send_event(self, event: Any) -> None:
        """Send plain JSON to the agent's `on_workflow_event` and to its clients."""
        effects.send_event(self._replay, event)

    def update_agent_state(self, value: Any) -> None:
        """Replace the agent's state, exactly once."""
        effects.change_agent_state(self._replay, "update_agent_state", state.replacing(value))

    def merge_agent_state(self, entries: Mapping[str, Any]) -> None:
        """Merge top-level keys into the agent's state, exactly once."""
        effects.change_agent_state(self._replay, "merge_agent_state", state.merging(entries))

    def reset_agent_state(self) -> None:
        """Put the agent's `initial_state` back, exactly once."""
        effects.change_agent_state(self._replay, "reset_agent_state", state.resetting)
