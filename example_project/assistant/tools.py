"""What the model may do. It chooses a tool and its arguments, but never whose orders it sees."""

from abc import abstractmethod
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError, WithJsonSchema
from shop import refunds
from shop.forms import RefundAmountForm
from shop.models import Order

from assistant.conversation import Call
from django_agents import (
    ApprovalCancelled,
    Approvers,
    Step,
    WorkflowRejectedError,
    WorkflowTimeoutError,
)

Euros = Annotated[Decimal, Field(gt=0, decimal_places=2), WithJsonSchema({"type": "number"})]


class ToolError(Exception):
    """Its text goes to the model, which may try something else."""


class Tool(BaseModel):
    # The model reads a tool's docstring and fields. `run` is replayed, so it works through steps.

    @abstractmethod
    def run(self, step: Step, customer: str) -> str: ...


class ListOrders(Tool):
    """List the customer's latest orders."""

    def run(self, step: Step, customer: str) -> str:
        return step.do("list orders", list_orders, customer)


class RefundOrder(Tool):
    """Ask staff to refund an order, in whole or in part, and wait for their decision."""

    order: int = Field(description="The order's number")
    amount: Euros = Field(description="In euros, at most the order's total")
    reason: str = Field(max_length=200, description="Why the customer wants it")

    def run(self, step: Step, customer: str) -> str:
        if objection := step.do("check refund", self.objection, customer):
            raise ToolError(objection)
        order = Order.objects.get(pk=self.order)
        try:
            decision = step.wait_for_approval(
                "approve refund",
                title=f"Refund €{self.amount:.2f} for order {order.pk}",
                details={"Goods": order.product.name, "The assistant's reason": self.reason},
                subject=order,
                approvers=Approvers(groups=["Finance"], exclude=[customer]),
                form=RefundAmountForm,
                initial={"amount": f"{self.amount:.2f}", "paid": order.total},
                timeout="3 days",
                cancel_on="withdraw",
            )
        except WorkflowRejectedError as rejection:
            raise ToolError(f"Staff rejected the refund: {rejection}") from None
        except WorkflowTimeoutError:
            raise ToolError("Nobody decided in time, so nothing was refunded.") from None
        except ApprovalCancelled:
            raise ToolError("The customer withdrew the request.") from None

        amount: Decimal = decision.metadata["amount"]  # The approver's, not the model's.
        if not step.atomic("begin refund", begin_refund, order, amount):
            raise ToolError("Another refund of this order was begun meanwhile.")
        receipt = step.do("pay", refunds.pay, f"chat-{order.pk}")
        step.atomic("book", refunds.book, f"chat-{order.pk}", receipt)
        change = "" if amount == self.amount else f" instead of €{self.amount:.2f}"
        outcome = f"Staff approved €{amount:.2f}{change}. It is paid, receipt {receipt}."
        return f"{outcome} They add: {decision.reason}" if decision.reason else outcome

    def objection(self, customer: str) -> str | None:
        order = Order.objects.filter(customer_id=int(customer), pk=self.order).first()
        if order is None:
            return f"The customer has no order {self.order}."
        if order.status != Order.Status.PAID:
            return f"{order} cannot be refunded: its status is {order.status}."
        if self.amount > order.total:
            return f"The customer paid only €{order.total}."
        return None


def begin_refund(order: Order, amount: Decimal) -> bool:
    refundable = Order.objects.filter(pk=order.pk, status=Order.Status.PAID, total__gte=amount)
    changes = {"status": Order.Status.PAYING, "refunded": amount, "refund_id": f"chat-{order.pk}"}
    return refundable.update(**changes) > 0


def list_orders(customer: str) -> str:
    orders = Order.objects.filter(customer_id=int(customer)).select_related("product")[:20]
    lines = [
        f"{order}: {order.quantity} x {order.product}, €{order.total}, {order.status}"
        + (f" €{order.refunded}" if order.refunded else "")
        for order in orders
    ]
    return "\n".join(lines) or "The customer has no orders."


TOOLS: dict[str, type[Tool]] = {"list_orders": ListOrders, "refund_order": RefundOrder}


def describe() -> list[dict[str, Any]]:
    functions = [
        {"name": name, "description": tool.__doc__, "parameters": tool.model_json_schema()}
        for name, tool in TOOLS.items()
    ]
    return [{"type": "function", "function": function} for function in functions]


def use(call: Call, step: Step, customer: str) -> None:
    """Fill in the call's result. The model's mistakes are results too, so that it can mend them."""
    try:
        call["result"] = parse(call).run(step, customer)
    except ToolError as error:
        call["result"], call["failed"] = str(error), True


def parse(call: Call) -> Tool:
    if call["name"] not in TOOLS:
        raise ToolError(f"There is no such tool. Use one of: {', '.join(TOOLS)}.")
    try:
        return TOOLS[call["name"]].model_validate_json(call["arguments"].strip() or "{}")
    except ValidationError as error:
        faults = [": ".join([*map(str, fault["loc"]), fault["msg"]]) for fault in error.errors()]
        raise ToolError(f"Bad arguments. {'; '.join(faults)}") from None
