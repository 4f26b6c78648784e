import threading
from contextlib import suppress

import pytest
from django.db import OperationalError, connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_agents.database.clock import clock
from django_agents.database.models import Rows
from django_agents.live import pruning, publishing, watchers
from django_agents.models import Frame, Watch
from django_agents.sockets import subscription
from tests.live.agents import LiveClosed, LiveEvents, LiveReview, LiveRoom
from tests.live.clients import of_type
from tests.support.racing import race
from tests.support.waiting import wait_until
from tests.support.writers import uncommitted, with_two_writers

room = LiveRoom()


def test_what_is_rolled_back_is_never_sent(sockets):
    client = sockets.greeted(room)

    with transaction.atomic():
        room.broadcast("first")
        with suppress(ZeroDivisionError), transaction.atomic():
            room.broadcast("rolled back")
            room.set_state("rolled back")
            raise ZeroDivisionError
        room.broadcast("second")

    assert client.so_far(room) == ["first", "second"]


def test_a_broadcast_is_sent_as_it_is(sockets):
    messages = [None, 0, "", "two\nlines \0 \ud800", {"type": "workflow_event"}, "x" * 1_000_000]
    client = sockets.greeted(room)

    for message in messages:
        room.broadcast(message)

    assert client.so_far(room) == messages


def test_each_senders_frames_arrive_in_order(sockets):
    client = sockets.greeted(room)

    def sender(name):
        return lambda: [room.broadcast([name, number]) for number in range(80)]

    race(*map(sender, "abc"))

    frames = client.so_far(room)
    for name in "abc":
        assert [number for who, number in frames if who == name] == list(range(80))


@with_two_writers
def test_a_frame_that_commits_after_later_ones_still_arrives(sockets):
    client = sockets.greeted(room)

    with uncommitted(lambda: room.broadcast("slow")):
        for number in range(2 * subscription.ROWS_PER_DELETE):
            room.broadcast(number)
            assert client.next() == number

    assert client.next() == "slow"


@with_two_writers
def test_a_transaction_that_began_before_anyone_watched_still_arrives(sockets):
    def act():
        room.set_state("outdated")
        room.set_state("late")
        room.broadcast("late too")
        room.run_workflow(LiveReview, workflow_id="late")

    with uncommitted(act):
        client = sockets.greeted(room)
        assert client.greeting[1:] == [{"type": "cf_agent_state", "state": {"count": 0}}]

    frames = client.so_far(room)
    assert of_type(frames, "cf_agent_state")[-1]["state"] == "late"
    assert frames[-2:] == [
        "late too",
        {"type": "workflow_status", "workflow_id": "late", "status": "queued"},
    ]


@with_two_writers
def test_a_client_that_comes_amid_a_transaction_gets_its_frames_in_order(sockets):
    with transaction.atomic():
        room.broadcast("first")
        client = sockets.open(room)
        with suppress(ZeroDivisionError), transaction.atomic():
            room.broadcast("rolled back")
            raise ZeroDivisionError
        room.broadcast("second")

    assert client.so_far(room)[2:] == ["first", "second"]
    with transaction.atomic():
        room.broadcast("in its own transaction again")
        assert Frame.objects.filter(text__contains="own transaction").exists()


@with_two_writers
def test_pruning_does_not_wait_for_uncommitted_messages(transactional_db):
    def post(count):
        Frame.objects.bulk_create([Frame(reader=1, agent_id="a", text="")] * count)

    with uncommitted(lambda: post(1)):
        post(100)
        assert pruning.prune() == 100
        assert not Frame.objects.exists()


def test_a_sender_that_has_just_seen_nobody_watching_reaches_a_new_client(sockets):
    room.broadcast("unheard")
    client = sockets.open(room)
    room.broadcast("heard")

    assert client.so_far(room)[2:] == ["heard"]


@with_two_writers
def test_an_event_does_not_wait_for_the_lock_on_the_state(transactional_db, agents):
    run = room.run_workflow(LiveEvents, ["sent"])

    with uncommitted(lambda: room.set_state("held")):
        agents.drain()
        assert room.get_workflow(run.workflow_id).status == "complete"
        assert room.state == {"count": 0}


def test_seq_follows_the_order_of_commits(sockets):
    client = sockets.greeted(room)

    def send():
        for _ in range(20):
            with transaction.atomic():
                publishing.publish_event(room._address, {"type": "workflow_event"})

    race(send, send, send)

    assert [frame["seq"] for frame in client.so_far(room)] == list(range(1, 61))


def test_unwatched_frames_cost_one_lookup_and_no_insert(transactional_db, monkeypatch):
    monkeypatch.setattr(watchers, "SETTLE_SECONDS", 3600)
    monkeypatch.setattr(watchers, "_cache", {})
    frames = [(LiveRoom(str(number))._address, "unheard") for number in range(100)]

    with clock.following(timezone.now), CaptureQueriesContext(connection) as queries:
        publishing.publish_all(frames)
        publishing.publish_all(frames)

    assert [query["sql"].split()[0] for query in queries] == ["SELECT"]


def test_an_agent_that_admits_nobody_costs_no_query(transactional_db, django_assert_num_queries):
    with django_assert_num_queries(0):
        publishing.publish(LiveClosed()._address, "unheard")
        publishing.publish_event(LiveClosed()._address, {"type": "workflow_event"})


def test_any_number_of_sockets_share_one_reader_one_watch_and_one_row(sockets):
    clients = [sockets.open(room) for _ in range(20)]

    with transaction.atomic():
        room.broadcast("once")
        assert (Watch.objects.count(), Frame.objects.count()) == (1, 1)

    assert [client.so_far(room)[2] for client in clients] == ["once"] * 20
    assert [thread.name for thread in threading.enumerate()].count("agents-reader") == 1
    for client in clients:
        client.close()
    wait_until(lambda: not Watch.objects.exists() and not Frame.objects.exists())


def test_a_watch_that_could_not_be_removed_is_removed_later(sockets, monkeypatch):
    def fail_once(rows):
        monkeypatch.undo()
        raise OperationalError

    leaving = sockets.greeted(LiveRoom("other"))
    sockets.greeted(room)
    monkeypatch.setattr(Rows, "erase", fail_once)

    leaving.close()

    wait_until(lambda: Watch.objects.count() == 1)


def test_a_reader_keeps_its_watches_alive(sockets):
    client = sockets.greeted(room)
    began = clock.now()

    for step in (1, 2, 3):
        now = began + step * subscription.WATCH_TTL / 2
        with clock.following(lambda now=now: now):
            renewed = Watch.objects.filter(expires_at=now + subscription.WATCH_TTL)
            wait_until(renewed.exists)
            assert client.so_far(room) == []


def test_a_reader_that_was_taken_for_dead_makes_its_clients_resume(sockets):
    client = sockets.greeted(room)
    later = clock.now() + 2 * subscription.WATCH_TTL

    with clock.following(lambda: later):
        assert client.rest()[1].code == 1013
        room.set_state("missed")
        assert sockets.greeted(room).greeting[1]["state"] == "missed"


@pytest.mark.postgresql
def test_a_reader_outlives_its_connections(sockets):
    client = sockets.greeted(room)

    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
    room.broadcast("after the cut")

    assert client.next() == "after the cut"
