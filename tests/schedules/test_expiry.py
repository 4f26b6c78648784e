"""`expires`: work that has not begun in time never does."""

from datetime import UTC, date, datetime, timedelta

import pytest
from django.db import connection
from django.utils import timezone

from django_agents import Limit, Middleware, Retry, Snooze
from django_agents.models import Alarm
from django_agents.schedules import api as schedules
from tests.support import wait_until

START = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.fixture
def kit(agents):
    agents.declared_schedules = False
    agents.travel_to(START)
    return agents


def at(**time):
    return START + timedelta(**time)


def status(schedule):
    schedule.refresh_from_db()
    return schedule.status


def test_work_that_no_worker_reached_in_time_is_kept_as_expired(kit, probe, caplog):
    late = probe.queue(probe.record, "late", key="k", expires="1 Minute")
    probe.queue_many(probe.record, ["late too"], expires=60)
    probe.queue(probe.record, "in time", expires=61)
    kit.travel_to(at(seconds=60))
    kit.drain()
    assert (probe.payloads, probe.errors) == (["in time"], [])
    assert (status(late), late.next_run_at, late.key) == ("expired", None, None)
    assert "KitProbe/one.record expired before it could begin" in caplog.text
    assert probe.cancel_schedule(late.id)


@pytest.mark.parametrize(
    ("expires", "moment"),
    [
        ("10m", at(hours=1, minutes=10)),
        (at(hours=5), at(hours=5)),
        (" 2030-01-02 09:00 ", at(days=1)),
        (date(2030, 1, 3), at(days=1, hours=15)),
    ],
)
def test_a_duration_counts_from_when_it_is_due_and_a_naive_time_is_in_tz(
    kit, probe, expires, moment
):
    assert probe.schedule("1h", probe.record, expires=expires, tz="Asia/Tokyo").expires_at == moment


def test_work_expires_on_time_while_it_sleeps_is_paused_or_waits_for_a_limit(kit, probe):
    limit = Limit("expiring", rate="1/hour")
    probe.queue(probe.record, "first", limit=limit)
    waiting = [
        probe.schedule("1 day", probe.record, expires=at(seconds=60)),
        probe.queue(probe.record, limit=limit, expires=60),
        paused := probe.queue(probe.record, expires=60),
    ]
    probe.queue(probe.record, "behind", limit=limit)
    schedules.pause(paused)
    kit.advance(59)
    assert [*map(status, waiting)] == ["pending", "pending", "paused"]
    kit.advance(1)
    assert [*map(status, waiting)] == ["expired"] * 3
    kit.advance("1 hour")
    assert probe.payloads == ["first", "behind"]


def test_expired_work_uses_none_of_a_rate(kit, probe):
    limit = Limit("expiring", rate="1/hour")
    probe.queue(probe.record, "late", limit=limit, expires=at(seconds=-1))
    probe.queue(probe.record, "next", limit=limit)
    kit.drain()
    assert probe.payloads == ["next"]


@pytest.mark.parametrize("error", [ValueError(), Snooze(600)])
def test_work_that_has_begun_goes_on_past_its_expiry(kit, probe, error):
    @probe.does
    def stumble_once(payload):
        if len(probe.calls) == 1:
            raise error

    probe.queue(probe.act, expires=60, retry=Retry(delays=[600]))
    kit.advance(600)
    assert (len(probe.calls), probe.get_schedules().count()) == (2, 0)


def test_a_claim_that_was_lost_before_its_work_began_still_expires(kit, probe):
    schedule = probe.queue(probe.record, expires=60)
    kit._worker.claim_next()
    kit.travel_to(at(seconds=60))
    kit.drain()
    assert (probe.calls, status(schedule)) == ([], "expired")


class Refusing(Middleware):
    def around(self, work):
        raise ConnectionError


def test_work_that_middleware_keeps_from_beginning_expires(kit, probe, settings):
    settings.DJANGO_AGENTS = {"MIDDLEWARE": [f"{__name__}.Refusing"]}
    schedule = probe.queue(probe.record, expires=5)
    kit.advance(5, raise_errors=False)
    assert status(schedule) == "expired"


def test_a_new_time_moves_an_expiry_that_is_a_duration(kit, probe):
    moved = probe.schedule(60, probe.record, "moved", expires=60)
    fixed = probe.schedule(60, probe.record, "fixed", expires=at(seconds=120))
    for schedule in (moved, fixed):
        schedules.retime(schedule, schedules.Once("delayed", at(hours=1)))
    kit.advance("1 hour")
    assert probe.payloads == ["moved"]


@pytest.mark.parametrize(("missed", "hours"), [("once", [9]), ("all", [9, 10])])
def test_each_tick_expires_by_itself_and_the_schedule_goes_on(kit, probe, missed, hours):
    schedule = probe.schedule_every("1h", probe.record, expires="90m", missed=missed)
    kit.travel_to(at(hours=10))
    kit.advance("1h")
    assert [call.scheduled_for.hour for call in probe.calls] == [*hours, 11]
    assert (status(schedule), schedule.record["expired"]) == ("pending", 8)


def test_a_pause_expires_no_ticks(kit, probe):
    schedule = probe.schedule_every("1h", probe.act, expires=60)
    probe.does(lambda payload: schedules.pause(schedule))
    kit.advance("10h")
    assert (status(schedule), schedule.record.get("expired")) == ("paused", None)
    schedules.resume(schedule)
    kit.advance("1h")
    assert len(probe.calls) == 2


def test_asking_again_changes_the_expiry_of_the_next_tick(kit, probe):
    probe.schedule_every("1h", probe.record)
    assert probe.schedule_every("1h", probe.record, expires=60).expires_at == at(minutes=61)
    assert probe.schedule_every("1h", probe.record).expires_at is None


@pytest.mark.parametrize("option", [{"expires": 60}, {"until": "9 days"}, {"jitter": 60}])
def test_the_first_release_leaves_alone_what_it_would_misread(db, probe, option):
    probe.schedule_every(60, probe.record, "new", **option)
    probe.schedule_every(60, probe.record, "renewed")
    probe.schedule_every(60, probe.record, "renewed", **option)
    probe.schedule(60, probe.record, key="k", max_wait=60)
    probe.spawn_fiber(probe.work, expires=60)
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT type FROM {Alarm._meta.db_table} ORDER BY id")
        assert [row[0] for row in cursor.fetchall()] == [
            "interval+",
            "interval+",
            "delayed",
            "fiber+",
        ]


@pytest.mark.parametrize(
    ("when", "expires", "cause"),
    [
        (5, 0, "expires must be longer than zero"),
        (5, "tomorrow", 'expires "tomorrow" is not a duration'),
        (5, True, "expires must be a duration .* or a datetime"),
        ("@daily", START, "use until"),
    ],
)
def test_a_bad_expiry_is_refused(db, probe, when, expires, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        probe.schedule(when, probe.record, expires=expires)


def test_a_worker_expires_a_backlog_that_sleeps_in_a_queue_that_it_does_not_take(workers, probe):
    probe.queue_many(probe.record, range(600), expires=timezone.now())
    probe.schedule("1 day", probe.record, expires=timezone.now())
    workers.start("--queues", "other")
    wait_until(lambda: {one.status for one in probe.get_schedules()} == {"expired"})
    assert Alarm.objects.count() == 601
