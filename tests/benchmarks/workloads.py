"""One timed run of each workload, the same for every contender."""

import time
from statistics import median

from tests.benchmarks.contenders import ordinary
from tests.benchmarks.harness import process_status
from tests.benchmarks.stopwatch import wait_for_bodies

PINGS = 40
WARM_UP = 4  # The first pings open connections and fill caches.


def drain(arena, contender, settings, count):
    with arena.site(contender, "fill", count=count) as site:
        return site.finish(count, [site.start_worker(settings)])


def workflows(arena, contender, settings, count, steps):
    with arena.site(contender, "start_workflows", count=count, steps=steps) as site:
        return site.finish(count * steps, [site.start_worker(settings)])


def drain_rate(arena, contender, settings, count):
    return drain(arena, contender, settings, count).rate


def keyed_rate(arena, contender, settings, count):
    with arena.site(contender, "fill_keyed", count=count) as site:
        return site.finish(count, [site.start_worker(settings)]).rate


def ordinary_rate(arena, contender, settings, count):
    # Filled each time, since a copy of the database is no copy of a broker.
    with arena.site(contender) as site:
        site.database.query(ordinary.CREATE.format(count=count))
        try:
            site.call("fill_ordinary", count=count)
            return site.finish(count, [site.start_worker(settings)], also=ordinary.UNSENT).rate
        finally:
            if contender.has_a_broker:
                site.call("clean_up")


def awaiting_rate(arena, contender, settings, count):
    with arena.site(contender, "fill_awaiting", count=count) as site:
        return site.finish(count, [site.start_worker(settings)]).rate


def step_rate(arena, contender, settings, count):
    return workflows(arena, contender, settings, count, steps=10).rate


def step_milliseconds(arena, contender, settings, steps):
    return 1000 / workflows(arena, contender, settings, 1, steps).rate


def start_delay(arena, contender, settings, pings):
    with arena.site(contender) as site:
        return start_delay_at(site, settings, pings)


def start_delay_at(site, settings, pings):
    worker = site.start_worker(settings)
    sent = site.call("ping", first=0, count=WARM_UP + pings, beside=[worker])
    return median_delay(sent[-pings:], site.finish(WARM_UP + pings, [worker]).entries)


def resume_delay(arena, contender, settings, pings):
    with arena.site(contender) as site:
        worker = site.start_worker(settings)
        sent = site.call("wake", count=WARM_UP + pings, beside=[worker])
        return median_delay(sent[-pings:], site.finish(2 * (WARM_UP + pings), [worker]).entries)


def median_delay(sent, entries):
    """Milliseconds from just before the client's call until the body begins."""
    began = {entry.number: entry.at for entry in entries}
    return 1000 * median(began[number] - at for number, at in sent)


def idle_cpu_percent(arena, contender, settings, seconds):
    with arena.site(contender, "fill", count=1) as site:
        worker = site.start_worker(settings)
        wait_for_bodies(site.tally, 1, [worker])
        time.sleep(1)  # The rest of its start-up.
        before = process_status(worker.pid)["cpu"]
        time.sleep(seconds)
        used = process_status(worker.pid)["cpu"] - before
        site.finish(1, [worker])
        return 100 * used / seconds


def enqueue_rate(arena, contender, settings, count):
    with arena.site(contender) as site:
        seconds = site.call("time_enqueues", count=count)
        stored = site.count_unfinished() - 1  # Less the one that warmed up.
        assert stored == count, f"{contender.name} stored {stored} callbacks of {count}."
        return count / seconds
