from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.utils import timezone

from django_agents import current
from django_agents.core.names import digest
from django_agents.live import pruning
from django_agents.models import (
    EventCounter,
    Frame,
    Revocation,
    SentEvent,
    StreamHead,
    StreamPart,
    Watch,
)
from tests.live.agents import LiveEvents, LiveRoom
from tests.support.writers import uncommitted

room = LiveRoom()


def counts():
    return [table.objects.count() for table in (SentEvent, StreamHead, StreamPart, EventCounter)]


def test_a_logout_is_remembered_for_as_long_as_its_signed_cookie_is_valid(
    agents, admin_user, client, settings
):
    settings.SESSION_ENGINE = "django.contrib.sessions.backends.signed_cookies"
    client.force_login(admin_user)
    client.logout()
    room.disconnect(admin_user)
    began = timezone.now()

    for age, left in [(timedelta(0), 2), (timedelta(days=14), 1), (timedelta(days=15), 0)]:
        agents.travel_to(began + age)
        pruning.prune()
        assert Revocation.objects.count() == left
    assert agents.frames(room) == []


def test_what_is_kept_for_resuming_goes_within_the_hour_and_counters_later(db, agents, script):
    @script
    def speak():
        current().stream("a")

    room.queue(room.perform, speak)
    room.run_workflow(LiveEvents, ["a"])
    agents.drain()
    began = timezone.now()

    for age, left in [
        (timedelta(minutes=45), [1, 1, 1, 1]),
        (timedelta(minutes=55), [0, 0, 0, 1]),
        (timedelta(days=31), [0, 0, 0, 0]),
    ]:
        agents.travel_to(began + age)
        pruning.prune()
        assert counts() == left


def test_a_stream_that_is_quiet_but_still_running_keeps_its_head(db, agents, script):
    @script
    def speak():
        current().stream("a")
        agents.travel_to(timezone.now() + timedelta(hours=2))
        pruning.prune()
        assert counts() == [0, 1, 0, 0]

    room.spawn_fiber(room.perform, speak)
    agents.drain()


def test_only_the_messages_of_dead_readers_is_pruned_and_in_batches(db, monkeypatch):
    monkeypatch.setattr(pruning, "BATCH", 2)
    for reader, minutes in [(1, -1), (2, 1)]:
        expires_at = timezone.now() + timedelta(minutes=minutes)
        Watch.objects.create(agent_id="a", reader=reader, expires_at=expires_at)
        Frame.objects.bulk_create([Frame(reader=reader, agent_id="a", text="") for _ in range(3)])

    assert [pruning.prune() for _ in range(3)] == [3, 1, 0]
    assert list(Watch.objects.values_list("reader", flat=True)) == [2]
    assert list(Frame.objects.values_list("reader", flat=True)) == [2, 2, 2]


def keep_for_resuming(agent, count):
    agent_id, long_ago = agent._address.id, timezone.now() - timedelta(hours=2)
    numbers = {"generation": 1, "writer": 1, "alarm_id": 0, "token": 0}
    for number in range(count):
        id = digest(agent_id, number)
        SentEvent.objects.create(agent_id=agent_id, seq=number, created_at=long_ago)
        StreamPart.objects.create(head_id=id, generation=1, start=0, created_at=long_ago)
        StreamHead.objects.create(
            id=id, agent_id=agent_id, is_repeat=False, written_at=long_ago, **numbers
        )


@pytest.mark.mysql
@pytest.mark.parametrize("remove", [pruning.prune, room.destroy], ids=["prune", "destroy"])
def test_removing_does_not_wait_for_the_uncommitted_rows_of_others(transactional_db, remove):
    keep_for_resuming(room, 40)

    with uncommitted(lambda: keep_for_resuming(LiveRoom("other"), 1)):
        with connection.cursor() as cursor:
            cursor.execute("SET SESSION innodb_lock_wait_timeout = 1")
        try:
            with transaction.atomic():  # Nothing is tried again in the caller's transaction.
                remove()
        finally:
            connection.close()
        assert counts() == [0, 0, 0, 0]
