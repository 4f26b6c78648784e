"""Branches, withdrawn waits, patches, timers and expected errors on a run's timeline."""

import pytest

from django_agents.admin import timeline
from django_agents.models import StepRecord
from tests.admin.pages import settled, url, words
from tests.admin.work import (
    AdminAsync,
    AdminBrokenBranch,
    AdminDeep,
    AdminPayment,
    AdminShipping,
    AdminSignOff,
    AdminWide,
)


@pytest.fixture
def rows(operator):
    return lambda run, **query: operator.get(url(run), query).context["timeline"].rows


def drawn(rows):
    """Each row as a line, with a bar for each branch around it."""

    def line(row):
        if not row.get("is_heading"):
            return f"{row['name']}: {row['note']}"
        return " ".join(filter(None, [f"[{row['name']}]", *(row["state"] or "")[:1], row["note"]]))

    return ["| " * row["depth"] + line(row) for row in rows]


def test_branches_are_drawn_as_a_tree_with_the_winner_of_a_race(agents, rows):
    run = settled(agents, AdminSignOff.start())
    assert "| outcome: race · Undecided" in drawn(rows(run))
    run.deliver_event("paid")
    agents.drain()
    run.pending_approval.approve()
    assert drawn(rows(settled(agents, run))) == [
        "open: do · Complete",
        "sign-off: gather · Complete",
        "| [legal]",
        "| draft: do · Complete",
        "| review: wait_for_approval · Complete",
        "| file: do · Complete",
        "| [finance]",
        "| draft: do · Complete",
        "| outcome: race · Won by “paid”",
        "| | [paid] Won",
        "| | payment: wait_for_event · Complete",
        "| | [late] Lost",
        "| | deadline: sleep · Withdrawn",
        "pick-up: wait_for_event · Waiting",
    ]


def test_a_failed_branch_is_unfolded_and_the_others_are_stopped(agents, rows):
    run = AdminBrokenBranch.start()
    agents.advance("1 hour", raise_errors=False)
    assert drawn(rows(run)) == [
        "ship: gather · Failed in “label”",
        "| [van] Stopped",
        "| drive: sleep · Withdrawn",
        "| [label] Failed",
        "| warm up: sleep · Complete",
        "| print: do · Failed",
    ]
    assert [row["name"] for row in rows(run) if row.get("is_open")] == ["print"]


def test_a_terminated_run_tells_a_withdrawn_wait_from_one_that_it_cut_off(agents, rows):
    run = settled(agents, AdminSignOff.start())
    agents.advance("4 days")
    run.terminate()
    by_name = {row["name"]: row for row in rows(run)}
    assert by_name["review"]["note"] == "wait_for_approval · Never finished"
    assert by_name["payment"]["note"] == "wait_for_event · Withdrawn"
    assert (by_name["payment"]["took"], by_name["review"]["took"]) == ("3 days", "4 days")


def test_concurrent_steps_of_an_async_run_overlap_and_its_timers_are_shown(agents, rows):
    run = AdminAsync.start()
    agents.advance("4 hours")
    assert [(r["name"], r["note"], r["x"], r["width"]) for r in rows(run)] == [
        ("slow", "sleep · Complete", "0.00%", "50.00%"),
        ("quick", "sleep · Complete", "0.00%", "25.00%"),
        ("asyncio timer", "timer · Complete", "50.00%", "50.00%"),
        ("answer", "wait_for_event · Withdrawn", "50.00%", "50.00%"),
        ("give up", "do · Complete", "99.20%", "0.80%"),
    ]


def test_a_restart_is_offered_only_from_steps_where_it_can_work(agents, rows):
    def starts(run):
        return [row["name"] for row in rows(run) if row.get("start_from")]

    raced, undone = settled(agents, AdminSignOff.start()), settled(agents, AdminShipping.start())
    raced.deliver_event("paid")
    undone.terminate(undo=True)
    agents.drain()
    assert starts(undone) == ["reserve"]
    assert ("payment" in starts(raced), "deadline" in starts(raced)) == (True, False)


def test_a_patch_and_an_expected_error_are_not_drawn_as_trouble(agents, operator, rows):
    run = settled(agents, AdminPayment.start())
    assert [(row["name"], row["note"], row["tone"]) for row in rows(run)] == [
        ("patch(receipts)", "patch · True from here on", "quiet"),
        ("pay", "do · Expected error", "held"),
    ]
    page = words(operator.get(url(run)))
    assert "Declined: No funds Its arguments and attributes" in page
    assert "code" in page.partition("Its arguments")[2]


def test_an_expected_error_that_ends_the_run_is_drawn_as_its_cause(agents, rows):
    pay = rows(settled(agents, AdminPayment.start("unhandled")))[-1]
    assert (pay["tone"], pay["is_open"]) == ("bad", True)


def test_a_page_that_begins_inside_a_branch_names_it(agents, rows, monkeypatch):
    monkeypatch.setattr(timeline, "STEPS_PER_PAGE", 30)
    run = settled(agents, AdminWide.start((["a", "A"], 30)))
    assert drawn(rows(run))[:5] == [
        "| [a] of all · continued",
        "| square [28]: map · Complete",
        "| square [29]: map · Complete",
        "| [A]",
        "| square: map · Complete",
    ]
    pages = [row["id"] for page in "12" for row in rows(run, steps=page) if "tone" in row]
    assert sorted(pages) == sorted(run.steps.values_list("pk", flat=True))


def test_deep_branches_keep_their_short_names_and_a_bounded_indent(agents, rows):
    run = settled(agents, AdminDeep.start(7))
    steps = [row for row in rows(run) if "tone" in row]
    assert [row["name"] for row in steps] == [*["level"] * 7, "bottom"]
    assert [row["depth"] for row in steps] == [0, 1, 2, 3, 4, 5, 5, 5]


@pytest.mark.parametrize("damage", ["{broken", "7", '[[], 0, "x"]', '["sign-off", 0, 7]'])
def test_steps_whose_branch_is_damaged_are_all_listed(agents, rows, damage):
    run = settled(agents, AdminSignOff.start())
    StepRecord.objects.update(branch=damage, encoded_facts=damage)
    assert len([row for row in rows(run) if "tone" in row]) == run.steps.count()
