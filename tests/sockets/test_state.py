import pytest

from tests.live.agents import LiveHooks, LiveRoom
from tests.support.racing import race
from tests.support.waiting import wait_until

room = LiveRoom()


def state(value):
    return {"type": "cf_agent_state", "state": value}


def test_a_client_is_greeted_with_the_identity_and_then_the_state(sockets):
    assert sockets.greeted(room).greeting == [
        {
            "type": "cf_agent_identity",
            "name": "default",
            "agent": "live-room",
            "stateFollows": True,
        },
        state({"count": 0}),
    ]


def test_a_write_reaches_the_others_and_is_not_echoed(sockets):
    other = sockets.greeted(room)
    writer = sockets.greeted(room)

    writer.send(state({"count": 1}))

    assert other.until("cf_agent_state")[-1] == state({"count": 1})
    assert writer.so_far(room) == []
    assert room.state == {"count": 1}


@pytest.mark.parametrize(
    ("agent", "value", "error"),
    [
        (LiveRoom("locked"), 1, "This client may not set the state."),
        (room, "negative", "The count cannot be negative."),
        (room, "buggy", "The state was refused."),
    ],
)
def test_a_refused_write_is_followed_by_the_true_state(sockets, agent, value, error):
    client = sockets.greeted(agent)
    agent.set_state("true")
    assert client.next() == state("true")

    client.send(state(value))

    assert client.next() == {"type": "cf_agent_state_error", "error": error}
    assert client.next() == state("true")
    assert agent.state == "true"


def test_clients_may_not_write_by_default(sockets):
    client = sockets.open(LiveHooks())
    client.send(state(1))

    client.until("cf_agent_state_error")
    assert client.next() == state(None)


def test_a_write_is_stored_though_its_client_leaves_at_once(sockets):
    client = sockets.open(room)
    client.send(state("last words"))
    client.leave()

    wait_until(lambda: room.state == "last words")


def test_state_nested_to_the_limit_travels_both_ways(sockets):
    deep = []
    for _ in range(99):
        deep = [deep]
    other = sockets.greeted(room)

    sockets.open(room).send(state(deep))

    assert other.next() == state(deep)


def test_destroying_shows_the_initial_state(sockets):
    room.set_state("old")
    client = sockets.greeted(room)

    room.destroy()

    assert client.so_far(room) == [state({"count": 0})]


def test_destroying_tells_clients_that_its_fibers_have_ended(sockets):
    doomed = LiveRoom("doomed")
    fiber = doomed.spawn_fiber("perform")
    doomed.cancel_fiber(doomed.spawn_fiber("perform").id)
    client = sockets.greeted(doomed)

    doomed.destroy()

    assert client.so_far(doomed)[:-1] == [
        {"type": "fiber_status", "fiber_id": fiber.id, "status": "cancelled"}
    ]


def test_clients_that_connect_amid_writes_miss_none_and_never_step_back(sockets):
    clients = []

    def count():
        while len(clients) < 4:
            with room.edit_state() as edited:
                edited["count"] += 1

    def come():
        for _ in range(4):
            clients.append(sockets.open(room))

    race(count, count, come)

    last = room.state["count"]
    for client in clients:
        counts = [frame["state"]["count"] for frame in client.so_far(room) if "state" in frame]
        assert counts == list(range(counts[0], last + 1))
