"""Calls to models and tools, in both libraries."""

import asyncio
from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.utils import timezone

from django_agents import Limit, Retry, current, current_step
from django_agents.contrib.llm.client import CompatibleClient
from tests.llm import libraries
from tests.llm.libraries import chunks, steps
from tests.support.model_server import HANG_UP, calls, finish, says, words
from tests.testapp.models import Note
from tests.workflows.scripting import notes, reloaded


async def look_up(order: int) -> str:
    await Note.objects.acreate(topic="done", text=f"look up {order}")
    return f"Order {order} is paid"


def test_each_call_is_a_step_with_a_readable_name(library, model, start):
    model.will(calls(("look_up", {"order": 1}), ("look_up", {"order": 2})), says("Both are paid"))

    run = start(library.agent(library.tool(look_up)))

    assert run.result == "Both are paid"
    assert steps(run) == [
        *("support: model", "support: look_up", "support: look_up #2", "support: model #2")
    ]
    assert model.heard("tool") == ["Order 1 is paid", "Order 2 is paid"]


def test_the_compatible_client_keeps_apart_calls_that_share_an_index(
    library, model, start, monkeypatch
):
    client = CompatibleClient(base_url=model.url, api_key="none")
    monkeypatch.setattr(libraries, "client", lambda: client)
    first, second = (calls(("look_up", {"order": order})) for order in (1, 2))
    model.will([*first[: -len(finish("tool_calls"))], *second], says("Done"))

    assert start(library.agent(library.tool(look_up))).result == "Done"
    assert model.heard("tool") == ["Order 1 is paid", "Order 2 is paid"]


def test_a_run_without_an_agent_does_not_stream(library, model, workflow, agents):
    ask = library.agent(library.tool(look_up))

    @workflow
    async def Alone(self, event, step):
        return await ask("Hello")

    model.will(calls(("look_up", {"order": 1})), says("Paid"))

    assert Alone.start().wait() == "Paid"
    assert [bool(request.get("stream")) for request in model.requests] == [False, False]


@pytest.mark.parametrize("step", ["support: model", "support: look_up"])
def test_a_crash_repeats_no_recorded_call(step, library, model, start, agents):
    model.will(calls(("look_up", {"order": 1})), says("Paid"))
    agents.crash_after(step)
    run = start(library.agent(library.tool(look_up)))
    assert (run.status, len(model.requests)) == ("running", 1)

    assert run.wait() == "Paid"
    assert (len(model.requests), notes()) == (2, ["look up 1"])


def test_parallel_tools_run_at_once(library, model, start):
    barrier = asyncio.Barrier(3)

    async def meet() -> str:
        await asyncio.wait_for(barrier.wait(), 30)
        return "met"

    model.will(calls(*[("meet", {})] * 3), says("Done"))

    assert start(library.agent(library.tool(meet))).result == "Done"
    assert model.heard("tool") == ["met"] * 3


def test_a_transient_error_among_parallel_tools_retries_only_that_tool(
    library, memory, model, start, agents
):
    async def flaky() -> str:
        if current().attempt == 1:
            raise ConnectionError
        return "Fine now"

    model.will(calls(("flaky", {}), ("look_up", {"order": 1})), says("Done"))
    run = start(library.agent(library.tool(flaky), library.tool(look_up)))
    assert run.status == "waiting"

    agents.advance(10)

    assert reloaded(run).result == "Done"
    assert model.heard("tool") == ["Fine now", "Order 1 is paid"]
    assert (len(model.requests), notes()) == (2, ["look up 1"])


def test_a_tool_has_options_of_its_own(library, model, start, agents):
    async def flaky() -> int:
        if current().attempt < 5:
            raise ConnectionError
        return current().attempt

    model.will(calls(("flaky", {})), says("Done"))
    start(library.agent(library.tool(flaky, retry=Retry(5, delays=[1]))))
    agents.advance(4)

    assert model.heard("tool") == ["5"]


def test_tokens_stream_once_though_the_run_is_replayed(library, model, start, agents, desk):
    model.will(calls(("look_up", {"order": 1}), saying="One moment"), says("It is paid"))
    agents.crash_after("support: look_up")

    start(library.agent(library.tool(look_up))).wait()

    assert chunks(agents, desk) == ["One", " moment", "It", " is", " paid"]


def test_streaming_can_be_turned_off(library, model, start, agents, desk):
    model.will(says("Quietly"))

    assert start(library.agent(stream=False)).result == "Quietly"
    assert (chunks(agents, desk), bool(model.requests[0].get("stream"))) == ([], False)


def test_a_broken_answer_is_replaced_by_the_next_attempt(library, model, start, agents, desk):
    model.will([*words("Half an"), HANG_UP], says("Whole"))
    run = start(library.agent())
    agents.advance(10)

    frames = [one for one in agents.frames(desk) if one["type"] in ("stream", "stream_reset")]
    assert [frame.get("chunk", "reset") for frame in frames] == ["Half", " an", "reset", "Whole"]
    assert reloaded(run).result == "Whole"


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [({"Retry-After": "20"}, 20), ({"Retry-After": "3600"}, 3600), ({"Retry-After": "soon"}, 10)],
)
def test_the_next_attempt_waits_as_long_as_the_provider_asks(
    headers, seconds, library, model, start, agents
):
    model.will((429, headers), says("At last"))

    run = start(library.agent())

    record = run.steps.get()
    assert (run.status, len(model.requests)) == ("waiting", 1)
    assert record.wakes_at == timezone.now() + timedelta(seconds=seconds)
    assert "RateLimitError" in record.error_type
    agents.advance(seconds)
    assert reloaded(run).result == "At last"


@pytest.mark.parametrize(
    ("answer", "attempts"),
    [
        *[(status, 1) for status in (400, 401, 402, 403, 404, 422)],
        *[(status, 3) for status in (408, 429, 500, 503)],
        ((503, {"x-should-retry": "false"}), 1),
    ],
)
def test_only_an_error_that_can_pass_is_retried(answer, attempts, library, model, start, agents):
    model.will(*[answer] * 9)

    run = start(library.agent())
    agents.advance("1 hour", raise_errors=False)

    assert (reloaded(run).status, len(model.requests)) == ("errored", attempts)


def test_a_run_that_the_provider_failed_is_retried_from_that_call(library, model, start):
    model.will(calls(("look_up", {"order": 1})), 401, says("Paid"))
    run = start(library.agent(library.tool(look_up)))
    assert run.status == "errored"

    run.retry()

    assert run.wait() == "Paid"
    assert (len(model.requests), notes()) == (3, ["look up 1"])


def test_a_limit_counts_the_calls_to_the_model_and_not_those_to_tools(
    library, memory, model, start, agents
):
    model.will(calls(("look_up", {"order": 1})), says("Paid"))

    run = start(library.agent(library.tool(look_up), limit=Limit("llm", rate="1/minute")))
    agents.advance(59)
    assert (len(model.requests), notes()) == (1, ["look up 1"])

    agents.advance(2)
    assert reloaded(run).result == "Paid"


def test_a_tool_takes_steps_of_its_own_and_so_can_call_an_agent(
    library, memory, model, start, agents
):
    researcher = library.agent(library.tool(look_up), name="researcher")

    async def research(topic: str) -> str:
        found = await researcher(topic)
        await current_step().sleep("think it over", "1 day")
        return found

    model.will(
        calls(("research", {"topic": "Order 1"})),
        *(calls(("look_up", {"order": 1})), says("It is paid")),
        says("Good news"),
    )
    run = start(library.agent(library.tool(research, durable=False)))
    agents.advance("1 day")

    assert reloaded(run).result == "Good news"
    assert model.heard("tool") == ["It is paid"]
    assert steps(run) == [
        *("support: model", "researcher: model", "researcher: look_up", "researcher: model #2"),
        *("think it over", "support: model #2"),
    ]
    assert (len(model.requests), notes()) == (4, ["look up 1"])


def test_an_agent_inside_a_tools_step_is_part_of_that_step(library, model, start, agents, desk):
    researcher = library.agent(name="researcher")

    async def research(topic: str) -> str:
        return await researcher(topic)

    model.will(calls(("research", {"topic": "Tea"})), says("Unheard"), says("Done"))
    run = start(library.agent(library.tool(research)))

    assert steps(run) == ["support: model", "support: research", "support: model #2"]
    assert (model.heard("tool"), chunks(agents, desk)) == (["Unheard"], ["Done"])


def test_a_tool_that_is_a_step_is_told_how_to_take_steps(library, model, start):
    async def nested() -> str:
        return await current_step().do("inner", str)

    model.will(calls(("nested", {})), says("Done"))
    run = start(library.agent(library.tool(nested)), retry=Retry(1))

    assert "durable=False" in run.steps.get(name="support: nested").error_message


def test_agents_in_branches_take_their_steps_there(library, model, workflow, play):
    ask = library.agent()

    @workflow
    async def Both(self, event, step):
        return await step.gather("ask", dict.fromkeys("ab", lambda _: ask("Hello")))

    model.will(says("Yes"), says("Yes"))
    run = play(Both)

    assert run.result == {"a": "Yes", "b": "Yes"}
    assert sorted(steps(run)) == ["ask", "ask/a/support: model", "ask/b/support: model"]


def test_outside_a_workflow_the_agent_runs_as_usual(library, model, agents, desk, monkeypatch):
    async def plain() -> str:
        return "Plain"

    ask, answers = library.agent(library.tool(plain)), []

    async def callback(self):
        answers.append(await ask("Hello"))

    monkeypatch.setattr(type(desk), "callback", callback, raising=False)
    model.will(calls(("plain", {})), (429, {"Retry-After": "0"}), says("Done"))
    desk.queue("callback")
    agents.drain()

    assert (answers, model.heard("tool"), chunks(agents, desk)) == (["Done"], ["Plain"], [])


def test_a_plain_run_is_refused_since_its_replays_would_call_the_model(
    library, model, workflow, play
):
    ask = library.agent()

    @workflow
    def Plain(self, event, step):
        return async_to_sync(ask)("Hello")

    assert "Write `async def run`" in play(Plain).error
    assert not model.requests


@pytest.mark.parametrize("stream", [True, False])
def test_the_timeline_shows_token_use(stream, library, model, start, admin_client):
    model.will(says("Hello"))
    run = start(library.agent(stream=stream))

    page = admin_client.get(f"/admin/django_agents/workflowrun/{run.pk}/change/", follow=True)

    assert "scripted · 1,200 tokens in, 34 out" in page.text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"limit": "5/s"}, "must be a Limit"),
        ({"retry": 3}, "Retry"),
        ({"approval": "Finance"}, "approval must be a dict"),
        ({"approval": {"aprovers": None}}, 'Did you mean "approvers"'),
    ],
)
def test_a_bad_option_is_refused_before_any_call(options, cause, library, model):
    with pytest.raises((TypeError, ValueError), match=cause):
        async_to_sync(library.agent(**options))("Hello")
    assert not model.requests
