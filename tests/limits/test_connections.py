"""The calls of sockets have many threads, and few database connections."""

import threading

import pytest
from django.db import connection, connections

from django_agents.sockets import threads
from tests.live.agents import LiveRoom
from tests.live.conftest import script, sockets
from tests.support.waiting import PATIENCE, wait_until
from tests.testapp.models import Note

__all__ = ["script", "sockets"]


@pytest.fixture
def crowd(sockets, script):
    """One socket with 32 calls, each of which keeps its connection until `may_end` is set."""
    may_end = threading.Event()
    connected = []

    @script
    def hold():
        Note.objects.exists()
        connected.append(connections["default"])
        may_end.wait(PATIENCE)

    def start():
        client = sockets.greeted(LiveRoom())
        for number in range(32):
            client.send({"type": "rpc", "id": number, "method": "run_script", "args": [hold]})
        return client, connected, may_end

    yield start
    may_end.set()


ROOM = threads.SHARE_OF_CALLING + threads.overflow.connected


def test_calls_wait_for_a_connection_and_leave_none_open(crowd, sockets, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "CONN_MAX_AGE", None)
    client, connected, may_end = crowd()
    wait_until(lambda: len(connected) >= ROOM)

    assert sockets.greeted(LiveRoom("other")).call("add", 1, 1)["result"] == 2
    assert len(connected) == ROOM

    may_end.set()
    assert all(client.until("rpc")[-1]["success"] for _ in range(32))
    assert [used.connection for used in connected] == [None] * 32


def test_a_call_that_gets_no_connection_fails_with_the_cause(crowd, monkeypatch, caplog):
    monkeypatch.setattr(threads, "PERMIT_WAIT_SECONDS", 0)
    client, _, _ = crowd()

    assert not any(client.until("rpc")[-1]["success"] for _ in range(32 - ROOM))
    assert "Other calls held all 8 database connections" in caplog.text
