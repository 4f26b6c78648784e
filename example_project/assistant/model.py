"""The model that the settings name. Only workers import this, since `openai` takes a second."""

from functools import cache

from django.conf import settings
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openai import OpenAIProvider

from django_agents.contrib.llm.client import CompatibleClient


def from_settings() -> OpenAIChatModel:
    client = client_for(settings.OPENAI_BASE_URL, settings.OPENAI_API_KEY)
    return OpenAIChatModel(
        settings.OPENAI_MODEL,
        provider=OpenAIProvider(openai_client=client),
        # Or a stream that just stops would pass for a whole answer.
        profile=OpenAIModelProfile(openai_chat_streaming_requires_finish_reason=True),
    )


@cache
def client_for(url: str, key: str) -> CompatibleClient:
    # Local servers need no key; the client does.
    return CompatibleClient(base_url=url, api_key=key or "none")
