"""A client for servers that only resemble OpenAI's. It needs the package `openai`."""

from collections.abc import AsyncIterator
from typing import Any

from openai import AsyncOpenAI, AsyncStream

__all__ = ["CompatibleClient"]


class CompatibleClient(AsyncOpenAI):
    """Keeps apart streamed tool calls that all have the index 0, as Ollama's can."""

    async def post(self, *args: Any, **kwargs: Any) -> Any:
        response = await super().post(*args, **kwargs)
        if isinstance(response, AsyncStream):
            response._iterator = _numbered_by_id(response._iterator)
        return response


async def _numbered_by_id(chunks: AsyncIterator[Any]) -> AsyncIterator[Any]:
    numbers: dict[tuple[int, str | None], int] = {}
    latest_ids: dict[int, str | None] = {}
    async for chunk in chunks:
        for choice in getattr(chunk, "choices", None) or ():
            for piece in getattr(getattr(choice, "delta", None), "tool_calls", None) or ():
                id = latest_ids[piece.index] = piece.id or latest_ids.get(piece.index)
                piece.index = numbers.setdefault((piece.index, id), len(numbers))
        yield chunk
