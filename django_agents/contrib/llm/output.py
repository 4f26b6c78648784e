"""What a call to a model tells while its step runs: its tokens, and how many it has used."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import TypeVar

from django_agents.execution.context import current
from django_agents.workflows.async_step import AsyncStep

# The seconds for which a model may send nothing. A chat sets it for its run.
idle_timeout: ContextVar[float | None] = ContextVar("django_agents.idle_timeout", default=None)

Json = TypeVar("Json")
Send = Callable[[str], None]


def has_audience(step: AsyncStep) -> bool:
    return step._loaded.run.address is not None


@asynccontextmanager
async def streaming(on_silence: Callable[[str], Exception]) -> AsyncIterator[Send]:
    """Gives a function to call at each of the model's events, with its text or with none."""
    seconds, loop, execution = idle_timeout.get(), asyncio.get_running_loop(), current()

    def send(text: str) -> None:
        if seconds is not None and not silence.expired():
            silence.reschedule(loop.time() + seconds)
        if text:
            execution.stream(text)

    try:
        async with asyncio.timeout(seconds) as silence:
            yield send
    except TimeoutError:
        if not silence.expired():
            raise
        raise on_silence(f"The model sent nothing for {seconds:g} s.") from None


def note_usage(model: str | None, input_tokens: int, output_tokens: int) -> None:
    current().facts.update(model=model, tokens=[input_tokens, output_tokens])


def encodable(value: Json) -> Json:
    """Half an emoji is valid in JSON but not in UTF-8, and would fail every later request."""
    text = json.dumps(value, ensure_ascii=False).encode("utf-16", "surrogatepass")
    mended: Json = json.loads(text.decode("utf-16", "replace"))
    return mended
