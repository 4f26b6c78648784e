"""The work of `executors.py`."""

import asyncio
import time

from django_agents import Agent, Retry, Workflow
from tests.benchmarks.tally import record
from tests.testapp.models import Note
from tests.worker import hostile

MODULES = [__name__]


async def wait_for_ever(number):
    await Note.objects.aexists()
    record(number)
    try:
        await asyncio.Event().wait()
    finally:
        record(-1)


class BenchShared(Agent):
    concurrency = None
    retry = Retry(attempts=1)

    wait_for_ever = staticmethod(wait_for_ever)

    def note(self, number):
        record(number)

    def weigh(self, payload):
        record(payload[0])

    def hold(self, number):
        record(number)
        time.sleep(600)


class BenchIsolated(BenchShared):
    isolate = True
    timeout = 1

    def harm(self, how):
        if how == "leak":
            hostile.hoard.append(bytearray(b"x" * (200 << 20)))
        else:
            hostile.segfault() if how == "segfault" else hostile.ctypes.PyDLL(None).sleep(600)


class BenchSerial(BenchIsolated):
    concurrency = 1


class BenchAwaitingStep(Workflow):
    def run(self, event, step):
        step.do("wait", wait_for_ever, event.payload)
