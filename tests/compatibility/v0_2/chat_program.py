"""A chat written against 0.2, whose conversations are in `chat.jsonl`.

It is apart from `program.py` because it needs pydantic-ai. As there, the names never change.
"""

import json
import os

import pydantic_ai
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from django_agents import NonRetryableError
from django_agents.contrib.pydantic_ai import ChatAgent, DjangoDurability
from tests.support.gates import await_gate, stop_at_gate

IS_BEFORE = "TEST_BEFORE_UPGRADE" in os.environ
TOOL_FOR = {"Where is it?": "look_up", "Pack it": "pack", "Refund it": "refund"}

tool_calls = []
model_calls = []  # For each, the contents of all the parts that the model was given.


def look_up(order: int) -> str:
    tool_calls.append(("look_up", order))
    return "In Oslo"


def pack(order: int) -> str:
    if IS_BEFORE:
        stop_at_gate("pack")
    tool_calls.append(("pack", order))
    return "Packed"


def refund(order: int) -> str:
    tool_calls.append(("refund", order))
    return "Refunded"


async def reply(messages, info):
    parts = [part for message in messages for part in message.parts]
    model_calls.append([getattr(part, "content", None) or part.tool_name for part in parts])
    said = parts[-1].content
    if said in TOOL_FOR:
        yield {0: DeltaToolCall(TOOL_FOR[said], json.dumps({"order": 7}))}
    elif IS_BEFORE and said == "Fail":
        raise NonRetryableError("not yet")
    elif IS_BEFORE and said == "Tell a story":
        yield "Once upon"
        await await_gate("story")
    else:
        yield f"Re: {said}"


class KeptChat(ChatAgent):
    agent = pydantic_ai.Agent(
        FunctionModel(stream_function=reply, model_name="scripted"),
        name="kept",
        tools=[look_up, pack, pydantic_ai.Tool(refund, requires_approval=True)],
        capabilities=[DjangoDurability()],
    )

    def can_connect(self, user, scope):
        return True  # Without this method, streamed text is not stored.

    def describe_error(self, error):
        return "The kept chat failed."
