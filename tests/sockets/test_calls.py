import threading

import pytest

from tests.live.agents import LiveHooks, LiveRoom
from tests.support.waiting import PATIENCE, wait_until
from tests.testapp.models import Note

room = LiveRoom()


def call(id, method, *args):
    return {"type": "rpc", "id": id, "method": method, "args": args}


def answer(id, result, done=True):
    return {"type": "rpc", "id": id, "success": True, "done": done, "result": result}


def test_a_call_is_answered_after_the_frames_that_it_sent(sockets):
    client = sockets.greeted(room)

    client.send(call("1", "add", 1, 2))
    assert client.next() == answer("1", 3)

    client.send(call(2, "aadd", 2, 3))
    assert client.next() == {"type": "cf_agent_state", "state": {"count": 5}}
    assert client.next() == answer(2, 5)


@pytest.mark.parametrize(("method", "result"), [("letters", 2), ("aletters", None)])
def test_a_generator_streams(sockets, method, result):
    client = sockets.greeted(room)

    client.send(call("1", method, "ab"))

    assert client.until("rpc", done=True) == [
        answer("1", "a", done=False),
        answer("1", "b", done=False),
        answer("1", result),
    ]


def test_only_an_rpc_error_shows_its_text(sockets, caplog):
    client = sockets.open(room)

    assert client.call("fail", "politely") == {
        "type": "rpc",
        "id": "call",
        "success": False,
        "error": "Out of stock.",
    }
    for arguments in [("fail", "badly"), ("fail", "exit"), ("fail", "stop"), ("unsendable",)]:
        assert (
            client.call(*arguments)["error"] == "The call failed. The server's log has the cause."
        )
    assert "secret detail" in caplog.text
    assert "not plain JSON" in caplog.text
    assert "missing a required argument: 'b'" in client.call("add", 1)["error"]


def test_slow_calls_stall_no_other_socket_and_are_limited_to_32(sockets, gates):
    busy = sockets.open(room)
    for number in range(33):
        busy.send(call(number, "slow"))
    gates.wait_for("slow", times=32)

    assert "32 calls under way" in busy.until("rpc", id=32)[-1]["error"]
    assert sockets.greeted(room).call("add", 1, 1)["result"] == 2

    gates.open("slow")
    assert all(busy.until("rpc")[-1]["success"] for _ in range(32))


def test_a_few_sockets_full_of_slow_calls_leave_threads_for_the_others(sockets, script):
    may_end = threading.Event()

    @script
    def hold():
        may_end.wait(2 * PATIENCE)

    try:
        for _ in range(3):
            busy = sockets.open(room)
            for number in range(33):
                busy.send({"type": "rpc", "id": number, "method": "run_script", "args": [hold]})
            busy.until("rpc", id=32)

        assert sockets.greeted(room).call("add", 1, 1)["result"] == 2
    finally:
        may_end.set()


def test_a_call_finishes_though_its_client_has_gone(sockets, gates):
    client = sockets.open(room)
    client.send(call("1", "slow"))
    gates.wait_for("slow")

    client.leave()
    gates.open("slow")

    wait_until(lambda: room.state == "slow is done")


@pytest.mark.parametrize("method", ["endless", "silent"])
def test_a_generator_is_closed_when_its_client_goes(sockets, method):
    client = sockets.open(room)
    client.send(call("1", method))
    client.until("rpc")

    client.close()

    assert Note.objects.about(method).count() == 1


def test_hooks_hear_of_the_connection_its_messages_and_its_end(sockets):
    client = sockets.open(LiveHooks("a"))
    for message in ({"type": "ping"}, "fail", [1], "goodbye"):
        client.send(message)

    frames, closed = client.rest()

    assert frames[1:] == [
        {"type": "welcome"},
        {"type": "echo", "message": {"type": "ping"}},
        {
            "type": "error",
            "error": "The message could not be handled. The server's log has the cause.",
        },
        {"type": "echo", "message": [1]},
        {"type": "farewell"},
    ]
    assert (closed.code, closed.reason) == (4000, "é" * 61)
    wait_until(lambda: Note.objects.texts("closed") == ["a"])


def test_a_socket_whose_on_connect_fails_is_closed_unheard(sockets):
    client = sockets.open(LiveHooks("broken"))
    client.send("hello")

    frames, closed = client.rest()

    assert (len(frames), closed.code) == (1, 1011)
