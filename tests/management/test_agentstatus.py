import json
from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone

from django_agents.models import Alarm
from tests.retention.rows import worker_row
from tests.retention.subjects import PrunedShop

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
