import asyncio

import pytest
from asgiref.sync import async_to_sync

from django_agents import Retry
from tests.agent.crew import MODULES, Crew
from tests.testapp.models import Note


def check_that_an_async_callback_has_current_and_the_twins(run):
    async_to_sync(Crew().aqueue)(Crew().count_async, 7)
    run()
    assert Crew().state == {"count": 7, "attempt": 1}
    assert Note.objects.numbers("default") == [7]


def test_an_async_callback_runs_under_the_kit(agents):
    check_that_an_async_callback_has_current_and_the_twins(agents.drain)


def test_an_async_callback_runs_on_a_worker(workers):
    check_that_an_async_callback_has_current_and_the_twins(
        lambda: workers.run_once(modules=MODULES)
    )


def test_an_async_callback_is_retried_like_any_other(agents, probe):
    @probe.does
    async def fail(payload):
        await asyncio.sleep(0)
        raise KeyError(payload)

    probe.queue(probe.act, "gone", retry=Retry(2))
    with pytest.raises(KeyError, match="gone"):
        agents.advance(1)
    assert [call.attempt for call in probe.calls] == [1, 2]


def test_the_twins_serve_async_callers(agents, probe):
    @async_to_sync
    async def use_twins():
        once = await probe.aschedule(60, probe.record, "once")
        await probe.aschedule_every(60, probe.record, "every", key="tick")
        await probe.aqueue_many(probe.record, ["now"])
        assert (await probe.aget_schedule(once.id)).payload == "once"
        assert await probe.acancel_schedule(key="tick")
        assert [one.payload async for one in probe.get_schedules()] == ["now", "once"]

    use_twins()
    agents.advance(60)
    assert probe.payloads == ["now", "once"]
