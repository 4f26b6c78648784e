"""Waiting runs cost a worker nothing, and resuming one takes a fixed number of queries."""

import time
from itertools import cycle, islice

from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from django_agents.models import WorkflowRun
from django_agents.worker.inline import InlineWorker
from django_agents.workflows import warm
from django_agents.workflows.store import RUN_TYPE
from tests.benchmarks import waiting_flows
from tests.benchmarks.harness import process_status
from tests.benchmarks.waiting_flows import BenchWaiter
from tests.support import wait_until

# Enough to make the worker start every thread of its pool, and load all the code that it needs.
WARM_UP = 600


def park(count):
    """Start runs that wait in each of the three ways, and see them all waiting."""
    with transaction.atomic():
        for kind in islice(cycle(["sleep", "event", "approval"]), count):
            BenchWaiter.start({"steps": 1, "for": kind})
    busy = WorkflowRun.objects.filter(status__in=["queued", "running"])
    wait_until(lambda: not busy.exists(), timeout=1800)


def resume(steps, *, is_warm=False):
    """The queries and the seconds from the claim of a woken run to its end."""
    worker = InlineWorker()
    run = BenchWaiter.start({"steps": steps, "for": "event"})
    while claim := worker.claim_next():
        worker.run(claim)
    if not is_warm:
        warm.clear()
    run.deliver_event("go")
    claim = worker.claim_next()
    assert claim.alarm.type == RUN_TYPE
    started = time.monotonic()
    with CaptureQueriesContext(connection) as queries:
        worker.run(claim)
    seconds = time.monotonic() - started
    run.wait(0)
    return len(queries), seconds


def run(bench):
    count = bench.size(10_000)
    worker = bench.start_worker(modules=[waiting_flows.__name__])
    park(WARM_UP)
    before = process_status(worker.pid)
    park(count)
    after = process_status(worker.pid)
    assert WorkflowRun.objects.filter(status="waiting").count() == WARM_UP + count
    threads, memory = (after[figure] - before[figure] for figure in ("threads", "memory"))
    added = f"added by {count:,} waiting runs, after {WARM_UP} to warm up"
    bench.report(f"Threads {added}", str(threads), target="none", met=threads <= 0)
    bench.report(f"Memory {added}", f"{memory:.1f} MiB", target="under 5 MiB", met=memory < 5)

    bench.reset()
    fewest, _ = resume(1)
    bench.report("Resume a run with 1 recorded step", f"{fewest} queries")
    steps = bench.size(5000)
    for kind in ("cold", "warm"):
        queries, seconds = resume(steps, is_warm=kind == "warm")
        bench.report(
            f"Resume a {kind} run with {steps:,} recorded steps",
            f"{queries} queries, {seconds * 1000:.0f} ms",
            target="no more queries",
            met=queries <= fewest,
        )
