"""Connections that idle, and connections that must not pile up."""

import pytest
from django.db import connection

from django_agents.models import Alarm
from django_agents.queue.rescue import SHARED_CRASHES
from tests.faults.databases import execute, with_a_server, with_options
from tests.faults.work import (
    MODULES,
    WIDTH,
    FaultAgent,
    FaultCrowd,
    FaultIdle,
    FaultMap,
    FaultWideMap,
    wait_until_all_is_done,
)
from tests.support import wait_until
from tests.testapp.models import Note
from tests.worker.test_connections import other_connections

pytestmark = pytest.mark.slow

IDLE_TIMEOUTS = {
    "postgresql": {
        "options": "-c idle_session_timeout=1s -c idle_in_transaction_session_timeout=1s"
    },
    "mysql": {"init_command": "SET wait_timeout = 1"},
}


@with_a_server
def test_the_servers_idle_timeout_costs_no_attempt_even_in_the_middle_of_a_step(workers, gates):
    places = ["do", "map", "atomic", "callback", "fiber"]
    for kind in places[:3]:
        FaultIdle.start(kind)
    FaultAgent().queue("idle", "callback")
    FaultAgent().spawn_fiber("idle", "fiber")
    workers.start(
        modules=MODULES,
        database=with_options(**IDLE_TIMEOUTS[connection.vendor]),
        # The worker's own threads idle past the timeout too.
        settings={"WORKER_TIMEOUT": 30},
        wait=False,
    )
    for place in places:
        gates.wait_for(place)
    open_then = other_connections()
    # Only the dispatcher, which polls, is busy enough to keep its connection.
    wait_until(lambda: len(open_then & other_connections()) <= 1)

    gates.open_all()

    wait_until_all_is_done()
    assert [Note.objects.numbers(place) for place in places] == [[1]] * len(places)
    # A transaction is lost with its connection, so that step alone starts again.
    assert [place for place in places if len(gates.arrivals(place)) > 1] == ["atomic"]
    assert Note.objects.about("atomic connection").count() == 1


@with_a_server
def test_an_idle_worker_closes_the_connections_of_its_committer_and_runners(workers):
    others = other_connections()
    workers.start(modules=[*MODULES, "tests.faults.impatient"])
    always = {"postgresql": ["heartbeat", "dispatcher", "listener"]}.get(
        connection.vendor, ["heartbeat", "dispatcher"]
    )

    for rounds in (1, 2):
        FaultCrowd().queue_many("note", range(20))
        wait_until_all_is_done()
        assert Note.objects.count() == 20 * rounds
        wait_until(lambda: len(other_connections() - others) == len(always))


@pytest.mark.parametrize(
    ("debug", "options"),
    [
        (True, {}),
        (False, {}),
        *(
            pytest.param(debug, {"pool": True}, marks=pytest.mark.psycopg3)
            for debug in (True, False)
        ),
    ],
    ids=["debug", "plain", "debug and pool", "pool"],
)
@pytest.mark.postgresql
def test_connections_and_the_query_log_level_off(workers, debug, options):
    threads, jobs = 4, 200
    others = other_connections()
    FaultCrowd().queue_many("note_connection", range(jobs))
    FaultCrowd().queue_many("count_notes", range(20))
    workers.start(
        *("--threads", threads, "--max-connections", 30),
        modules=MODULES,
        database=with_options(**options),
        django_settings={"DEBUG": debug},
    )
    wait_until_all_is_done(90)

    assert Note.objects.count() == jobs
    assert len(set(Note.objects.numbers("connections"))) <= threads
    # The second, on a thread's first job, asks the database what the function does.
    assert set(Note.objects.texts("connections")) <= ({"1", "2"} if debug else {"0"})

    for _ in range(5):  # Items have threads of their own, which come and go.
        FaultMap.start()
    wait_until_all_is_done()
    own_threads = ["heartbeat", "dispatcher", "committer", "retry-committer", "listener"]
    wait_until(lambda: len(other_connections() - others) <= threads + len(own_threads))


@pytest.mark.mysql
def test_the_engines_session_limits_never_reach_users_code(workers):
    """The thread that sees a suspect off goes on to run other work."""
    FaultAgent().queue("nothing")
    Alarm.objects.update(crash_count=SHARED_CRASHES)
    FaultAgent().queue("note_lock_timeout")

    worker = workers.run_once("--threads", "1", modules=MODULES, timeout=60)

    assert "is isolated" in worker.output
    [(usual,)] = execute("SELECT @@innodb_lock_wait_timeout")
    assert Note.objects.numbers("lock timeouts") == [usual]


@pytest.mark.postgresql
def test_a_map_opens_no_connections_for_items_that_need_none(workers, gates):
    FaultWideMap.start("without the ORM")
    gates.open("item")
    workers.start(modules=MODULES, settings={"WORKER_TIMEOUT": 30})

    wait_until(lambda: len(gates.arrivals("second item")) == WIDTH)

    assert len(other_connections()) < WIDTH


@pytest.mark.postgresql
def test_threads_that_hold_every_connection_give_way_to_their_committer(own_workers, gates):
    execute("CREATE ROLE few LOGIN IN ROLE pg_read_all_data, pg_write_all_data")
    run = FaultWideMap.start("with the ORM")
    own_workers.start(modules=MODULES, settings={"WORKER_TIMEOUT": 30}, database={"USER": "few"})
    wait_until(lambda: len(gates.arrivals("item")) == WIDTH)
    execute(f"ALTER ROLE few CONNECTION LIMIT {WIDTH}")
    execute(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
        " WHERE usename = 'few' AND query NOT LIKE '%testapp_note%'"
    )

    gates.open("item")

    wait_until(lambda: run.steps.filter(status="complete").count() == WIDTH)
    execute("ALTER ROLE few CONNECTION LIMIT -1")
    gates.open("second item")
    wait_until_all_is_done()
