"""This app's side of the benchmarks: bodies that only say that they ran, and ways to queue them."""

import time

from django.db import transaction

from django_agents import Agent, Workflow
from tests.benchmarks.tally import record

AGENTS = 500
WAIT_SECONDS = 0.05


class BenchNoop(Agent):
    def note(self, number):
        record(number)

    def note_and_wait(self, number):
        record(number)
        time.sleep(WAIT_SECONDS)


class BenchSteps(Workflow):
    def run(self, event, step):
        first, steps = event.payload
        for index in range(steps):
            step.do(f"step-{index}", record, first + index)


class BenchResume(Workflow):
    def run(self, event, step):
        step.do("before", record, event.payload)
        step.wait_for_event("wait", "go")
        step.do("after", record, event.payload + 1)


def queue_callbacks(numbers, agents=AGENTS, callback="note"):
    """Dealt out in turn, so that neighbours in the line belong to different agents."""
    with transaction.atomic():
        for number in numbers:
            BenchNoop(f"agent-{number % agents}").queue(callback, number)


def start_workflows(count, steps):
    with transaction.atomic():
        for index in range(count):
            BenchSteps.start([index * steps, steps])
