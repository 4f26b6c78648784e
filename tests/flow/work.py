"""What the tests with real workers run."""

import asyncio
import time

from django_agents import Agent, Limit, Retry, Workflow
from tests.support.gates import await_gate, stop_at_gate
from tests.testapp.models import Note

MODULES = [__name__]
RATE = 20
PACED = Limit("paced", rate=f"{RATE}/s")
SLOTS = Limit("slots", concurrency=2)
ONE = Limit("one", concurrency=1)


def tick(label):
    Note.objects.write("tick", str(label), time.monotonic_ns())


async def atick(label):
    await Note.objects.acreate(topic="tick", text=str(label), number=time.monotonic_ns())


def occupy(label):
    began = time.monotonic_ns()
    time.sleep(0.03)
    Note.objects.write("span", str(began), time.monotonic_ns())


class FlowCrowd(Agent):
    concurrency = None
    retry = Retry(1)

    tick, atick, occupy = staticmethod(tick), staticmethod(atick), staticmethod(occupy)

    def hold(self, name):
        stop_at_gate(name)

    def crawl(self, label, fiber):
        occupy(label)


class FlowIsolated(FlowCrowd):
    isolate = True


class FlowOrdered(Agent):
    rate_limit = f"{RATE}/s"

    tick = staticmethod(tick)


class FlowMap(Workflow):
    def run(self, event, step):
        function, limit = {"tick": (tick, PACED), "occupy": (occupy, SLOTS)}[event.payload]
        step.map("items", function, range(8), limit=limit)


class FlowGather(Workflow):
    async def run(self, event, step):
        function, limit = {"tick": (atick, PACED), "occupy": (occupy, SLOTS)}[event.payload]
        await asyncio.gather(*(step.do("call", function, n, limit=limit) for n in range(8)))


class FlowBeside(Workflow):
    """Its limited step must get its turn while the other keeps the claim."""

    async def run(self, event, step):
        held = step.do("held", await_gate, "beside")
        await asyncio.gather(held, step.do("limited", tick, "limited", limit=ONE))


class FlowHeld(Workflow):
    def run(self, event, step):
        step.do("hold", stop_at_gate, "flood")
        step.do("tick", tick, "flood")
