"""A full disk refuses new work with an error, and loses and fails none that was accepted."""

import secrets
from contextlib import contextmanager

import pytest
from django.db import Error, connection

from django_agents import Agent
from django_agents.models import Alarm, Fiber, StepRecord, WorkflowRun
from django_agents.queue.rescue import FREE_DISCONNECTS
from tests.faults.databases import execute, with_options
from tests.faults.work import ONCE, FaultFlow, hold, note, wait_until_all_is_done
from tests.support import wait_until
from tests.testapp.models import Note

pytestmark = [pytest.mark.slow, pytest.mark.each_database]

KINDS = ["callback", "fiber", "do", "atomic"]
BULK = 1_000_000


def bulk():
    return secrets.token_hex(BULK // 2)  # Random, since PostgreSQL compresses.


class FullDiskAgent(Agent):
    retry = ONCE

    def write(self):
        hold("callback")
        note("callback", text=bulk())

    def stash(self, payload, fiber):
        hold("fiber")
        fiber.stash(bulk())

    def tick(self, payload):
        note("accepted", payload[0])


class FullDiskResult(FaultFlow):
    def run(self, event, step):
        return len(step.do("make", lambda: hold("do") and bulk()))


class FullDiskBooking(FaultFlow):
    def run(self, event, step):
        hold("atomic")  # Outside the step, which on SQLite has the only write lock.
        return step.atomic("book", lambda: note("atomic", BULK, text=bulk()))


def start_work(workers, gates, **options):
    FullDiskAgent().queue("write")
    FullDiskAgent().spawn_fiber("stash")
    FullDiskResult.start()
    FullDiskBooking.start()
    worker = workers.start(modules=[__name__], wait=False, **options)
    for kind in KINDS:
        gates.wait_for(kind)
    return worker


def assert_all_took_effect_once():
    wait_until_all_is_done(60)
    assert [run.wait(0) for run in WorkflowRun.objects.all()] == [BULK, BULK]
    assert len(Fiber.objects.get(status="complete").snapshot) == BULK
    assert [Note.objects.about(kind).count() for kind in ("callback", "atomic")] == [1, 1]


def queue_until_refused():
    """The numbers of the callbacks that were accepted."""
    for number in range(100):
        try:
            FullDiskAgent("queue").queue("tick", [number, bulk()])
        except Error:
            return list(range(number))
    raise AssertionError("A full disk took 100 MB more.")


def test_a_full_disk_loses_nothing_that_was_accepted(disk, server, own_workers, gates):
    if not disk.is_mounted:
        pytest.skip(f"No tmpfs could be mounted, so only the next test runs: {disk.refusal}")
    worker = start_work(own_workers, gates)

    with disk.full():
        accepted = queue_until_refused()
        gates.open_all()
        worker.wait_for_output("will start again after")
    connection.close()
    server.restart(crash=True)  # PostgreSQL stops anyway, if it cannot write its log.

    assert_all_took_effect_once()
    # The one that met the error may have been committed all the same, as its answer was lost.
    assert sorted(set(Note.objects.numbers("accepted")) - {len(accepted)}) == accepted
    assert worker.returncode is None


@contextmanager
def at_the_page_limit():
    """SQLite's own error, for a file that may not grow. Yields the options that set the limit."""
    ballast = Note.objects.write("ballast", "x" * 8 * BULK)
    execute("VACUUM")
    [(pages,)] = execute("PRAGMA page_count")
    yield with_options(init_command=f"PRAGMA max_page_count = {pages + 20}")
    ballast.delete()


@contextmanager
def refusing_large_rows():
    """Triggers raise the error with which the server refuses to extend a table."""
    columns = {Note: "text", StepRecord: "encoded_result", Fiber: "encoded_snapshot"}
    is_postgresql = connection.vendor == "postgresql"
    if is_postgresql:
        body = "BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END"
        execute(
            f"CREATE OR REPLACE FUNCTION refuse() RETURNS trigger AS $${body}$$ LANGUAGE plpgsql"
        )
    for model, column in columns.items():
        table, event = model._meta.db_table, "UPDATE" if model is Fiber else "INSERT"
        is_large = f"length(NEW.{column}) >= {BULK}"
        refusal = f"WHEN ({is_large}) EXECUTE FUNCTION refuse()"
        if not is_postgresql:
            error = "SQLSTATE 'HY000' SET MYSQL_ERRNO = 1114, MESSAGE_TEXT = 'The table is full'"
            refusal = f"IF {is_large} THEN SIGNAL {error}; END IF"
        execute(f"CREATE TRIGGER full_{column} BEFORE {event} ON {table} FOR EACH ROW {refusal}")
    try:
        yield {}
    finally:
        for model, column in columns.items():
            where = f"ON {model._meta.db_table}" if is_postgresql else ""
            execute(f"DROP TRIGGER full_{column} {where}")


@pytest.mark.exhaustive
def test_work_uses_no_attempt_however_long_there_is_room_for_small_writes_only(own_workers, gates):
    """Heartbeats and claims go on here, so the work meets the same error again and again."""
    nearly_full = at_the_page_limit if connection.vendor == "sqlite" else refusing_large_rows
    with nearly_full() as database:
        worker = start_work(own_workers, gates, database=database)
        gates.open_all()
        for kind in ("callback", "fiber", "atomic"):
            gates.wait_for(kind, times=FREE_DISCONNECTS + 2)
        # The admin can say what they are waiting for.
        wait_until(lambda: Alarm.objects.exclude(put_off_because="").count() == 3)

    assert_all_took_effect_once()
    assert gates.arrivals("do") == [worker.pid]  # Its result waited in memory.
