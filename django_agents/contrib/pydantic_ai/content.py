"""A chat message's content: pydantic-ai's messages as stored text, and as clients see them."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    RetryPromptPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_core import to_jsonable_python

from django_agents.contrib.llm.output import encodable

Describe = Callable[[str, dict[str, Any], Any], Mapping[str, Any]]

OUTPUT_KEY = "django_agents.output"  # In a message's `metadata`.
LONG_RESULT = 2_000  # Characters of JSON.
LEFT_OUT = "(This was too long to keep in the history.)"

STATUS_OF_OUTCOME = {
    "success": "complete",
    "denied": "denied",
    "interrupted": "interrupted",
    "skipped": "interrupted",
}


def encode(messages: Sequence[ModelMessage]) -> str:
    return json.dumps(ModelMessagesTypeAdapter.dump_python(list(messages), mode="json"))


def decode(text: str) -> list[ModelMessage]:
    return ModelMessagesTypeAdapter.validate_python(json.loads(text))


def of_question(question: str) -> str:
    return encode([ModelRequest([UserPromptPart(question)])])


def with_partial_reply(text: str, reply: str) -> str:
    partial = ModelResponse([TextPart(encodable(reply))], state="interrupted")
    return encode([*decode(text), partial])


def with_output(last: ModelRequest, output: Any) -> ModelRequest:
    shown = encodable(
        to_jsonable_python(output, serialize_unknown=True, bytes_mode="base64", inf_nan_mode="null")
    )
    return replace(last, metadata={**(last.metadata or {}), OUTPUT_KEY: shown})


def abridged(text: str) -> str:
    """Without the long results of tools, and the files that came with them."""
    messages = json.loads(text)
    for part in (part for message in messages for part in message["parts"]):
        is_file = part["part_kind"] == "user-prompt" and not isinstance(part["content"], str)
        is_result = is_file or part["part_kind"] == "tool-return"
        if is_result and len(json.dumps(part["content"])) > LONG_RESULT:
            part["content"] = LEFT_OUT
    return json.dumps(messages)


def as_history(texts: Sequence[str]) -> list[ModelMessage]:
    messages = [message for text in texts for message in decode(text)]
    if messages and isinstance(last := messages[-1], ModelResponse) and last.tool_calls:
        last.state = "interrupted"  # The library then tells the model that they have no result.
    return messages


def is_cut_short(messages: Sequence[ModelMessage]) -> bool:
    return any(getattr(one, "finish_reason", None) == "length" for one in messages[-1:])


def question_parts(messages: Sequence[ModelMessage]) -> list[dict[str, Any]]:
    prompts = (part for one in messages for part in one.parts if isinstance(part, UserPromptPart))
    return [{"type": "text", "text": prompt.content} for prompt in prompts]


def answer_parts(
    messages: Sequence[ModelMessage], describe: Describe, *, is_running: bool
) -> Iterator[dict[str, Any]]:
    for index, message in enumerate(messages):
        if not isinstance(message, ModelResponse):
            if OUTPUT_KEY in (metadata := message.metadata or {}):
                yield {"type": "output", "output": metadata[OUTPUT_KEY]}
            continue
        # Only from the next message, since some servers use a call's id again in each response.
        results = {
            part.tool_call_id: part
            for following in messages[index + 1 : index + 2]
            for part in following.parts
            if isinstance(part, ToolReturnPart | RetryPromptPart)
        }
        for part in message.parts:
            if isinstance(part, TextPart) and part.content.strip():
                yield {"type": "text", "text": part.content}
            elif isinstance(part, ToolCallPart):
                result = results.get(part.tool_call_id)
                status = _status(result, is_running=is_running)
                returned = result.content if result and status == "complete" else None
                described = describe(part.tool_name, _arguments(part), returned)
                yield {"name": part.tool_name, **described, "type": "tool", "status": status}


def _status(result: ToolReturnPart | RetryPromptPart | None, *, is_running: bool) -> str:
    if result is None:
        return "running" if is_running else "interrupted"
    return STATUS_OF_OUTCOME.get(getattr(result, "outcome", ""), "failed")


def _arguments(call: ToolCallPart) -> dict[str, Any]:
    try:
        return call.args_as_dict(raise_if_invalid=True)
    except (ValueError, AssertionError):
        return {}
