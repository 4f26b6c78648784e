"""What the model can and cannot do through its tools, and what it is told."""

from decimal import Decimal

import pytest
from django.contrib.auth.models import Group
from django.core.exceptions import PermissionDenied, ValidationError
from shop import services
from shop.agents import Shop
from shop.models import Order
from shop.samples import place_sample_order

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
def approval(use, order, finance):
    return use(refund(order.pk, 50)).pending_approval


def refunded(order):
    order.refresh_from_db()
    return order.status, order.refunded


def test_the_back_office_hears_of_a_refund_that_the_assistant_made(
    approval, order, finance, agents
):
    approval.approve(by=finance)
    agents.drain()
    assert {"type": "orders_changed"} in agents.frames(Shop())


def test_the_model_sees_and_refunds_only_the_customers_own_orders(use, order, admin_user, model):
    foreign = place_sample_order()
    Order.objects.filter(pk=foreign.pk).update(customer=admin_user)

    run = use(("list_orders", {"customer": admin_user.pk}), refund(foreign.pk, 1))

    assert model.heard("tool") == [
        f"Order {order.pk}: 1 x Stoneware teapot, €64.00, paid",
        f"The customer has no order {foreign.pk}.",
    ]
    assert run.status == "complete"


def test_the_models_mistakes_are_told_to_it(use, latest, model, order):
    mistakes = [
        (("drop_tables", {}), "no such tool. Use one of: list_orders, refund_order"),
        (("refund_order", '{"order": '), "Invalid JSON"),
        (("refund_order", "[]"), "should be an object"),
        (("refund_order", "[" * 1100), "Invalid JSON"),
        (("refund_order", ""), "order: Field required"),
        (refund("first", 1), "order: Input should be a valid integer"),
        (refund(10**30, 1), "has no order"),
        (refund(order.pk, -1), "amount: Input should be greater than 0"),
        (refund(order.pk, 0.001), "amount: Decimal input should have no more than 2 decimal"),
        (refund(order.pk, "NaN"), "amount: Input should be a finite number"),
        (refund(order.pk, 64.01), "paid only €64.00"),
        (refund(order.pk, 1, "x" * 201), "reason: String should have at most 200"),
    ]

    run = use(*[request for request, _ in mistakes])

    for (_, expected), told in zip(mistakes, model.heard("tool"), strict=True):
        assert expected in told
    assert all(call["failed"] for call in latest()["replies"][0]["calls"])
    assert run.status == "complete"


def test_each_tool_is_described_to_the_model(use, model):
    use(LIST_ORDERS)

    listing, refunding = (tool["function"] for tool in model.requests[0]["tools"])
    assert (listing["name"], listing["parameters"]["properties"]) == ("list_orders", {})
    assert refunding["description"].startswith("Ask staff to refund")
    assert refunding["parameters"]["required"] == ["order", "amount", "reason"]
    assert refunding["parameters"]["properties"]["amount"]["type"] == "number"


@pytest.mark.parametrize(
    ("metadata", "paid", "told"),
    [
        (None, "50", "Staff approved €50.00. It is paid"),
        ({"amount": "19.90"}, "19.90", "Staff approved €19.90 instead of €50.00. It is paid"),
        ({"amount": "64"}, "64", "Staff approved €64.00 instead of €50.00. It is paid"),
    ],
)
def test_what_the_approver_says_is_paid_and_told(
    metadata, paid, told, agents, approval, calls, finance, model, order
):
    assert (calls, len(model.requests)) == ([], 1)

    approval.approve(by=finance, metadata=metadata, reason="Sorry")
    agents.drain()

    assert refunded(order) == ("refunded", Decimal(paid))
    assert model.heard("tool")[0].startswith(told)
    assert model.heard("tool")[0].endswith("They add: Sorry")
    assert (calls, len(model.requests)) == (["pay-out"], 2)


def test_nobody_approves_more_than_was_paid_or_their_own_refund(approval, finance, order):
    order.customer.groups.add(Group.objects.get(name="Finance"))

    with pytest.raises(ValidationError, match=r"paid only €64\.00"):
        approval.approve(by=finance, metadata={"amount": "64.01"})
    with pytest.raises(PermissionDenied):
        approval.approve(by=order.customer)


@pytest.mark.parametrize(
    ("ending", "told"),
    [
        ("rejection", "Staff rejected the refund: It was used"),
        ("timeout", "Nobody decided in time, so nothing was refunded."),
        ("withdrawal", "The customer withdrew the request."),
    ],
)
def test_a_refund_that_is_not_approved_pays_nothing_and_the_model_hears_why(
    ending, told, agents, approval, assistant, calls, finance, latest, model, order
):
    if ending == "rejection":
        approval.reject(by=finance, reason="It was used")
    elif ending == "withdrawal":
        assistant.withdraw()
    agents.advance("3 days" if ending == "timeout" else "1 second")

    assert model.heard("tool") == [told]
    assert latest()["replies"][-1]["text"] == "Done"
    assert (refunded(order), calls) == (("paid", 0), [])


def test_a_second_click_on_withdraw_spares_the_next_request(agents, assistant, use, order):
    run = use(refund(order.pk, 50), refund(order.pk, 5))

    assistant.withdraw()
    assistant.withdraw()
    agents.drain()

    assert run.pending_approval.title == f"Refund €5.00 for order {order.pk}"


def test_an_order_is_never_refunded_twice(agents, approval, calls, finance, model, order, use):
    Shop().request_refund(order, "By phone")
    approval.approve(by=finance)
    agents.drain()
    assert model.heard("tool") == ["Another refund of this order was begun meanwhile."]

    use(refund(order.pk, 1))

    assert model.heard("tool")[-1] == f"{order} cannot be refunded: its status is refunding."
    assert "pay-out" not in calls


def test_a_tool_that_breaks_keeps_its_error_from_the_customer_and_can_be_retried(
    agents, approval, finance, latest, monkeypatch, order
):
    def refuse(request, seconds):
        raise OSError("The bank's password is wrong")

    with monkeypatch.context() as patch:
        patch.setattr(services, "call", refuse)
        approval.approve(by=finance)
        agents.advance("1 minute", raise_errors=False)
    assert latest()["error"] == "Something went wrong on our side."

    approval.run.retry()
    agents.drain()

    assert refunded(order) == ("refunded", 50)
    assert latest()["replies"][-1]["text"] == "Done"
