from datetime import timedelta
from decimal import Decimal

import pytest
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import ProtectedError
from django.utils import timezone
from shop import services
from shop.agents import Shop
from shop.models import Order
from shop.refunds import Refund, RefundRefused

from django_agents import AgentsError, Workflow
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


@pytest.fixture
def payouts(monkeypatch):
    """What the bank has paid, by idempotency key."""
    paid, pay_out = {}, services.pay_out

    def record(amount, idempotency_key):
        paid.setdefault(idempotency_key, amount)
        return pay_out(amount, idempotency_key)

    monkeypatch.setattr(services, "pay_out", record)
    return paid


def standing(order):
    order.refresh_from_db()
    order.product.refresh_from_db()
    return order.status, order.refunded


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
    agents.drain()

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
    agents.drain()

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
    with pytest.raises(RefundRefused, match="already under way"):
        Shop().request_refund(Order.objects.get(), "Another reason")

    assert Shop().get_workflows().count() == 1
    assert not any("Another reason" in note for note in notes(order))


@pytest.mark.parametrize(
    ("amount", "why"),
    [("64.01", "paid only €64.00"), ("0", "more than"), ("NaN", "more than"), ("1.001", "cents")],
)
def test_a_request_for_an_impossible_amount_starts_nothing(order, amount, why):
    with pytest.raises(RefundRefused, match=why):
        Shop().request_refund(order, "", amount=Decimal(amount))

    assert (standing(order), Shop().get_workflows().count()) == (("paid", 0), 0)


def test_whoever_asked_for_a_refund_cannot_approve_it(agents, order, finance):
    run = Shop().request_refund(order, "", requested_by=finance.pk)
    agents.drain()

    with pytest.raises(PermissionDenied):
        run.pending_approval.approve(by=finance)


def test_a_rejection_does_not_block_the_next_request(agents, order, approval, finance, payouts):
    approval.reject(by=finance)
    agents.drain()

    second = Shop().request_refund(order, "", amount=Decimal(10))
    approval.run.restart()  # The first has been replaced, and must leave the order alone.
    agents.drain()
    Approval.objects.pending().get().approve(by=finance)
    agents.drain()

    assert (standing(order), second.wait(0)) == (("refunded", 10), 10)
    assert list(payouts.values()) == [10]


class ShopAsker(Workflow):
    def run(self, event, step):
        def request():
            order = Order.objects.get()
            return Shop().request_refund(order, "", reply_to=event.workflow_id).workflow_id

        return step.wait_for_event("outcome", step.atomic("request", request)).payload


@pytest.mark.parametrize(
    ("end", "paid", "message"),
    [
        (lambda approval, user: approval.approve(by=user), 64, "€64.00 paid back"),
        (lambda approval, user: approval.reject(by=user, reason="Worn"), 0, "Rejected: Worn"),
        (lambda approval, _: Shop().withdraw_refund(approval.subject), 0, "The request was with"),
        (lambda approval, _: approval.run.terminate(), 0, "The refund was stopped"),
        (lambda approval, _: approval.subject.delete(), 0, "The order was deleted"),
    ],
)
def test_the_run_that_asked_hears_of_every_ending(agents, order, finance, end, paid, message):
    asker = ShopAsker.start(None)
    agents.drain()

    end(Approval.objects.get(), finance)
    agents.advance("5 seconds")

    assert asker.wait(0)["paid"] == paid
    assert asker.wait(0)["message"].startswith(message)


@pytest.mark.parametrize("has_begun", [True, False])
@pytest.mark.parametrize("undo", [True, False])
def test_a_terminated_refund_gives_its_order_back(agents, order, calls, undo, has_begun):
    run = Shop().request_refund(order, "")
    if has_begun:
        agents.drain()

    run.terminate(undo=undo)
    agents.advance("5 seconds")

    assert standing(order) == ("paid", 0)
    assert ("void-label" in calls) == (undo and has_begun)


def test_a_refund_that_is_restarted_halfway_takes_its_order_again(agents, order, approval):
    approval.run.terminate()
    agents.advance("5 seconds")

    approval.run.restart(from_step="wait-for-approval")
    agents.advance("5 seconds")

    assert standing(order) == ("refunding", 0)


@pytest.mark.parametrize(("total", "expected"), [(20, ("refunded", 20)), (0, ("declined", 0))])
def test_no_more_is_paid_than_the_order_costs_by_then(
    agents, order, approval, finance, payouts, total, expected
):
    Order.objects.update(total=total)

    approval.approve(by=finance, metadata={"amount": 64})
    agents.drain()

    assert (standing(order), sum(payouts.values())) == (expected, total)


@pytest.mark.parametrize("moment", ["requested", "waiting", "approved"])
def test_deleting_the_order_ends_its_refund_in_good_order(agents, order, finance, calls, moment):
    run = Shop().request_refund(order, "")
    if moment != "requested":
        agents.drain()
    if moment == "approved":
        run.pending_approval.approve(by=finance)

    Order.objects.all().delete()
    agents.drain()

    assert run.wait(0) == 0
    assert calls == ([] if moment == "requested" else ["create-label", "void-label"])
    assert not Approval.objects.pending().exists()


@pytest.mark.parametrize(
    "again",
    [
        lambda run: run.restart(),
        lambda run: run.restart(from_step="label"),
        lambda run: run.restart(from_step="read order"),
        lambda run: run.restart(from_step="wait-for-approval"),
        lambda run: run.restart(from_step="payment"),
        lambda run: run.restart(from_step="books"),
        lambda run: run.fork(from_step="payment"),
    ],
)
def test_running_a_paid_refund_again_pays_and_restocks_nothing(
    agents, order, approval, finance, calls, again
):
    approval.approve(by=finance)
    agents.drain()

    again(Shop().get_refund(order))
    agents.advance("5 seconds")

    assert (standing(order), order.product.stock) == (("refunded", 64), 21)
    assert calls == ["create-label", "pay-out"]
    assert not Approval.objects.pending().exists()


@pytest.mark.parametrize("is_run_deleted", [False, True])
def test_a_payment_that_may_have_left_is_only_ever_finished(
    agents, order, approval, finance, payouts, calls, monkeypatch, admin_client, is_run_deleted
):
    pay_out = services.pay_out

    def lose_the_answer(amount, idempotency_key):
        pay_out(amount, idempotency_key)
        raise TimeoutError

    with monkeypatch.context() as patch:
        patch.setattr(services, "pay_out", lose_the_answer)
        approval.approve(by=finance, metadata={"amount": 40})
        for _ in range(Refund.retry.attempts):
            agents.drain(raise_errors=False)
            agents.travel_to(timezone.now() + timedelta(hours=1))
    Shop().check_refunds()
    if is_run_deleted:
        Shop().get_refund(order).delete()

    assert standing(order) == ("paying", 40)
    with pytest.raises(RefundRefused):
        Shop().request_refund(order, "")
    with pytest.raises(ProtectedError), transaction.atomic():
        order.delete()
    assert admin_client.get(f"/admin/shop/order/{order.pk}/delete/").status_code == 403
    assert "Finish the payment" in admin_client.get("/").text

    for _ in range(2):
        admin_client.post(f"/orders/{order.pk}/finish/")
    agents.drain()

    assert (standing(order), list(payouts.values())) == (("refunded", 40), [40])
    assert "void-label" not in calls


@pytest.mark.parametrize("step", [None, "label", "read order", "wait-for-approval"])
def test_a_fork_leaves_the_refund_alone(agents, approval, calls, step):
    fork = approval.run.fork(from_step=step)
    agents.drain()

    assert (fork.wait(0), calls) == (0, ["create-label"])
    assert list(Approval.objects.pending()) == [approval]


def test_a_replaced_refund_that_is_restarted_asks_nobody(agents, order, approval):
    approval.run.terminate()
    agents.advance("5 seconds")
    second = Shop().request_refund(order, "Again")
    agents.drain()

    approval.run.restart(from_step="wait-for-approval")
    agents.drain()

    assert list(Approval.objects.pending()) == [second.pending_approval]
    assert (standing(order), bool(order.return_label)) == (("refunding", 0), True)


@pytest.mark.parametrize("step", [None, "label", "read order", "wait-for-approval"])
@pytest.mark.parametrize("is_rejected", [True, False])
def test_a_restarted_refund_is_paid_with_one_valid_label(
    agents, order, approval, finance, calls, step, is_rejected
):
    if is_rejected:
        approval.reject(by=finance)
    else:
        approval.run.terminate()
    agents.advance("5 seconds")

    Shop().get_refund(order).restart(from_step=step)
    agents.drain()
    Approval.objects.pending().get().approve(by=finance)
    agents.drain()

    assert standing(order) == ("refunded", 64)
    assert calls == ["create-label", *["void-label", "create-label"] * is_rejected, "pay-out"]


def test_the_approver_is_told_how_far_the_amount_may_be_raised(agents, order, admin_client):
    run = Shop().request_refund(order, "", amount=Decimal(5))
    agents.drain()

    page = admin_client.get(f"/admin/django_agents/approval/{run.pending_approval.pk}/change/").text

    assert "raise it up to what the customer paid" in page
    assert "€64.00" in page
