"""The floor for an item that travels alone: the fewest commits, straight through psycopg.

It has one narrow table, and no retries, order, timeouts, history or rescue. An event is just a job.
"""

from contextlib import closing

import psycopg

from tests.benchmarks.contenders import database_url
from tests.benchmarks.tally import record

ENQUEUE = (
    "WITH job AS (INSERT INTO jobs (number, steps) VALUES (%s, %s)) SELECT pg_notify('go', '')"
)
CLAIM = """
    UPDATE jobs SET is_claimed = true
    WHERE id = (SELECT id FROM jobs WHERE NOT is_claimed ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED)
    RETURNING id, number, steps
"""

connection = psycopg.connect(database_url(), autocommit=True)


def client():
    return closing(connection)


def install():
    connection.execute(
        "CREATE TABLE jobs (id serial PRIMARY KEY, number int, steps int,"
        " is_claimed bool DEFAULT false);"
        "CREATE TABLE steps (job int, position int, PRIMARY KEY (job, position))"
    )


def work():
    connection.execute("LISTEN go")
    while True:
        while job := connection.execute(CLAIM).fetchone():
            run(*job)
        list(connection.notifies(timeout=1, stop_after=1))


def run(job, number, steps):
    if not steps:
        record(number)
    for position in range(steps):
        record(number + position)
        connection.execute("INSERT INTO steps VALUES (%s, %s)", [job, position])
    connection.execute("DELETE FROM jobs WHERE id = %s", [job])


def start_workflow(first, steps):
    connection.execute(ENQUEUE, [first, steps])


def enqueue(number):
    start_workflow(number, steps=0)


def start_waiter(number):
    enqueue(number)
    return number + 1


send_event = enqueue
