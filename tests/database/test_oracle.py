"""Every compiled statement of the app does what the plain ORM does."""

import asyncio
import sys

import pytest
from django.db import connection

from django_agents import Agent, Limit, Retry, Workflow, current
from django_agents.core.moments import EARLIEST
from django_agents.database.compiled import statements
from django_agents.database.compiled.queries import Prepared
from django_agents.live import store as live_store
from django_agents.live.watchers import RECORDER
from django_agents.models import Alarm, Watch
from django_agents.queue import alarms, lanes, pauses, rescue, store
from django_agents.queue.limits import store as limit_store
from django_agents.queue.ready import Capacity, ReadyQueue
from django_agents.sockets.subscription import Subscription
from django_agents.workflows import store as run_store
from tests.database.oracle import PLAIN, Oracle
from tests.database.test_compiled import TEXTS
from tests.tasks import jobs


class OracleShop(Agent):
    def can_connect(self, user, scope):
        return True

    def speak(self, text):
        current().stream(text.encode(errors="replace").decode())

    def crawl(self, payload, fiber):
        fiber.stash(payload)


class OracleOrder(Workflow):
    def run(self, event, step):
        step.map("items", str, TEXTS, retry=Retry(1))
        step.wait_for_event("paid", ["paid", "nul\0"], timeout="1 day")
        step.wait_for_event("paid again", "paid")
        step.wait_for_approval(cancel_on="cancelled")


class OracleChild(Workflow):
    def run(self, event, step):
        pass


class OracleParent(Workflow):
    async def run(self, event, step):
        child = await step.start_workflow("start", OracleChild)
        await asyncio.gather(step.wait_for_workflow("end", child), step.wait_for_event("a", "a"))
        await step.wait_for_event("b", "b")


ORACLE_LIMIT = Limit("nul\0 ä", rate="2/s").per("ä")


class OracleLimited(Workflow):
    def run(self, event, step):
        step.do("call", str, limit=ORACLE_LIMIT)


@pytest.fixture
def oracle(agents, monkeypatch):
    return Oracle(monkeypatch)


def compiled_queries():
    modules = [module for name, module in sys.modules.items() if name.startswith("django_agents.")]
    return {one for module in modules for one in vars(module).values() if isinstance(one, Prepared)}


def play_limits(agents, shop):
    shop.queue_many(shop.speak, TEXTS, limit=ORACLE_LIMIT)
    assert store.front_between(0, [False], 0, 0, EARLIEST, limit=5)
    assert store.front_of_queue_between(0, [False], 0, 0, EARLIEST, "default", limit=5)
    assert store.of_owners(0, [False], 0, -1, 2**63 - 1, limit=5)
    assert store.of_owners_in_queues(0, [False], 0, -1, 2**63 - 1, ["default"], limit=5)
    OracleLimited.start()
    agents.drain()
    assert limit_store.stand_ins(
        list(Alarm.objects.exclude(lookup=None).values_list("lookup", flat=True))
    )
    agents.advance("1 hour")


def play_everything(agents):
    shop = OracleShop("nul\0 ä")
    Subscription().watch([shop._address.id])
    for text in filter(str.strip, TEXTS):
        shop.schedule(1, shop.speak, text, key=text)
    shop.queue_many(shop.speak, TEXTS)
    shop.spawn_fiber(shop.crawl, TEXTS)
    result = jobs.echo.enqueue(1)
    run = shop.run_workflow(OracleOrder)

    ready = ReadyQueue(["default"])
    assert ready.has_work()
    assert ReadyQueue().has_work()
    assert store.next_priority("default", [False], -1, limit=1)
    held = ready.claim(1, Capacity(2, 1)).chains
    assert rescue.holders() == {1}
    (first, *_), *_ = held
    assert store.claimed(first.pk, first.token) == [first]
    assert store.signalled(1) == []
    Alarm.objects.filter(pk=first.pk).update(signal=1)
    assert store.signalled(1)
    Alarm.objects.filter(pk=first.pk).update(signal=0)
    agents.advance(2)
    run.deliver_event("nul\0")
    run.deliver_event("paid")
    agents.drain()
    run.deliver_event("cancelled")
    agents.drain(raise_errors=False)
    parent = OracleParent.start()
    agents.drain()
    parent.deliver_event("a")
    agents.drain()
    parent.deliver_event("b")
    assert store.due_in_lanes([parent.lane])
    parent.terminate()
    assert run_store.steps_since(parent.pk, 1)
    parent.deliver_event("c")
    assert run_store.oldest_unread_by_type(parent.pk)
    assert run_store.ends_of([parent.children.get().workflow_id])
    result.refresh()
    assert live_store.unread_frames(RECORDER, [0], limit=5)
    assert Watch.objects.exists()

    shop.queue(shop.speak, "held back")
    pauses.pause_queue("default")
    assert pauses.ready_queues() == {"default": True}
    assert not ReadyQueue().claim(1, Capacity(1, 0)).chains
    pauses.resume_queue("default")

    play_limits(agents, shop)
    expiring = shop.schedule(60, shop.speak, "too late", expires="2020-01-01")
    agents.drain()
    expiring.delete()

    if connection.vendor == "mysql":
        return  # The rest is only sent in a pipeline, and MySQL refuses its subquery.
    shop.queue_many(shop.speak, ["first", "second"])
    for alarm in Alarm.objects.order_by("-pk"):
        lanes.update_if_alone(alarm, {"worker_id": 2})
    assert list(Alarm.objects.order_by("pk").values_list("worker_id", flat=True)) == [2, None]


def test_compiled_and_plain_agree_on_every_statement(agents, oracle, settings):
    settings.TASKS = jobs.TASKS

    play_everything(agents)

    assert oracle.differences == []
    unchecked = {one for one in {*compiled_queries(), *PLAIN} if not oracle.checked[one]}
    names = {one._build.__name__ for one in unchecked if isinstance(one, Prepared)}
    never_sent = {"sqlite": {store.lock_lanes}, "mysql": {"update_unless"}}
    assert unchecked == never_sent.get(connection.vendor, set()), names


def test_the_oracle_finds_a_statement_that_writes_the_wrong_thing(agents, oracle, monkeypatch):
    monkeypatch.setattr(statements.Parameters, "of_columns", lambda *_: ["1"])

    alarm = Alarm.objects.create(type="test", lane=1, **alarms.new())
    statements.update(Alarm, [alarm.pk], {"failures": 2})

    assert [what for what, _, _ in oracle.differences] == ["update"]
