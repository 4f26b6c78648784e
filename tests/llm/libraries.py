"""One way to build and run an agent in either library, for the tests of what they share."""

import os
from functools import cache

import agents as sdk
import openai
import pydantic_ai
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from django_agents.contrib import openai_agents
from django_agents.contrib.pydantic_ai import DjangoDurability


@cache
def client():
    """It has the client's default of two retries, which a run must turn off."""
    return openai.AsyncOpenAI(base_url=os.environ["OPENAI_BASE_URL"], api_key="none")


def pydantic_model(name="scripted"):
    return OpenAIChatModel(name, provider=OpenAIProvider(openai_client=client()))


def sdk_model():
    return sdk.OpenAIChatCompletionsModel("scripted", client())


class PydanticAI:
    def tool(self, function, *, needs_approval=False, durable=True, **options):
        return pydantic_ai.Tool(
            function,
            requires_approval=needs_approval,
            durable=durable,
            metadata={"django_agents": options} if options else None,
        )

    def agent(self, *tools, name="support", **options):
        """A coroutine function from a prompt to the answer."""
        durability = DjangoDurability(**options)
        agent = pydantic_ai.Agent(
            pydantic_model(), name=name, tools=tools, capabilities=[durability]
        )

        async def ask(prompt, context=None):
            return (await agent.run(prompt, deps=context)).output

        return ask


class OpenAIAgents:
    def tool(self, function, *, needs_approval=False, **options):
        tool = sdk.function_tool(function, needs_approval=needs_approval)
        return openai_agents.options(**options)(tool) if options else tool

    def agent(self, *tools, name="support", **options):
        agent = sdk.Agent(name, model=sdk_model(), tools=list(tools))

        async def ask(prompt, context=None):
            return (await openai_agents.run(agent, prompt, context=context, **options)).final_output

        return ask


LIBRARIES = {"pydantic-ai": PydanticAI(), "openai-agents": OpenAIAgents()}


def steps(run):
    return [str(step) for step in run.steps.order_by("position")]


def chunks(agents, owner):
    return [frame["chunk"] for frame in agents.frames(owner) if frame["type"] == "stream"]
