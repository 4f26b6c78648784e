"""The examples in the docs do what the pages say."""

import textwrap

import pytest
from django.contrib.auth.models import Group, User

from django_agents import WorkflowRejectedError
from tests.support.manual import blocks, read
from tests.workflows.scripting import reloaded

__all__ = ["read"]


def test_the_delivery_ships_when_it_is_paid_and_is_undone_when_it_is_not(read, agents):
    shop = read("workflows.md")
    assert shop.run.wait() == "parcel-7"
    shop.Warehouse("north").run_workflow(shop.Delivery, 8, workflow_id="order-8")
    agents.advance("7 days", raise_errors=False)
    *steps, report = shop.printed[1:]
    assert steps == [
        "Reserving stock for order 8",
        "Please pay for order 8",
        "Releasing reservation-8",
    ]
    assert report.startswith("order-8 failed: WorkflowTimeoutError")


def test_the_checkout_explains_a_decline_at_once(read):
    assert read("workflows.md").Checkout.start(7).wait() == "Not paid: insufficient funds"


def test_the_guarantees_example_charges_with_a_key_and_writes_its_receipt(read):
    shop = read("guarantees.md")
    shop.Checkout.start(7).wait()
    assert [line.rpartition(" ")[0] for line in shop.printed] == ["Charging order 7 with the key"]
    assert shop.Note.objects.numbers("receipt") == [7]


def test_the_trial_shows_what_a_replay_repeats(read, agents):
    shop = read("replay.md")
    run = shop.Trial.start()
    agents.advance("14 days")
    assert shop.printed == ["Printed on every replay", "Printed once", "Printed on every replay"]
    assert run.wait() == 14


def test_only_new_runs_of_the_onboarding_are_screened(read, agents):
    shop = read("replay.md")
    shop.Onboarding.start("new")
    shop.Onboarding.version = 1
    shop.Onboarding.start("old")
    agents.advance("14 days")
    assert sorted(shop.printed) == ["Billing new", "Billing old", "Screening new"]


def test_the_payout_escalates_to_a_manager_who_changes_the_amount(read, agents):
    clerk, manager = (User.objects.create(username=role) for role in ("clerk", "manager"))
    Group.objects.create(name="Managers").user_set.add(manager)
    shop = read("approvals.md")
    run = shop.Payout.start({"amount": 90, "requester": clerk.pk})
    agents.advance("1 day")
    run.pending_approval.approve(by=manager, metadata={"amount": "80"})
    agents.drain()
    assert shop.printed == ["Paying 80"]


@pytest.fixture
def contract(read, agents):
    shop = read("parallel.md")
    run = shop.Contract.start(7)
    agents.drain()
    return run, shop.printed


@pytest.mark.parametrize(("days", "outcome"), [(13, "signed"), (15, "late")])
def test_the_contract_is_sent_once_both_teams_approve(contract, agents, admin_user, days, outcome):
    run, printed = contract
    for title in ("Price", "Terms"):
        assert printed == []
        run.pending_approvals.get(title=title).approve(by=admin_user)
        agents.drain()
    agents.advance(f"{days} days")
    run.deliver_event("signed")
    assert (run.wait(), printed) == (outcome, ["Sending contract 7"])


def test_one_teams_rejection_of_the_contract_withdraws_the_other(contract, agents, admin_user):
    run, _ = contract
    run.pending_approval.reject(by=admin_user)
    with pytest.raises(WorkflowRejectedError):
        agents.drain()
    assert not run.pending_approvals.exists()


@pytest.mark.parametrize("warm_runs", [500, 0])
def test_the_answer_is_given_only_if_it_is_approved_in_an_hour(read, agents, settings, warm_runs):
    settings.DJANGO_AGENTS = {"WARM_RUNS": warm_runs}
    shop = read("parallel.md")
    approved, ignored = shop.Answer.start("a"), shop.Answer.start("b")
    agents.advance("59 minutes")
    approved.pending_approval.approve()
    agents.advance("1 minute")
    assert approved.wait() == ["page 12", "order 7"]
    assert (ignored.wait(), ignored.pending_approval) == (None, None)


def test_the_membership_begins_after_the_trial_and_goes_on_into_a_second_year(read, agents):
    shop = read("long-runs.md", 2)
    agents.advance("13 days")
    assert shop.printed == []
    agents.advance("361 days")
    shop.run.deliver_event("cancelled")
    assert (shop.run.wait(), len(shop.printed)) == ("Cancelled in year 2", 13)
    assert (reloaded(shop.run).round, shop.run.earlier_rounds.count()) == (2, 1)


def test_the_patch_sends_no_receipts_for_past_months(read, agents):
    shop = read("long-runs.md", 2)
    agents.advance(f"{14 + 9 * 30} days")
    whole, _, loop, _ = blocks("long-runs.md")
    lines = textwrap.indent(loop, 8 * " ").splitlines(keepends=True)
    exec(whole.replace("".join(lines[:2]), "".join(lines)), vars(shop))
    agents.advance("30 days")
    assert shop.printed == ["Billing 7"] * 11 + ["Receipt for 7"]


def test_the_fork_bills_again_and_leaves_the_membership_waiting(read, agents):
    shop = read("long-runs.md", 2)
    agents.advance("14 days")
    exec(blocks("long-runs.md")[3], vars(shop))
    shop.second.deliver_event("cancelled")
    assert (shop.second.wait(), len(shop.printed)) == ("Cancelled in year 1", 2)
    assert reloaded(shop.run).status == "waiting"
