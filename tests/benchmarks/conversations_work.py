"""The work of `conversations.py`. As a program, it is the same without durability."""

import asyncio
import os
import sys
import time

import pydantic_ai
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

MODULES = [__name__]
QUESTION = "Where are my orders?"


async def look_up(order: int) -> str:
    return f"Order {order} is on its way."


def support(*capabilities):
    provider = OpenAIProvider(base_url=os.environ.get("BENCH_MODEL_URL", "http://127.0.0.1"))
    model = OpenAIChatModel("scripted", provider=provider)
    return pydantic_ai.Agent(model, name="support", tools=[look_up], capabilities=capabilities)


async def without_durability(count, is_streamed):
    async def listen(ctx, events):
        async for _ in events:
            pass

    agent, options = support(), {"event_stream_handler": listen} if is_streamed else {}
    await agent.run(QUESTION, **options)  # The first pays for imports.
    began, cpu = time.monotonic(), time.process_time()
    await asyncio.gather(*(agent.run(QUESTION, **options) for _ in range(count)))
    print(f"took {time.monotonic() - began} {time.process_time() - cpu}")


if __name__ == "__main__":
    asyncio.run(without_durability(int(sys.argv[1]), sys.argv[2] != "plain"))
else:
    from django_agents import Agent, Workflow
    from django_agents.contrib.pydantic_ai import ChatAgent, DjangoDurability

    durable = support(DjangoDurability())

    class BenchAnswer(Workflow):
        async def run(self, event, step):
            return (await durable.run(event.payload)).output

    class BenchListener(Agent):
        def can_connect(self, user, scope):
            return True

    class BenchChat(ChatAgent):
        agent = durable

        def can_connect(self, user, scope):
            return True
