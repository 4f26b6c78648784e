"""The event loop and isolated processes: what they cost, and how soon they react.

`--only` takes in-flight, cancel, warm, hostile, takeover, turnover and payloads.
"""

import os
import signal
import time
from itertools import pairwise
from statistics import median

from django.db import transaction

from django_agents.models import Alarm, Schedule
from django_agents.queue.models import State
from tests.benchmarks.executors_work import (
    MODULES,
    BenchAwaitingStep,
    BenchIsolated,
    BenchSerial,
    BenchShared,
)
from tests.benchmarks.harness import process_status
from tests.benchmarks.stopwatch import wait_for_bodies, watch
from tests.benchmarks.tally import Tally
from tests.worker.test_connections import other_connections


def start(bench, *flags):
    tally = Tally.create(bench.directory)
    return bench.start_worker(*flags, modules=MODULES, env=tally.environment, fork=False), tally


def wait_until_done(worker):
    watch(lambda: not Alarm.objects.exclude(state=State.FAILED).exists(), [worker], tick=0.05)


def in_flight(bench):
    count = bench.size(5000)
    for kind in ("callbacks", "steps"):
        bench.reset()
        with transaction.atomic():
            for number in range(count):
                if kind == "steps":
                    BenchAwaitingStep.start(number)
                else:
                    BenchShared().queue("wait_for_ever", number)
        worker, tally = start(bench, f"--async-concurrency={count}")
        connections, threads = [], []

        def have_begun(worker=worker, tally=tally, connections=connections, threads=threads):
            connections.append(len(other_connections()))
            threads.append(process_status(worker.pid)["threads"])
            return len(tally) >= count

        watch(have_begun, [worker], tally.__len__, tick=0.05)
        figures = max(threads), max(connections), process_status(worker.pid)["peak_memory"]
        bench.report(
            f"{count:,} async {kind} that have made a query: peak threads, connections, MiB",
            "{}, {}, {:.0f}".format(*figures),
            target="under 60, 20, 250",
            met=all(figure < most for figure, most in zip(figures, (60, 20, 250), strict=True)),
        )


def cancel(bench):
    worker, tally = start(bench)
    delays = []
    for number in range(10):
        run = BenchAwaitingStep.start(number)
        wait_for_bodies(tally, 2 * number + 1, [worker])
        time.sleep(number / 30)
        began = time.monotonic()
        run.terminate()
        wait_for_bodies(tally, 2 * number + 2, [worker])
        delays.append(tally.entries()[-1].at - began)
    figure = f"{median(delays):.2f} / {max(delays):.2f} s"
    what = "From terminate() to the coroutine's cancellation: median / worst"
    bench.report(what, figure, target="under 1 s", met=max(delays) < 1)


def warm(bench):
    count = bench.size(300)
    BenchSerial().queue_many("note", range(count))
    worker, tally = start(bench)
    wait_until_done(worker)
    tally.check_once_each(range(count))
    each = 1000 * median(b.at - a.at for a, b in pairwise(tally.entries()))
    what = "An isolated no-op, from one body to the next of its instance"
    bench.report(what, f"{each:.1f} ms", target="under 20 ms", met=each < 20)


def hostile(bench):
    worker, tally = start(bench, "--max-memory=200M")
    harmful, queued = bench.size(45), {}
    for round in range(harmful):
        BenchIsolated().queue("harm", ["hang", "leak", "segfault"][round % 3])
        for agent in [BenchIsolated, *[BenchShared] * 9]:
            agent().queue("note", number := len(queued))
            queued[number] = time.monotonic()
            time.sleep(0.07)
    wait_until_done(worker)
    tally.check_once_each(queued)
    assert set(Schedule.objects.values_list("callback", flat=True)) <= {"harm"}
    for name, is_isolated in (("plain", False), ("isolated", True)):
        own = [one for one in tally.entries() if (one.number % 10 == 0) == is_isolated]
        delays = [1000 * (one.at - queued[one.number]) for one in own]
        what = f"Beside {harmful} harmful jobs, {len(own)} {name} ran once: median / worst delay"
        bench.report(what, f"{median(delays):.0f} / {max(delays):.0f} ms")


def takeover(bench):
    BenchShared().queue("hold", 0)
    worker, tally = start(bench, "--processes=2")
    worker.wait_for_output("started", times=2)
    wait_for_bodies(tally, 1, [worker])
    began = time.monotonic()
    os.kill(tally.entries()[0].pid, signal.SIGKILL)
    wait_for_bodies(tally, 2, [worker])
    delay = tally.entries()[1].at - began
    what = "From a child's death until its work is on another"
    bench.report(what, f"{delay:.2f} s", target="under 2 s", met=delay < 2)


def turnover(bench):
    worker, tally = start(bench, "--max-jobs=200")
    queued = {}
    for number in range(bench.size(1000)):
        BenchShared().queue("note", number)
        queued[number] = time.monotonic()
        time.sleep(0.02)
    wait_until_done(worker)
    tally.check_once_each(queued)
    entries = tally.entries()
    worst = 1000 * max(one.at - queued[one.number] for one in entries)
    what = f"Worst delay of 50 jobs a second, over {len({one.pid for one in entries})} processes"
    bench.report(what, f"{worst:.0f} ms")


def payloads(bench):
    small, large = bench.size(2000), bench.size(300)
    BenchShared().queue_many("weigh", [[number] for number in range(small)])
    for number in range(small, small + large):
        BenchShared().queue("weigh", [number, "x" * 3_900_000])
    worker, tally = start(bench)
    wait_until_done(worker)
    tally.check_once_each(range(small + large))
    peak = process_status(worker.pid)["peak_memory"]
    what = f"Peak memory over {small:,} tiny payloads, then {large} of 3.9 MB"
    bench.report(what, f"{peak:.0f} MiB", target="under 300 MiB", met=peak < 300)


PARTS = [in_flight, cancel, warm, hostile, takeover, turnover, payloads]


def run(bench):
    parts = {part.__name__.replace("_", "-"): part for part in PARTS}
    for name in bench.choose(parts)[0]:
        bench.reset()
        parts[name](bench)
