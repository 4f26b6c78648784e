"""What the model may do. It chooses a tool and its arguments, but never whose orders it sees."""

from decimal import Decimal
from typing import Annotated, Any

from pydantic import Field, WithJsonSchema
from pydantic_ai import RunContext, Tool, ToolFailed
from shop.agents import Shop
from shop.models import Order
from shop.refunds import RefundRefused

from django_agents import Approvers, WorkflowTimeoutError, current, current_step
from django_agents.contrib.pydantic_ai import ToolCall

Customer = RunContext[int]  # Its `deps` is the user's primary key.
Euros = Annotated[Decimal, Field(gt=0, decimal_places=2), WithJsonSchema({"type": "number"})]
Reason = Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")]

UNDECIDED = "Our staff have the request, and have not decided yet."


def list_orders(ctx: Customer) -> str:
    """List the customer's latest orders."""
    orders = Order.objects.filter(customer_id=ctx.deps).select_related("product")[:20]
    lines = [
        f"{order}: {order.quantity} x {order.product}, €{order.total}, {order.status}"
        + (f" €{order.refunded}" if order.refunded else "")
        for order in orders
    ]
    return "\n".join(lines) or "The customer has no orders."


async def refund_order(ctx: Customer, order: int, amount: Euros, reason: Reason) -> str:
    """Ask staff to refund an order, in whole or in part.

    Args:
        order: The order's number
        amount: In euros, at most the order's total
        reason: Why the customer wants it
    """
    step = current_step()
    try:
        refund_id = await step.atomic(
            "request refund", request_refund, ctx.deps, order, amount, reason, raises=RefundRefused
        )
        news = await step.wait_for_event("refund", [refund_id, "stop"], timeout="10 minutes")
    except RefundRefused as refusal:
        raise ToolFailed(str(refusal)) from None
    except WorkflowTimeoutError:
        return UNDECIDED
    return UNDECIDED if news.type == "stop" else f"{news.payload['message']}."


def request_refund(customer: int, number: int, amount: Decimal, reason: str) -> str:
    """The refund is a run of the shop's, so nothing that happens to the chat can cut it off."""
    order, chat_run = own_order(customer, number), current().workflow_id or ""
    refund = Shop().request_refund(
        order, reason, amount=amount, requested_by=customer, reply_to=chat_run
    )
    return str(refund.workflow_id)


def withdraw_refund(ctx: Customer, order: int) -> str:
    """Take back the request to refund an order, unless staff have approved it."""
    try:
        found = own_order(ctx.deps, order)
    except RefundRefused as refusal:
        raise ToolFailed(str(refusal)) from None
    if found.status != Order.Status.REFUNDING:
        raise ToolFailed(f"No request for order {order} is waiting.")
    Shop().withdraw_refund(found)
    return "The request is withdrawn, unless staff have just approved it."


def own_order(customer: int, number: int) -> Order:
    order = Order.objects.filter(customer_id=customer, pk=number).first()
    if order is None:
        raise RefundRefused(f"The customer has no order {number}.")
    return order


TOOLS = [
    Tool(list_orders),
    Tool(refund_order, requires_approval=True, durable=False),  # It takes steps of its own.
    Tool(withdraw_refund),
]


def ask_the_customer(call: ToolCall) -> dict[str, Any]:
    """The model may have misunderstood, so nothing is requested in their name without a click."""
    amount, order = Decimal(call.arguments["amount"]), call.arguments["order"]
    return {
        "title": f"Ask our staff for a refund of €{amount:.2f} for order {order}?",
        "approvers": Approvers(users=[call.context]),
        "timeout": "1 hour",
    }
