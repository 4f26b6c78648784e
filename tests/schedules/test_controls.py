from datetime import timedelta

import pytest
from django.utils import timezone

from django_agents import InvalidTransition, current
from django_agents.models import Alarm, Schedule
from django_agents.schedules import api as schedules
from django_agents.schedules.timing import Interval, read_when


@pytest.fixture
def run_times(agents, probe):
    start = timezone.now()
    return lambda: [(call.at - start).total_seconds() for call in probe.calls]


@pytest.fixture
def broken(agents, probe):
    """A recurring schedule that failed on a payload which has been mended since."""
    schedule = probe.schedule_every(10, probe.record)
    Alarm.objects.update(encoded_payload="{")
    agents.advance(10, raise_errors=False)
    Alarm.objects.update(encoded_payload="null")
    return schedule


def test_cancel_says_whether_there_was_something_to_cancel(agents, probe):
    by_id, by_key = probe.queue(probe.record), probe.schedule_every(1, probe.record, key="k")
    assert [probe.cancel_schedule(by_id.id) for _ in range(2)] == [True, False]
    assert [probe.cancel_schedule(key=by_key.key) for _ in range(2)] == [True, False]
    agents.advance(5)
    assert probe.calls == []


@pytest.mark.parametrize("arguments", [{}, {"id": 1, "key": "k"}])
def test_cancel_takes_an_id_or_a_key(probe, arguments):
    with pytest.raises(ValueError, match="an id or a key"):
        probe.cancel_schedule(**arguments)


def test_deleting_through_the_orm_cancels(db, probe):
    first = probe.queue(probe.record)
    probe.queue_many(probe.record, [1, 2])
    assert (first.delete()[0], probe.get_schedules().delete()[0]) == (1, 2)


def test_a_schedule_that_is_cancelled_in_the_same_pass_does_not_run(agents, probe):
    probe.does(lambda key: probe.cancel_schedule(key=key))
    probe.queue(probe.act, "doomed")
    probe.queue(probe.record, "cancelled", key="doomed")
    probe.queue(probe.record, "behind")
    agents.drain()
    assert probe.payloads == ["doomed", "behind"]


@pytest.mark.parametrize("then_fails", [False, True])
def test_a_callback_that_cancels_itself_finishes_and_does_not_come_back(agents, probe, then_fails):
    @probe.does
    def cancel_itself(payload):
        probe.cancel_schedule(key="tick")
        probe.set_state({"stopping": current().stopping, "left": probe.get_schedules().count()})
        assert not then_fails

    probe.schedule_every(10, probe.act, key="tick")
    agents.advance(60)
    assert (len(probe.calls), Alarm.objects.count()) == (1, 0)
    assert probe.state == {"stopping": True, "left": 0}


def test_a_pause_is_not_made_up_for_and_outlasts_asking_again(agents, probe, run_times):
    schedule = probe.schedule_every(10, probe.record, missed="all")
    schedules.pause(schedule)
    assert (schedule.status, schedule.next_run_at) == ("paused", None)
    assert probe.schedule_every(10, probe.record, missed="all").status == "paused"
    agents.advance(35)
    schedules.resume(schedule)
    agents.advance(15)
    assert run_times() == [40, 50]


def test_a_one_time_schedule_that_came_due_in_its_pause_runs_on_resume(agents, probe, run_times):
    schedule = probe.schedule(10, probe.record)
    schedules.pause(schedule)
    agents.advance(35)
    schedules.resume(schedule)
    agents.drain()
    assert run_times() == [35]


@pytest.mark.parametrize(("is_resumed", "expected"), [(False, [10]), (True, [10, 20])])
def test_a_pause_during_a_run_follows_that_run(agents, probe, run_times, is_resumed, expected):
    schedule = probe.schedule_every(10, probe.act)

    @probe.does
    def pause(payload):
        schedules.pause(schedule)
        if is_resumed:
            schedules.resume(schedule)

    agents.advance(25)
    assert run_times() == expected


@pytest.mark.parametrize("missed", ["once", "skip", "all"])
def test_run_now_adds_a_run_and_keeps_the_usual_times(agents, probe, run_times, missed):
    schedule = probe.schedule_every(10, probe.record, missed=missed)
    agents.advance(3)
    schedules.run_now(schedule)
    schedules.run_now(schedule)
    agents.advance(17)
    assert run_times() == [3, 10, 20]
    assert len({call.idempotency_key for call in probe.calls}) == 3


def test_retime_moves_a_schedule_and_what_counts_as_the_same(agents, probe, run_times):
    once, recurring = probe.schedule(5, probe.record), probe.schedule("@daily", probe.record)
    schedules.retime(once, read_when(timezone.now() + timedelta(seconds=7)))
    schedules.retime(recurring, Interval.from_now(10))
    assert (once.type, recurring.type) == ("scheduled", "interval")
    assert probe.schedule_every(10, probe.record) == recurring
    agents.advance(20)
    assert run_times() == [7, 10, 20]


def test_retime_keeps_a_pause_and_the_kind_of_schedule(agents, probe):
    schedule = probe.schedule_every(10, probe.record)
    schedules.pause(schedule)
    schedules.retime(schedule, read_when("@hourly"))
    assert probe.get_schedule(schedule.id).status == "paused"
    with pytest.raises(ValueError, match="a cron or an interval"):
        schedules.retime(schedule, read_when(5))


def test_retime_during_a_run_holds_from_the_next(agents, probe, run_times):
    schedule, slower = probe.schedule_every(10, probe.act), Interval.from_now(100)
    probe.does(lambda payload: schedules.retime(schedule, slower))
    agents.advance(200)
    assert run_times() == [10, 100, 200]


@pytest.mark.parametrize(
    "mend", [schedules.retry, lambda schedule: schedules.retime(schedule, Interval.from_now(10))]
)
def test_a_broken_recurring_schedule_can_be_mended_and_is_unique_again(agents, probe, broken, mend):
    mend(broken)
    assert probe.schedule_every(10, probe.record) == broken
    agents.advance(10)
    assert broken.status == probe.get_schedules().get().status == "pending"
    assert probe.calls


def test_unreadable_timing_is_named_by_retry_and_mended_by_retime(agents, probe, broken):
    Alarm.objects.update(encoded_options="{")
    with pytest.raises(ValueError, match="Cannot read the stored timing"):
        schedules.retry(broken)
    schedules.retime(broken, Interval.from_now(5))
    agents.advance(10)
    assert len(probe.calls) == 2


def test_a_broken_schedule_is_not_retried_beside_its_replacement(probe, broken):
    assert probe.schedule_every(10, probe.record) != broken
    with pytest.raises(InvalidTransition, match="scheduled again"):
        schedules.retry(broken)


def test_a_control_is_judged_by_the_stored_status(db, probe):
    schedule = probe.schedule(10, probe.record)
    for control in (schedules.resume, schedules.retry):
        assert not schedules.is_allowed(schedule, control.__name__)
        with pytest.raises(InvalidTransition, match="is pending"):
            control(schedule)
    schedules.pause(Schedule.objects.get())
    with pytest.raises(InvalidTransition, match='is paused, so "run now"'):
        schedules.run_now(schedule)
    probe.cancel_schedule(schedule.id)
    with pytest.raises(InvalidTransition, match="finished or been cancelled"):
        schedules.pause(schedule)
