"""What the first release stored, work in flight included, opens whole and finishes."""

from datetime import datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from django_agents.models import Alarm, Approval, Schedule, WorkflowRun
from django_agents.schedules import api as schedules
from tests.agent.probes import own_classes
from tests.compatibility import dump, programs
from tests.compatibility.dump import is_same
from tests.testapp.models import Note

__all__ = ["own_classes"]

PROGRAM = "tests.compatibility.program"


@pytest.fixture
def program(own_classes):
    with programs.imported(PROGRAM) as program:
        yield program


@pytest.fixture
def facts(transactional_db):
    return dump.load_and_migrate("0001_initial", dump.FIRST_RELEASE)


def test_stored_work_of_every_kind_finishes(program, facts, agents):
    people = program.create_people()
    made_at = datetime.fromisoformat(facts["made_at"])
    agents.travel_to(made_at + timedelta(hours=2))
    recurring = recurring_ids()

    check_that_it_is_found(program, facts, people)
    agents.drain(raise_errors=False)
    give_what_it_waits_for(program, facts, people)
    agents.advance("1 day", raise_errors=False)

    check_runs(program)
    check_fibers_and_tasks(program, facts)
    check_what_ran(program, made_at)
    assert dict(Note.objects.values_list("topic", "text")) == facts["idempotency_keys"]
    assert set(Alarm.objects.values_list("pk", flat=True)) == recurring
    assert len(recurring) == 4


def recurring_ids():
    found = Schedule.objects.filter(type__in=["cron", "interval"])
    return set(found.values_list("pk", flat=True))


def check_that_it_is_found(program, facts, people):
    """Keys, ids and digests that are worked out today must match the stored ones."""
    shop, ids = program.StoredShop(program.ODD_NAME), facts["schedules"]
    assert shop.state == {"open": True, "name": program.ODD_NAME}
    assert shop.schedule("0 3 * * *", shop.tick, "cron", tz="Asia/Tokyo").id == ids["cron"]
    assert shop.schedule_every("1 day", shop.tick, "interval", missed="all").id == ids["interval"]
    assert program.ODD_NAME in [schedule.key for schedule in shop.get_schedules()]
    shop.schedule("1 hour", shop.record, "replacement", key="debounce")

    shop = program.StoredShop("runs")
    assert shop.spawn_fiber(shop.crawl, 4, key="crawl").id == facts["fibers"]["running"]
    assert is_same(shop.get_fiber(facts["fibers"]["running"]).snapshot["values"], program.VALUES)
    again = shop.run_workflow(program.StoredEcho, program.VALUES, workflow_id="queued")
    assert again.metadata == {}
    assert not shop.send_workflow_event("unread", "mail", 1, key="mail 1")
    [run] = shop.get_workflows(metadata={"is": "mid-step"})
    assert (run.status, run.progress) == ("running", {"percent": 0.5})
    assert "not yet" in shop.get_workflow("errored").error
    assert shop.get_workflow("terminated").status == "terminated"

    ann, ben, cem = people
    approval = Approval.objects.for_object(ann).for_user(ben).get()
    assert is_same(approval.details, program.VALUES)
    assert not Approval.objects.for_user(cem).exists()


def give_what_it_waits_for(program, facts, people):
    schedules.retry(Schedule.objects.get(pk=facts["schedules"]["failed"]))
    schedules.resume(Schedule.objects.get(pk=facts["schedules"]["paused"]))
    shop = program.StoredShop("runs")
    shop.get_workflow("paused").resume()
    shop.get_workflow("errored").retry()
    shop.send_workflow_event("unread", "go", "late")
    for type, payload in [("stop", "a"), ("mail", "b"), ("mail", "c")]:
        shop.send_workflow_event("listening", type, payload)
    for voter in people[1:]:
        shop.approve_workflow("approval", by=voter, metadata={"amount": "9"})


def check_runs(program):
    runs = {run.workflow_id: run for run in WorkflowRun.objects.filter(parent=None)}
    assert is_same(runs.pop("queued").result, program.VALUES)
    assert is_same(runs.pop("mid-step").result, (1, "acme", program.VALUES))
    for workflow_id, cause in [
        ("mid-undo", "no visa"),
        ("timing out", "WorkflowTimeoutError"),
        ("reported error", "no stock"),
    ]:
        run = runs.pop(workflow_id)
        assert (run.status, cause in run.error) == ("errored", True)
    assert {run.status for run in runs.values()} == {"complete"}
    assert {workflow_id: run.result for workflow_id, run in runs.items()} == {
        "approval": ([901, 902, 903], {"amount": Decimal(9)}),
        "errored": 1,
        "listening": ["a", "b", "c"],
        "mid-map": [0, 1, 4, 9],
        "parent": "rested",
        "paused": "rested",
        "reported": "sent",
        "retrying": 2,
        "sleeping": "rested",
        "slot 1": None,
        "slot 2": None,
        "unread": ["late", 1, 2],
    }  # The cleanup has taken "terminated".
    assert program.StoredShop("runs").state == {"open": False, "booked": 1}
    assert [(entry.action, entry.user_name) for entry in Approval.objects.get().entries.all()] == [
        ("requested", ""),
        ("approved", "ann"),
        ("escalated", ""),
        ("approved", "ben"),
        ("approved", "cem"),
    ]


def check_fibers_and_tasks(program, facts):
    shop = program.StoredShop("runs")
    fibers = {name: shop.get_fiber(id) for name, id in facts["fibers"].items()}
    assert {name: (fiber.result, fiber.recoveries) for name, fiber in fibers.items()} == {
        "running": (4, 1),
        "queued": ((1, 2), 0),
    }
    results = {
        name: program.add.get_backend().get_result(id) for name, id in facts["tasks"].items()
    }
    assert {name: result.return_value for name, result in results.items()} == {
        "queued": [3, "acme"],
        "deferred": [7, "acme"],
        "retrying": 2,
        "running": "done",
    }
    assert results["retrying"].errors[0].exception_class is OSError


def check_what_ran(program, made_at):
    """Each unfinished thing ran once, and nothing that was recorded ran again."""
    journal = dict(program.journal)
    assert is_same(journal.pop("values"), [program.VALUES])
    assert {at.astimezone(ZoneInfo("Asia/Tokyo")).time() for at in journal.pop("cron")} == {time(3)}
    [tick] = journal.pop("interval")
    assert timedelta(hours=23) < tick - made_at < timedelta(hours=24)
    assert journal == {
        "scheduled": ["acme"],
        "keyed": ["acme"],
        "replacement": [None],
        "queued schedule": ["acme"],
        "paused schedule": ["acme"],
        "retrying schedule": [2],
        "failed schedule": [1],
        "declared": [None],
        "lane": ["head", "second", "third"],
        "hooks": [
            ("event", "reported", {"packed": 1}),
            ("complete", "reported", "sent"),
            ("event", "reported error", {"packed": 1}),
            ("error", "reported error", True),
        ],
        "mid-step": [None],
        "mid-map": [None],
        "items": [2, 3],
        "mid-undo": ["hotel"],
        "undone": ["flight"],
        "errored run": [1],
        "retrying run": [2],
        "escalated": ["Refund"],
        "slot": ["1 out", "2 in", "2 out"],
        "fiber": [None],
        "pages": [2, 3],
        "retrying task": [2],
        "running task": ["done"],
        "declared task": [None],
    }
