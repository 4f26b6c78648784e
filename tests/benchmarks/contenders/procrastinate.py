"""Procrastinate. Its task is async, which spares it a hop to a thread."""

import asyncio

from procrastinate import App, PsycopgConnector

from tests.benchmarks.contenders import database_url
from tests.benchmarks.tally import record

app = App(connector=PsycopgConnector(conninfo=database_url()))


@app.task(name="note")
async def note(number):
    record(number)


@app.task(name="note_and_await")
async def note_and_await(number):
    record(number)
    await asyncio.sleep(1)


client = app.open


def install():
    with app.open():
        app.schema_manager.apply_schema()


def work(**settings):
    app.run_worker(**settings)


def enqueue(number):
    note.defer(number=number)


def fill(count):
    note.batch_defer(*({"number": number} for number in range(count)))


def fill_awaiting(count):
    note_and_await.batch_defer(*({"number": number} for number in range(count)))
