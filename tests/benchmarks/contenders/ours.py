"""This app, with retention, history and its log line as they come."""

import asyncio
import time
from contextlib import nullcontext
from pathlib import Path

from django.core.management import call_command, execute_from_command_line
from django.db import transaction

from django_agents import Agent, Workflow
from tests.benchmarks.tally import Tally, record

AGENTS = 500
WAIT_SECONDS = 0.05


class BenchNoop(Agent):
    def note(self, number):
        record(number)

    def note_and_wait(self, number):
        record(number)
        time.sleep(WAIT_SECONDS)


class BenchAwaiting(Agent):
    concurrency = None

    async def note_and_await(self, number):
        record(number)
        await asyncio.sleep(1)


class BenchSteps(Workflow):
    def run(self, event, step):
        first, steps = event.payload
        for index in range(steps):
            step.do(f"step-{index}", record, first + index)


class BenchWaiter(Workflow):
    def run(self, event, step):
        step.do("before", record, event.payload)
        step.wait_for_event("wait", "go")
        step.do("after", record, event.payload + 1)


client = nullcontext


def install():
    call_command("migrate", verbosity=0)


def work(**flags):
    options = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    execute_from_command_line(["manage.py", "runagents", *options])


def agent_for(number):
    """Dealt out in turn, so that neighbours in the line belong to different agents."""
    return BenchNoop(f"agent-{number % AGENTS}")


def enqueue(number):
    agent_for(number).queue("note", number)


def fill(count, callback="note"):
    with transaction.atomic():
        for number in range(count):
            agent_for(number).queue(callback, number)


def fill_awaiting(count):
    BenchAwaiting().queue_many("note_and_await", range(count))


def burst(count, first=0):
    """Callbacks for one agent, which has no others."""
    BenchNoop("busy").queue_many("note", range(first, first + count))


def schedule_for_later():
    with transaction.atomic():
        for number in range(AGENTS):
            agent_for(number).schedule("1 day", "note", -1)


def feed(backlog, until):
    """Keep callbacks waiting until the file `until` exists. Returns how many it queued."""
    bodies, queued = Tally.inherited(), 0
    while not Path(until).exists():
        if queued - len(bodies) < backlog:
            agent_for(queued // 10).queue_many("note", range(queued, queued + 10))
            queued += 10
        else:
            time.sleep(0.01)
    return queued


def start_workflow(first, steps):
    BenchSteps.start([first, steps])


def start_waiter(number):
    return BenchWaiter.start(number)


def send_event(waiter):
    waiter.deliver_event("go")
