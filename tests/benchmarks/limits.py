"""Just below each limit, CPU time and memory are in proportion to those at a quarter of it."""

import multiprocessing
import time
from functools import reduce

from django.db import connection, transaction

from django_agents import Agent, Workflow
from django_agents.core import plain_json, values
from django_agents.core.conf import conf
from django_agents.sockets import incoming
from django_agents.testing.mixin import open_kit
from django_agents.workflows.api.controls import MOST_UNREAD
from django_agents.workflows.history import MOST_STEPS
from tests.benchmarks.harness import process_status

DATABASES = ["sqlite"]
ON_REQUEST = True

# Four is in proportion, and sixteen is the square.
MOST_GROWTH = 6


class BenchHolder(Agent):
    pass


class BenchLongRun(Workflow):
    def run(self, event, step):
        for number in range(event.payload):
            step.do("count", int, number)


class BenchWideRun(Workflow):
    def run(self, event, step):
        step.map("count", int, range(event.payload - 1))


def round_trip(make):
    return lambda size: values.decode(values.encode(make(size)))


def nested_sets(size):
    return reduce(lambda inner, _: frozenset([inner]), range(100), "x" * (size - 2000))


def state(size):
    BenchHolder().set_state({f"{number:07}": 0 for number in range(size // 12 - 1)})


def frame(size):
    assert isinstance(incoming.parse(f"[{'0,' * (size // 2 - 2)}0]"), incoming.Message)


def finish(workflow):
    def play(steps):
        with open_kit():
            workflow.start(steps).wait()

    return play


def unread_events(count):
    run = BenchLongRun.start(0)
    for _ in range(count):
        run.deliver_event("news")


def measure(work, size, answers):
    before = process_status("self")["memory"]
    with transaction.atomic():
        started = time.process_time()
        work(size)
        answers.send(
            (time.process_time() - started, process_status("self")["peak_memory"] - before)
        )
        transaction.set_rollback(True)


def cost(work, size):
    """CPU seconds and MiB at the peak, in a process of its own so that no memory is reused."""
    connection.close()
    forks = multiprocessing.get_context("fork")
    ours, theirs = forks.Pipe()
    child = forks.Process(target=measure, args=(work, size, theirs))
    child.start()
    theirs.close()
    child.join()
    return ours.recv()


def least_cost(work, size, repeats):
    return [
        min(figures) for figures in zip(*(cost(work, size) for _ in range(repeats)), strict=True)
    ]


def run(bench):
    most = conf.max_value_bytes
    cases = {
        "text": (round_trip(lambda size: "x" * (size - 2)), most),
        "numbers": (round_trip(lambda size: [1000] * (size // 5 - 1)), most),
        "integer": (round_trip(lambda size: 1 << 4 * (size - 20)), most),
        "nested-sets": (round_trip(nested_sets), most),
        "state": (state, plain_json.MAX_STATE_BYTES),
        "frame": (frame, plain_json.MAX_FRAME_BYTES),
        "steps": (finish(BenchLongRun), MOST_STEPS),
        "map": (finish(BenchWideRun), MOST_STEPS),
        "events": (unread_events, MOST_UNREAD),
    }
    for name in bench.choose(list(cases))[0]:
        work, limit = cases[name]
        size = bench.size(limit)
        quarter, whole = (least_cost(work, n, bench.repeats) for n in (size // 4, size))
        for index, (what, unit) in enumerate([("CPU time", "s"), ("memory", "MiB")]):
            growth = whole[index] / quarter[index]
            bench.report(
                f"{name}, at {size:,}: {what}",
                f"{whole[index]:.3f} {unit}, {growth:.1f} times",
                target=f"{MOST_GROWTH} times a quarter's",
                met=growth <= MOST_GROWTH,
            )
