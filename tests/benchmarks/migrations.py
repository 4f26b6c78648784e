"""Migrates the first release's tables, with a million rows in each big one, while they are written.

A report holds each table for two seconds at a time, and a busy worker's transactions overlap.
"""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from django.db import connection, transaction
from django.db.migrations.loader import MigrationLoader

from tests.benchmarks.pruning import copy_rows, execute
from tests.compatibility import dump
from tests.compatibility.test_online_migrations import FIRST, migrate

ON_REQUEST = True

# What differs between the copies of each table's first row.
TABLES = {
    "alarm": {
        "stage": "1 + (n % 10 = 0)::int",
        "lane": "n",
        "lookup": "md5(n::text)",
        "type": "'cron'",
        "encoded_record": """CASE n % 100 WHEN 0 THEN '{"outcome": "failed"}' ELSE '{}' END""",
    },
    "workflowrun": {"workflow_id": "'copy ' || n"},
    "steprecord": {"run_id": "n + 100"},
    "fiber": {"key": "n"},
    "taskrecord": {},
    "approval": {
        "status": "CASE n % 20 WHEN 0 THEN 'pending' ELSE 'approved' END",
        "encoded_details": "'null'",
    },
    "approvalentry": {"approval_id": "n"},
    "approver": {"approval_id": "n"},
}


def run(bench):
    size = bench.size(1_000_000)
    migrate(FIRST)
    apps = MigrationLoader(None).project_state(FIRST).apps
    dump.load(apps)
    for name, varied in TABLES.items():
        row = apps.get_model("django_agents", name).objects.earliest("pk")
        copy_rows(row, f"generate_series(1, {size}) AS n", **varied)
    execute("VACUUM ANALYZE")

    quiet, _ = longest_write(partial(time.sleep, 10))
    longest, seconds = longest_write(migrate)

    bench.report(f"Migrating {len(TABLES)} tables of {size:,} rows", f"{seconds:.0f} s")
    bench.report("The longest write before", f"{quiet:.2f} s")
    bench.report(
        "The longest write meanwhile", f"{longest:.2f} s", target="under 1 s", met=longest < 1
    )


def longest_write(action):
    """Returns it, and how long `action` took."""
    done = threading.Event()

    def repeat(step):
        longest = 0
        with closing(connection):
            while not done.wait(0.02):
                began = time.perf_counter()
                step()
                longest = max(longest, time.perf_counter() - began)
        return longest

    def report():
        with transaction.atomic():
            for name in TABLES:
                execute(f"SELECT 1 FROM django_agents_{name} LIMIT 1")
            done.wait(2)
        done.wait(0.5)

    def work(row):
        with transaction.atomic():
            write("alarm", row)
            done.wait(0.2)

    with ThreadPoolExecutor(len(TABLES) + 4) as threads:
        load = [threads.submit(repeat, partial(work, row)) for row in (201, 202, 203)]
        load.append(threads.submit(repeat, report))
        writers = [threads.submit(repeat, partial(write, name, 204)) for name in TABLES]
        began = time.perf_counter()
        try:
            action()
        finally:
            done.set()
        seconds = time.perf_counter() - began
    assert all(one.result() for one in load)
    return max(one.result() for one in writers), seconds


def write(table, row):
    execute(f"UPDATE django_agents_{table} SET id = id WHERE id = {row}")
