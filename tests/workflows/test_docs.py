"""The examples in the docs do what the pages say."""

import copy
import re
import textwrap
from decimal import Decimal

import pytest
from django.contrib.auth.models import Group, User

from django_agents import WorkflowRejectedError
from django_agents.core import registry
from tests.support.processes import REPOSITORY
from tests.workflows.scripting import note, notes, reloaded


def blocks(page):
    return re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL)


@pytest.fixture
def example(workflow, monkeypatch):
    """Run a page's code. The functions that it leaves to the reader write notes."""
    for name, value in vars(registry.agents).items():
        monkeypatch.setattr(registry.agents, name, copy.deepcopy(value))

    def run_page(page, functions, block=0):
        names = {name: lambda it, name=name: note(f"{name} {it}") for name in functions.split()}
        names["__name__"] = __name__
        exec(blocks(page)[block], names)
        return names

    return run_page


def test_the_delivery_ships_when_it_is_paid_and_is_undone_when_it_is_not(example, agents):
    page = example("workflows.md", "reserve_stock release_stock send_reminder book_shipment")
    agents.drain()
    assert page["Warehouse"]("north").state == {"last_shipment": "book_shipment 7"}
    page["Delivery"].start({"order": 8})
    agents.advance("7 days", raise_errors=False)
    assert notes()[2:] == ["reserve_stock 8", "send_reminder 8", "release_stock reserve_stock 8"]


def test_only_new_runs_of_the_onboarding_are_screened(example, agents):
    onboarding = example("replay.md", "screen_customer bill_customer")["Onboarding"]
    onboarding.start("new")
    onboarding.version = 1
    onboarding.start("old")
    agents.advance("14 days")
    assert sorted(notes()) == ["bill_customer new", "bill_customer old", "screen_customer new"]


def test_the_payout_escalates_to_a_manager_who_changes_the_amount(example, agents):
    clerk, manager = (User.objects.create(username=role) for role in ("clerk", "manager"))
    Group.objects.create(name="Managers").user_set.add(manager)
    payout = example("approvals.md", "pay")["Payout"]
    run = payout.start({"amount": Decimal(90), "requester": clerk.pk})
    agents.advance("1 day")
    run.pending_approval.approve(by=manager, metadata={"amount": "80"})
    assert run.wait() == "pay 80"


def test_the_checkout_explains_a_decline_at_once(example):
    page = example("workflows.md", "explain_decline", block=1)

    def decline(order):
        raise page["Declined"](51)

    page["charge_card"] = decline
    assert page["Checkout"].start(7).wait() == "explain_decline 51"


@pytest.fixture
def contract(example, agents):
    run = example("parallel.md", "send_contract")["Contract"].start(7)
    agents.drain()
    return run


@pytest.mark.parametrize(("days", "outcome"), [(13, "signed"), (15, "late")])
def test_the_contract_is_sent_once_both_teams_approve(contract, agents, admin_user, days, outcome):
    for title in ("Price", "Terms"):
        assert notes() == []
        contract.pending_approvals.get(title=title).approve(by=admin_user)
        agents.drain()
    agents.advance(f"{days} days")
    contract.deliver_event("signed")
    assert (contract.wait(), notes()) == (outcome, ["send_contract 7"])


def test_one_teams_rejection_of_the_contract_withdraws_the_other(contract, agents, admin_user):
    contract.pending_approval.reject(by=admin_user)
    with pytest.raises(WorkflowRejectedError):
        agents.drain()
    assert not contract.pending_approvals.exists()


@pytest.mark.parametrize("warm_runs", [500, 0])
def test_the_answer_is_sent_only_if_it_is_approved_in_an_hour(example, agents, settings, warm_runs):
    settings.DJANGO_AGENTS = {"WARM_RUNS": warm_runs}
    page = example("parallel.md", "search_manual find_orders write_draft send_answer", block=1)
    approved, ignored = page["Answer"].start("a"), page["Answer"].start("b")
    agents.advance("59 minutes")
    approved.pending_approval.approve()
    agents.advance("1 minute")
    assert approved.wait() == "send_answer write_draft ['search_manual a', 'find_orders a']"
    assert (ignored.wait(), ignored.pending_approval) == (None, None)


def test_the_subscription_begins_after_the_trial_and_goes_on_into_a_second_year(example, agents):
    run = example("long-runs.md", "bill_customer")["run"]
    agents.advance("13 days")
    assert notes() == []
    agents.advance("361 days")
    run.deliver_event("cancelled")
    assert (run.wait(), len(notes())) == ("Cancelled in year 2", 13)
    assert (reloaded(run).round, run.earlier_rounds.count()) == (2, 1)


def test_the_patch_sends_no_receipts_for_past_months(example, agents):
    page = example("long-runs.md", "bill_customer send_receipt")
    agents.advance(f"{14 + 9 * 30} days")
    whole, loop, _ = blocks("long-runs.md")
    lines = textwrap.indent(loop, 8 * " ").splitlines(keepends=True)
    exec(whole.partition("\nrun = ")[0].replace("".join(lines[:2]), "".join(lines)), page)
    agents.advance("30 days")
    assert notes() == ["bill_customer 7"] * 11 + ["send_receipt 7"]


def test_the_fork_bills_again_and_leaves_the_subscription_waiting(example, agents):
    page = example("long-runs.md", "bill_customer")
    agents.advance("14 days")
    exec(blocks("long-runs.md")[2], page)
    page["second"].deliver_event("cancelled")
    assert (page["second"].wait(), len(notes())) == ("Cancelled in year 1", 2)
    assert reloaded(page["run"]).status == "waiting"


def test_the_sign_off_goes_through_a_round_of_changes(example, agents):
    lawyer, clerk = (User.objects.create(username=role) for role in ("lawyer", "clerk"))
    for team, member in (("Legal", lawyer), ("Finance", clerk)):
        Group.objects.create(name=team).user_set.add(member)
    run = example("approvals.md", "tell_author sign", 1)["SignOff"].start("First draft")
    agents.drain()
    legal, finance = (run.pending_approvals.for_user(user).get() for user in (lawyer, clerk))
    legal.decide("changes", by=lawyer, reason="Clause 4")
    run.deliver_event("revised", "Second draft")
    agents.drain()
    assert reloaded(finance).status == "cancelled"
    for user in (lawyer, clerk):
        run.pending_approvals.for_user(user).get().approve(by=user)
    agents.drain()
    assert notes() == ["tell_author Clause 4", "sign Second draft"]
