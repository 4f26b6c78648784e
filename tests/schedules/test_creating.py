import json
import os
import re
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from django.db import transaction

from django_agents import AgentsError, LimitExceeded
from django_agents.models import Alarm, Schedule
from tests.agent.probes import KitProbe
from tests.support.processes import REPOSITORY
from tests.testapp.models import Order

NOW = datetime(2030, 1, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("when", "tz", "type", "hours"),
    [
        (NOW + timedelta(hours=2), None, "scheduled", 2),
        (datetime.fromisoformat("2030-01-01 15:00"), None, "scheduled", 2),
        (datetime.fromisoformat("2030-01-01 15:00"), "america/new_york", "scheduled", 8),
        ("2030-01-01 15:00", None, "scheduled", 2),
        (date(2030, 1, 2), None, "scheduled", 11),
        (7200, None, "delayed", 2),
        (timedelta(hours=2), None, "delayed", 2),
        (" 3 Days ", None, "delayed", 72),
        ("PT2H", None, "delayed", 2),
        ("0 3 * * *", None, "cron", 14),
        ("0 0 3 * * *", ZoneInfo("UTC"), "cron", 15),
        ("@daily", "UTC", "cron", 12),
    ],
)
def test_when_decides_the_type_and_the_callback_runs_just_then(
    agents, probe, when, tz, type, hours
):
    agents.travel_to(NOW)
    due = NOW + timedelta(hours=hours)
    schedule = probe.schedule(when, probe.record, "hello", tz=tz)
    assert (schedule.type, schedule.callback, schedule.payload) == (type, "record", "hello")
    assert schedule.next_run_at == probe.get_schedule(schedule.id).next_run_at == due
    agents.advance(due - NOW - timedelta(microseconds=1))
    assert probe.calls == []
    agents.advance("1 second")
    assert [(call.at, call.scheduled_for) for call in probe.calls] == [(due, due)]
    assert probe.get_schedules().count() == (type == "cron")


def test_a_time_in_the_past_is_due_at_once(agents, probe):
    probe.schedule(datetime(2001, 1, 1, tzinfo=UTC), probe.record, 1)
    agents.drain()
    assert probe.payloads == [1]
    assert not Alarm.objects.exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"when": "1 month"}, "Months and years"),
        ({"when": "3 dyas"}, 'Did you mean "days"'),
        ({"when": -1}, "negative"),
        ({"when": None}, "when must be"),
        ({"when": "tomorrow"}, '"3 days"'),
        ({"when": ""}, '"3 days"'),
        ({"when": "0 0 30 2 *"}, "never"),
        ({"when": "2030-02-30 10:00"}, "not a date"),
        ({"tz": "Berlin"}, 'Did you mean "Europe/Berlin"'),
        ({"missed": "al"}, 'Did you mean "all"'),
        ({"retry": 3}, "Retry(attempts=5)"),
        ({"timeout": 0}, "longer than zero"),
        ({"priority": 101}, "from -100 to 100"),
        ({"key": "k" * 201}, "limit of 200 characters"),
        ({"payload": {"order": Order(pk=1)}}, "pass its pk"),
        ({"payload": "x" * 5_000_000}, "MAX_VALUE_BYTES"),
    ],
)
def test_a_bad_argument_is_refused_with_the_cure(db, probe, arguments, words):
    with pytest.raises(AgentsError, match=f"(?i){re.escape(words)}") as refusal:
        probe.schedule(**{"when": 60, "callback": probe.record} | arguments)
    assert isinstance(refusal.value, ValueError | TypeError)
    assert not Schedule.objects.exists()


def test_an_interval_of_zero_is_refused(db, probe):
    with pytest.raises(ValueError, match="longer than zero"):
        probe.schedule_every(0, probe.record)


def test_payloads_arrive_equal_and_of_the_same_type(agents, probe):
    payloads = [
        *(None, "a\0b\ud800", {1: "a"}, (1, 2), Decimal("1.10"), {"$type": "set", "$": [1]}),
        *(NOW, UUID(int=5), b"\xff", {3}, 2**80, float("nan"), "x" * 4_000_000),
    ]
    for payload in payloads:
        probe.queue(probe.record, payload)
    agents.drain()
    assert repr(probe.payloads) == repr(payloads)


def test_queued_callbacks_run_in_the_order_of_their_calls(agents, probe):
    probe.queue(probe.record, 0)
    assert probe.queue_many(probe.record, (number for number in (1, 2, 3))) == 3
    assert probe.queue_many(probe.record, []) == 0
    probe.queue(probe.record, 4)
    agents.drain()
    assert probe.payloads == [0, 1, 2, 3, 4]


def test_what_is_due_runs_by_priority_and_then_by_time(agents, probe):
    agents.travel_to(NOW)
    probe.schedule(30, probe.record, "third")
    probe.schedule(20, probe.record, "second")
    probe.schedule(10, probe.record, "last", priority=-1)
    probe.schedule(40, probe.record, "first", priority=1)
    probe.schedule(99, probe.record, "not due", priority=100)
    agents.travel_to(NOW + timedelta(seconds=40))
    agents.drain()
    assert probe.payloads == ["first", "second", "third", "last"]


def test_queue_many_keeps_its_order_across_batches_and_takes_all_or_none(db, probe, settings):
    settings.DJANGO_AGENTS = {"MAX_VALUE_BYTES": 100}
    with pytest.raises(LimitExceeded, match=r"payloads\[600\]"):
        probe.queue_many(probe.record, [*range(600), "x" * 101])
    with pytest.raises(TypeError, match="list of payloads"):
        probe.queue_many(probe.record, "abc")
    probe.queue_many(probe.record, range(600))
    assert [schedule.payload for schedule in probe.get_schedules()] == list(range(600))


def test_work_that_is_rolled_back_never_runs(agents, probe):
    kept = probe.queue(probe.record, "kept", key="k")
    with transaction.atomic():
        probe.queue(probe.record, "replacement", key="k")
        probe.queue(probe.record, "queued")
        probe.queue_many(probe.record, ["many"])
        probe.schedule_every(1, probe.record, "recurring")
        probe.spawn_fiber(probe.work)
        transaction.set_rollback(True)
    assert list(probe.get_schedules()) == [kept]
    agents.advance(5)
    assert probe.payloads == ["kept"]


def test_schedules_are_listed_soonest_first_and_by_type(db, probe):
    later = probe.schedule("2 days", probe.record)
    every = probe.schedule_every("1 day", probe.record)
    now = probe.queue(probe.record)
    assert list(probe.get_schedules()) == [now, every, later]
    assert list(probe.get_schedules("Interval")) == [every]
    assert list(probe.get_schedules(["cron", "delayed"])) == [now, later]
    with pytest.raises(ValueError, match='Did you mean "cron"'):
        probe.get_schedules("corn")


def test_an_instance_reaches_only_its_own_schedules(db, probe):
    schedule, other = probe.schedule(60, probe.record, key="k"), KitProbe("other")
    assert other.get_schedule(schedule.id) is probe.get_schedule(10**30) is None
    assert not other.cancel_schedule(schedule.id)
    assert not other.cancel_schedule(key="k")
    assert probe.get_schedule(str(schedule.id)) == schedule


@pytest.mark.parametrize("id", ["unknown", "", "-1", "9" * 200])
def test_text_that_is_no_id_finds_nothing(db, probe, id):
    assert probe.get_schedule(id) is probe.get_fiber(id) is None
    assert probe.cancel_schedule(id) is probe.cancel_fiber(id) is False


@pytest.mark.sqlite
def test_scheduling_at_start_up_before_the_first_migrate_points_to_cron(tmp_path):
    (tmp_path / "eager.py").write_text(
        "from django.apps import AppConfig\n"
        "class Config(AppConfig):\n"
        "    name = 'eager'\n"
        "    def ready(self):\n"
        "        from tests.agent.probes import KitProbe\n"
        "        KitProbe().schedule('@daily', 'record')\n"
    )
    apps = ["django.contrib.auth", "django.contrib.contenttypes", "django_agents", "eager.Config"]
    environment = {
        "DJANGO_SETTINGS_MODULE": "tests.settings",
        "PYTHONPATH": f"{tmp_path}{os.pathsep}{REPOSITORY}",
        "TEST_SETTINGS": json.dumps({"INSTALLED_APPS": apps}),
    }
    command = [sys.executable, "-m", "django", "migrate"]
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    last = ended.stderr.splitlines()[-1]
    assert last.startswith("django.db.utils.OperationalError: The tables of django_agents are not")
    assert "@cron" in last
