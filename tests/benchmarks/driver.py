"""A worker's CPU time and round trips with the installed PostgreSQL driver. Run it with each."""

from contextlib import closing
from statistics import median

from django.db import connection, transaction

from django_agents.models import Alarm
from tests.benchmarks.driver_work import MODULES, DriverAgent, DriverFlow
from tests.benchmarks.harness import process_status
from tests.chaos.proxy import Proxy
from tests.support import wait_until

ON_REQUEST = True


def callbacks(count):
    for number in range(max(count // 100, 1)):
        DriverAgent(number).queue_many("nothing", range(100))


def chain(count):
    DriverAgent().queue("count_down", count - 1)


def workflows(steps):
    for _ in range(max(steps // 10, 1)):
        DriverFlow.start(10)


def in_a_worker(bench, proxy, fill, count):
    """All the work of a round becomes due at once, with one commit."""
    worker = bench.start_worker(modules=MODULES, database={"PORT": proxy.port})
    seconds, trips = [], []
    for size in [100] + bench.repeats * [count]:  # The first round warms up.
        with transaction.atomic():
            fill(size)
            cpu, requests = process_status(worker.pid)["cpu"], proxy.requests
        wait_until(lambda: not Alarm.objects.exists(), 600)
        seconds.append(process_status(worker.pid)["cpu"] - cpu)
        trips.append(proxy.requests - requests)
    bench.reset()
    return f"{median(seconds[1:]) / count * 1e6:,.0f} µs, {median(trips[1:]) / count:.2f} trips"


def run(bench):
    driver = connection.Database
    bench.report("Driver", f"{driver.__name__} {driver.__version__.split()[0]}")
    with closing(Proxy(int(connection.settings_dict["PORT"]))) as proxy:
        for what, fill, count in [
            ("A callback, of 5,000 on 50 instances", callbacks, 5000),
            ("A step, of 200 runs of 10", workflows, 2000),
            ("A step, of one run of 1,000", DriverFlow.start, 1000),
            ("A callback, of 200 that each queue the next", chain, 200),
        ]:
            bench.report(what, in_a_worker(bench, proxy, fill, bench.size(count)))
