"""The network drops connections, and tells neither end."""

import os
import socket
import sys
import time

import pytest
from django.db import connection

from django_agents import WorkflowFailedError
from django_agents.database.lifecycle import ThreadConnections
from tests.faults.databases import with_options
from tests.faults.work import MODULES, FaultAgent, FaultHeld, FaultOverdue, wait_until_all_is_done
from tests.support import race, wait_until
from tests.support.waiting import PATIENCE
from tests.testapp.models import Note

pytestmark = [pytest.mark.postgresql, pytest.mark.mysql]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_worker_replaces_connections_that_are_dropped_in_silence(workers, gates, proxy):
    worker = workers.start(modules=MODULES, database={"PORT": proxy.port})
    FaultAgent("before").queue("note", 1)
    wait_until_all_is_done()
    run = FaultHeld.start("gate")
    gates.wait_for("gate")

    proxy.drop_in_silence()
    gates.open("gate")
    FaultAgent("after").queue("note", 2)

    wait_until_all_is_done()
    assert run.wait() == 1
    assert Note.objects.numbers("after") == [2]
    assert Note.objects.about("after gate").count() == 1
    assert worker.returncode is None


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_worker_that_cannot_even_connect_in_silence_exits(workers, proxy):
    patient = {"PORT": proxy.port} | with_options(connect_timeout=600)
    worker = workers.start(modules=MODULES, database=patient, settings={"WORKER_TIMEOUT": 1})
    wait_until(lambda: len(proxy.links) > 1)

    with proxy.partition():
        assert worker.wait() == 1

    assert "gets no answer from the database" in worker.output


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_timeout_during_a_partition_does_not_freeze_the_worker(workers, gates, proxy, tmp_path):
    alive = tmp_path / "alive"
    worker = workers.start(
        f"--heartbeat-file={alive}", modules=MODULES, database={"PORT": proxy.port}
    )
    run = FaultOverdue.start("gate")
    gates.wait_for("gate")

    with proxy.partition():
        past_the_timeout = time.time() + 4
        wait_until(lambda: alive.stat().st_mtime > past_the_timeout)

    with pytest.raises(WorkflowFailedError, match="Timeout"):
        run.wait(PATIENCE)
    assert not Note.objects.exists()
    assert worker.returncode is None


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has TCP_USER_TIMEOUT.")
def test_the_kernel_is_told_to_watch_a_threads_connection(transactional_db):
    def read_options():
        ThreadConnections().close()
        Note.objects.count()
        with socket.fromfd(
            connection.connection.fileno(), socket.AF_INET, socket.SOCK_STREAM
        ) as wire:
            return (
                bool(wire.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)),
                wire.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE),
                wire.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT),
            )

    assert race(read_options) == [(True, 10, 30_000)]


@pytest.mark.parametrize("default_timeout", [None, 5])
def test_watching_a_connection_leaves_its_socket_in_its_mode(transactional_db, default_timeout):
    def read_modes():
        connection.ensure_connection()
        before = os.get_blocking(connection.connection.fileno())
        ThreadConnections().close()
        Note.objects.count()
        return before, os.get_blocking(connection.connection.fileno())

    socket.setdefaulttimeout(default_timeout)
    try:
        [(before, after)] = race(read_modes)
    finally:
        socket.setdefaulttimeout(None)

    assert after == before
