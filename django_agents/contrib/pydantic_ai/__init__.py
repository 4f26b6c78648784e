"""Durable agents of pydantic-ai. It needs the extra `pydantic-ai`."""

from django_agents.contrib.llm.approvals import ToolCall
from django_agents.core.extras import importing

with importing("pydantic-ai-slim", extra="pydantic-ai"):
    from django_agents.contrib.pydantic_ai.chat import ChatAgent
    from django_agents.contrib.pydantic_ai.durability import DjangoDurability

__all__ = ["ChatAgent", "DjangoDurability", "ToolCall"]
