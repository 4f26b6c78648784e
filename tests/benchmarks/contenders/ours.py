"""This app, with retention, history and its log line as they come."""

import asyncio
import threading
import time
from contextlib import nullcontext
from pathlib import Path

from django.conf import settings
from django.core.management import call_command, execute_from_command_line
from django.db import transaction
from django.test import override_settings

from django_agents import Agent, Workflow
from django_agents.models import WorkflowRun
from tests.benchmarks import cpu_work
from tests.benchmarks.contenders import ordinary
from tests.benchmarks.tally import Tally, record

AGENTS = 500
WAIT_SECONDS = 0.05


class BenchNoop(Agent):
    def note(self, number):
        record(number)

    def send(self, number):
        ordinary.send(number, ordinary.through_django)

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


async def async_record(number):
    record(number)


class BenchTalk(Workflow):
    def run(self, event, step):
        for number in range(event.payload):
            step.wait_for_event("wait", "go")
            step.do("answer", record, number)


class BenchAsyncTalk(Workflow):
    async def run(self, event, step):
        for number in range(event.payload):
            await step.wait_for_event("wait", "go")
            await step.do("answer", async_record, number)


class BenchChild(Workflow):
    def run(self, event, step):
        if event.payload:
            step.wait_for_event("wait", "go")


class BenchParent(Workflow):
    """Body 0 comes first, and one more after the end of each child."""

    def run(self, event, step):
        count, are_held = event.payload
        step.do("begin", record, 0)
        children = [step.start_workflow("start", BenchChild, are_held) for _ in range(count)]
        for number, child in enumerate(children, 1):
            step.wait_for_workflow("wait", child)
            step.do("note", record, number)


class BenchAsyncParent(Workflow):
    async def run(self, event, step):
        async def follow(number):
            child = await step.start_workflow(f"start-{number}", BenchChild, are_held)
            await step.wait_for_workflow(f"wait-{number}", child)
            await step.do(f"note-{number}", async_record, number)

        count, are_held = event.payload
        await step.do("begin", async_record, 0)
        await asyncio.gather(*map(follow, range(1, count + 1)))


client = nullcontext


def install():
    call_command("migrate", verbosity=0)


def work(warm_runs=None, **flags):
    if warm_runs is not None:
        override_settings(DJANGO_AGENTS=settings.DJANGO_AGENTS | {"WARM_RUNS": warm_runs}).enable()
    options = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    execute_from_command_line(["manage.py", "runagents", *options])


def profile(count, **flags):
    threading.Thread(target=cpu_work.measure, args=[count], name="measuring", daemon=True).start()
    work(**flags)


def agent_for(number):
    """Dealt out in turn, so that neighbours in the line belong to different agents."""
    return BenchNoop(f"agent-{number % AGENTS}")


def enqueue(number):
    agent_for(number).queue("note", number)


def fill(count, callback="note"):
    with transaction.atomic():
        for number in range(count):
            agent_for(number).queue(callback, number)


def fill_keyed(count):
    with transaction.atomic():
        for number in range(count):
            agent_for(number).schedule(0, "note", number, key=str(number))


def fill_ordinary(count):
    fill(count, "send")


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


def start_talk(rounds, is_async):
    return (BenchAsyncTalk if is_async else BenchTalk).start(rounds)


def send_event(waiter):
    waiter.deliver_event("go")


def raise_children(count, is_async, are_held):
    """Children that are held end one by one, each once the parent has noted the one before."""
    parent = (BenchAsyncParent if is_async else BenchParent).start([count, are_held])
    if are_held:
        waiting = WorkflowRun.objects.filter(parent=parent, status="waiting").order_by("pk")
        while waiting.count() < count:
            time.sleep(0.02)
        bodies = Tally.inherited()
        for number, child in enumerate(waiting, 1):
            send_event(child)
            while len(bodies) <= number:
                time.sleep(0.001)
