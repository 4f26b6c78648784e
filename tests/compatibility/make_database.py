"""How `database.jsonl` was made: `python -m tests.compatibility.make_database`.

A real worker takes each piece of work as far as it can, and is killed. The result stands for what
users of the first release have stored, so this refuses to overwrite it.
"""

import os
import sys
import tempfile
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import django
from django.apps import apps
from django.core.management import call_command
from django.test import override_settings
from django.utils import timezone

from tests.compatibility import dump
from tests.support import wait_until
from tests.support.gates import DIRECTORY_VARIABLE, Gates
from tests.support.processes import Processes
from tests.support.workers import Workers

GATES = ["lane", "fiber", "mid-step", "mid-map", "mid-undo", "running task"]
RESTING = {
    "waiting": ["sleeping", "listening", "unread", "timing out", "approval", "parent", "slot 1"],
    "errored": ["errored", "reported error"],
    "complete": ["reported"],
}


def start_schedules(program):
    from django_agents.schedules import controls

    shop = program.StoredShop(program.ODD_NAME)
    shop.set_state({"open": True, "name": program.ODD_NAME})
    shop.schedule(timezone.now() + timedelta(hours=4), shop.record, "scheduled")
    shop.schedule("4 hours", shop.receive, program.VALUES, priority=5)
    shop.schedule("4 hours", shop.record, "keyed", key=program.ODD_NAME)
    shop.schedule("4 hours", shop.record, "replaced", key="debounce")
    shop.queue(shop.stumble, retry=program.IN_AN_HOUR)
    paused = shop.schedule("1 hour", shop.record, "paused schedule")
    controls.pause(paused)
    return {
        "cron": shop.schedule("0 3 * * *", shop.tick, "cron", tz="Asia/Tokyo").id,
        "interval": shop.schedule_every("1 day", shop.tick, "interval", missed="all").id,
        "failed": shop.queue(shop.fall).id,
        "paused": paused.id,
    }


def block_a_lane(program, gates):
    busy = program.StoredShop("busy")
    busy.queue(busy.hold)
    gates.wait_for("lane")
    busy.queue_many(busy.follow, ["second", "third"])
    busy.run_workflow(program.StoredReporter, "sent", workflow_id="reported").wait(30)
    busy.run_workflow(program.StoredReporter, "fail", workflow_id="reported error")


def start_runs(program):
    shop = program.StoredShop("runs")
    for workflow_id, workflow, payload in [
        ("mid-step", program.StoredMidStep, None),
        ("sleeping", program.StoredSleeper, None),
        ("paused", program.StoredSleeper, None),
        ("terminated", program.StoredSleeper, None),
        ("listening", program.StoredListener, None),
        ("unread", program.StoredListener, None),
        ("timing out", program.StoredListener, "5 hours"),
        ("approval", program.StoredRefund, None),
        ("parent", program.StoredParent, None),
        ("mid-map", program.StoredMap, None),
        ("mid-undo", program.StoredSaga, None),
        ("errored", program.StoredFlaky, "errored run"),
        ("retrying", program.StoredFlaky, "retrying run"),
    ]:
        shop.run_workflow(workflow, payload, workflow_id=workflow_id, metadata={"is": workflow_id})
    for number in (1, 2):
        program.StoredSingleFile.start(number, workflow_id=f"slot {number}", concurrency_key="k")
    for number in (1, 2):
        shop.send_workflow_event("unread", "mail", number, key=f"mail {number}")


def wait_until_at_rest(gates):
    from django_agents.models.alarm import State

    from django_agents.models import Alarm, WorkflowRun

    for name in GATES:
        gates.wait_for(name)
    for status, ids in RESTING.items():
        others = WorkflowRun.objects.filter(workflow_id__in=ids).exclude(status=status)
        wait_until(lambda others=others: not others.exists())
    moving = Alarm.objects.filter(state__in=[State.READY, State.CLAIMED])
    wait_until(lambda: moving.count() == len(GATES))


def act_with_no_worker(program, voter):
    from django_agents.retention.cleanup import Cleanup

    shop = program.StoredShop("runs")
    shop.get_workflow("paused").pause()
    shop.get_workflow("terminated").terminate()
    shop.approve_workflow("approval", by=voter, reason="Fine", metadata={"amount": Decimal(9)})
    shop.run_workflow(program.StoredEcho, program.VALUES, workflow_id="queued")
    shop.queue(shop.record, "queued schedule")
    Cleanup(["terminated"], 0).run_in_background()
    return shop.spawn_fiber(shop.idle, (1, 2)).id


def make(program, directory):
    from tests.testapp.models import Note

    gates, processes = Gates(directory), Processes(directory)
    voter, _, _ = program.create_people()
    program.tenant.set("acme")
    try:
        Workers(processes).start(
            "--threads=16", modules=[program.__name__], django_settings=program.SETTINGS
        )
        schedules = start_schedules(program)
        block_a_lane(program, gates)
        start_runs(program)
        fibers = {"running": program.StoredShop("runs").spawn_fiber("crawl", 4, key="crawl").id}
        tasks = {"retrying": program.stumbling.enqueue(), "running": program.hanging.enqueue()}
        wait_until_at_rest(gates)
    finally:
        processes.kill_all()
    fibers["queued"] = act_with_no_worker(program, voter)
    tasks["queued"] = program.add.enqueue(1, second=2)
    later = program.add.using(run_after=timezone.now() + timedelta(hours=4))
    tasks["deferred"] = later.enqueue(3, second=4)
    apps.get_model("django_agents.Worker").objects.update(host="old-host")
    return {
        "made_at": timezone.now(),
        "schedules": schedules,
        "fibers": fibers,
        "tasks": {name: result.id for name, result in tasks.items()},
        "idempotency_keys": dict(Note.objects.order_by("topic").values_list("topic", "text")),
    }


def main():
    if dump.PATH.exists():
        sys.exit(f"{dump.PATH.name} is what users have stored. Migrate it; do not make it again.")
    with tempfile.TemporaryDirectory() as directory:
        os.environ |= {
            "DJANGO_SETTINGS_MODULE": "tests.settings",
            "TEST_DATABASE": "sqlite",
            "TEST_DATABASE_NAME": f"{directory}/database.sqlite3",
            "TEST_BEFORE_UPGRADE": "1",
            DIRECTORY_VARIABLE: directory,
        }
        django.setup()
        call_command("migrate", verbosity=0)
        from tests.compatibility import program

        with override_settings(**program.SETTINGS):
            dump.write(apps, make(program, Path(directory)))


if __name__ == "__main__":
    main()
