from datetime import UTC, datetime
from decimal import Decimal

import pytest
from django import forms
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError

from django_agents import SYSTEM
from tests.admin.pages import url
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


DUE = datetime(2030, 1, 2, 3, 4, tzinfo=UTC)


@pytest.mark.parametrize(
    "given",
    [{"due": DUE}, {"due": ["2030-01-02", "04:04"]}, {"due_0": "2030-01-02", "due_1": "04:04"}],
)
def test_a_field_of_several_inputs_takes_its_value_whole_or_in_parts(ask, given):
    approval = ask(form=RefundForm)
    approval.approve(metadata={"amount": 1, **given})
    assert approval.metadata["due"] == DUE


@pytest.mark.parametrize(
    ("given", "complaint"), [({"due": "soon"}, "its parts, not"), ({"oder": 1}, 'mean "order"')]
)
def test_a_value_that_the_form_would_drop_is_refused(ask, given, complaint):
    with pytest.raises(ValidationError) as raised:
        ask(form=RefundForm).approve(metadata={"amount": 1, **given})
    assert complaint in raised.value.message_dict[next(iter(given))][0]


def test_an_initial_model_is_found_by_the_field_that_the_form_chooses_it_by(ask, hire):
    class ReviewerForm(forms.Form):
        reviewer = forms.ModelChoiceField(User.objects.all(), to_field_name="username")
        others = forms.ModelMultipleChoiceField(User.objects.all(), to_field_name="username")

    user = hire("reviewer")
    approval = ask(form=ReviewerForm, initial={"reviewer": user, "others": User.objects.all()})
    approval.approve()
    assert approval.metadata == {"reviewer": user.pk, "others": [user.pk]}


def test_a_forms_prefix_is_for_browsers_only(ask):
    class PrefixedForm(RefundForm):
        prefix = "refund"

    approval = ask(form=PrefixedForm)
    approval.approve(metadata={"amount": 5})
    assert approval.metadata["amount"] == 5


def test_a_later_approver_starts_from_the_values_of_the_last_vote(ask, hire, client):
    first, second = (hire(name, is_staff=True, is_superuser=True) for name in "ab")
    approval = ask(form=RefundForm, initial={"amount": 100}, quorum=2)
    approval.approve(by=first, metadata={"amount": 10})
    client.force_login(second)

    assert 'name="amount" value="10"' in client.get(url(approval)).text
    approval.approve(by=second)
    assert approval.metadata["amount"] == 10


def test_a_form_must_be_listed_on_its_workflow(workflow, play):
    run = play(workflow(lambda self, event, step: step.wait_for_approval(form=RefundForm)))
    assert ".forms = [RefundForm]" in run.error


def test_a_form_that_a_deploy_removed_blocks_approving_but_not_rejecting(ask):
    approval = ask(form=RefundForm)
    ask()
    with pytest.raises(LookupError, match="no longer lists RefundForm"):
        approval.approve(metadata={"amount": 1})
    approval.reject()
