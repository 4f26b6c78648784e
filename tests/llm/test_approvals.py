"""Tools that wait for a person, in both libraries."""

from decimal import Decimal

import pytest
from django import forms
from django.contrib.auth.models import Group
from django.core.exceptions import PermissionDenied
from pydantic import BaseModel

from django_agents import Approvers
from tests.llm.libraries import LIBRARIES
from tests.support.model_server import calls, says
from tests.testapp.models import Note, Order
from tests.workflows.scripting import notes, reloaded

pytestmark = pytest.mark.usefixtures("memory")


async def refund(order: int, amount: Decimal) -> str:
    await Note.objects.acreate(topic="done", text=f"refund {order}: {amount}")
    return f"Paid {amount}"


def refunding(*amounts):
    return calls(*[("refund", {"order": n, "amount": a}) for n, a in enumerate(amounts, 1)])


@pytest.fixture
def support(library):
    return lambda **options: library.agent(library.tool(refund, needs_approval=True), **options)


def test_several_calls_wait_at_once_and_a_rejection_is_the_tools_result(support, model, start):
    model.will(refunding("10", "20"), says("One of two"))
    run = start(support())

    first, second = run.pending_approvals
    assert (run.status, notes()) == ("waiting", [])
    assert (first.title, first.details) == ("support: refund", {"order": 1, "amount": "10"})
    second.approve()
    first.reject(reason="It was used")

    assert run.wait() == "One of two"
    rejected, paid = sorted(model.heard("tool"), reverse=True)
    assert rejected == "This call was rejected, so the tool did not run. The reason: It was used"
    assert (paid, notes(), len(model.requests)) == ("Paid 20", ["refund 2: 20"], 2)


def test_each_call_needs_an_approval_of_its_own(support, model, start, agents):
    model.will(refunding("10"), refunding("20"), says("Done"))
    run = start(support())

    run.pending_approval.approve()
    agents.drain()
    assert (notes(), run.pending_approval.details["amount"]) == (["refund 1: 10"], "20")

    run.pending_approval.approve()
    assert (run.wait(), notes()) == ("Done", ["refund 1: 10", "refund 1: 20"])


def test_the_application_says_who_decides(support, model, start, django_user_model):
    order = Order.objects.create()
    clerk, other = (django_user_model.objects.create_user(name) for name in ("clerk", "other"))
    clerk.groups.add(Group.objects.create(name="Finance"))

    def terms(call):
        return {
            "title": f"{call.agent} wants to {call.tool} {call.arguments['amount']} {call.context}",
            "subject": Order.objects.get(),
            "approvers": Approvers(groups=["Finance"]),
        }

    model.will(refunding("10"), says("Done"))
    ask = support(approval=terms)
    run = start(lambda prompt: ask(prompt, "in Berlin"))

    approval = run.pending_approval
    assert (approval.title, approval.subject) == ("support wants to refund 10 in Berlin", order)
    with pytest.raises(PermissionDenied):
        approval.approve(by=other)
    approval.approve(by=clerk)
    assert run.wait() == "Done"


@pytest.mark.parametrize(
    ("ending", "told"), [("timeout", "Nobody approved"), ("withdrawal", "was withdrawn")]
)
def test_a_request_that_nobody_decides_does_not_run(ending, told, support, model, start, agents):
    async def terms(call):
        return {"timeout": "3 days", "cancel_on": "never mind"}

    model.will(refunding("10"), says("Sorry"))
    run = start(support(approval=terms))

    if ending == "withdrawal":
        run.deliver_event("never mind")
    agents.advance("3 days")

    assert (reloaded(run).result, notes()) == ("Sorry", [])
    assert told in model.heard("tool")[0]


class AmountForm(forms.Form):
    amount = forms.DecimalField()
    checked = forms.BooleanField(required=False)


@pytest.mark.parametrize(("entered", "paid"), [(None, "10"), ({"amount": "7.50"}, "7.50")])
def test_the_tool_gets_what_the_approver_enters(entered, paid, support, model, start):
    model.will(refunding("10"), says("Done"))
    run = start(support(approval={"form": AmountForm}), forms=[AmountForm])

    run.pending_approval.approve(metadata=entered)

    assert (run.wait(), notes()) == ("Done", [f"refund 1: {paid}"])


def test_a_form_reaches_the_fields_of_a_tools_only_argument(library, model, start):
    class Refund(BaseModel):
        order: int
        amount: Decimal

    async def pay(refund: Refund) -> str:
        return f"Paid {refund.amount}"

    fields = {"order": 1, "amount": "10"}
    model.will(
        calls(("pay", fields if library is LIBRARIES["pydantic-ai"] else {"refund": fields}))
    )
    model.will(says("Done"))
    ask = library.agent(library.tool(pay, needs_approval=True), approval={"form": AmountForm})
    run = start(ask, forms=[AmountForm])

    run.pending_approval.approve(metadata={"amount": "7"})

    assert (run.wait(), model.heard("tool")) == ("Done", ["Paid 7"])


def test_metadata_without_a_form_changes_no_argument(support, model, start):
    model.will(refunding("10"), says("Done"))
    run = start(support())

    run.pending_approval.approve(metadata={"amount": "9000"})

    assert (run.wait(), notes()) == ("Done", ["refund 1: 10"])


def test_the_tool_of_a_nested_agent_waits_too(library, support, model, start):
    clerk = support(name="clerk")

    async def delegate(task: str) -> str:
        return await clerk(task)

    model.will(calls(("delegate", {"task": "Pay"})), refunding("10"), says("Paid"), says("Done"))
    run = start(library.agent(library.tool(delegate, durable=False)))

    assert run.pending_approval.title == "clerk: refund"
    run.pending_approval.approve()
    assert (run.wait(), notes(), len(model.requests)) == ("Done", ["refund 1: 10"], 4)
