"""The work of `flow.py`."""

import time

from django_agents import Agent, Workflow
from tests.benchmarks.tally import record

MODULES = [__name__]
BODY_SECONDS = 0.05


def work(number):
    record(number)
    time.sleep(BODY_SECONDS)


class BenchFlow(Agent):
    concurrency = None

    note, work = staticmethod(record), staticmethod(work)


class BenchFlowRun(Workflow):
    def run(self, event, step):
        for _ in range(4):
            step.do("work", work, 0)
