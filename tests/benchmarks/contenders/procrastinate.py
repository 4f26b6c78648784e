"""Procrastinate. Its task is async, which spares it a hop to a thread."""

from procrastinate import App, PsycopgConnector

from tests.benchmarks.contenders import database_url
from tests.benchmarks.tally import record

app = App(connector=PsycopgConnector(conninfo=database_url()))


@app.task(name="note")
async def note(number):
    record(number)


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
