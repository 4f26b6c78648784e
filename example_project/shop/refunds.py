"""A refund, from the request to the money, as one method that survives crashes and long waits.

Staff can terminate or restart a run, and edit or delete its order while it waits. So each
step that matters asks the order, under its lock, whether this refund may still go on.
"""

from decimal import Decimal
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import F

from django_agents import (
    ApprovalCancelled,
    Approvers,
    Escalation,
    Step,
    Workflow,
    WorkflowEvent,
    WorkflowRejectedError,
    WorkflowTimeoutError,
    current,
)
from django_agents.models import WorkflowRun
from shop import services
from shop.forms import RefundAmountForm
from shop.models import Order, Product

STAGES = {"label": "Label", "approval": "Approval", "payment": "Payment", "books": "Books"}
NOTHING = Decimal("0.00")
STOPPED = "The refund was stopped"


class RefundRefused(Exception):
    """Its text says why, to whoever asked."""


class Refund(Workflow):
    forms = [RefundAmountForm]

    def run(self, event: WorkflowEvent, step: Step) -> Decimal:
        # This method is replayed from the top after every wait and every crash. So it leaves each
        # read and each effect to a step, which is recorded and then never repeats.
        refund_id = event.workflow_id
        if event.payload and event.payload.get("refund_id", refund_id) != refund_id:
            return NOTHING  # A fork. The order and the label belong to the original.
        status = step.atomic("hold", hold, refund_id, undo=lambda _: release(refund_id))

        if status == Order.Status.REFUNDING:
            self.show("label", "Asking the carrier for a return label")
            void = partial(void_label, refund_id)
            label = step.do("label", create_label, refund_id, undo=void)

            self.show("approval", "Waiting for Finance")
            if not self.is_approved(step, refund_id, event.payload):
                step.do("void label", void, label)
                return NOTHING
            # The first is void if staff restarted the run after a rejection.
            step.do("renew label", create_label, refund_id)

        self.show("payment", "Paying out")
        receipt = step.do("payment", pay, refund_id)

        self.show("books", "Updating the books")
        return step.atomic("books", book, refund_id, receipt)

    def is_approved(self, step: Step, refund_id: str, request: dict[str, Any]) -> bool:
        if (order := step.do("read order", read_order, refund_id)) is None:
            return False
        amount = min(request.get("amount", order["total"]), order["total"])
        try:
            decision = step.wait_for_approval(
                title=f"Refund €{amount:.2f} for order {order['pk']}",
                details={
                    "Goods": order["product__name"],
                    "Paid": f"€{order['total']}",
                    "Reason": request["reason"],
                },
                subject=Order(pk=order["pk"]),
                approvers=Approvers(groups=["Finance"], exclude=request.get("excluded", [])),
                form=RefundAmountForm,
                initial={"amount": f"{amount:.2f}", "paid": order["total"]},
                escalate=[Escalation(after="1 minute", to=Approvers(groups=["Managers"]))],
                timeout="3 days",
                cancel_on="withdraw",
            )
        except WorkflowRejectedError as rejection:
            step.atomic("decline", decline, refund_id, f"Rejected: {rejection}")
        except WorkflowTimeoutError:
            step.atomic("decline", decline, refund_id, "Nobody decided")
        except ApprovalCancelled:
            step.atomic("release", release, refund_id, "The request was withdrawn")
        else:
            return step.atomic("fix amount", fix_amount, refund_id, decision.metadata["amount"])
        return False

    def show(self, stage: str, message: str) -> None:
        percent = list(STAGES).index(stage) / len(STAGES)
        self.report_progress({"step": stage, "message": message, "percent": percent})


def read_order(refund_id: str) -> Any:
    if hold(refund_id) != Order.Status.REFUNDING:
        return None
    return Order.objects.filter(refund_id=refund_id).values("pk", "total", "product__name").first()


# A crash can cut off a `step.do` function before it is recorded, and then it runs again.
# The idempotency key stays the same, so that the other side can tell.


def create_label(refund_id: str) -> str | None:
    """The order's label, which is made only if it has none."""
    if hold(refund_id) not in (Order.Status.REFUNDING, Order.Status.PAYING):
        return None
    order = Order.objects.filter(refund_id=refund_id)
    if not (label := order.values_list("return_label", flat=True).first()):
        label = services.create_return_label(current().idempotency_key)
        note(refund_id, f"Return label {label} created")
        order.update(return_label=label)
    return label


def void_label(refund_id: str, label: str | None) -> None:
    order = Order.objects.filter(refund_id=refund_id)
    if label and not order.filter(refunded__gt=0).exists():
        services.void_return_label(label)
        order.update(return_label="")
        note(refund_id, f"Return label {label} voided")


def pay(refund_id: str) -> str | None:
    order = Order.objects.filter(refund_id=refund_id, status=Order.Status.PAYING).first()
    if order is None:
        return None
    # Not the step's own key, which a restart changes: an order is paid back once.
    return services.pay_out(order.refunded, idempotency_key=f"refund-of-order-{order.pk}")


@transaction.atomic
def note(refund_id: str, text: str) -> None:
    if order := locked_order(refund_id):
        order.note(text)


# The writes of a `step.atomic` function commit with its record, so they happen exactly once.


def locked_order(refund_id: str) -> Order | None:
    """None if the order was deleted, or a later refund has taken this one's place."""
    return Order.objects.select_for_update().filter(refund_id=refund_id).first()


@transaction.atomic
def hold(refund_id: str) -> str | None:
    """Returns the order's status. A run that staff restart takes its order back here."""
    order = locked_order(refund_id)
    if order and order.is_refundable:
        order.move(Order.Status.REFUNDING, "The refund was taken up again")
    return order.status if order else None


@transaction.atomic
def release(refund_id: str, why: str = STOPPED, status: str = Order.Status.PAID) -> None:
    order = locked_order(refund_id)
    if order and order.status == Order.Status.REFUNDING:
        order.move(status, why)
        reply(order, why)


def decline(refund_id: str, why: str) -> None:
    release(refund_id, why, Order.Status.DECLINED)


def fix_amount(refund_id: str, approved: Decimal) -> bool:
    """From here on the money may have left, so the order is never released again."""
    order = locked_order(refund_id)
    if order is None or hold(refund_id) != Order.Status.REFUNDING:
        return False
    if order.total <= 0:
        decline(refund_id, "The order's total is now zero")
        return False
    order.refunded = min(approved, order.total)
    lowered = f", but the total is now €{order.total}" if approved > order.total else ""
    order.move(Order.Status.PAYING, f"€{approved:.2f} approved{lowered}")
    return True


def book(refund_id: str, receipt: str | None) -> Decimal:
    order = locked_order(refund_id)
    if order is None or order.status != Order.Status.PAYING:
        return NOTHING
    Product.objects.filter(pk=order.product_id).update(stock=F("stock") + order.quantity)
    outcome = f"€{order.refunded} paid back, receipt {receipt}"
    order.move(Order.Status.REFUNDED, outcome)
    reply(order, outcome)
    return order.refunded


def reply(order: Order, message: str) -> None:
    """Tell the run that asked for the refund, such as the assistant's, how it ended."""
    if asker := WorkflowRun.objects.filter(workflow_id=order.refund_reply_to).first():
        asker.deliver_event(order.refund_id, {"paid": order.refunded, "message": message})
