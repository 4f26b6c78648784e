"""A model whose calls are steps."""

import dataclasses
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

import openai
from agents import Model, ModelProvider, ModelResponse, ModelSettings, Usage, UserError
from agents.exceptions import ModelBehaviorError
from agents.retry import ModelRetryAdviceRequest
from agents.usage import _response_usage_to_usage
from openai.types.responses import Response, ResponseCompletedEvent
from pydantic import TypeAdapter

from django_agents.contrib.llm import output
from django_agents.contrib.llm.steps import Advice, Options, model_step, take_step
from django_agents.contrib.openai_agents.calls import ToolCalls
from django_agents.execution.context import current
from django_agents.workflows.async_step import current_step

USAGE = TypeAdapter(Usage)


@dataclasses.dataclass
class Speaker:
    """The name of the agent whose turn it is. The SDK does not tell that to a model."""

    name: str


class StepModel(Model):
    def __init__(
        self, model: Model, speaker: Speaker, options: Options, may_stream: bool, calls: ToolCalls
    ) -> None:
        self._calls = calls
        self.wrapped = model
        self._speaker = speaker
        self._options = options
        self._may_stream = may_stream

    def get_default_model_settings(self) -> ModelSettings | None:
        return self.wrapped.get_default_model_settings()

    def _get_request_settings(self, settings: ModelSettings, **facts: Any) -> ModelSettings:
        return self.wrapped._get_request_settings(settings, **facts)

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        step = current_step()
        is_streamed = self._may_stream and output.has_audience(step)
        call = partial(self._stream if is_streamed else self._request, *args, **kwargs)
        name = model_step(self._speaker.name)
        stored = await take_step(
            step, name, call, self._options, self._advise, (UserError,), is_model=True
        )
        # Without validation, as the client reads them: not every server keeps to the schema.
        items = Response.model_construct(output=stored.pop("output")).output
        self._calls.note(items, stored.pop("step_key"))
        response = ModelResponse([], USAGE.validate_python(stored.pop("usage")), **stored)
        response.output = items
        return response

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        """The run hears of a response when it is on record, and so all at once."""
        whole = await self.get_response(*args, **kwargs)
        usage = USAGE.dump_python(whole.usage, mode="json")
        response = Response.model_construct(id=whole.response_id, usage=usage)
        response.output = whole.output
        yield ResponseCompletedEvent.model_construct(
            type="response.completed", response=response, sequence_number=0
        )

    async def _request(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        async with output.streaming(TimeoutError):
            response = await self.wrapped.get_response(*args, **kwargs)
        facts = ("response_id", "request_id", "raw_usage", "end_turn")
        return self._storable(response.output, response.usage) | {
            name: getattr(response, name) for name in facts
        }

    async def _stream(
        self, system_instructions: Any, input: Any, model_settings: Any, *args: Any, **kwargs: Any
    ) -> dict[str, Any]:
        settings = ModelSettings(include_usage=True).resolve(model_settings)
        events = self.wrapped.stream_response(system_instructions, input, settings, *args, **kwargs)
        items, response = [], None
        async with output.streaming(TimeoutError) as send:
            async for event in events:
                send(event.delta if event.type == "response.output_text.delta" else "")
                if event.type == "response.output_item.done":
                    items.append(event.item)
                elif event.type == "response.completed":
                    response = event.response
                elif event.type == "response.incomplete":
                    details = event.response.incomplete_details
                    raise Incomplete(f"The model's response is incomplete: {details}")
        if response is None:
            raise ModelBehaviorError("The model's stream ended without a response.")
        usage = _response_usage_to_usage(response.usage) if response.usage else Usage(requests=1)
        return self._storable(response.output or items, usage) | {"response_id": response.id}

    def _storable(self, items: list[Any], usage: Usage) -> dict[str, Any]:
        name = getattr(self.wrapped, "model", None)
        output.note_usage(name and str(name), usage.input_tokens, usage.output_tokens)
        dumped = [one.model_dump(mode="json", exclude_unset=True, warnings=False) for one in items]
        return {
            "output": output.encodable(dumped),
            "usage": USAGE.dump_python(usage, mode="json"),
            "step_key": current().idempotency_key,
        }

    def _advise(self, error: BaseException) -> Advice:
        is_over_quota = isinstance(error, openai.APIError) and error.code == "insufficient_quota"
        if is_over_quota or isinstance(error, UserError | Incomplete):
            return Advice(False)
        if not isinstance(error, Exception):
            return Advice()
        advice = self.wrapped.get_retry_advice(ModelRetryAdviceRequest(error, 1, stream=False))
        suggested = None if advice is None else advice.suggested
        if suggested is None:
            suggested = not isinstance(error, openai.APIStatusError) or error.status_code >= 500
        return Advice(suggested, None if advice is None else advice.retry_after)


class Incomplete(ModelBehaviorError):
    """It met a limit or a filter, as it would again."""


class StepProvider(ModelProvider):
    def __init__(self, provider: ModelProvider, wrap: Callable[[Model], Model]) -> None:
        self._provider = provider
        self._wrap = wrap

    def get_model(self, model_name: str | None) -> Model:
        return self._wrap(self._provider.get_model(model_name))
