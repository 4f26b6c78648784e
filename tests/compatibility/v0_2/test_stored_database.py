"""What 0.2 stored and the first release did not, work in flight included, opens and finishes."""

import json
from collections import Counter
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from django.contrib.admin.models import LogEntry

from django_agents import ApprovalChanged, Secret, WorkerCrashedError, resume_queue
from django_agents.live import revocations
from django_agents.models import (
    Alarm,
    Approval,
    Fiber,
    OpenAttempt,
    Operation,
    PermitRecord,
    Queue,
    Schedule,
    TaskRecord,
    WorkflowRun,
)
from django_agents.operations import api as operations
from django_agents.operations import receipts
from django_agents.operations.bulk import Tally
from django_agents.queue.models import State
from tests.agent.probes import own_classes
from tests.compatibility import dump, programs
from tests.compatibility.dump import is_same
from tests.compatibility.v0_2.tenancy import inside
from tests.testapp.models import Note

__all__ = ["own_classes"]

pytestmark = [pytest.mark.slow, pytest.mark.each_database]

PROGRAM = "tests.compatibility.v0_2.program"
PATH = Path(__file__).with_name("database.jsonl")
HOUR = timedelta(hours=1)


@pytest.fixture
def program(own_classes):
    with programs.imported(PROGRAM) as program:
        yield program


@pytest.fixture
def facts(transactional_db):
    return dump.load_and_migrate("0004_backfill", PATH)


def test_stored_work_of_every_kind_finishes(program, facts, agents, mailoutbox, settings):
    people = program.create_people()
    agents.travel_to(datetime.fromisoformat(facts["made_at"]) + 2 * HOUR)

    check_that_jobs_are_found(program, facts)
    check_that_runs_are_found(program)
    check_that_approvals_are_found(program, people)
    check_that_the_admins_records_are_found(program, facts, people[0])
    agents.drain(raise_errors=False)
    check_mail(mailoutbox)
    check_that_paused_queues_wait(program)
    give_what_it_waits_for(program, people)
    agents.advance("1 day", raise_errors=False)
    settings.DJANGO_AGENTS = program.WITH_TENANTS
    decide_in_the_tenant(people[0])
    agents.drain()

    check_runs(program)
    check_approvals()
    check_jobs(program, facts)
    check_operations(facts)
    check_what_ran(program, facts)
    assert set(Note.objects.values_list("topic", "text")) == set(facts["idempotency_keys"].items())
    assert sorted(Alarm.objects.values_list("callback", "state")) == [
        ("declared", State.SLEEPING),
        ("fall", State.SLEEPING),
        ("receive", State.SLEEPING),
        ("record", State.EXPIRED),  # The two that expired are kept.
        ("record", State.EXPIRED),
        ("stamp", State.SLEEPING),
        ("stumble", State.FAILED),
    ]
    assert not PermitRecord.objects.exists()


def are_the_values(found, program):
    """Only `==` sees inside a secret."""
    return found == program.VALUES and is_same(found, program.VALUES)


def check_that_jobs_are_found(program, facts):
    """Keys, ids and digests that are worked out today must match the stored ones."""
    shop, ids = program.KeptShop("schedules"), facts["schedules"]
    assert shop.schedule_every("1 hour", shop.stamp, "retimed").id == ids["retimed"]
    assert shop.schedule_every("30 days", shop.receive, program.VALUES).id == ids["secret"]
    assert [schedule.id for schedule in Schedule.objects.failing()] == [ids["failing"]]
    shop.schedule("4 hours", shop.stamp, "debounced", key="debounce", max_wait="5 hours")

    assert program.KeptShop("runs").spawn_fiber("crawl", key="crawl").id == facts["fiber"]
    assert program.export.enqueue(pages=3, layout="wide").id == facts["tasks"]["unique"]
    assert program.send_code.enqueue(7, code="second").id == facts["tasks"]["keyed"]
    running = TaskRecord.objects.get(status="running", queue="default")
    assert json.loads(running.encoded_progress) == {"percent": 0.5}
    queues = {queue.name: len(queue.pauses) for queue in Queue.objects.paused()}
    assert queues == {"paused": 1, "crashed": 0, "killed": 0}


def check_that_runs_are_found(program):
    shop = program.KeptShop("runs")
    queued = shop.get_workflow("queued")
    assert shop.run_workflow(program.KeptEcho, program.VALUES, workflow_id="queued") == queued
    original, fork = shop.get_workflow("records"), shop.get_workflow("fork")
    assert original.fork(from_step="middle", workflow_id="fork") == fork
    rounds = shop.get_workflow("rounds")
    assert (rounds.round, sorted(one.round for one in rounds.earlier_rounds.all())) == (3, [1, 2])
    assert not shop.send_workflow_event("rounds", "mail", 1, key="mail 1")
    attempts = OpenAttempt.objects.values_list(
        "run__workflow_id", "name", "occurrence", "item", "is_undo", "ending"
    )
    assert sorted(attempts) == [
        ("async", "slow", 0, -1, False, ""),
        ("gather", "all/mapping/square", 1, 1, False, ""),
        ("isolated", "second", 0, -1, False, ""),
        ("killed", "slow", 0, -1, False, "timeout"),
        ("mid-undo", "book", 0, -1, True, ""),
        ("rounds", "hold", 0, -1, False, ""),
        ("stopped", "outcome/stopped/work", 0, -1, False, "stopped"),
        ("timed out", "slow", 0, -1, False, "timeout"),
    ]


def check_that_approvals_are_found(program, people):
    inboxes = {
        user.username: [
            one.title for one in Approval.objects.filter(tenant=None).for_user(user).pending()
        ]
        for user in people
    }
    assert inboxes == {"ann": ["Payout"], "ben": [], "cem": [], "dan": [], "eve": ["Payout"]}
    payout = Approval.objects.get(title="Payout")
    assert are_the_values(payout.details, program)
    assert payout.values["amount"] == Decimal(8)
    assert [(one.name, one.was, one.text) for one in payout.changes] == [
        ("amount", "10", "8"),
        ("pin", "", "•••"),  # It was proposed blank, and is a secret.
    ]
    with pytest.raises(ApprovalChanged):
        payout.approve(by=people[0], metadata=program.vote("9"), version=2)


def check_that_the_admins_records_are_found(program, facts, ann):
    assert {one.pk for one in operations.selected_by(ann)} == set(facts["operations"].values())
    assert Operation.objects.get(pk=facts["operations"]["running"]).position == 25
    assert receipts.once("a-form-that-was-sent", dict) == ({"answer": 1}, False)
    assert revocations.tokens([revocations.key_of_user(program.KeptShop("runs")._address, ann.pk)])


def check_mail(outbox):
    sent = sorted((message.to[0].partition("@")[0], message.subject) for message in outbox)
    assert sent == [
        ("ann", "Changed since you approved: Payout"),
        ("ann", "New comment: Payout"),
        ("ann", "Still waiting for approval: Payout"),
        ("ben", "New comment: Payout"),
        ("cem", "New comment: Payout"),
        ("dan", "Ask later: Decided"),
        ("eve", "Approval handed to you: Payout"),
        ("eve", "New comment: Payout"),
        ("eve", "Still waiting for approval: Payout"),
    ]


def check_that_paused_queues_wait(program):
    held = {"callback in time", "fiber in time", "task in time", "crashed task", "killed"}
    assert held.isdisjoint(program.journal)


def give_what_it_waits_for(program, people):
    ann, *_, eve = people
    assert all(resume_queue(name) for name in ("paused", "crashed", "killed"))
    shop = program.KeptShop("runs")
    shop.send_workflow_event("gather", "go", "sent")
    shop.send_workflow_event("race open", "signed", "at last")
    shop.send_workflow_event("fork", "go", "to the fork")
    shop.get_workflow("two failures").retry()
    for voter in (ann, eve):
        shop.get_workflow("payout").pending_approval.approve(
            by=voter, metadata=program.vote("8", f"Seen by {voter}"), version=3
        )


def decide_in_the_tenant(ann):
    assert not Approval.objects.pending().exists()
    with inside("7"):
        approval = Approval.objects.get()
        assert approval.outcomes == {"later": "Ask later"}
        approval.decide("later", by=ann)


def check_runs(program):
    runs = {
        run.workflow_id: run for run in WorkflowRun.objects.filter(parent=None, continued_as=None)
    }
    assert are_the_values(runs.pop("queued").result, program)
    for workflow_id, sent in [("records", program.VALUES), ("fork", "to the fork")]:
        *outcomes, values, event = runs.pop(workflow_id).result
        assert outcomes == [True, "KeyError('bad')", "good", "StepError"]
        assert are_the_values(values, program)
        assert event == sent
    late = runs.pop("deadline")
    assert (late.status, "WorkflowTimeoutError" in late.error) == ("errored", True)
    assert {runs.pop(name).status for name in ("mid-undo", "in bulk")} == {"terminated"}
    assert {run.status for run in runs.values()} == {"complete"}
    vote = program.vote(Decimal(8), "Seen by eve") | {"pin": Secret("fake pin")}
    assert {workflow_id: run.result for workflow_id, run in runs.items()} == {
        "async": ["quick", "event", "slow"],
        "decided": ("later", [901], "Busy", ""),
        "gather": {
            "done": "done",
            "raced": ("hare", "first"),
            "waiting": "sent",
            "mapping": [0, 1, 4],
        },
        "isolated": [1, 2],
        "killed": 2,
        "limited": None,
        "parent": ("late", None),
        "payout": ([902, 901, 905], vote),
        "race open": ("signed", "at last"),
        "race won": ("signed", "in time"),  # Though its timer ran out before a worker looked.
        "rounds": [1, 2, 3, 4],
        "start after": None,
        "stopped": "told",
        "tenant": ("later", [901], "", "7"),
        "timed out": 2,
        "timer": None,
        "two failures": {"left": 1, "right": 1},
    }


def check_approvals():
    entries = Approval.objects.get(title="Payout").entries.all()
    assert [(entry.action, entry.user_name, entry.reason) for entry in entries] == [
        ("requested", "dan", ""),
        ("reminded", "", ""),
        ("superseded", "ann", ""),
        ("approved", "ben", "Too much"),
        ("delegated", "cem", "Away"),
        ("commented", "dan", "It is urgent"),
        ("reminded", "", ""),
        ("approved", "ann", ""),
        ("approved", "eve", ""),
    ]
    assert [entry.to for entry in entries if entry.action == "delegated"] == [["eve"]]
    notes = [one.text for entry in entries for one in entry.fields if one.name == "note"]
    assert [note for note in notes if note.startswith("Seen")] == [
        f"Seen by {name}" for name in ("ann", "ben", "ann", "eve")
    ]


def check_jobs(program, facts):
    crawl = Fiber.objects.get(pk=facts["fiber"])
    assert are_the_values(crawl.result, program)
    assert crawl.recoveries == 1
    assert Counter(Fiber.objects.values_list("status", flat=True)) == {"complete": 5, "expired": 2}
    backend = program.export.get_backend()
    results = {name: backend.get_result(id) for name, id in facts["tasks"].items()}
    assert {results.pop(name).status for name in ("expired", "expiring")} == {"FAILED"}
    assert TaskRecord.objects.filter(has_expired=True).count() == 2
    assert {name: result.return_value for name, result in results.items()} == {
        "in time": None,
        "unique": 3,
        "keyed": "first",
        "crashed": 2,
    }
    assert [error.exception_class for error in results["crashed"].errors] == [WorkerCrashedError]
    assert not Schedule.objects.filter(pk=facts["schedules"]["failing"]).failing().exists()


def check_operations(facts):
    found = {name: Operation.objects.get(pk=pk) for name, pk in facts["operations"].items()}
    tallies = {name: Tally.decode(one.encoded_tally) for name, one in found.items()}
    assert {
        name: (one.position, tallies[name].done, one.finished_at is not None)
        for name, one in found.items()
    } == {
        "running": (27, 26, True),
        "queued": (1, 1, True),
        "stopped": (0, 0, True),
        "failed": (0, 0, True),
        "selected": (0, 0, False),
    }
    assert [one.error for one in found.values() if one.error] == ["OSError: gave up"]
    assert [count for count, _ in tallies["running"].reasons.values()] == [1]
    history = LogEntry.objects.values_list("user_id", "change_message")
    assert sorted(history) == [(901, ""), (901, ""), (901, "Terminated")]


def check_what_ran(program, facts):
    """Each unfinished thing ran once and on time, and nothing that was recorded ran again."""
    journal = dict(program.journal)
    [values] = journal.pop("values")
    assert are_the_values(values, program)
    assert len(journal.pop("async fiber")) == 1
    first_tick = datetime.fromisoformat(facts["until_due_at"])
    assert journal.pop("until") == [first_tick, first_tick + 5 * HOUR]
    began_at = datetime.fromisoformat(facts["began_at"])
    hours = {
        "undone in bulk": [2],
        "picky retry": [3, 7],
        "start after": [4],
        "deadline": [5],
        "debounced": [5],
        "timer": [5],
        # The second of each pair, once the first has left the window of its rate.
        "callback": [5],
        "fiber": [5],
        "rate_limit": [5],
        "step": [5],
        "task": [5],
        "two limits": [5],
        "retimed": [20],
    }
    assert {name: [(at - began_at) // HOUR for at in journal.pop(name)] for name in hours} == hours
    assert journal == {
        "async callback": [None],
        "async step": ["slow"],
        "behind a permit": [None],
        "callback in time": [None],
        "crashed task": [2],
        "declared": [None],
        "failing interval": [None],
        "fiber in time": [None],
        "forked from": [None],
        "isolated callback": [None],
        "isolated fiber": [None],
        "isolated step": [2],
        "items": [1, 2],
        "keyed task": ["first"],
        "killed": [2],
        "left failure": [1],
        "mid-branch": [None],
        "mid-undo": [None],
        "permit": [None],
        "reminders": ["Payout"],
        "right failure": [1],
        "rounds": [4],
        "snoozed": [1],
        "suspect": [None],
        "task in time": [None],
        "third round": [None],
        "timed out": [2],
        "unique task": [3],
        "updates": [("approved", "ben"), ("delegated", "cem"), ("commented", "dan")],
    }
