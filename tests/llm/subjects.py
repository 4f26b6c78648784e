"""What the workers of test_workers.py run."""

import pydantic_ai

from django_agents import Limit, Retry, Workflow
from django_agents.contrib.pydantic_ai import ChatAgent, DjangoDurability
from tests.llm.libraries import LIBRARIES, pydantic_model
from tests.support import stop_at_gate
from tests.testapp.models import Note

MODULES = [__name__]
one_at_a_time = Limit("one model call", concurrency=1)


def pack(parcel: int) -> str:
    stop_at_gate("pack")
    return Note.objects.write("packed", str(parcel)).text


class LlmAnswer(Workflow):
    async def run(self, event, step):
        library = LIBRARIES[event.payload]
        return await library.agent(library.tool(pack), limit=one_at_a_time)("Hello")


def fail() -> str:
    raise OSError("Closed")


class LlmFailing(Workflow):
    retry = Retry(attempts=1)

    async def run(self, event, step):
        library = LIBRARIES["pydantic-ai"]
        return await library.agent(library.tool(fail), library.tool(pack))("Hello")


class LlmIsolated(LlmAnswer):
    isolate = True


class LlmChat(ChatAgent):
    agent = pydantic_ai.Agent(pydantic_model(), name="support", capabilities=[DjangoDurability()])

    def can_connect(self, user, scope):
        return True


class LlmImpatientChat(LlmChat):
    idle_timeout = 1
    retry = Retry(attempts=1)


class LlmUnstreamedChat(LlmImpatientChat):
    agent = pydantic_ai.Agent(
        pydantic_model(), name="support", capabilities=[DjangoDurability(stream=False)]
    )
