"""Conversations with parallel tools and an approval, for tests/chaos/commits to crash."""

import agents as sdk
import pydantic_ai
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from django_agents import Workflow
from django_agents.contrib import openai_agents
from django_agents.contrib.pydantic_ai import ChatAgent, DjangoDurability
from tests.chaos.commits import reference
from tests.chaos.commits.reference import Outside

TOOLS = ["look_up", "search", "refund"]


def is_first_call(has_results):
    Outside.call("support: model #2" if has_results else "support: model")
    return not has_results


async def look_up() -> str:
    return Outside.call("support: look_up")


def search() -> str:
    return Outside.call("support: search")


async def refund() -> str:
    return Outside.call("support: refund")


async def stream(messages, info):
    if is_first_call(len(messages) > 1):
        yield {n: DeltaToolCall(name, "{}", tool_call_id=name) for n, name in enumerate(TOOLS)}
    else:
        yield f"{len(messages[-1].parts)} results"


class CommitChat(ChatAgent):
    agent = pydantic_ai.Agent(
        FunctionModel(stream_function=stream),
        name="support",
        tools=[look_up, search, pydantic_ai.Tool(refund, requires_approval=True)],
        capabilities=[DjangoDurability()],
    )

    def can_connect(self, user, scope):
        return True


class SdkModel(sdk.Model):
    stream_response = None

    async def get_response(self, system_instructions, input, *args, **kwargs):
        results = [one for one in input if one.get("type") == "function_call_output"]
        text = ResponseOutputText(
            type="output_text", text=f"{len(results)} results", annotations=[]
        )
        output = [
            ResponseOutputMessage(
                id="1", type="message", role="assistant", status="completed", content=[text]
            )
        ]
        if is_first_call(results):
            output = [
                ResponseFunctionToolCall(
                    type="function_call", name=one, call_id=one, arguments="{}"
                )
                for one in TOOLS
            ]
        return sdk.ModelResponse(output, sdk.Usage(), None)


tools = [sdk.function_tool(one, needs_approval=one is refund) for one in (look_up, search, refund)]
sdk_agent = sdk.Agent("support", model=SdkModel(), tools=tools)


class CommitAnswer(Workflow):
    async def run(self, event, step):
        return (await openai_agents.run(sdk_agent, "Help", stream=False)).final_output


def answer_in_chat(desk):
    answers = CommitChat(desk.name).messages()["messages"][1:]
    return [part.get("text") or part["status"] for one in answers for part in one["parts"]]


reference.SCENARIOS["pydantic-ai"] = lambda desk: CommitChat(desk.name).ask("Help")
reference.SCENARIOS["openai-agents"] = reference.starting(CommitAnswer)
reference.MORE_FACTS["answer"] = answer_in_chat
