"""The model that the settings name. Only workers import this, since `openai` takes a second."""

from collections.abc import AsyncIterator
from functools import cache

from django.conf import settings
from openai import AsyncOpenAI
from openai.types.chat import ChatCompletionChunk
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIStreamedResponse
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openai import OpenAIProvider


def from_settings() -> OpenAIChatModel:
    client = client_for(settings.OPENAI_BASE_URL, settings.OPENAI_API_KEY)
    return CompatibleModel(
        settings.OPENAI_MODEL,
        provider=OpenAIProvider(openai_client=client),
        # Or a stream that just stops would pass for a whole answer.
        profile=OpenAIModelProfile(openai_chat_streaming_requires_finish_reason=True),
    )


@cache
def client_for(url: str, key: str) -> AsyncOpenAI:
    # Local servers need no key; the client does.
    return AsyncOpenAI(base_url=url, api_key=key or "none")


class CompatibleStream(OpenAIStreamedResponse):
    async def validate_chunks(self) -> AsyncIterator[ChatCompletionChunk]:
        """Ollama gives each tool call the index 0, which would merge them. Their ids differ."""
        numbers: dict[tuple[int, str | None], int] = {}
        latest_ids: dict[int, str | None] = {}
        async for chunk in super().validate_chunks():
            deltas = [choice.delta for choice in chunk.choices or () if choice.delta]
            for piece in (piece for delta in deltas for piece in delta.tool_calls or ()):
                id = latest_ids[piece.index] = piece.id or latest_ids.get(piece.index)
                piece.index = numbers.setdefault((piece.index, id), len(numbers))
            yield chunk


class CompatibleModel(OpenAIChatModel):
    @property
    def streamed_response_cls(self) -> type[OpenAIStreamedResponse]:
        return CompatibleStream
