"""Found by itself, as admin.py is."""

import secrets
from decimal import Decimal
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import F, ProtectedError, Sum
from django.db.models.signals import post_delete, post_save, pre_delete
from django.dispatch import receiver

from django_agents import Agent, every, rpc
from django_agents.models import Approval, Fiber, WorkflowRun
from shop import refunds, services
from shop.models import Delivery, Order, OrderNote, Product
from shop.refunds import Refund, RefundRefused


class Shop(Agent):
    initial_state = {"ticks": 0, "products": 0, "stock": 0, "refunded": "0.00"}

    # Browsers. Nobody may connect, or call a method, unless the agent says so.

    def can_connect(self, user: Any, scope: Any) -> bool:
        return bool(user.is_staff) and self.name == "default"

    # A schedule. Every change of state is sent to the open pages.

    @every("3 seconds")
    def take_stock(self) -> None:
        figures = count_up()
        with self.edit_state() as state:
            state.update(figures, ticks=state["ticks"] + 1)

    # A workflow, and the hooks through which it reports back.

    @transaction.atomic
    def request_refund(
        self,
        order: Order,
        reason: str,
        *,
        amount: Decimal | None = None,
        requested_by: Any = None,
        reply_to: str = "",
    ) -> WorkflowRun:
        """The one way to a refund, for staff and the assistant alike. Raises `RefundRefused`.

        The user whose key is `requested_by` may not approve it. The run `reply_to` gets the outcome
        as an event, whose type is the refund's `workflow_id`.
        """
        try:
            order.refresh_from_db(from_queryset=Order.objects.select_for_update())
        except Order.DoesNotExist:
            raise RefundRefused(f"{order} no longer exists.") from None
        amount = order.total if amount is None else amount
        check_refund(order, amount)

        # The run joins this transaction: either the order changes and the run starts, or neither.
        order.refund_id = f"refund-{order.pk}-{secrets.token_hex(4)}"
        order.refund_reply_to, order.return_label = reply_to, ""
        asked = f"Refund of €{amount:.2f} requested"
        order.move(Order.Status.REFUNDING, f"{asked}: {reason}" if reason else asked)
        request = {
            "refund_id": order.refund_id,
            "order": order.pk,
            "amount": amount,
            "reason": reason,
            "excluded": [] if requested_by is None else [requested_by],
        }
        return self.run_workflow(Refund, request, workflow_id=order.refund_id)

    def withdraw_refund(self, order: Order) -> None:
        """Take back a request that is not yet approved."""
        if run := self.get_refund(order):
            run.deliver_event("withdraw")

    def finish_refund(self, order: Order) -> None:
        """Go on with a payment whose run failed or was terminated. The bank knows a repeat."""
        if order.status != Order.Status.PAYING:
            return
        if (run := self.get_refund(order)) is None:
            self.run_workflow(Refund, workflow_id=order.refund_id)
        elif run.is_finished:
            run.restart()

    def get_refund(self, order: Order) -> WorkflowRun | None:
        return self.get_workflow(order.refund_id) if order.refund_id else None

    @every("5 seconds")
    def check_refunds(self) -> None:
        """No code runs when staff terminate a run. So look for those."""
        refunding = Order.objects.filter(status=Order.Status.REFUNDING)
        held = set(refunding.values_list("refund_id", flat=True))
        runs = self.get_workflows().unfinished()
        for refund_id in held - set(runs.values_list("workflow_id", flat=True)):
            refunds.release(refund_id)

    @transaction.atomic
    def on_approval_requested(self, approval: Approval) -> None:
        """A run that staff restart at its approval skips the steps that look at the order."""
        refunds.locked_order(approval.workflow_id)  # So that a decision cannot move it meanwhile.
        run = self.get_workflow(approval.workflow_id)
        if run and run.pending_approval and refunds.hold(run.workflow_id) != Order.Status.REFUNDING:
            run.deliver_event("withdraw")

    def on_approval_escalated(self, approval: Approval) -> None:
        refunds.note(approval.workflow_id, "No answer from Finance yet, so Managers were asked too")

    def on_workflow_complete(self, run: WorkflowRun, result: Decimal) -> None:
        self.merge_state(count_up())

    # A fiber: long work that saves its own place.

    @transaction.atomic
    def start_import(self) -> Fiber:
        last = Delivery.objects.filter(pages_added=F("pages")).order_by("pk").last()
        # By number, so that two clicks at once get the same one.
        delivery, _ = Delivery.objects.get_or_create(
            pk=last.pk + 1 if last else 1, defaults={"pages": services.DELIVERY_PAGES}
        )
        # While an import is unfinished, its key gives that one back instead of a second.
        return self.spawn_fiber(self.import_delivery, delivery.pk, key="import")

    def import_delivery(self, delivery_id: int, fiber: Fiber) -> None:
        delivery = Delivery.objects.get(pk=delivery_id)

        def show(done: int) -> None:
            message = f"Page {done} of {delivery.pages}"
            fiber.report_progress({"message": message, "percent": done / delivery.pages})

        show(delivery.pages_added)
        for page in range(fiber.snapshot or delivery.pages_added, delivery.pages):
            rows = services.fetch_delivery_page(page)
            # The rows and the checkpoint commit together, so a crash never adds a page twice.
            with transaction.atomic():
                # A cancelled import runs on to its next stash, perhaps beside a new one.
                if delivery.count_page(page):
                    for row in rows:
                        add_to_stock(row)
                fiber.stash(page + 1)
                # A cancel stops the code as this block ends, but its commit hooks still run.
                transaction.on_commit(partial(show, page + 1))

    @rpc
    def cancel_import(self, fiber_id: str) -> bool:
        return self.cancel_fiber(fiber_id)

    def on_fiber_complete(self, fiber: Fiber) -> None:
        self.merge_state(count_up())


@receiver([post_save, post_delete], sender=Order)
@receiver(post_save, sender=OrderNote)
def show_change(**_: Any) -> None:
    Shop().broadcast({"type": "orders_changed"})


@receiver(pre_delete, sender=Order)
def end_refund(instance: Order, **_: Any) -> None:
    for order in Order.objects.select_for_update().filter(pk=instance.pk):
        if order.status == Order.Status.PAYING:
            raise ProtectedError(f"{order} is being paid back.", {order})
        if order.status == Order.Status.REFUNDING:
            refunds.reply(order, "The order was deleted")
            Shop().withdraw_refund(order)


def check_refund(order: Order, amount: Decimal) -> None:
    if order.status == Order.Status.REFUNDED:
        raise RefundRefused(f"{order} is already refunded.")
    if not order.is_refundable:
        raise RefundRefused(f"A refund of order {order.pk} is already under way.")
    if not amount.is_finite() or amount <= 0:
        raise RefundRefused("A refund must be more than €0.00.")
    if amount > order.total:
        raise RefundRefused(f"The customer paid only €{order.total}.")
    if amount != round(amount, 2):
        raise RefundRefused("A refund must be in whole cents.")


def count_up() -> dict[str, Any]:
    """Counted afresh rather than added to, because callbacks and hooks may run more than once."""
    paid_back = Order.objects.filter(status=Order.Status.REFUNDED)
    refunded = paid_back.aggregate(sum=Sum("refunded", default=0))["sum"]
    return {
        "products": Product.objects.count(),
        "stock": int(Product.objects.aggregate(sum=Sum("stock", default=0))["sum"]),
        "refunded": f"{refunded:.2f}",
    }


def add_to_stock(row: services.DeliveryRow) -> None:
    Product.objects.get_or_create(sku=row.sku, defaults={"name": row.name, "price": row.price})
    Product.objects.filter(sku=row.sku).update(stock=F("stock") + row.quantity)
