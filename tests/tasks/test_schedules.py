"""`@cron` and `@every` on tasks."""

import re
import sys
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import pytest
from django.core import checks
from django.utils import timezone

from django_agents.models import AgentInstance, Schedule, TaskRecord
from django_agents.tasks import api, schedules, startup
from django_agents.tasks import schedules as ticks
from tests.admin.pages import url
from tests.tasks.jobs import TASKS, framework
from tests.testapp.models import Note

BODY = """
def tick():
    Note.objects.write("tick", current().scheduled_for.strftime("%H:%M"), current().attempt)
"""


@pytest.fixture
def kit(agents):
    agents.travel_to(datetime(2031, 1, 1, tzinfo=UTC))
    return agents


def schedule():
    return Schedule.objects.get(agent_label="")


def problems():
    found = checks.run_checks(databases=[])
    return [m.id.partition(".")[2] for m in found if m.id and m.id.startswith("django_agents.")]


@pytest.mark.parametrize(
    "decorators", ["@cron('*/10 * * * *')\n@task", "@task\n@every('10 minutes')"]
)
def test_each_tick_enqueues_the_task_in_either_order_of_decorators(decorators, kit, module):
    code = module("ticking", decorators + BODY)
    kit.advance("25 minutes")
    assert Note.objects.texts("tick") == ["00:10", "00:20"]
    results = [code.tick.get_result(row.result_id) for row in TaskRecord.objects.all()]
    assert [result.status for result in results] == ["SUCCESSFUL"] * 2
    assert (str(schedule()), problems()) == ("ticking.tick", [])
    assert not AgentInstance.objects.filter(label="").exists()


def test_a_deploy_keeps_changes_or_removes_the_schedule(kit, module):
    module("ticking", "@every('10 minutes')\n@task" + BODY)
    kit.advance("9 minutes")
    module("ticking", "@every('10 minutes')\n@task(queue_name='images', priority=7)" + BODY)
    kit.advance("1 minute")
    assert TaskRecord.objects.values_list("queue", "priority").get() == ("images", 7)
    module("ticking", "@every('1 hour')\n@every('2 hours')\n@task" + BODY)
    kit.advance("2 hours")
    assert Note.objects.texts("tick") == ["00:10", "01:10", "02:10", "02:10"]
    module("ticking", "@task" + BODY)
    kit.drain()
    assert not Schedule.objects.filter(agent_label="").exists()


def test_a_tick_is_skipped_while_the_last_task_is_unfinished_with_the_schedules_retry(kit, module):
    retry = "Retry(2, delay='1 day')"
    module("ticking", f"@every('1 hour', retry={retry}, priority=3)\n@task{BODY}    1 / 0")
    kit.advance("4 hours")
    assert (Note.objects.numbers("tick"), schedule().record["skipped"]) == ([1], 3)
    assert TaskRecord.objects.values_list("status", "priority").get() == ("queued", 3)


@pytest.mark.parametrize(
    ("missed", "ran"), [("once", ["00:10"]), ("skip", []), ("all", ["00:10", "00:20", "00:30"])]
)
def test_after_downtime_the_missed_policy_holds(missed, ran, kit, module):
    module("ticking", f"@every('10 minutes', missed='{missed}')\n@task" + BODY)
    kit.drain()
    kit.travel_to(timezone.now() + timedelta(minutes=35))
    kit.drain()
    assert Note.objects.texts("tick") == ran


def test_a_crash_after_enqueueing_does_not_enqueue_the_tick_again(kit, module, monkeypatch):
    module("ticking", "@every('10 minutes', missed='all')\n@task" + BODY)
    enqueue = schedules._enqueue

    def enqueue_and_crash(claim, *args):
        enqueue(claim, *args)
        kit._worker.passed(claim, "enqueued")

    monkeypatch.setattr(ticks, "_enqueue", enqueue_and_crash)
    kit.drain()
    kit.crash_after("enqueued")
    kit.travel_to(timezone.now() + timedelta(minutes=25))
    kit.drain()
    assert kit._worker.has_crashed
    kit.drain()
    assert Note.objects.texts("tick") == ["00:10", "00:20"]


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("@every(60)\ndef tick(): pass", "E204"),
        ("@every(60)\n@task(backend='other')\ndef tick(): pass", "W205"),
        ("@every(60)\n@task(takes_context=True)\ndef tick(context, more): pass", "E206"),
    ],
)
def test_a_declaration_that_cannot_run_is_reported_by_a_check(source, problem, module, settings):
    dummy = f"{framework.__name__}.backends.dummy.DummyBackend"
    settings.TASKS = TASKS | {"other": {"BACKEND": dummy}}
    module("ticking", source)
    assert problems() == [problem]


def test_without_the_backend_a_check_still_finds_the_schedules(module, settings, tmp_path):
    for app, source in {
        "celery_app": "1 / 0",
        "ticking_app": "import django_agents, ticking",
    }.items():
        (tmp_path / app).mkdir()
        (tmp_path / app / "__init__.py").touch()
        (tmp_path / app / "tasks.py").write_text(source)
    module("ticking", "@every(60)\n@task\ndef tick(): pass", load=False)
    settings.TASKS = {"default": {"BACKEND": f"{framework.__name__}.backends.dummy.DummyBackend"}}

    with patch.dict(sys.modules):
        settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, "celery_app", "ticking_app"]
        assert problems() == ["W205"]


def test_the_admin_leads_from_a_schedule_to_its_failing_tasks(kit, module, admin_client):
    source = "@every(60)\n@task\ndef tick(): 1 / 0"
    module("ticking", source)
    kit.advance(60, raise_errors=False)

    page = admin_client.get(url(Schedule.objects.get())).text
    tasks = admin_client.get(re.search('href="([^"]+)">How they ended', page)[1])

    assert "ZeroDivisionError" in tasks.text


@pytest.mark.parametrize("bad", [{"retries": 3}, {"retry": 3}, {"timeout": "soon"}, ["retry"]])
def test_bad_options_are_reported_by_a_check(bad, settings):
    settings.TASKS = {"default": TASKS["default"] | {"OPTIONS": bad}}
    startup.start()
    assert problems() == ["E009"]


def test_the_schedule_is_failing_for_as_long_as_its_tasks_fail(kit, module):
    header = "@every('1 hour', retry=Retry(1))\n@task"
    module("ticking", f"{header}{BODY}    1 / 0")
    kit.advance("2 hours", raise_errors=False)
    assert [row.failed_runs for row in Schedule.objects.failing()] == [2]
    module("ticking", header + BODY)
    kit.advance("1 hour")
    assert not schedule().is_failing


def test_a_task_that_is_retried_is_still_one_failed_run(kit, module):
    module("ticking", f"@every('1 hour', retry=Retry(2, delay=0))\n@task{BODY}    1 / 0")
    kit.advance("1 hour", raise_errors=False)

    api.retry(TaskRecord.objects.get())
    kit.drain(raise_errors=False)

    assert (len(TaskRecord.objects.get().errors), schedule().failed_runs) == (4, 1)
