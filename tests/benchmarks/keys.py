"""Ten times as many keys of one instance, in one transaction, take at most twelve times as long.

Parts: schedules, recurring, fibers, tasks.
"""

import time
from itertools import pairwise

import django
from django.db import connection, transaction
from django.test import override_settings

from django_agents import Agent
from django_agents.models import Alarm, Fiber
from django_agents.tasks import options

if django.VERSION >= (6, 0):
    from django.tasks import task
else:
    from django_tasks import task

DATABASES = ["postgresql", "sqlite", "mysql"]
ON_REQUEST = True

MOST_GROWTH = 12
OTHER_INSTANCES = 500


class BenchKeys(Agent):
    def reindex(self, payload=None): ...

    def crawl(self, payload, fiber): ...


@task
@options(unique=True)
def reindex(number): ...


PARTS = {
    "schedules": lambda number: BenchKeys().schedule(60, "reindex", number, key=number),
    "recurring": lambda number: BenchKeys().schedule_every(60, "reindex", key=number),
    "fibers": lambda number: BenchKeys().spawn_fiber("crawl", key=number, if_exists="keep"),
    "tasks": lambda number: reindex.enqueue(number),
}


def mislead_the_planner():
    """Its statistics say that an instance has one row, and that all rows have the same key."""
    with transaction.atomic():
        for number in range(OTHER_INSTANCES):
            BenchKeys(number).schedule(60, "reindex", key="sync")
            BenchKeys(number).spawn_fiber("crawl", key="sync")
    with connection.cursor() as cursor:
        for model in (Alarm, Fiber):
            keyword = "ANALYZE TABLE" if connection.vendor == "mysql" else "ANALYZE"
            cursor.execute(f"{keyword} {model._meta.db_table}")


def measure(bench, use_key, count):
    """The seconds of the whole transaction, and of each call."""
    bench.reset()
    mislead_the_planner()
    marks = [time.perf_counter()]
    with transaction.atomic():
        for number in range(count):
            use_key(number)
            marks.append(time.perf_counter())
    return time.perf_counter() - marks[0], [end - start for start, end in pairwise(marks)]


@override_settings(TASKS={"default": {"BACKEND": "django_agents.tasks.Backend"}})
def run(bench):
    count = bench.size(1000)
    for name in bench.choose(list(PARTS))[0]:
        (few, _), (many, calls) = (
            min(measure(bench, PARTS[name], size) for _ in range(bench.repeats))
            for size in (count, 10 * count)
        )
        bench.report(
            f"{name}: {count:,} and {10 * count:,} keys",
            f"{few:.2f} s, {many:.1f} s",
            target=f"{MOST_GROWTH} times, and it is {many / few:.1f}",
            met=many <= MOST_GROWTH * few,
        )
        # Other load on the machine upsets these far less than the totals.
        first, last = (1000 * sorted(part)[count // 10] for part in (calls[:count], calls[-count:]))
        bench.report("  a quick call, among the first and the last", f"{first:.2f}, {last:.2f} ms")
