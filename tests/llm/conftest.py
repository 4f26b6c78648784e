import pytest
from agents import set_tracing_disabled

from django_agents import Retry
from tests.llm.libraries import LIBRARIES
from tests.support import model_server
from tests.workflows.scripting import desk, play, workflow  # noqa: F401

set_tracing_disabled(True)  # By default, the OpenAI Agents SDK uploads its traces.


@pytest.fixture(autouse=True)
def offline(monkeypatch, shared_server):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("PYDANTIC_AI_NO_BANNER", "1")
    monkeypatch.setenv("PYDANTIC_AI_REQUIRE_CONFORMANCE_EXTRAS", "1")
    for name, value in shared_server.environment.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def shared_server():
    with model_server.serving() as server:
        yield server


@pytest.fixture
def model(shared_server):
    shared_server.forget()
    return shared_server


@pytest.fixture(params=LIBRARIES)
def library(request):
    return LIBRARIES[request.param]


@pytest.fixture(params=[pytest.param("warm", marks=pytest.mark.exhaustive), "replayed"])
def memory(request, settings):
    """A waiting run stays in the worker's memory, or is replayed each time that it wakes."""
    if request.param == "replayed":
        settings.DJANGO_AGENTS = {"WARM_RUNS": 0}


@pytest.fixture
def start(agents, workflow, play):  # noqa: F811
    """Run a coroutine function of the prompt as a workflow, as far as it gets at once."""
    agents.declared_schedules = False

    def start(ask, prompt="Hello", **attributes):
        @workflow(**{"retry": Retry(3, delays=[10]), **attributes})
        async def Answer(self, event, step):
            return await ask(event.payload)

        return play(Answer, prompt)

    return start
