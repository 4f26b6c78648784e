"""The kit in `async def` tests, under pytest and under Django's runner."""

import asyncio

import pytest
from asgiref.sync import sync_to_async
from django.core.exceptions import SynchronousOnlyOperation
from django.test import TestCase

from django_agents import Agent, AgentsTestMixin, Workflow
from tests.testapp.models import Note

loops = []


async def note_loop(*_):
    loops.append(asyncio.get_running_loop())
    return (await Note.objects.acreate(topic="awaited")).topic


class AwaitedAgent(Agent):
    note_loop = staticmethod(note_loop)


class AwaitedNap(Workflow):
    def run(self, event, step):
        step.sleep("nap", event.payload)
        return step.do("note", note_loop)


async def play(agents):
    assert not await Note.objects.aexists()
    run = await AwaitedNap.astart("1 day")
    await AwaitedAgent().aqueue("note_loop")
    await agents.adrain()
    assert await Note.objects.acount() == 1
    await agents.aadvance("1 day")
    assert await agents.aframes(AwaitedAgent()) == []
    with pytest.raises(SynchronousOnlyOperation, match="adrain"):
        agents.drain()
    assert await run.await_result() == "awaited"
    assert loops[-2:] == [asyncio.get_running_loop()] * 2


@pytest.mark.asyncio
@pytest.mark.parametrize("time", ["first", "after a rollback"])
async def test_work_runs_on_the_loop_and_in_the_transaction_of_the_test(agents, time):
    await play(agents)


@pytest.mark.asyncio
async def test_drain_works_through_sync_to_async(transactional_db, agents):
    run = await AwaitedNap.astart(0)
    await sync_to_async(agents.drain)()
    await run.arefresh_from_db()
    assert run.status == "complete"


class UnderDjangosRunner(AgentsTestMixin, TestCase):
    async def test_work_runs(self):
        await play(self.agents)


def test_in_a_plain_test_all_async_work_shares_one_loop(agents):
    AwaitedAgent().queue_many("note_loop", [None] * 2)
    AwaitedNap.start(0)
    agents.drain()
    assert len(set(loops[-3:])) == 1
