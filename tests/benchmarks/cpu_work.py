"""The worker's side of `cpu`: a thread that reads the clocks of the others, and of the server."""

import json
import os
import re
import threading
import time
from collections import Counter
from pathlib import Path

from django.db import connection

from tests.benchmarks.tally import Tally

BACKENDS = "SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()"


def measure(count):
    """Write the seconds for each item, from a tenth of them to nine tenths, and end the process."""
    (first, before), (last, after) = read_at(count // 10), read_at(count - count // 10)
    parts = Counter()
    for (part, identity), seconds in sorted(after.items()):
        parts[part] += (seconds - before.get((part, identity), 0)) / (last - first)
    Path(os.environ["BENCH_RESULT"]).write_text(json.dumps(parts))
    os._exit(0)


def read_at(bodies):
    tally = Tally.inherited()
    connection.ensure_connection()
    while len(tally) < bodies:
        time.sleep(0.01)
    clocks = {("the server", pid): cpu_seconds(pid) for pid in server_ids()}
    for thread in threading.enumerate():
        name = re.sub(r"^agents-|-\d+$", "", thread.name)
        clocks[f"threads named {name}", thread.native_id] = cpu_seconds(thread.native_id)
    return len(tally), clocks | {("wall clock", 0): time.monotonic()}


def server_ids():
    if connection.vendor != "postgresql":
        return []
    with connection.cursor() as cursor:
        cursor.execute(BACKENDS)
        return [pid for (pid,) in cursor.fetchall()]


def cpu_seconds(task):
    return int(Path(f"/proc/{task}/schedstat").read_text().split()[0]) / 1e9
