from datetime import timedelta
from decimal import Decimal

import pytest
from django.core.exceptions import PermissionDenied
from django.utils import timezone
from shop.agents import Shop
from shop.models import Order

from django_agents import AgentsError
from django_agents.models import Approval


@pytest.fixture
def finance(staff_in):
    return staff_in("Finance")


@pytest.fixture
def manager(staff_in):
    return staff_in("Managers")


@pytest.fixture
def approval(agents, order, finance, manager):
    Shop().request_refund(order, "Chipped")
    agents.drain()
    return Approval.objects.for_object(order).get()


def notes(order):
    return [note.text for note in order.notes.all()]


def test_an_approved_refund_pays_the_approvers_amount(agents, order, approval, finance, calls):
    assert calls == ["create-label"]

    approval.approve(by=finance, metadata={"amount": "40.50"})
    agents.drain()

    order.refresh_from_db()
    assert (order.status, order.refunded) == (Order.Status.REFUNDED, Decimal("40.50"))
    assert Shop().state["refunded"] == "40.50"
    assert calls == ["create-label", "pay-out"]


@pytest.mark.parametrize("amount", ["64.01", "0", "plenty"])
def test_an_amount_outside_what_was_paid_is_refused(approval, finance, amount):
    with pytest.raises(AgentsError, match="amount"):
        approval.approve(by=finance, metadata={"amount": amount})

    approval.refresh_from_db()
    assert approval.status == "pending"


def test_a_rejection_gives_its_reason_and_voids_the_label(agents, order, approval, finance, calls):
    approval.reject(by=finance, reason="Used for a year")
    agents.drain(raise_errors=False)

    order.refresh_from_db()
    assert order.status == Order.Status.DECLINED
    assert "Rejected: Used for a year" in notes(order)
    assert calls == ["create-label", "void-label"]


def test_managers_may_decide_only_after_the_escalation(agents, order, approval, manager):
    with pytest.raises(PermissionDenied):
        approval.approve(by=manager, metadata={"amount": 64})

    agents.advance("1 minute")
    assert "Managers were asked" in notes(order)[-1]
    approval.approve(by=manager, metadata={"amount": 64})
    agents.drain()

    assert Shop().get_workflow(order.refund_id).result == 64


def test_a_refund_that_nobody_decides_is_declined(agents, order, approval, calls):
    agents.travel_to(timezone.now() + timedelta(days=3, seconds=1))
    agents.drain(raise_errors=False)

    assert "Nobody decided" in notes(order)
    assert calls == ["create-label", "void-label"]


@pytest.mark.parametrize("step", ["payment", "books"])
def test_a_crash_neither_pays_nor_restocks_twice(agents, order, approval, finance, calls, step):
    approval.approve(by=finance, metadata={"amount": 64})
    agents.crash_after(step)
    agents.drain()
    assert Shop().get_workflow(order.refund_id).status != "complete"

    agents.drain()

    order.product.refresh_from_db()
    assert Shop().get_workflow(order.refund_id).status == "complete"
    assert order.product.stock == 21
    assert calls == ["create-label", "pay-out"]


def test_asking_twice_starts_one_refund(order, approval):
    Shop().request_refund(order, "Another reason")

    assert Shop().get_workflows().count() == 1
    assert "Refund requested: Another reason" not in notes(order)
