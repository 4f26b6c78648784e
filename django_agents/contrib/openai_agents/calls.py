"""The calls to tools in one run of the SDK, and the answers to those that need approval."""

import json
from collections.abc import Iterable
from typing import Any

from django_agents.contrib.llm import approvals
from django_agents.contrib.llm.arguments import with_defaults
from django_agents.contrib.llm.calls import CallId
from django_agents.core.names import digest
from django_agents.workflows.async_step import current_step


class ToolCalls:
    def __init__(self, approval: approvals.Approval) -> None:
        self.answers: dict[CallId, approvals.Answer] = {}
        self._approval = approval
        self._responses: dict[str, str] = {}

    def note(self, items: Iterable[Any], response: str) -> None:
        for item in items:
            if getattr(item, "type", None) == "function_call":
                self._responses[_key(item.call_id, item.arguments)] = response

    def id_of(self, call_id: str | None, arguments: str | None) -> CallId:
        key = _key(call_id, arguments)
        return CallId(self._responses.get(key, key), key)

    async def ask_about(self, requests: list[approvals.Request]) -> list[approvals.Answer]:
        answers = await approvals.ask_about(current_step(), requests, self._approval)
        self.answers.update(zip([one.id for one in requests], answers, strict=True))
        return answers


def _key(call_id: str | None, arguments: str | None) -> str:
    """Agents that are streamed as tools share this run, and their ids may be alike."""
    return digest(call_id or "", arguments or "{}")


def request_for(
    id: CallId, agent: str, tool: str, arguments: str | None, schema: dict[str, Any], context: Any
) -> approvals.Request:
    sent = parse(arguments)
    call = approvals.ToolCall(agent, tool, with_defaults(sent, schema), context)
    return approvals.Request(id, call, sent, schema)


def parse(arguments: str | None) -> dict[str, Any]:
    try:
        parsed = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        parsed = None
    return parsed if isinstance(parsed, dict) else {"arguments": arguments}
