"""Durable agents of the OpenAI Agents SDK. It needs the extra `openai-agents`."""

from django_agents.contrib.llm.approvals import ToolCall
from django_agents.core.extras import importing

with importing("openai-agents", extra="openai-agents"):
    from django_agents.contrib.openai_agents.running import run
    from django_agents.contrib.openai_agents.tools import options

__all__ = ["ToolCall", "options", "run"]
