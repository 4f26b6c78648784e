from types import SimpleNamespace

import pytest

from django_agents import current
from django_agents.execution.attempt import Attempt
from django_agents.execution.context import Execution
from django_agents.live import streams
from django_agents.models import StreamPart
from django_agents.queue.commit import commit_batch
from tests.live.agents import LiveRoom, LiveScript
from tests.live.clients import of_type, text_of

room = LiveRoom()


def story_in(frames):
    """Chunks as they are, "<" for a reset, "." for the end and "?" for a gap."""
    marks = {"stream_reset": "<", "stream_end": ".", "gap": "?"}
    found = of_type(frames, "stream", *marks)
    return "".join(marks.get(frame["type"]) or frame["chunk"] for frame in found)


def say(text):
    for letter in text:
        current().stream(letter)


def test_stream_frames_name_their_step_callback_or_fiber(db, agents, script):
    @script
    def speak():
        say("a")

    @script
    def in_a_step(workflow, step):
        step.do("draft", say, "a")

    room.run_workflow(LiveScript, in_a_step, workflow_id="r")
    agents.drain()
    schedule = room.queue(room.perform, speak)
    agents.drain()
    fiber = room.spawn_fiber(room.perform, speak)
    agents.drain()

    frames = of_type(agents.frames(room), "stream")
    assert len({frame.pop("stream") for frame in frames}) == 3
    chunk = {"type": "stream", "index": 0, "chunk": "a"}
    assert frames == [
        chunk | {"workflow_id": "r", "step": "draft", "occurrence": 0},
        chunk | {"schedule": schedule.id, "callback": "perform"},
        chunk | {"fiber_id": fiber.id},
    ]


def test_async_code_streams(db, agents, script):
    @script
    async def speak():
        say("abc")

    room.queue(room.perform, speak)
    agents.drain()

    assert story_in(agents.frames(room)) == "abc."


def test_a_client_that_comes_midway_gets_the_whole_text_once(sockets, agents, script):
    clients = [sockets.open(room)]

    @script
    def speak():
        say("abc")
        clients.append(sockets.open(room))
        say("def")

    room.queue(room.perform, speak)
    agents.drain()

    assert [story_in(client.so_far(room)) for client in clients] == ["abcdef."] * 2
    assert story_in(sockets.greeted(room).greeting) == ""


def test_a_reset_precedes_a_second_try(sockets, agents, script):
    clients = [sockets.open(room)]

    @script
    def speak():
        if current().attempt == 1:
            say("abc")
            raise ConnectionError
        say("AB")
        clients.append(sockets.open(room))
        say("C")

    room.queue(room.perform, speak)
    agents.drain()

    assert [story_in(client.so_far(room)) for client in clients] == ["abc.<ABC.", "<ABC."]
    first_try = of_type(agents.frames(room), "stream")[0]["stream"]
    assert story_in(sockets.greeted(room, f"stream={first_try}:2").greeting) == "<ABC."


def test_a_client_resumes_a_stream_that_ended_while_it_was_away(sockets, agents, script):
    @script
    async def speak():  # From async code the kit stores all of it as one part.
        say("abcdef")

    room.queue(room.perform, speak)
    agents.drain()
    place = f"stream={of_type(agents.frames(room), 'stream')[0]['stream']}:2"

    assert story_in(sockets.greeted(room, place).greeting) == "cdef."
    assert story_in(sockets.greeted(LiveRoom("other"), place).greeting) == "?"
    StreamPart.objects.all().erase()
    assert story_in(sockets.greeted(room, place).greeting) == "?."
    room.destroy()
    assert story_in(sockets.greeted(room, place).greeting) == "?"


def test_the_stream_of_a_terminated_run_is_not_shown_as_going_on(sockets, agents, script):
    def cut_short():
        say("abc")
        current().claim.conclude()  # As if its worker had died.

    @script
    def in_a_step(workflow, step):
        step.do("draft", cut_short)

    run = room.run_workflow(LiveScript, in_a_step)
    agents.drain()
    run.terminate()
    agents.drain()

    assert story_in(agents.frames(room)) == "abc"
    assert story_in(sockets.greeted(room).greeting) == ""


def test_a_chunk_that_is_not_plain_json_is_refused_at_the_call(db, agents, script):
    @script
    def speak():
        current().stream(b"bytes")

    room.queue(room.perform, speak)

    with pytest.raises(TypeError, match="chunk is of type bytes"):
        agents.drain()


def test_storing_chunks_twice_sends_them_once(db, agents, script):
    @script
    def speak():
        say("ab")
        commit_batch([current().claim._last_write])
        say("c")

    room.queue(room.perform, speak)
    agents.drain()

    assert story_in(agents.frames(room)) == "abc."


def test_code_that_outruns_the_database_waits_and_holds_a_bounded_backlog(
    transactional_db, agents, script, monkeypatch
):
    monkeypatch.setattr(streams, "BACKLOG_BYTES", 10_000)
    sizes = []

    @script
    def speak():
        claim = current().claim
        submit = claim.submit

        def only_when_waited_for(write):
            sizes.append(write.backlog.size)
            if write.backlog.size > 10_000 or write.backlog.has_ended:
                submit(write)

        monkeypatch.setattr(claim, "submit", only_when_waited_for)
        say(["x" * 1000] * 100)

    room.queue(room.perform, speak)
    agents.drain()

    assert max(sizes) < 12_000
    assert text_of(agents.frames(room)) == "x" * 100_000


def test_closing_a_stream_that_was_not_used_touches_nothing():
    claim = SimpleNamespace(alarm=SimpleNamespace(encoded_verdict=None))  # It has no methods.
    attempt = Attempt(str, work=None, identity=(), scheduled_for=None, stream=streams.Stream(None))

    assert Execution(attempt, claim).call() == ""
