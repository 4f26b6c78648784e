"""Runs whose steps stop at gates, for a real worker."""

import asyncio
import ctypes
import os

from django_agents import Retry, Workflow, current
from tests.admin.work import note
from tests.support import stop_at_gate
from tests.support.gates import await_gate

ONCE = Retry(attempts=1)


def charge(gate="charge"):
    stop_at_gate(gate)
    return note("charged")


class SlowCharge(Workflow):
    def run(self, event, step):
        step.do("reserve", int, undo=lambda result: stop_at_gate("release"))
        if event.payload == "waits":
            step.wait_for_event("go", "go")
        step.do("charge", charge)
        step.wait_for_event("delivery", "delivered")


class SlowSecondAttempt(Workflow):
    def run(self, event, step):
        def call():
            return charge() if current().attempt > 1 else 1 / 0

        step.do("call", call, retry=Retry(2, delay=0.01))


class SlowSideBySide(Workflow):
    def run(self, event, step):
        branches = {
            "left": lambda step: step.do("charge", charge),
            "right": lambda step: step.map("send", stop_at_gate, list("abc"), concurrency=2),
        }
        step.gather("both", branches)


class SlowAsync(Workflow):
    async def run(self, event, step):
        await asyncio.gather(step.do("ask", await_gate, "ask"), step.do("charge", charge))


class SlowTimeout(Workflow):
    def run(self, event, step):
        step.do("charge", charge, timeout=0.1, retry=Retry(2, delay=0.01))


class SlowAtomic(Workflow):
    def run(self, event, step):
        step.atomic("book", charge)


class SlowIsolated(Workflow):
    isolate = True

    def run(self, event, step):
        step.do("first", stop_at_gate, "first")
        if event.payload == "crashes":
            step.do("crash", os._exit, 1, retry=ONCE)
        step.do("crunch", ctypes.PyDLL(None).sleep, 600)  # It holds the GIL.


class SlowParent(Workflow):
    def run(self, event, step):
        step.wait_for_workflow("charged", step.start_workflow("start", SlowCharge, None))
