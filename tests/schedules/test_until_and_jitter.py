from datetime import UTC, datetime, timedelta

import pytest

from django_agents import Agent, cron, every
from django_agents.models import Schedule
from django_agents.schedules import api as schedules
from django_agents.schedules.timing import Interval
from tests.agent.probes import KitProbe
from tests.testapp.models import Note

pytestmark = pytest.mark.usefixtures("own_classes")

START = datetime(2030, 1, 1, tzinfo=UTC)
HOUR, DAY = timedelta(hours=1), timedelta(days=1)


@pytest.fixture
def kit(agents):
    agents.travel_to(START)
    return agents


def hours(probe):
    return [(call.scheduled_for - START) / HOUR for call in probe.calls]


@pytest.mark.parametrize("until", [START + 3 * HOUR, "3 Hours", "2030-01-01 04:30"])
def test_a_schedule_is_removed_after_its_last_tick(kit, probe, until):
    probe.schedule_every(HOUR, probe.record, until=until)
    kit.advance(3 * HOUR)
    assert (hours(probe), probe.get_schedules().count()) == ([1, 2, 3], 0)


@pytest.mark.parametrize(("missed", "ran"), [("once", [1]), ("skip", []), ("all", [1, 2])])
def test_a_downtime_makes_up_for_no_tick_after_the_end(kit, probe, missed, ran):
    probe.schedule("@hourly", probe.record, until=2 * HOUR, missed=missed)
    kit.travel_to(START + 9 * HOUR)
    kit.drain()
    assert (hours(probe), probe.get_schedules().count()) == (ran, 0)


def test_asking_again_moves_the_end_also_from_the_callback(kit, probe):
    probe.does(lambda payload: probe.schedule_every(HOUR, probe.act, until=START + 2 * HOUR))
    probe.schedule_every(HOUR, probe.act, until=HOUR)
    probe.schedule_every(HOUR, probe.record)
    probe.schedule_every(HOUR, probe.record, until=START)
    kit.advance(DAY)
    assert (hours(probe), probe.get_schedules().count()) == ([1, 2], 0)


def test_resuming_after_the_end_runs_nothing(kit, probe):
    schedules.pause(schedule := probe.schedule_every(HOUR, probe.record, until=2 * HOUR))
    kit.advance(5 * HOUR)
    schedules.resume(schedule)
    kit.drain()
    assert (probe.calls, probe.get_schedules().count()) == ([], 0)


def test_an_end_before_the_first_run_is_refused_and_replaces_nothing(kit, probe):
    holder = probe.schedule(60, probe.record, key="k")
    with pytest.raises(ValueError, match="comes before the first run"):
        probe.schedule_every(DAY, probe.record, key="k", until=HOUR)
    assert probe.get_schedules().get() == holder


def test_a_declared_schedule_stays_gone_after_its_end(kit):
    class Campaign(Agent):
        @cron("@hourly", tz="UTC", until="2030-01-01 02:00")
        def tick(self):
            Note.objects.write("tick")

    for _ in range(2):
        kit.advance(DAY)
    assert Note.objects.about("tick").count() == 2
    assert not Campaign().get_schedules().exists()


def test_jitter_spreads_schedules_and_is_steady_for_each(kit, probe):
    def nightly(name):
        return KitProbe(name).schedule("0 3 * * *", "record", name, tz="UTC", jitter="1 Hour")

    firsts = {name: nightly(name).next_run_at for name in range(16)}
    assert {at.hour for at in firsts.values()} == {3}
    assert {at.minute // 20 for at in firsts.values()} == {0, 1, 2}
    Schedule.objects.of(KitProbe(0)._address).delete()
    assert nightly(0).next_run_at == nightly(1).next_run_at - (firsts[1] - firsts[0]) == firsts[0]
    kit.advance(2 * DAY)
    ran = sorted((call.payload, call.at) for call in probe.calls)
    assert ran == [(name, at + days * DAY) for name, at in firsts.items() for days in (0, 1)]


def test_jitter_never_brings_an_interval_forward_and_outlasts_a_new_timing(kit, probe):
    schedule = probe.schedule_every(HOUR, probe.record, jitter="30m")
    offset = schedule.next_run_at - START - HOUR
    assert timedelta() < offset < HOUR / 2
    schedules.retime(schedule, Interval.from_now(2 * HOUR))
    kit.advance(5 * HOUR)
    assert [call.at - offset for call in probe.calls] == [START + 2 * HOUR, START + 4 * HOUR]


def test_jitter_that_is_added_during_a_tick_does_not_repeat_it(kit, probe):
    probe.does(lambda payload: probe.schedule("@daily", probe.act, tz="UTC", jitter=HOUR))
    probe.schedule("@daily", probe.act, tz="UTC")
    kit.advance(2 * DAY + HOUR)
    first, second = hours(probe)
    assert first == 24
    assert 48 < second < 49


def test_a_deploy_adds_jitter_to_the_next_tick(kit):
    def release(**options):
        class Nightly(Agent):
            @every(DAY, **options)
            def tick(self): ...

        kit.drain()
        return Nightly().get_schedules().get().next_run_at

    assert release() == START + DAY
    assert START + DAY < release(jitter=HOUR) < START + DAY + HOUR
    assert release() == START + DAY


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda probe: probe.schedule(5, "record", until=60), "For one run, use expires"),
        (lambda probe: probe.schedule(5, "record", jitter=60), "jitter is for a cron"),
        (lambda probe: probe.schedule_every(5, "record", jitter=-1), "jitter is negative"),
        (lambda probe: probe.schedule_every(5, "record", until="2030-13-01"), "not a date"),
        (lambda probe: every(5, until="3 days"), "anew at each restart"),
    ],
)
def test_bad_options_are_refused(db, probe, call, cause):
    with pytest.raises(ValueError, match=cause):
        call(probe)
