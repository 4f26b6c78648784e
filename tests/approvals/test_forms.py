from datetime import UTC, datetime
from decimal import Decimal

import pytest
from django import forms
from django.core.exceptions import ValidationError

from django_agents import SYSTEM
from tests.testapp.models import Order


class RefundForm(forms.Form):
    amount = forms.DecimalField(max_value=100)
    order = forms.ModelChoiceField(Order.objects.all(), required=False)
    related = forms.ModelMultipleChoiceField(Order.objects.all(), required=False)
    due = forms.SplitDateTimeField(required=False)


def test_metadata_is_cleaned_by_the_form_and_models_become_keys(ask):
    order = Order.objects.create()
    approval = ask(form=RefundForm)
    approval.approve(metadata={"amount": " 9.50", "order": order, "related": [order.pk], "x": 1})
    assert approval.run.wait()["metadata"] == {
        "amount": Decimal("9.50"),
        "order": order.pk,
        "related": [order.pk],
        "due": None,
    }


@pytest.mark.parametrize("metadata", [{"amount": 101}, {}, None])
def test_not_even_the_program_gets_past_the_form(ask, metadata):
    approval = ask(form=RefundForm)
    with pytest.raises(ValidationError) as raised:
        approval.approve(by=SYSTEM, metadata=metadata)
    assert list(raised.value.message_dict) == ["amount"]
    approval.reject()
    assert [entry.action for entry in approval.entries.all()] == ["requested", "rejected"]


def test_no_metadata_accepts_the_initial_values_whatever_their_widgets(ask):
    order = Order.objects.create()
    plain = {"amount": Decimal(7), "due": datetime(2030, 1, 2, 3, 4, tzinfo=UTC)}
    approval = ask(form=RefundForm, initial=plain | {"order": order, "related": (order,)})
    approval.approve()
    assert approval.metadata == plain | {"order": order.pk, "related": [order.pk]}


def test_a_form_must_be_listed_on_its_workflow(workflow, play):
    run = play(workflow(lambda self, event, step: step.wait_for_approval(form=RefundForm)))
    assert ".forms = [RefundForm]" in run.error


def test_a_form_that_a_deploy_removed_blocks_approving_but_not_rejecting(ask):
    approval = ask(form=RefundForm)
    ask()
    with pytest.raises(LookupError, match="no longer lists RefundForm"):
        approval.approve(metadata={"amount": 1})
    approval.reject()
