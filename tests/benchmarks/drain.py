"""One worker, at its default settings, drains due callbacks as fast as the ORM commits inserts."""

import time
from functools import partial

from django.db import connection

from tests.benchmarks.arena import Arena, medians
from tests.benchmarks.contenders.roster import OURS
from tests.benchmarks.workloads import drain_rate
from tests.testapp.models import Order


def insert_rate(count):
    if connection.vendor == "sqlite":
        connection.cursor().execute("PRAGMA synchronous=FULL")  # As the worker has it.
    started = time.monotonic()
    for _ in range(count):
        Order.objects.create()
    return count / (time.monotonic() - started)


def run(bench):
    count = bench.size(5000)
    with Arena(bench) as arena:
        drain = partial(drain_rate, arena, OURS, arena.settings(OURS, "defaults"), count)
        rates = medians(bench.repeats, {"inserts": partial(insert_rate, count), "drain": drain})

    ratio = rates["drain"] / rates["inserts"]
    bench.report("Single-row ORM inserts, a commit each", f"{rates['inserts']:,.0f}/s")
    bench.report(f"Drain {count:,} due callbacks", f"{rates['drain']:,.0f}/s")
    bench.report("Drain against inserts", f"{ratio:.2f}x", target="at least 1x", met=ratio >= 1)
