"""The examples in the docs do what the pages say."""

import copy
import re
from decimal import Decimal

import pytest
from django.contrib.auth.models import Group, User

from django_agents.core import registry
from tests.support.processes import REPOSITORY
from tests.workflows.scripting import note, notes


@pytest.fixture
def example(workflow, monkeypatch):
    """Run a page's code. The functions that it leaves to the reader write notes."""
    for name, value in vars(registry.agents).items():
        monkeypatch.setattr(registry.agents, name, copy.deepcopy(value))

    def run_page(page, functions):
        names = {name: lambda it, name=name: note(f"{name} {it}") for name in functions.split()}
        names["__name__"] = __name__
        text = (REPOSITORY / "docs" / page).read_text()
        exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names)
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
