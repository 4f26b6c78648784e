"""A kept plan must mean what its statement means, and stay quick when the table has grown."""

import threading

import pytest
from django.db import ProgrammingError, connection, connections
from django.test.utils import CaptureQueriesContext

from django_agents.database.clock import clock
from django_agents.database.compiled import statements
from django_agents.database.lifecycle import ThreadConnections
from django_agents.models import Alarm, StepRecord
from django_agents.queue import alarms, store
from django_agents.queue.claim import Claim
from django_agents.queue.fence import insert_in_one_statement
from django_agents.queue.lanes import make_locks
from django_agents.queue.models import Signal
from django_agents.queue.ready import Capacity, ReadyQueue
from django_agents.worker.inline import InlineWorker
from tests.faults.databases import execute
from tests.support import race

pytestmark = [pytest.mark.postgresql, pytest.mark.django_db(transaction=True)]

# The server plans a prepared statement afresh for its first five runs.
UNTIL_KEPT = 7


@pytest.fixture(autouse=True)
def thread(monkeypatch):
    """A new connection, kept as a worker's own thread keeps it."""
    usual = connections["default"]
    connections["default"] = connections.create_connection("default")
    monkeypatch.setitem(vars(threading.current_thread()), "agents_connections", None)
    kept = ThreadConnections()
    make_locks()
    yield kept
    kept.close()
    connections["default"] = usual


def add(count, lane=1, **columns):
    columns = {"type": "test", "lane_width": 1, **alarms.new(), **columns}
    statements.insert_all([Alarm(lane=lane + number, **columns) for number in range(count)])


def add_many(lane, count=40_000, **columns):
    add(1, lane, **columns)
    names = ",".join(f'"{field.column}"' for field in Alarm._meta.fields if not field.primary_key)
    execute(
        f"INSERT INTO django_agents_alarm ({names})"
        f" SELECT {names} FROM django_agents_alarm, generate_series(2, {count}) WHERE lane = {lane}"
    )


def claim():
    [[alarm]] = ReadyQueue().claim(1, Capacity(8, 8), expects_one=True).chains
    return Claim(alarm, InlineWorker())


def record_step(claim, name="step"):
    step = {"run_id": claim.alarm.pk, "kind": "do", "status": "complete", "position": 0}
    record = StepRecord.unsaved(name=name, started_at=clock.now(), **step)
    return insert_in_one_statement(claim, record)


def serve_one():
    add(1)
    claimed = claim()
    assert record_step(claimed)
    statements.delete(Alarm, [claimed.alarm.pk])


def kept_plans():
    return execute("SELECT name FROM pg_prepared_statements WHERE generic_plans > 0")


def pages_read():
    execute("SELECT pg_stat_force_next_flush()")
    [(pages,)] = execute(
        "SELECT heap_blks_read + heap_blks_hit + idx_blks_read + idx_blks_hit"
        " FROM pg_statio_user_tables WHERE relname = 'django_agents_alarm'"
    )
    return pages


@pytest.mark.parametrize("known_rows", [0, 1, 5])
@pytest.mark.psycopg3
def test_a_plan_for_a_tiny_table_reads_little_of_a_large_one(known_rows):
    sleeping = alarms.new(clock.now().replace(year=2999))
    add(known_rows, lane=10, **sleeping)
    execute("VACUUM ANALYZE django_agents_alarm")
    for _ in range(UNTIL_KEPT):
        serve_one()
    assert len(kept_plans()) == 5

    add_many(lane=100, **sleeping)
    before = pages_read()
    serve_one()

    assert 0 < pages_read() - before < 100


def test_a_lone_claim_reads_nothing_of_a_line_that_the_statistics_take_for_empty():
    add_many(lane=100, **alarms.new(clock.now().replace(year=2999)))
    execute("ANALYZE django_agents_alarm")
    add_many(lane=101, queue="bulk", count=20_000)
    add(1, queue="quick")
    before = pages_read()

    assert ReadyQueue(["quick"]).claim(1, Capacity(8, 0), expects_one=True).chains

    assert 0 < pages_read() - before < 100


@pytest.mark.parametrize("name", ["it's", "100% $1 %s", "back\\slash", "nul\0", "Zoë", "null"])
@pytest.mark.psycopg3
def test_text_stays_text(name):
    add(1)
    with CaptureQueriesContext(connections["default"]) as sent:
        assert record_step(claim(), name)

    assert "EXECUTE insert_django_agents_steprecord_" in sent[-1]["sql"]
    assert StepRecord.objects.get().name == name


@pytest.mark.parametrize("change", [{"token": 1}, {"signal": Signal.PAUSE}])
def test_a_step_is_still_fenced(change):
    add(1)
    claimed = claim()
    assert all(record_step(claimed, str(number)) for number in range(UNTIL_KEPT))

    Alarm.objects.update(**change)

    assert not record_step(claimed)
    assert StepRecord.objects.count() == UNTIL_KEPT


def test_the_planner_is_left_as_it_was_for_users_code():
    serve_one()
    assert execute("SHOW enable_seqscan") == execute("SHOW enable_sort") == [("on",)]


@pytest.mark.psycopg3
def test_plans_that_users_code_drops_fail_one_statement_and_come_back(thread):
    add(1)
    claimed = claim()
    record_step(claimed, "first")
    execute("DEALLOCATE ALL")

    with pytest.raises(ProgrammingError):
        record_step(claimed, "lost")
    assert record_step(claimed, "plain")
    thread.tidy()

    assert all(record_step(claimed, str(number)) for number in range(UNTIL_KEPT))
    assert len(kept_plans()) == 1


def test_plans_outlast_an_error_and_a_new_connection(thread):
    serve_one()
    with pytest.raises(ProgrammingError):
        execute("SELECT nonsense")
    thread.tidy()
    serve_one()
    connection.close()
    serve_one()

    assert StepRecord.objects.count() == 3


def test_a_connection_that_died_while_idle_is_replaced_before_a_plan_is_named(monkeypatch):
    add(1)
    claimed = claim()
    record_step(claimed, "first")
    [(pid,)] = execute("SELECT pg_backend_pid()")
    race(lambda: execute("SELECT pg_terminate_backend(%s, 5000)", pid))
    monkeypatch.setattr("django_agents.database.kept.TRUST_SECONDS", 0)

    assert record_step(claimed, "second")


def test_beside_an_execute_wrapper_nothing_is_prepared():
    with connection.execute_wrapper(lambda run, *arguments: run(*arguments)):
        serve_one()
    assert execute("SELECT name FROM pg_prepared_statements") == []


def test_finding_the_next_queue_does_not_read_a_paused_backlog():
    add_many(1, 5_000, queue="paused")
    execute("ANALYZE django_agents_alarm")
    with CaptureQueriesContext(connection) as queries:
        assert store.next_queue("paused", limit=1) == []

    [([explained],)] = execute(f"EXPLAIN (FORMAT JSON) {queries[-1]['sql']}")

    scan = explained["Plan"]["Plans"][0]
    assert scan["Index Name"] == "agents_alarm_line_of_queue"
    assert "stage" in scan["Index Cond"]
