"""One worker, at its default settings, drains due callbacks as fast as the ORM commits inserts."""

import time
from statistics import median

from tests.benchmarks import noops
from tests.benchmarks.draining import drain
from tests.testapp.models import Order


def insert_rate(count):
    Order.objects.create()  # Connects.
    started = time.monotonic()
    for _ in range(count):
        Order.objects.create()
    return count / (time.monotonic() - started)


def run(bench):
    count, agents = bench.size(5000), bench.size(noops.AGENTS)
    drains, inserts = [], []
    for _ in range(bench.repeats):
        bench.reset()
        inserts.append(insert_rate(count))
        noops.queue_callbacks(range(count), agents)
        seconds, _ = drain(bench, count)
        drains.append(count / seconds)

    ratio = median(drains) / median(inserts)
    bench.report("Single-row ORM inserts, a commit each", f"{median(inserts):,.0f}/s")
    bench.report(f"Drain {count:,} callbacks over {agents} agents", f"{median(drains):,.0f}/s")
    bench.report("Drain against inserts", f"{ratio:.2f}x", target="at least 1x", met=ratio >= 1)
