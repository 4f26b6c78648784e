import json
from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone

from django_agents import pause_queue, resume_queue
from django_agents.models import Alarm
from django_agents.schedules import api as schedules
from tests.retention.rows import worker_row
from tests.retention.subjects import PrunedShop
from tests.test_health import hold_up, pass_minutes

shop = PrunedShop()


def status(*arguments):
    output = StringIO()
    call_command("agentstatus", *arguments, stdout=output)
    return output.getvalue()


def fall_behind(agents, minutes):
    shop.queue(shop.succeed)
    agents.travel_to(timezone.now() + timedelta(minutes=minutes))


def test_without_a_worker_it_names_the_command_and_only_check_fails(agents):
    assert "No worker is alive. Start one with `manage.py runagents`." in status()
    with pytest.raises(CommandError, match="No worker is alive") as caught:
        status("--check")
    assert caught.value.returncode == 1


def test_work_that_is_a_little_late_passes_the_check(agents):
    fall_behind(agents, 2)
    worker_row(7)
    text = status("--check")
    assert "web:7: 8 threads, all queues" in text
    assert "default: 1, the oldest 2 minutes late" in text


def test_long_overdue_work_fails_the_check_with_its_cause(agents):
    fall_behind(agents, 6)
    worker_row(7, queues=["mail"])
    with pytest.raises(CommandError, match='"default" is 6 minutes late, and no live worker takes'):
        status("--check")


def test_json_is_printed_whole_even_when_the_check_fails(agents):
    fall_behind(agents, 6)
    worker_row(7)
    output = StringIO()
    with pytest.raises(CommandError):
        call_command("agentstatus", "--json", "--check", stdout=output)
    report = json.loads(output.getvalue())
    assert (report["ok"], report["problems"]) == (False, ['The queue "default" is 6 minutes late.'])
    assert [worker["pid"] for worker in report["workers"]] == [7]
    assert [(queue["name"], queue["late_seconds"]) for queue in report["queues"]] == [
        ("default", 360)
    ]


def test_stored_text_cannot_forge_a_line(agents):
    shop.schedule(1, shop.succeed)
    Alarm.objects.update(put_off_because="Gone.\nLive workers: 9\x1b[2J")
    assert "PrunedShop/default.succeed: Gone.\\nLive workers: 9\\x1b[2J\n" in status()


def problems(*arguments):
    return json.loads(status("--json", *arguments))["problems"]


def test_an_instance_that_is_far_behind_fails_the_check(agents):
    hold_up(PrunedShop("berlin"), 30, worker_id=7)
    pass_minutes(agents, 120)
    worker_row(7)
    with pytest.raises(CommandError, match="The instance PrunedShop/berlin is 2 hours behind"):
        status("--check")
    assert "  PrunedShop/berlin: 30, the oldest 2 hours late\n" in status()
    assert json.loads(status("--json"))["instances"] == [
        {"agent": "PrunedShop", "name": "berlin", "due": 30, "late_seconds": 7200}
    ]


def test_only_the_latest_instances_are_named(agents):
    for number in range(7):
        hold_up(PrunedShop(number), 1, worker_id=7)
        pass_minutes(agents, 10)
    worker_row(7)
    assert problems()[4:] == [
        "The instance PrunedShop/4 is 30 minutes behind.",
        "Other instances are over 5 minutes behind too: 2.",
    ]


@pytest.mark.parametrize(("late", "count"), [(" 1 Minute ", 2), ("119s", 2), ("2m", 0), ("1h", 0)])
def test_late_sets_the_threshold_for_queues_and_instances(agents, late, count):
    hold_up(PrunedShop("berlin"), 1, worker_id=7)
    fall_behind(agents, 2)
    worker_row(7)
    assert len(problems("--late", late)) == count


@pytest.mark.parametrize("late", ["soon", "0", "", "-5m"])
def test_a_threshold_that_cannot_be_used_is_refused_by_name(late):
    with pytest.raises(CommandError, match="--late"):
        status(f"--late={late}")


def test_a_schedule_that_keeps_failing_fails_the_check_unless_it_is_paused(agents):
    hourly = shop.schedule_every("1 hour", shop.fail)
    worker_row(7, expires_in=timedelta(days=1))
    agents.advance("1 hour", raise_errors=False)
    report = json.loads(status("--json", "--check"))
    assert (report["failed_schedules"], report["failing_schedules"]) == (0, 1)

    agents.advance("1 hour", raise_errors=False)
    assert problems() == ["The schedule of PrunedShop.fail keeps failing."]
    pause_queue("default")
    assert problems() == []
    resume_queue("default")
    schedules.pause(hourly)
    assert problems() == []


def test_a_recurring_schedule_that_has_stopped_fails_the_check_at_once(agents):
    shop.schedule(1, shop.fail)
    damaged = shop.schedule_every(60, shop.succeed)
    Alarm.objects.filter(pk=damaged.pk).update(encoded_payload="{")
    agents.advance(60, raise_errors=False)
    worker_row(7)
    assert problems() == ["The schedule of PrunedShop.succeed keeps failing."]
    assert "Failed schedules: 2\n" in status()


def test_a_paused_queue_is_shown_and_is_no_problem(agents):
    pause_queue("default")
    paused_at = timezone.now()
    fall_behind(agents, 60)
    worker_row(7)
    assert "  default: 1, paused\nPaused queues: 1\n  default: for 1 hour\n" in status("--check")
    report = json.loads(status("--json"))
    assert report["paused_queues"] == [{"name": "default", "paused_at": paused_at.isoformat()}]
    assert [(queue["paused"], queue["late_seconds"]) for queue in report["queues"]] == [(True, 0)]


@pytest.mark.parametrize(("late", "cause"), [("6M", "minutes or months"), ("30", "needs a unit")])
def test_a_doubtful_lateness_is_refused(db, late, cause):
    with pytest.raises(CommandError, match=f"--late .*{cause}"):
        status("--late", late)
