"""A child process: `python -m tests.benchmarks.contenders MODULE ACTION ARGUMENTS_AS_JSON`.

The actions here are the same for every engine. Any other is a function of the engine's module.
"""

import json
import os
import random
import sys
import time
from functools import partial
from importlib import import_module
from pathlib import Path

from tests.benchmarks.tally import Tally

# Between pings: long enough for a worker to go idle, and uneven, to fall in step with no poll.
GAP_SECONDS = (0.02, 0.04)
PARKING_SECONDS = 0.5


def start_workflows(engine, count, steps):
    for index in range(count):
        engine.start_workflow(index * steps, steps)


def time_enqueues(engine, count):
    engine.enqueue(count)  # Connects.
    started = time.monotonic()
    for number in range(count):
        engine.enqueue(number)
    return time.monotonic() - started


def ping(engine, first, count):
    """Enqueue callbacks one by one, once body `first` has shown that the worker is up."""
    engine.enqueue(first)
    wait_for_bodies({first})
    numbers = range(first + 1, first + count)
    return send_apart({number: partial(engine.enqueue, number) for number in numbers})


def wake(engine, count):
    """Park `count` workflows, then send their events one by one."""
    waiters = {number: engine.start_waiter(number) for number in range(0, 2 * count, 2)}
    wait_for_bodies(waiters.keys())
    time.sleep(PARKING_SECONDS)  # An event that comes before the wait would measure nothing.
    return send_apart({n + 1: partial(engine.send_event, waiter) for n, waiter in waiters.items()})


def talk(engine, rounds, is_async, timed):
    """Send a conversation its events: those of the `timed` rounds only when it is at rest."""
    waiter, bodies = engine.start_talk(rounds, is_async), Tally.inherited()
    gaps, sent = random.Random(0), []
    for number in range(rounds):
        if number in timed:
            while len(bodies) < number:
                time.sleep(max(GAP_SECONDS))
            time.sleep(gaps.uniform(*GAP_SECONDS))
            sent.append((number, time.monotonic()))
        engine.send_event(waiter)
        if number in timed:
            time.sleep(max(GAP_SECONDS))  # Leaves the processor to the worker.
    return sent


def send_apart(senders):
    """Returns the number of the body that each call should start, with the time of the call."""
    gaps, sent = random.Random(0), []
    for number, send in senders.items():
        time.sleep(gaps.uniform(*GAP_SECONDS))
        sent.append((number, time.monotonic()))
        send()
    time.sleep(max(GAP_SECONDS))  # Exiting takes processor time, which the last body needs.
    return sent


def wait_for_bodies(numbers):
    bodies = Tally.inherited()
    while not numbers <= {entry.number for entry in bodies.entries()}:
        time.sleep(0.05)


SHARED = {action.__name__: action for action in (start_workflows, time_enqueues, ping, wake, talk)}


def main(module, action, encoded_arguments):
    if module == "ours":
        import_module("django").setup()  # An agent can be defined only after this.
    engine = import_module(f"{__package__}.{module}")
    arguments = json.loads(encoded_arguments)
    act = partial(SHARED[action], engine) if action in SHARED else getattr(engine, action)
    if action in ("install", "work"):
        result = act(**arguments)
    else:
        with engine.client():
            result = act(**arguments)
    Path(os.environ["BENCH_RESULT"]).write_text(json.dumps(result))


main(*sys.argv[1:])
