"""The database goes away, or stops taking writes, under workers that are busy."""

import socket
import time
from contextlib import closing, contextmanager, suppress

import pytest
from django.db import connection

from django_agents.database.clock import clock
from django_agents.models import Worker
from tests.chaos.proxy import Loss, Proxy
from tests.faults.databases import execute, with_a_server
from tests.faults.work import MODULES, FaultAgent, FaultHeld, wait_until_all_is_done
from tests.support import wait_until
from tests.support.servers.base import HOST
from tests.support.waiting import PATIENCE
from tests.testapp.models import Note

pytestmark = pytest.mark.slow

TIMEOUT = 3


def count_knocks(port, seconds):
    """Stand in the server's place for a while, and hang up on whoever connects."""
    knocks = 0
    until = time.monotonic() + seconds
    with socket.create_server((HOST, port)) as door:
        door.settimeout(0.05)
        while time.monotonic() < until:
            with suppress(TimeoutError):
                door.accept()[0].close()
                knocks += 1
    return knocks


@with_a_server
@pytest.mark.parametrize("crash", [False, True], ids=["shutdown", "crash"])
def test_workers_outlast_a_restart_and_none_is_taken_for_dead(server, own_workers, gates, crash):
    settings = {"WORKER_TIMEOUT": TIMEOUT}
    if connection.vendor == "postgresql":
        settings["POLL_INTERVAL"] = "1 hour"  # So that only NOTIFY brings news.
    run = FaultHeld.start("ends meanwhile")
    FaultAgent().spawn_fiber("hold", "goes on")
    late = own_workers.start(modules=MODULES, settings=settings, wait=False)
    gates.wait_for("ends meanwhile")
    gates.wait_for("goes on")
    early = own_workers.start(modules=MODULES, settings=settings)
    FaultAgent("due meanwhile").schedule(TIMEOUT / 2, "note", 1)

    connection.close()
    server.stop(crash)
    gates.open("ends meanwhile")
    knocks = count_knocks(server.port, TIMEOUT)
    # The other worker comes back first, and finds this one's heartbeat long overdue.
    late.freeze()
    server.start()
    wait_until(Worker.objects.alive().filter(pid=early.pid).exists)
    wait_until(Note.objects.about("due meanwhile").exists)
    late.thaw()

    assert run.wait(30) == 1
    for number in range(3):
        FaultAgent("afterwards").queue("note", number)
        wait_until(Note.objects.about("afterwards").filter(number=number).exists)
    gates.open("goes on")
    wait_until_all_is_done()
    assert gates.arrivals("ends meanwhile") == gates.arrivals("goes on") == [late.pid]
    assert Note.objects.about("after ends meanwhile").count() == 1
    assert 0 < knocks < 200  # Threads that did not back off would make thousands.
    for worker in (early, late):
        assert worker.returncode is None
        assert "rescued" not in worker.output
        assert "Traceback" not in worker.output


@contextmanager
def read_only():
    """As a primary is once a failover has made it a standby."""

    def switch(value):
        if connection.vendor == "mysql":
            execute(f"SET GLOBAL read_only = {value}")
        else:
            execute(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
            execute("SELECT pg_reload_conf()")
            wait_until(lambda: execute("SHOW transaction_read_only") == [(value,)])

    switch("on")
    try:
        yield
    finally:
        switch("off")


def ordinary_user():
    """MariaDB lets root write to a read-only server."""
    if connection.vendor != "mysql":
        return {}
    execute(f"GRANT SELECT, INSERT, UPDATE, DELETE ON agents.* TO app@'{HOST}' IDENTIFIED BY 'app'")
    return {"USER": "app", "PASSWORD": "app"}


@with_a_server
@pytest.mark.exhaustive
def test_finished_work_waits_while_the_database_answers_reads_only(own_workers, gates):
    run = FaultHeld.start("step")
    FaultAgent().queue("hold", "callback")
    worker = own_workers.start(modules=MODULES, database=ordinary_user(), wait=False)
    gates.wait_for("step")
    gates.wait_for("callback")

    with read_only():
        gates.open_all()
        worker.wait_for_output("agents-committer is waiting for the database")
        # Long enough for a committer that took the reads for health to have given up.
        since = clock.now()
        wait_until(lambda: (clock.now() - since).total_seconds() > TIMEOUT)

    wait_until_all_is_done()
    assert run.wait(0) == 1
    assert gates.arrivals("step") == gates.arrivals("callback") == [worker.pid]
    assert "could not be recorded" not in worker.output


@with_a_server
@pytest.mark.exhaustive
def test_a_query_that_a_proxy_keeps_waiting_across_a_restart_is_given_up(server, own_workers):
    with closing(Proxy(server.port)) as proxy:
        proxy.trap = loss = Loss("INSERT INTO .testapp_note", reaches_server=False)
        worker = own_workers.start(
            modules=MODULES, database={"PORT": proxy.port}, settings={"WORKER_TIMEOUT": TIMEOUT}
        )
        FaultAgent("lost").queue("note", 1)
        assert loss.has_cut.wait(PATIENCE)

        worker.freeze()  # Or it might notice before the restart.
        connection.close()
        server.stop(True)
        server.start()
        worker.thaw()

        wait_until_all_is_done()
    assert Note.objects.numbers("lost") == [1]
