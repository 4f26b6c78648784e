"""The network drops connections, and tells neither end."""

import os
import socket
import sys

import pytest
from django.db import connection

from django_agents.database.lifecycle import ThreadConnections
from tests.faults.databases import with_options
from tests.faults.work import MODULES, FaultAgent, FaultHeld, wait_until_all_is_done
from tests.support import race, wait_until
from tests.testapp.models import Note

pytestmark = [pytest.mark.postgresql, pytest.mark.mysql]


@pytest.mark.slow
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
