"""Asks people whether a model may call a tool."""

import asyncio
import copy
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from asgiref.sync import sync_to_async

from django_agents.contrib.llm import arguments, stopping
from django_agents.contrib.llm.arguments import Arguments
from django_agents.contrib.llm.calls import CallId, calls_of, is_in_a_tool
from django_agents.contrib.llm.steps import tool_step
from django_agents.core.errors import (
    ApprovalCancelled,
    InvalidArgument,
    InvalidType,
    WorkflowRejectedError,
    WorkflowTimeoutError,
)
from django_agents.core.names import quoted, suggest, type_name
from django_agents.workflows import lineage
from django_agents.workflows.async_step import AsyncStep
from django_agents.workflows.models import StepRecord
from django_agents.workflows.step import Step

CHANGED = (
    "The tool has changed since this call was approved, and would get other arguments, so it did "
    "not run. Call it again to ask anew."
)


@dataclass(frozen=True)
class ToolCall:
    """A call that needs approval.

    Attributes:
        agent: The name of the LLM agent.
        tool: The name of the tool.
        arguments: What the model has given it, with the tool's defaults, as plain JSON.
        context: What the application gave the run: `deps` in pydantic-ai, and `context` in the
            OpenAI Agents SDK.
    """

    agent: str
    tool: str
    arguments: dict[str, Any]
    context: Any


Terms: TypeAlias = Mapping[str, Any]
Approval: TypeAlias = Terms | Callable[[ToolCall], Terms | Awaitable[Terms]] | None


class Request(NamedTuple):
    id: CallId
    call: ToolCall
    sent: Arguments  # As the model wrote them.
    schema: Arguments


class Answer(NamedTuple):
    denial: str | None = None  # What the model is told in place of the tool's result.
    arguments: Arguments | None = None  # Set if they are not those that the model sent.
    reason: str = ""
    scope: str = ""  # Of the tool's steps.
    expected: Arguments | None = None  # None if it is too late to refuse the call.

    def allows(self, validated: Arguments) -> bool:
        return self.expected is None or arguments.matches(self.expected, validated)


def check_approval(approval: Approval) -> Approval:
    return approval if approval is None or callable(approval) else _check_terms(approval)


def _check_terms(terms: object) -> Terms:
    if not isinstance(terms, Mapping):
        raise InvalidType(
            'approval must be a dict such as {"approvers": Approvers(...)}, or a function that '
            f"returns one, not {type_name(terms)}."
        )
    parameters = inspect.signature(Step.wait_for_approval).parameters.values()
    known = [one.name for one in parameters if one.kind is one.KEYWORD_ONLY]
    for name in terms.keys() - known:
        raise InvalidArgument(
            f"approval has the key {quoted(str(name))}, which step.wait_for_approval does not "
            f"take.{suggest(str(name), known)}"
        )
    return terms


def _step_name(agent: str, tool: str) -> str:
    return f"{agent}: approve {tool}"


def record_of(step: AsyncStep, agent: str, tool: str, id: CallId) -> StepRecord | None:
    """Once it has one, a call needs that approval, whatever the code or the data say by now."""
    return step._branch.recorded(_step_name(agent, tool), id.scope("approval"))


def _has_run(step: AsyncStep, call: ToolCall, scope: str) -> bool:
    record = step._branch.recorded(tool_step(call.agent, call.tool), scope)
    return record is not None and record.is_settled


async def ask_about(
    step: AsyncStep, requests: Sequence[Request], approval: Approval
) -> list[Answer]:
    """All the requests are pending at once."""
    if (switch := stopping.switch.get()) is not None and is_in_a_tool.get():
        with lineage.scoped(requests[0].id.scope("announcement")):
            if not await switch.announce_requests(len(requests)):
                return [Answer(stopping.MESSAGE)] * len(requests)
    requests = [_as_first_asked(step, one) for one in requests]
    terms = [await _terms_for(one.call, approval) for one in requests]
    tasks = [asyncio.create_task(_ask(step, *pair)) for pair in zip(requests, terms, strict=True)]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def _as_first_asked(step: AsyncStep, request: Request) -> Request:
    call = request.call
    if (record := record_of(step, call.agent, call.tool, request.id)) is None:
        return request
    return request._replace(call=replace(call, arguments=copy.deepcopy(record.facts["arguments"])))


async def _terms_for(call: ToolCall, approval: Approval) -> Terms:
    given: Any = approval or {}
    if callable(approval):
        given = await sync_to_async(approval)(call) if _is_plain(approval) else approval(call)
        given = _check_terms(await given if inspect.isawaitable(given) else given)
    terms = {"title": f"{call.agent}: {call.tool}", "details": call.arguments, **given}
    if terms.get("form"):
        fields = getattr(terms["form"], "base_fields", ())
        holders = arguments.holders(call.arguments)
        asked = {name: holders[name][name] for name in fields if name in holders}
        terms["initial"] = asked | dict(terms.get("initial") or {}) or None
    if stopping.switch.get() is not None:
        others = terms.get("cancel_on") or []
        terms["cancel_on"] = [stopping.EVENT, *([others] if isinstance(others, str) else others)]
    return terms


def _is_plain(function: Callable[..., Any]) -> bool:
    return not any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


async def _ask(step: AsyncStep, request: Request, terms: Terms) -> Answer:
    id, call = request.id, request.call
    has_begun = id in calls_of(step).begun  # Then the tool itself asks, and is called again.
    facts: dict[str, Any] = {
        "arguments": call.arguments,
        "has_form": bool(terms.get("form")),
        "tool_scope": id.scope("approved" if has_begun else ""),
    }
    if (record := record_of(step, call.agent, call.tool, id)) is not None:
        facts = {name: record.facts[name] for name in facts}
    elif not has_begun and _has_run(step, call, id.scope()):
        return Answer(scope=id.scope())  # It needed no approval then.
    try:
        with lineage.scoped(id.scope("approval"), **facts):
            decision = await step.wait_for_approval(_step_name(call.agent, call.tool), **terms)
    except WorkflowRejectedError as rejection:
        return Answer(_denial("This call was rejected", rejection.reason))
    except WorkflowTimeoutError:
        return Answer(_denial("Nobody approved this call in time"))
    except ApprovalCancelled:
        return Answer(_denial("The request to approve this call was withdrawn"))
    if decision.outcome != "approved":
        label = terms["outcomes"][decision.outcome]
        return Answer(_denial(f'The approver chose "{label}"', decision.reason))
    entered, scope = decision.metadata if facts["has_form"] else {}, facts["tool_scope"]
    given, expected = arguments.approved(
        request.sent, request.schema, call.arguments, entered or {}
    )
    # A tool with steps of its own is not refused halfway, nor after its end.
    is_decided = _has_run(step, call, scope) or any(
        one == scope and not name.endswith(tool_step(call.agent, call.tool))
        for name, one in list(step._branch.history.by_scope)
    )
    return Answer(
        arguments=None if given == request.sent else given,
        reason=decision.reason,
        scope=scope,
        expected=None if is_decided else expected,
    )


def _denial(what: str, reason: str = "") -> str:
    return f"{what}, so the tool did not run." + (f" The reason: {reason}" if reason else "")
