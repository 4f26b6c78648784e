"""One chaos run on one database: load and faults together, then calm, then the checker."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from django.core.management import call_command
from django.db import Error, connection
from django.db.models import Sum
from django.utils import timezone

from django_agents import InvalidTransition
from django_agents.models import Alarm, Fiber, Schedule, TaskRecord, WorkflowRun
from django_agents.queue.models import State
from django_agents.schedules import api as schedules
from django_agents.schedules.models import RECURRING_TYPES
from django_agents.tasks import api as tasks
from tests.chaos import checker, faults, roles
from tests.chaos.bank import deals, producer, tables
from tests.chaos.bank.tables import Call, Entry, Fault, Order, Start
from tests.chaos.bank.work import CRASHED, KILLED_BY_WORK
from tests.chaos.crew import Crew
from tests.chaos.report import Result

FAULTS_AT_ONCE = 3
TELL_SECONDS = 20
# With nothing moving for this long, the run ends, and the checker says what is left.
STALL_SECONDS = 60


class Stall:
    def __init__(self):
        self._value, self._since = None, time.monotonic()

    def has_lasted(self, value):
        if value != self._value:
            self._value, self._since = value, time.monotonic()
        return time.monotonic() - self._since > STALL_SECONDS


def run(options, units, fault_count, directory, server):
    began = time.monotonic()
    for app in ("auth", "django_agents"):
        call_command("migrate", app, verbosity=0)
    tables.create()
    producer.set_clocks_going(options.producers)
    producer.hire_clerks()
    place_first_orders(producer.Producer(0, options.seed))
    generator = random.Random(options.seed)
    deck = faults.deal(fault_count, generator, on_sqlite=server is None, only=options.only)
    with Crew(options, directory, server) as crew:
        injector = faults.Injector(crew, server)
        hits = storm(crew, injector, [(name, generator.random()) for name in deck], units)
        connection.close()
        crew.is_open.value = False
        Fault.objects.bulk_create(injector.faults)
        settle(crew)
        crew.retire()
    books = checker.Books()
    violations = [*unprovoked_exits(crew, books), *checker.violations(books)]
    if hits < fault_count:
        violations.append(f"The work stalled after {hits} faults.")
    tally, logs = (
        books.tally(),
        [post.log_path.read_text(errors="replace") for post in crew.workers],
    )
    for title in roles.WAKINGS.values():
        tally.consequences[title] = sum(log.count(f"[{title}]") for log in logs)
    return Result(tally, violations, time.monotonic() - began)


def place_first_orders(first):
    """Something to hit from the start, and the rarer kinds of work for even the shortest run."""
    first.payroll(pages=40, is_async=False)
    first.transfer(harm="crash")
    first.calls()
    for kind in deals.WORKFLOWS:
        for is_async in (False, True):
            first.deal(kind, is_async=is_async, rounds=2)


def unprovoked_exits(crew, books):
    killed = {fault.pids[0] for fault in books.faults if fault.kind == KILLED_BY_WORK}
    for member in crew.members:
        for pid, code in member.surprises.items():
            if pid not in killed:
                yield f"{member.name} (process {pid}) exited with status {code}."


def signs_of_life():
    """Ticks are none, as they go on beside work that is stuck."""
    booked = Start.objects.filter(method="book")
    return Entry.objects.last(), booked.last(), Call.objects.last(), Fault.objects.count()


def storm(crew, injector, deck, units):
    """Spread the faults over the work until there has been enough of both. Returns the hits."""
    is_over, stall, begun = threading.Event(), Stall(), []
    ordered = hits = 0
    moved, told_at = None, time.monotonic()
    with ThreadPoolExecutor(FAULTS_AT_ONCE) as threads:
        try:
            while (ordered < units or hits < len(deck)) and not stall.has_lasted(moved):
                time.sleep(0.2)
                crew.keep_filled()
                try:
                    ordered = Order.objects.aggregate(units=Sum("units"))["units"]
                    moved = signs_of_life()
                except Error:
                    connection.close()
                for name, seed in deck[len(begun) : len(deck) * ordered // units]:
                    begun.append(threads.submit(injector.inflict, name, seed, is_over))
                hits = sum(fault.result() for fault in begun if fault.done())
                if time.monotonic() - told_at > TELL_SECONDS:
                    told_at = time.monotonic()
                    print(f"  {hits:,} faults, {ordered:,} units", flush=True)
        finally:
            is_over.set()
    return hits


def settle(crew):
    """Wait until all work has finished, and each clock has ticked since the last fault."""
    calm_since, stall, quiet_looks = timezone.now(), Stall(), 0
    while quiet_looks < 3:  # A producer may be in the middle of its last orders.
        crew.keep_filled()
        retry_what_the_injector_failed()
        one_time = Alarm.objects.exclude(type__in=[*RECURRING_TYPES, "turn"])
        behind = Schedule.objects.filter(type__in=RECURRING_TYPES, scheduled_for__lt=calm_since)
        left = (
            WorkflowRun.objects.unfinished().count(),
            Fiber.objects.unfinished().count(),
            one_time.exclude(state=State.FAILED).count(),
            # Their times, since one with missed="all" may have a long way to catch up.
            sorted(behind.values_list("scheduled_for", flat=True)),
            sum(post.is_ordering.value for post in crew.producers),
        )
        if stall.has_lasted((left, signs_of_life())):
            return
        quiet_looks = 0 if any(left) else quiet_looks + 1
        time.sleep(0.1)


def retry_what_the_injector_failed():
    """Do as an operator would. The checker asks whether each such verdict was deserved."""
    crashed = [
        *WorkflowRun.objects.filter(status="errored", error__startswith=CRASHED),
        *Fiber.objects.filter(status="errored", error__startswith=CRASHED),
    ]
    for job in crashed:
        try:
            job.retry()
        except InvalidTransition:
            continue  # It stays failed, for the checker to report.
    for task in TaskRecord.objects.filter(status="errored", error__contains=CRASHED):
        with suppress(InvalidTransition):  # A unique one must wait for its successor.
            tasks.retry(task)
    for schedule in Schedule.with_hooks.filter(
        state=State.FAILED, encoded_record__contains=CRASHED
    ):
        schedules.retry(schedule)
