"""Absurd, through its synchronous client."""

import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import psycopg
from absurd_sdk import Absurd

from tests.benchmarks.contenders import database_url
from tests.benchmarks.tally import record

connection = psycopg.connect(database_url(), autocommit=True)
app = Absurd(connection, queue_name="bench")


@app.register_task("note")
def note(number, context):
    record(number)


@app.register_task("take_steps")
def take_steps(parameters, context):
    first, steps = parameters
    for index in range(steps):
        context.step(f"step-{index}", partial(record, first + index))


@app.register_task("wait")
def wait(number, context):
    context.step("before", partial(record, number))
    context.await_event(f"go-{number}")
    context.step("after", partial(record, number + 1))


def client():
    return closing(connection)


def install():
    absurdctl = Path(sys.executable).with_name("absurdctl")  # It needs psql on PATH.
    subprocess.run([absurdctl, "init", "--database", database_url()], check=True)
    app.create_queue()


def work(**settings):
    app.start_worker(**settings)


def enqueue(number):
    app.spawn("note", number)


def fill(count):
    with connection.transaction():
        for number in range(count):
            enqueue(number)


def start_workflow(first, steps):
    app.spawn("take_steps", [first, steps])


def start_waiter(number):
    app.spawn("wait", number)
    return f"go-{number}"


def send_event(waiter):
    app.emit_event(waiter, True)
