"""A job as projects have them: a query, a call that takes 50 ms, and a write."""

import time

from tests.benchmarks.tally import record

CALL_SECONDS = 0.05
CREATE = """CREATE TABLE bench_order AS
    SELECT id, false AS is_sent FROM generate_series(0, {count} - 1) AS id;
    ALTER TABLE bench_order ADD PRIMARY KEY (id)"""
UNSENT = "SELECT 1 FROM bench_order WHERE NOT is_sent"


def send(number, execute):
    record(number)
    execute(f"SELECT * FROM bench_order WHERE id = {number:d}")
    time.sleep(CALL_SECONDS)
    execute(f"UPDATE bench_order SET is_sent = true WHERE id = {number:d}")


def through_django(sql):
    from django.db import connection

    with connection.cursor() as cursor:
        cursor.execute(sql)
