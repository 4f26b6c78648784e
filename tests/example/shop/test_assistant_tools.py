"""What the model can and cannot do through its tools, and what it is told."""

from decimal import Decimal
from types import SimpleNamespace

import pytest
from assistant.agents import Assistant
from django.contrib.auth.models import Group
from django.core.exceptions import PermissionDenied
from shop.agents import Shop
from shop.models import Order
from shop.samples import place_sample_order

from django_agents.models import Approval
from tests.support import model_server
from tests.support.model_server import LIST_ORDERS, refund, says


@pytest.fixture
def finance(staff_in):
    return staff_in("Finance")


@pytest.fixture
def use(ask):
    """Have the model call these tools, and then finish."""
    return lambda *requests: ask("Help", model_server.calls(*requests), says("Done"))


@pytest.fixture
def click(assistant, agents, order, latest, monkeypatch):
    """Answer the assistant's own question, as the customer's page does."""
    monkeypatch.setattr("assistant.agents.current", lambda: SimpleNamespace(user=order.customer))

    def click(is_wanted, chat=assistant):
        for request in latest()["approvals"] * 2:
            chat.decide(request["id"], is_wanted)
        agents.drain()

    return click


@pytest.fixture
def approval(use, click, order, finance):
    """Finance's, of a refund that the customer has confirmed."""
    use(refund(order.pk, 50))
    click(True)
    return Approval.objects.for_object(order).pending().get()


def refunded(order):
    order.refresh_from_db()
    return order.status, order.refunded


def test_nothing_is_requested_without_the_customers_own_click(use, click, latest, model, order):
    use(refund(order.pk, 50))
    [request] = latest()["approvals"]
    assert request["title"] == f"Ask our staff for a refund of €50.00 for order {order.pk}?"

    click(True, Assistant("another"))
    assert latest()["approvals"] == [request]
    click(False)

    assert "was rejected" in model.heard("tool")[0]
    assert (refunded(order), latest()["status"]) == (("paid", 0), "complete")


def test_the_model_reaches_only_the_customers_own_orders(use, click, order, admin_user, model):
    foreign = place_sample_order()
    Order.objects.filter(pk=foreign.pk).update(customer=admin_user)

    use(LIST_ORDERS, ("withdraw_refund", {"order": foreign.pk}), refund(foreign.pk, 1))
    click(True)

    listing, *refusals = model.heard("tool")
    assert listing == f"Order {order.pk}: 1 x Stoneware teapot, €64.00, paid"
    assert [f"The customer has no order {foreign.pk}." in one for one in refusals] == [True] * 2


def test_the_models_mistakes_are_told_to_it_and_not_shown(use, click, latest, model, order):
    mistakes = [
        (("drop_tables", {}), "Unknown tool"),
        (("refund_order", '{"order": '), "Invalid JSON"),
        (refund("first", 1), "valid integer"),
        (refund(order.pk, -1), "greater than 0"),
        (refund(order.pk, 0.001), "no more than 2 decimal"),
        (refund(order.pk, "NaN"), "finite number"),
        (refund(order.pk, 1, "x" * 201), "at most 200"),
        (refund(order.pk, 1, "\0"), "match pattern"),
        (refund(10**30, 1), "has no order"),
        (refund(order.pk, 64.01), "paid only"),
    ]

    use(*[request for request, _ in mistakes])
    click(True)

    for (_, expected), told in zip(mistakes, model.heard("tool"), strict=True):
        assert expected in told
    shown = {(part["status"], part["outcome"]) for part in latest()["parts"][:-1]}
    assert (shown, latest()["status"]) == ({("failed", None)}, "complete")


@pytest.mark.parametrize(("metadata", "paid"), [(None, "50.00"), ({"amount": "19.90"}, "19.90")])
def test_what_the_approver_says_is_paid_and_told(
    metadata, paid, agents, approval, calls, finance, latest, model, order
):
    assert (refunded(order), len(model.requests)) == (("refunding", 0), 1)

    approval.approve(by=finance, metadata=metadata)
    agents.drain()

    assert refunded(order) == ("refunded", Decimal(paid))
    assert model.heard("tool")[0].startswith(f"€{paid} paid back")
    assert latest()["parts"][0]["outcome"] == model.heard("tool")[0]
    assert calls.count("pay-out") == 1


def test_nobody_approves_their_own_refund(approval, order):
    order.customer.groups.add(Group.objects.get(name="Finance"))

    with pytest.raises(PermissionDenied):
        approval.approve(by=order.customer)


def test_the_model_hears_why_staff_refuse(agents, approval, finance, model):
    approval.reject(by=finance, reason="It was used")
    agents.drain()

    assert model.heard("tool") == ["Rejected: It was used."]


@pytest.mark.parametrize("ending", ["timeout", "stop", "clear"])
def test_the_chat_goes_on_without_staff_and_the_request_stands(
    ending, agents, approval, assistant, finance, order
):
    if ending != "timeout":
        getattr(assistant, ending)()
    agents.advance("10 minutes" if ending == "timeout" else "1 second")
    assert not assistant.messages()["is_busy"]

    approval.approve(by=finance)
    agents.drain()

    assert refunded(order) == ("refunded", 50)


def test_the_customer_can_withdraw_a_request(agents, approval, calls, order, use):
    agents.advance("10 minutes")

    use(("withdraw_refund", {"order": order.pk}))

    assert (refunded(order), "pay-out" in calls) == (("paid", 0), False)


def test_an_order_is_never_refunded_twice(click, model, order, use):
    Shop().request_refund(order, "By phone")

    use(refund(order.pk, 1))
    click(True)

    assert "already under way" in model.heard("tool")[0]
