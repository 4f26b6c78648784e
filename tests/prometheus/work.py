"""Work with every kind of outcome."""

import os
import signal
import time

from django_agents import Agent, Retry, Snooze, Workflow, current
from tests.support import stop_at_gate

MODULES = [__name__]


class Metered(Agent):
    concurrency = None
    retry = Retry(2, delay=0)

    def succeed(self, number=None):
        pass

    async def await_nothing(self):
        pass

    def fail(self):
        raise OSError("Down.")

    def snooze(self):
        raise Snooze("1 day")

    def hang(self):
        time.sleep(60)

    def meet(self):
        stop_at_gate("meeting")

    def crawl(self, payload, fiber):
        pass


class MeteredApart(Metered):
    isolate = True

    def crash_once(self):
        if current().attempt == 1:
            os.kill(os.getpid(), signal.SIGKILL)


class MeteredOrder(Workflow):
    def run(self, event, step):
        step.do("price", int)
        step.do(f"ship {event.workflow_id}", int)
        step.gather("both", {1: lambda one: one.do("a", int), 2: lambda one: one.sleep("nap", 1)})
        if event.payload == "ask":
            step.wait_for_approval(timeout="1 day")
        if event.payload == "fail":
            raise ValueError("No such order.")
