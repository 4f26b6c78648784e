import json
import sys
from contextlib import contextmanager

import pytest
from django.db import connection, connections, transaction

from django_agents.database.compiled import plans, statements
from tests.chaos.commits.watching import Watcher
from tests.support.workers import child_environment
from tests.testapp.models import Note, Order


def complete(*steps):
    return [f"{step} complete x1" for step in steps]


def once(*calls):
    return [f"{call} (attempt 1)" for call in calls]


def of_branches(workflow):
    return {
        "runs": [f"{workflow} errored: paid, 8, charge 51"],
        "steps": [
            *complete("trip", "outcome", "left over"),
            "charge failed x1",
            "outcome/ask/review withdrawn",
            "outcome/cancelled/news withdrawn",
            *complete("outcome/paid/news", "trip/flight/book", "trip/hotel/book"),
            *complete("undo trip/flight/book", "undo trip/hotel/book"),
        ],
        "approvals": ["requested", "cancelled"],
        "effects": ["flight", "undo flight"],
        "outside": once("charge", "on_workflow_error", "trip/hotel/book", "undo trip/hotel/book"),
    }


FOUND = "['search', 'look up'], ['short', 'long']"
OUTCOMES = {
    "workflow": {
        "runs": ["CommitTrip errored: 7, fine, fly", "CommitLeg complete: fly"],
        "steps": [
            f"{step} complete x1"
            for step in [
                *("reserve", "book", "cool off", "news", "review", "start", "child"),
                *("pack", "pack [0]", "pack [1]", "merge_agent_state()"),
                *("undo book", "undo reserve", "fly"),
            ]
        ],
        "unread events": 1,
        "approvals": ["requested", "approved"],
        "state": {"packed": ["pack [0]", "pack [1]"]},
        "effects": ["book", "fly", "state", "undo book"],
        "outside": [
            f"{call} (attempt 1)"
            for call in [
                *("on_workflow_complete fly", "on_workflow_error"),
                *("pack [0]", "pack [1]", "reserve", "undo reserve"),
            ]
        ],
    },
    "tasks": {
        "runs": [f"CommitTasks complete: {FOUND}"],
        "steps": [
            *complete("search", "look up"),
            "review withdrawn",
            *complete("long", "short", "file", "news"),
        ],
        "unread events": 1,
        "approvals": ["requested", "cancelled"],
        "effects": ["file"],
        "outside": once("look up", f"on_workflow_complete {FOUND}", "search"),
    },
    "branches": of_branches("CommitBranches"),
    "async-branches": of_branches("CommitAsyncBranches"),
    "rounds": {
        "runs": [
            "CommitRounds errored: The run passed its deadline.",
            "CommitRounds complete: 7, 8",
        ],
        "steps": [
            *(*complete("left over", "hold"), "keep withdrawn", *complete("undo hold")),  # Round 2
            *(*complete("news"), "patch(receipts) complete x0", *complete("receipt")),  # Round 1
            *complete("left over", "hold", "keep"),  # The fork
        ],
        "effects": ["receipt", "hold", "undo hold", "hold"],
        "outside": once("on_workflow_complete 7, 8", "on_workflow_error"),
    },
    "schedule": {
        "state": {"is_open": True},
        "outside": [
            *("close (attempt 1)", "close (attempt 2)", "open (attempt 1)"),
            *("tick 1 (attempt 1)", "tick 2 (attempt 1)"),
        ],
    },
    "fiber": {
        "fibers": ["complete at 3: 3"],
        "effects": ["page 0", "page 1", "page 2"],
        "outside": ["on_fiber_complete (attempt 1)", "report (attempt 1)", "report (attempt 2)"],
    },
}
# No engine can do with fewer commits than one for each of these.
DURABLE = dict.fromkeys(OUTCOMES, "steps") | {"schedule": "outside", "fiber": "effects"}
EXHAUSTIVE = {"workflow", "fiber", "tasks", "branches", "rounds"}


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "scenario",
    [pytest.param(one, marks=[pytest.mark.exhaustive] * (one in EXHAUSTIVE)) for one in OUTCOMES],
)
@pytest.mark.parametrize("side", [pytest.param("before", marks=pytest.mark.exhaustive), "after"])
def test_a_crash_at_any_commit_has_the_same_outcome(
    transactional_db, processes, tmp_path, scenario, side
):
    environment = child_environment(settings={"WORKER_TIMEOUT": "1 day", "POLL_INTERVAL": 0.1})
    command = [sys.executable, "-m", "tests.chaos.commits", scenario, tmp_path, side]
    assert processes.start(*command, env=environment, fork=True).wait(590) == 0

    outcomes, wanted = json.loads((tmp_path / "outcomes.json").read_text()), OUTCOMES[scenario]
    for commit, outcome in outcomes.items():
        assert outcome == wanted, f"With a crash {side}: {commit}"
    assert len(outcomes) > len(wanted[DURABLE[scenario]])


@contextmanager
def watching():
    seen = []

    @contextmanager
    def around_commit(writes):
        yield
        seen.append(writes)

    usual, watched = connections["default"], connections.create_connection("default")
    Watcher(watched, around_commit)
    connections["default"] = watched
    try:
        yield seen
    finally:
        connections["default"] = usual
        watched.close()


@pytest.mark.postgresql
def test_a_write_by_a_kept_plan_is_seen_and_its_preparing_is_not(transactional_db):
    with watching() as seen:
        connection.ensure_connection()
        plans.start(connections["default"])
        statements.update_unless(Note, {"id": 1}, {"number": 1}, [])

    assert seen == ["update testapp_note"]


def test_every_way_to_commit_a_write_is_seen_and_nothing_else(transactional_db):
    with watching() as seen:
        Note.objects.write("alone")
        with transaction.atomic():
            list(Note.objects.select_for_update())
        with transaction.atomic():
            Note.objects.update(number=1)
            Order.objects.create()
        with transaction.atomic():
            Order.objects.create()
            transaction.set_rollback(True)
        with connection.cursor() as cursor:
            cursor.execute("BEGIN")
            Note.objects.all().update(number=2)
            Note.objects.write("by hand")
            cursor.execute("COMMIT")

    assert seen == [
        "insert testapp_note",
        "insert testapp_order, update testapp_note",
        "insert testapp_note, update testapp_note",
    ]
