import json

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from django_agents.sockets import incoming
from tests.live.agents import LiveRoom
from tests.live.clients import of_type

room = LiveRoom()
DEEP = "[" * 150 + "]" * 150


def test_a_bad_frame_gets_an_error_that_names_the_cause(sockets):
    client = sockets.greeted(room)
    cases = [
        (b"\x00\x01", "error", "Binary frames"),
        ("", "error", "Cannot read the JSON"),
        ("{oops", "error", "Cannot read the JSON"),
        ("NaN", "error", "not a JSON number"),
        ("9" * 5000, "error", "Cannot read the JSON"),
        ("[" * 200_000, "error", "Cannot read the JSON"),
        (DEEP, "error", "100"),
        ('{"type":"rpc"}', "error", 'needs an "id"'),
        ('{"type":"rpc","id":"1","method":7}', "rpc", '"method" as text'),
        (f'{{"type":"rpc","id":"1","method":"add","args":{DEEP}}}', "rpc", "100"),
        ('{"type":"cf_agent_state"}', "cf_agent_state_error", 'needs "state"'),
        (f'{{"type":"cf_agent_state","state":{DEEP}}}', "cf_agent_state_error", "100"),
        (f'{{"type":"cf_agent_state","state":"{"é" * 200_000}"}}', "cf_agent_state_error", "limit"),
    ]

    for data, type, cause in cases:
        client.send_raw(data)
        assert cause in client.until(type)[-1]["error"], data[:50]

    assert client.call("add", 1, 1)["result"] == 2
    assert room.state == {"count": 0}


def test_an_oversized_frame_closes_only_its_own_socket(sockets):
    client, other = sockets.open(room), sockets.open(room)

    client.send("x" * 1024 * 1024)

    assert client.rest()[1].code == 1009
    assert other.call("add", 1, 1)["result"] == 2


def test_frames_past_the_rate_are_refused_and_a_flood_is_closed(sockets, monkeypatch):
    client, other = sockets.greeted(room), sockets.open(room)
    now = incoming.monotonic()
    monkeypatch.setattr(incoming, "monotonic", lambda: now)

    for _ in range(100):
        client.send("ignored")
    assert client.call("add", 1, 1)["error"] == incoming.TOO_FREQUENT

    for _ in range(200):
        client.send("ignored")
    assert client.rest()[1].code == 1008
    assert other.call("add", 1, 1)["result"] == 2


def test_a_client_that_keeps_to_the_rate_is_never_refused(monkeypatch):
    ticks = iter(range(10_000))
    monkeypatch.setattr(incoming, "monotonic", lambda: next(ticks) / 100)
    limiter = incoming.RateLimiter()

    assert all(limiter.allow() for _ in range(5000))


@pytest.mark.parametrize(
    "query", ["after=-1", "after=" + "9" * 30, "fiber_id=x", "stream=x", "fiber_id=1&" * 101]
)
def test_a_bad_query_string_is_named_and_ends_the_retries(sockets, query):
    frames, closed = sockets.open(room, query).rest()

    assert query.partition("=")[0] in frames[0]["error"]
    assert closed.code == 4400


any_text = st.text(st.characters(), max_size=20)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | any_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=6,
)
near_misses = st.fixed_dictionaries(
    {"type": st.sampled_from(["rpc", "cf_agent_state", "cf_agent_identity"]) | values},
    optional={
        "id": any_text | values,
        "method": st.sampled_from(["add", "letters", "aletters", "destroy", "__init__"]) | values,
        "args": st.lists(values, max_size=2) | values,
        "state": values,
    },
).map(json.dumps)
cut_short = st.builds(lambda text, end: text[:end], near_misses, st.integers(0, 60))
anything = near_misses | cut_short | values.map(json.dumps) | any_text | st.binary(max_size=10)


def test_no_frame_ends_a_socket_goes_unanswered_or_changes_what_it_may_not(sockets, monkeypatch):
    monkeypatch.setattr(incoming, "FRAMES_PER_SECOND", 10**9)
    locked = LiveRoom("locked")
    locked.set_state("kept")
    bystander = sockets.greeted(locked)
    client = sockets.greeted(locked)

    @seed(6)
    @settings(max_examples=150, deadline=None, database=None, suppress_health_check=HealthCheck)
    @given(anything)
    def check(data):
        client.send_raw(data)
        try:
            sent = json.loads(data) if isinstance(data, str) else b""
        except ValueError:
            sent = b""
        if sent == b"" or of_type([sent], "rpc", "cf_agent_state"):
            while "error" not in (reply := client.next()) and not reply.get("done"):
                pass
            assert reply["type"] in ("error", "rpc", "cf_agent_state_error")
        assert client.call("add", 1, 1)["result"] == 2

    check()

    assert locked.state == "kept"
    assert of_type(bystander.so_far(locked), "cf_agent_state", "rpc", "error") == []
