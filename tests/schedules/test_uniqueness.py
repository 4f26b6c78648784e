"""Keys, and recurring schedules that are asked for twice."""

from datetime import timedelta
from functools import partial

import pytest
from django.utils import timezone

from django_agents import Retry
from tests.support import race


def test_asking_again_returns_the_recurring_schedule_with_its_clock(agents, probe):
    every = probe.schedule_every("1 hour", probe.record, {"a": 1, "b": 2})
    cron = probe.schedule("0 3 * * MON", probe.record)
    agents.advance("10 minutes")
    again = probe.schedule_every(3600, "record", {"b": 2, "a": 1}, priority=5)
    assert (again.id, again.next_run_at, again.priority) == (every.id, every.next_run_at, 5)
    assert probe.schedule(" 0 3  * * mon", probe.record, tz="Europe/Berlin") == cron


def test_any_difference_in_timing_callback_or_payload_makes_another(db, probe):
    probe.schedule_every(60, probe.record, 1)
    probe.schedule_every(61, probe.record, 1)
    probe.schedule_every(60, probe.act, 1)
    probe.schedule_every(60, probe.record, True)
    probe.schedule("* * * * *", probe.record, 1)
    probe.schedule("* * * * *", probe.record, 1, tz="UTC")
    assert probe.get_schedules().count() == 6


def test_one_time_schedules_are_never_merged(db, probe):
    moment = timezone.now() + timedelta(days=1)
    assert probe.schedule(moment, probe.record) != probe.schedule(moment, probe.record)


def test_a_key_is_given_to_an_identical_recurring_schedule_that_has_none(db, probe):
    first = probe.schedule_every(60, probe.record)
    assert probe.schedule_every(60, probe.record, key="a") == first
    assert probe.schedule_every(60, probe.record).key == "a"
    assert probe.schedule_every(60, probe.record, key="b") != first
    assert probe.cancel_schedule(key="a")
    assert [schedule.key for schedule in probe.get_schedules()] == ["b"]


def test_a_key_debounces(agents, probe):
    for number in range(3):
        probe.schedule(60, probe.record, number, key="save")
        agents.advance(59)
    assert probe.calls == []
    agents.advance(1)
    assert probe.payloads == [2]


def test_a_key_replaces_across_types(agents, probe):
    probe.schedule(5, probe.record, "once", key="k")
    probe.schedule_every(7, probe.record, "old", key="k")
    probe.schedule_every(10, probe.record, "new", key="k")
    agents.advance(20)
    probe.queue(probe.record, "last", key="k")
    agents.advance(20)
    assert probe.payloads == ["new", "new", "last"]


def test_keys_are_compared_exactly(db, probe):
    keys = ["Key", "key", "key ", "kéy", "k\0", "k\ud800"]
    for key in keys:
        probe.schedule(60, probe.record, key=key)
    assert sorted(schedule.key for schedule in probe.get_schedules()) == sorted(keys)


def test_a_callback_schedules_its_successor_under_its_own_key(agents, probe):
    probe.does(lambda number: probe.schedule(10, probe.act, number + 1, key="poll"))
    probe.queue(probe.act, 0, key="poll")
    agents.advance(30)
    assert probe.payloads == [0, 1, 2, 3]
    assert probe.cancel_schedule(key="poll")
    assert not probe.get_schedules().exists()


def test_retries_of_such_a_callback_leave_one_successor(agents, probe):
    @probe.does
    def schedule_and_fail(payload):
        probe.schedule("1 day", probe.record, key="poll")
        raise ValueError

    probe.queue(probe.act, key="poll", retry=Retry(3))
    agents.advance(60, raise_errors=False)
    assert len(probe.calls) == 3
    assert [schedule.status for schedule in probe.get_schedules()] == ["failed", "pending"]


def test_a_recurring_callback_changes_its_own_pace_by_its_key(agents, probe):
    probe.does(lambda payload: probe.schedule_every(100, probe.act, "slow", key="tick"))
    probe.schedule_every(10, probe.act, "fast", key="tick")
    agents.advance(210)
    assert probe.payloads == ["fast", "slow", "slow"]


@pytest.mark.parametrize(
    "ask",
    [
        lambda probe: probe.schedule_every(60, probe.record),
        lambda probe: probe.schedule("0 3 * * *", probe.record, key="k"),
    ],
    ids=["interval", "keyed cron"],
)
def test_racing_requests_get_the_same_recurring_schedule(transactional_db, probe, ask):
    assert set(race(*[partial(ask, probe)] * 4)) == {probe.get_schedules().get()}


def test_racing_uses_of_a_key_leave_one_schedule(transactional_db, probe):
    def debounce():
        for number in range(10):
            probe.schedule(60, probe.record, number, key="k")

    race(debounce, debounce, debounce)
    assert probe.get_schedules().get().payload == 9


def test_cancelling_a_key_finds_it_while_it_is_being_replaced(transactional_db, probe):
    replace = partial(probe.schedule, 60, probe.record, key="k")
    for _ in range(8):
        replace()
        _, was_found = race(replace, lambda: probe.cancel_schedule(key="k"))
        assert was_found
