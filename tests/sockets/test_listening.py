"""`agent.listen`, and the view that the docs build on it."""

import asyncio
import json
from contextlib import aclosing

import httpx
import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.conf import settings as project
from django.contrib.auth.models import User
from django.db import OperationalError, connection, transaction
from django.test import AsyncRequestFactory, RequestFactory
from django.utils.functional import SimpleLazyObject

from django_agents import AgentsError
from django_agents.models import Watch
from django_agents.sockets import outbox
from tests.live.agents import LiveClosed, LiveEvents, LiveRoom, LiveStory, word
from tests.live.clients import MODULES, cookie_of, of_type, text_of
from tests.live.docs import Inbox, inbox_events
from tests.support.waiting import PATIENCE, wait_until

room = LiveRoom()


async def until(frames, type, **entries):
    found = []
    async with asyncio.timeout(PATIENCE):
        async for frame in frames:
            found.append(frame)
            if of_type([frame], type) and entries.items() <= frame.items():
                return found
    raise AssertionError(f"It ended after {found}")


def events_of(frames):
    return [frame["event"] for frame in of_type(frames, "workflow_event")]


def test_a_listener_gets_what_a_socket_gets_and_leaves_nothing_behind(sockets, agents):
    room.run_workflow(LiveEvents, list("ab"))
    agents.drain()
    socket = sockets.greeted(room, "after=1")

    def work():
        room.run_workflow(LiveEvents, list("cd"))
        agents.drain()
        room.set_state("new")
        return socket.so_far(room)

    @async_to_sync
    async def listen():
        async with aclosing(room.listen(after=1)) as frames:
            greeting = await until(frames, "workflow_event")
            sent = await sync_to_async(work)()
            return greeting, sent, (await until(frames, "mark"))[:-1]

    greeting, sent, heard = listen()

    assert (greeting, heard) == (socket.greeting, sent)
    assert events_of(greeting + heard) == list("bcd")
    socket.close()
    wait_until(lambda: not Watch.objects.exclude(reader=0).exists())


def test_a_listener_that_falls_behind_resumes_with_no_gap_or_repeat(sockets, agents, monkeypatch):
    monkeypatch.setattr(outbox, "MOST_BYTES", 20_000)

    def flood():
        with transaction.atomic():
            for _ in range(30):
                room.broadcast("x" * 1000)
            room.run_workflow(LiveEvents, list("abc"))
        agents.drain()

    @async_to_sync
    async def listen():
        async with aclosing(room.listen()) as frames:
            await until(frames, "cf_agent_state")
            await sync_to_async(flood)()
            return await until(frames, "workflow_event", event="c")

    heard = listen()

    assert len(of_type(heard, "cf_agent_identity")) == 1
    assert events_of(heard) == list("abc")


@pytest.mark.slow
def test_a_listener_resumes_a_stream_and_hears_the_end_of_its_run(
    sockets, workers, gates, monkeypatch
):
    monkeypatch.setattr(outbox, "MOST_BYTES", 50_000)
    workers.start(modules=MODULES, wait=False)
    run = room.run_workflow(LiveStory, [200, 1000])
    gates.wait_for("halfway")

    @async_to_sync
    async def listen():
        async with aclosing(room.listen()) as frames:
            heard = await until(frames, "stream", index=0)
            gates.open("halfway")
            await sync_to_async(run.wait)(PATIENCE)
            for _ in range(300):
                await room.abroadcast("x" * 1000)
            await sync_to_async(lambda: sockets.greeted(room))()  # All that is delivered by now.
            return heard + await until(frames, "stream_end")

    heard = listen()

    assert len(of_type(heard, "cf_agent_identity")) == 2
    assert text_of(heard) == "".join(word(number, 1000) for number in range(200))
    assert of_type(heard, "workflow_status")[-1]["status"] == "complete"


def test_a_heartbeat_comes_only_to_those_who_ask(sockets):
    quiet, beating = sockets.greeted(room), sockets.open(room, "heartbeat=0.1")

    @async_to_sync
    async def listen():
        async with aclosing(room.listen(heartbeat="100 ms")) as frames:
            return await until(frames, "agents_heartbeat")

    assert listen() == beating.until("agents_heartbeat")
    assert quiet.so_far(room) == []
    frames, closed = sockets.open(room, "heartbeat=nan").rest()
    assert ("from 0.1 to 3600" in frames[0]["error"], closed.code) == (True, 4400)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LiveClosed().listen(), "no can_connect"),
        (lambda: room.listen(after="soon"), "after must be a whole number"),
        (lambda: room.listen(after=-1), "after must be a whole number"),
        (lambda: room.listen(after=1.5), "after must be an event's seq"),
        (lambda: room.listen(request=RequestFactory().get("/")), "from an ASGI server"),
        (lambda: room.listen(heartbeat=0), "heartbeat must be from"),
    ],
)
def test_a_bad_argument_is_refused_where_it_is_given(call, message):
    with pytest.raises(AgentsError, match=message):
        call()


def test_the_view_in_the_docs_has_the_browser_come_back_after_an_outage(sockets, caplog):
    def load_user():
        raise OperationalError("The database is away")

    request = AsyncRequestFactory().get("/")
    request.user = SimpleLazyObject(load_user)

    response = async_to_sync(inbox_events)(request, "7")

    assert (response.status_code, response["content-type"]) == (200, "text/event-stream")
    assert response.content == b"retry: 2000\n\n"
    assert "The database is away" in caplog.text


def next_event(lines, type):
    """The id and the frame of the next server-sent event of this type."""
    while True:
        fields = dict(line.split(": ", 1) for line in iter(lines.__next__, ""))
        if fields["event"] == type:
            return fields.get("id"), json.loads(fields["data"])


@pytest.mark.slow
def test_the_view_in_the_docs_streams_resumes_and_ends_with_the_login(daphne, agents, client):
    user = User.objects.create(username="clerk")
    inbox = Inbox(user.pk)
    server = daphne()
    browser = httpx.Client(
        base_url=server.url,
        headers={"cookie": cookie_of(client, user)},
        timeout=PATIENCE,
        trust_env=False,
    )
    inbox.run_workflow(LiveEvents, list("ab"))
    agents.drain()

    with (
        browser,
        browser.stream("GET", f"events/{user.pk}/", headers={"Last-Event-ID": "1"}) as got,
    ):
        assert browser.get(f"events/{user.pk + 1}/").status_code == 403
        lines = got.iter_lines()
        assert got.headers["content-type"] == "text/event-stream"
        assert next_event(lines, "workflow_event")[0] == "2"
        inbox.set_state({"unread": "two\n\n<lines>"})
        assert next_event(lines, "cf_agent_state")[1]["state"] == {"unread": "two\n\n<lines>"}

        client.logout()

        assert all("heartbeat" in line or not line for line in lines)
        assert browser.get(f"events/{user.pk}/").status_code == 403
    assert "Exception" not in server.process.output


@pytest.mark.slow
@pytest.mark.postgresql
def test_open_event_streams_hold_no_connections_and_are_forgotten_when_closed(daphne, client):
    def count_connections():
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
            )
            return cursor.fetchone()[0]

    user = User.objects.create(username="clerk")
    middleware = [*project.MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware"]
    url = f"{daphne(django_settings={'MIDDLEWARE': middleware}).url}events/{user.pk}/"
    headers = {"cookie": cookie_of(client, user)}

    with httpx.Client(headers=headers, timeout=PATIENCE, trust_env=False) as browser:
        request = browser.build_request("GET", url)
        streams = [browser.send(request, stream=True).iter_lines() for _ in range(10)]
        for lines in streams:
            next_event(lines, "position")
        # This test's, the reader's and its listener's, and the guard's.
        wait_until(lambda: count_connections() <= 4)

    wait_until(lambda: count_connections() == 1 and not Watch.objects.exists())
