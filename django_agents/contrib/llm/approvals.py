"""Asks people whether a model may call a tool."""

import asyncio
import copy
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from asgiref.sync import sync_to_async

from django_agents.core.errors import (
    ApprovalCancelled,
    InvalidArgument,
    InvalidType,
    WorkflowRejectedError,
    WorkflowTimeoutError,
)
from django_agents.core.names import quoted, suggest, type_name
from django_agents.workflows.async_step import AsyncStep
from django_agents.workflows.step import Step

# An event that withdraws each request, whatever else does. A chat sets it for its run.
cancel_on: ContextVar[str | None] = ContextVar("django_agents.cancel_on", default=None)


@dataclass(frozen=True)
class ToolCall:
    """A call that needs approval.

    Attributes:
        agent: The name of the LLM agent.
        tool: The name of the tool.
        arguments: What the model has given it, as plain JSON.
        context: What the application gave the run: `deps` in pydantic-ai, and `context` in the
            OpenAI Agents SDK.
    """

    agent: str
    tool: str
    arguments: dict[str, Any]
    context: Any


Terms: TypeAlias = Mapping[str, Any]
Approval: TypeAlias = Terms | Callable[[ToolCall], Terms | Awaitable[Terms]] | None


class Answer(NamedTuple):
    denial: str | None = None  # What the model is told in place of the tool's result.
    arguments: dict[str, Any] | None = None  # Set if the approver's form has replaced some.
    reason: str = ""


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


async def ask_about(step: AsyncStep, calls: Sequence[ToolCall], approval: Approval) -> list[Answer]:
    """All the requests are pending at once."""
    terms = [await _terms_for(call, approval) for call in calls]
    tasks = [asyncio.create_task(_ask(step, *pair)) for pair in zip(calls, terms, strict=True)]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def _terms_for(call: ToolCall, approval: Approval) -> Terms:
    given: Any = approval or {}
    if callable(approval):
        given = await sync_to_async(approval)(call) if _is_plain(approval) else approval(call)
        given = _check_terms(await given if inspect.isawaitable(given) else given)
    terms = {"title": f"{call.agent}: {call.tool}", "details": call.arguments, **given}
    if terms.get("form"):
        fields = getattr(terms["form"], "base_fields", ())
        holders = _holders(call.arguments)
        asked = {name: holders[name][name] for name in fields if name in holders}
        terms["initial"] = asked | dict(terms.get("initial") or {}) or None
    if (event := cancel_on.get()) is not None:
        others = terms.get("cancel_on") or []
        terms["cancel_on"] = [event, *([others] if isinstance(others, str) else others)]
    return terms


def _is_plain(function: Callable[..., Any]) -> bool:
    return not any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


async def _ask(step: AsyncStep, call: ToolCall, terms: Terms) -> Answer:
    try:
        decision = await step.wait_for_approval(f"{call.agent}: approve {call.tool}", **terms)
    except WorkflowRejectedError as rejection:
        return Answer(_denial("This call was rejected", rejection.reason))
    except WorkflowTimeoutError:
        return Answer(_denial("Nobody approved this call in time"))
    except ApprovalCancelled:
        return Answer(_denial("The request to approve this call was withdrawn"))
    if decision.outcome != "approved":
        label = terms["outcomes"][decision.outcome]
        return Answer(_denial(f'The approver chose "{label}"', decision.reason))
    entered = decision.metadata if terms.get("form") else {}
    arguments = copy.deepcopy(call.arguments)
    for name, holder in _holders(arguments).items():
        if entered.get(name) not in (None, ""):  # What is left blank stays as the model gave it.
            holder[name] = entered[name]
    return Answer(None, None if arguments == call.arguments else arguments, decision.reason)


def _holders(arguments: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """For each name that a form can set, the dict that has it: a tool may take an object."""
    objects = [one for one in reversed(arguments.values()) if isinstance(one, dict)]
    return {name: holder for holder in (*objects, arguments) for name in holder}


def _denial(what: str, reason: str = "") -> str:
    return f"{what}, so the tool did not run." + (f" The reason: {reason}" if reason else "")
