"""Huey. It deletes a job before it runs it, so a crash loses the job, and there is no outcome."""

from contextlib import nullcontext

from huey import PostgresHuey, SqliteHuey

from tests.benchmarks.contenders import database_url, sqlite_path
from tests.benchmarks.tally import record

if sqlite_path():
    app = SqliteHuey(filename=sqlite_path(), fsync=True)
else:
    app = PostgresHuey(dsn=database_url())


@app.task()
def enqueue(number):
    record(number)


client = nullcontext


def install():
    app.storage.initialize_schema()


def work(**settings):
    app.create_consumer(periodic=False, **settings).run()


def fill(count):
    enqueue.map(range(count))
