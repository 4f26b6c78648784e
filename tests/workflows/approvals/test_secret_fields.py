"""Forms that make a `Secret` of what was typed."""

import pytest
from django import forms

from django_agents import Approvers, Secret
from django_agents.workflows.approvals import forms as filling
from django_agents.workflows.approvals import votes
from tests.execution.test_typed_values import WORD, everything_stored


class Payout(forms.Form):
    iban = forms.CharField()

    def clean_iban(self):
        return Secret(self.cleaned_data["iban"])


class OwnPayout(Payout):
    own_fields = ["iban"]


@pytest.fixture
def pair(hire):
    return hire("clerk", group="Finance"), hire("manager", group="Finance")


@pytest.fixture
def ask_both(ask):
    return lambda form: ask(form=form, approvers=Approvers(groups="Finance"), quorum=2)


@pytest.mark.parametrize(
    ("form", "second"), [(Payout, {"iban": WORD}), (Payout, None), (OwnPayout, {"iban": WORD})]
)
def test_what_was_typed_is_neither_stored_nor_shown(ask_both, pair, form, second):
    approval = ask_both(form)
    approval.approve(by=pair[0], metadata={"iban": WORD})
    shown = filling.filled(approval, votes.standing_values(approval))
    assert "value=" not in str(shown["iban"])
    version = approval.version
    for _ in range(2):  # A double click.
        approval.approve(by=pair[1], metadata=second, version=version)
    assert (approval.status, approval.metadata) == ("approved", {"iban": Secret(WORD)})
    assert WORD not in everything_stored()


def test_votes_count_together_only_for_the_same_secret(ask_both, pair):
    approval = ask_both(Payout)
    approval.approve(by=pair[0], metadata={"iban": WORD})
    approval.approve(by=pair[1], metadata={"iban": "another"})
    assert approval.status == "pending"
    assert WORD not in everything_stored()
    approval.approve(by=pair[0], metadata={"iban": "another"})
    assert (approval.status, approval.metadata) == ("approved", {"iban": Secret("another")})


def test_it_can_be_rejected_without_the_key(ask_both, pair, settings):
    approval = ask_both(Payout)
    approval.approve(by=pair[0], metadata={"iban": WORD})
    settings.SECRET_KEY = "another"
    approval.reject(by=pair[1])
    assert approval.status == "rejected"


def test_a_secret_cannot_be_proposed(workflow, play):
    @workflow(forms=[Payout])
    def asking(self, event, step):
        step.wait_for_approval(form=Payout, initial={"iban": Secret(WORD)})

    assert "initial is shown to approvers, so it cannot hold a Secret" in play(asking).error
