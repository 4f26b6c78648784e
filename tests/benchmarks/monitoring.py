"""What monitoring and pausing cost. Parts: scrape, pause, port."""

import logging
import statistics
import sys
import time
from datetime import timedelta

from django.db import connection
from django.test import RequestFactory
from django.utils import timezone

from django_agents import Limit, pause_queue
from django_agents.contrib.prometheus import metrics
from django_agents.models import Alarm, Approval, WorkflowRun
from django_agents.queue.models import State
from django_agents.queue.ready import Capacity, ReadyQueue
from django_agents.testing.kit import Kit
from tests.benchmarks.admin_pages import VARYING
from tests.benchmarks.ballast import multiply
from tests.benchmarks.harness import process_status
from tests.prometheus.scraping import Scrape
from tests.prometheus.work import MODULES, Metered, MeteredOrder
from tests.queue import pausable
from tests.retention.rows import worker_row
from tests.retention.subjects import PrunedShop
from tests.support import wait_until
from tests.support.processes import free_port

MILLION = 1_000_000
SCRAPES = 15
CALLBACKS = 10_000


class Database:
    def query(self, sql):
        with connection.cursor() as cursor:
            cursor.execute(sql.replace("%", "%%"), [])
            return cursor.fetchall() if cursor.description else []


def copy(model, condition, count, **changes):
    multiply(Database(), model, condition, count, **changes)


def fill_history(count):
    """Finished runs, future schedules and pending approvals."""
    with Kit().opened() as kit:
        kit.declared_schedules = False
        MeteredOrder.start("fail"), MeteredOrder.start("ask")
        Metered().queue_many("succeed", range(2), limit=Limit("stripe", rate="1/hour"))
        kit.advance(2, raise_errors=False)
    Metered().schedule("1 day", "snooze")
    columns = {name: sql.format(count=count) for name, sql in VARYING.items()}
    copy(WorkflowRun, "status = 'errored'", count, **columns)
    copy(Alarm, "callback = 'snooze'", count, due_at="due_at + n * interval '1 second'")
    copy(Approval, "true", max(count // 1000, 1))
    worker_row(1, expires_in=timedelta(days=1))


def fill_outage(count):
    """As many jobs again, which are due in five queues, blocked, limited, or have failed."""
    for number in range(200):
        PrunedShop(number).queue_many("succeed", range(2))
    ReadyQueue().claim(1, Capacity(400, 0))
    Metered().queue("fail")
    state = "CASE WHEN stage = 2 AND n % 4 = 0 THEN 6 ELSE stage END"
    queue = "CASE WHEN stage = 2 THEN 'queue-' || n % 5 ELSE queue END"
    copy(Alarm, "stage IN (2, 7)", count * 3 // 4, stage=state, queue=queue)
    copy(Alarm, "stage = 3", count // 4)


def time_scrapes(bench, what):
    seconds = []
    for _ in range(SCRAPES):
        started = time.perf_counter()
        response = metrics(RequestFactory().get("/"))
        seconds.append(time.perf_counter() - started)
    median = statistics.median(seconds)
    bench.report(what, f"{median * 1000:.0f} ms", target="under 200 ms", met=median < 0.2)
    return Scrape(response.content.decode())


def scrape(bench):
    count = bench.size(MILLION)
    time_scrapes(bench, "a scrape of empty tables")
    fill_history(count)
    assert time_scrapes(bench, f"beside {count:,} runs and as many schedules")("pending_approvals")
    fill_outage(count)
    seen = time_scrapes(bench, "and as many jobs that are due, held or failed")
    assert all(map(seen, ["queue_due_jobs", "instance_lateness_seconds", "limit_waiting_jobs"]))


def callbacks_a_second(bench, *flags):
    """From four instances, so that the worker takes turns among them. With its CPU time."""
    count, rates, cpu = bench.size(CALLBACKS), [], []
    lanes = [Metered(number)._address.lane for number in range(4)]
    left = Alarm.objects.filter(lane__in=lanes, state__in=[State.READY, State.CLAIMED])
    for _ in range(bench.repeats):
        for number in range(4):
            Metered(number).queue_many("succeed", range(count // 4))
        worker = bench.start_worker(*flags, modules=MODULES + pausable.MODULES)
        started, before = timezone.now(), process_status(worker.pid)["cpu"]
        wait_until(lambda: not left.exists(), 600)
        rates.append(count / (timezone.now() - started).total_seconds())
        cpu.append((process_status(worker.pid)["cpu"] - before) / count)
        worker.kill()
    return f"{statistics.median(rates):,.0f}/s, {statistics.median(cpu) * 1e6:.0f} µs each"


def pause(bench):
    bench.report("callbacks, with nothing paused", callbacks_a_second(bench))
    count = bench.size(MILLION)
    pause_queue(pausable.QUEUE)
    pausable.Pausable().queue("note")
    copy(Alarm, "true", count)
    bench.report(f"behind {count:,} due jobs in a paused queue", callbacks_a_second(bench))


def port(bench):
    bench.report("callbacks, without --metrics-port", callbacks_a_second(bench))
    flags = f"--metrics-port={free_port()}", "--metrics-host=127.0.0.1"
    bench.report("with it", callbacks_a_second(bench, *flags))


def run(bench):
    if bench.vendor != "postgresql":
        sys.exit("This benchmark makes its rows with PostgreSQL's SQL. Run it on PostgreSQL.")
    logging.getLogger("django_agents").setLevel(logging.CRITICAL)  # Some work fails on purpose.
    parts = {part.__name__: part for part in (scrape, pause, port)}
    for name in bench.choose(parts)[0]:
        bench.reset()
        parts[name](bench)
