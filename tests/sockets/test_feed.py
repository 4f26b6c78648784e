"""The seam between a snapshot and the frames that follow it."""

from unittest.mock import Mock

import pytest
from django.db import transaction

from django_agents.live import publishing
from django_agents.live.frames import Message
from django_agents.sockets.reader import Reader
from django_agents.sockets.snapshots import Snapshot
from tests.live.agents import LiveRoom
from tests.live.clients import of_type
from tests.support import wait_until

room = LiveRoom()


def send_all_kinds(number):
    with transaction.atomic():
        room.set_state(number)
        publishing.publish_event(room._address, {"type": "workflow_event"})
        room.broadcast({"type": "note", "number": number})


def send_chunk(generation, index):
    parcel = Message(
        f'{{"type":"chunk","at":[{generation},{index}]}}', f"stream/a/{generation}/{index}"
    )
    publishing.publish(room._address, parcel)


@pytest.mark.parametrize(("before", "after"), [([1, 2, 3], []), ([1, 2], [3]), ([], [1, 2, 3])])
def test_what_commits_around_the_snapshot_comes_once_and_never_as_a_step_back(
    sockets, monkeypatch, before, after
):
    def amid_writes(agent, resume):
        for number in before:
            send_all_kinds(number)
        snapshot = Snapshot(agent, resume)
        for number in after:
            send_all_kinds(number)
        return snapshot

    monkeypatch.setattr("django_agents.sockets.client.Snapshot", amid_writes)

    frames = sockets.greeted(room, "after=0").greeting

    assert [frame["state"] for frame in of_type(frames, "cf_agent_state")] == [3]
    assert [frame["seq"] for frame in of_type(frames, "workflow_event")] == [1, 2, 3]
    assert [frame["number"] for frame in of_type(frames, "note")] == [1, 2, 3]


def test_an_event_that_overtakes_another_makes_the_client_resume(sockets):
    client = sockets.greeted(room)

    publishing.publish(room._address, Message("{}", "event/2"))

    frames, closed = client.rest()
    assert (frames, closed.code) == ([], 1013)


def test_chunks_come_only_from_their_start_and_a_hole_makes_the_client_resume(sockets):
    client = sockets.greeted(room)

    for place in [(1, 7), (2, 0), (2, 0), (1, 8), (2, 1), (2, 3), (2, 4)]:
        send_chunk(*place)

    frames, closed = client.rest()
    assert ([frame["at"] for frame in frames], closed.code) == ([[2, 0], [2, 1]], 1013)


def test_a_writer_that_was_sent_an_older_state_meanwhile_is_told_of_its_own(sockets, monkeypatch):
    def after_another_write(agent, user):
        room.set_state("older")
        return True

    monkeypatch.setattr(LiveRoom, "can_set_state", after_another_write)
    client = sockets.greeted(room)

    client.send({"type": "cf_agent_state", "state": "mine"})

    assert [client.next()["state"], client.next()["state"]] == ["older", "mine"]


def test_a_reader_that_could_not_start_is_not_kept_for_later_sockets(sockets, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    wait_until(lambda: Reader._current is None)
    with monkeypatch.context() as patch:
        patch.setattr(Reader, "start", refuse)
        with pytest.raises(RuntimeError):
            Reader.enter(Mock())

    assert sockets.greeted(room).greeting
