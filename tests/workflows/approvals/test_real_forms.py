"""Forms whose own code converts, computes, remembers or fails."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from django import forms
from django.core.files.base import ContentFile
from django.core.files.storage import FileSystemStorage, default_storage
from django.db import connection
from django.utils import translation

from django_agents import Approvers
from django_agents.models import ApprovalEntry


@pytest.fixture
def pair(hire):
    return hire("clerk", group="Finance"), hire("manager", group="Finance")


@pytest.fixture
def ask_both(ask, pair):
    def ask_both(form=None, initial=None, **fields):
        form = form or type("Made", (forms.Form,), fields)
        return ask(form=form, initial=initial, approvers=Approvers(groups="Finance"), quorum=2)

    return ask_both


class Cents(forms.DecimalField):
    def prepare_value(self, value):
        return Decimal(value) / 100 if isinstance(value, int) else value

    def clean(self, value):
        return int(super().clean(value) * 100)


class Words(forms.CharField):
    def clean(self, value):
        return super().clean(value).split(",")


YES_OR_NO = forms.TypedChoiceField(choices=[("y", "Yes"), ("n", "No")], coerce="y".__eq__)
DUE = datetime(2030, 1, 2, 3, 4, tzinfo=UTC)


@pytest.mark.parametrize(
    ("field", "typed", "cleaned", "text"),
    [
        (Cents(), "40", 4000, "40"),
        (Words(), "a,b", ["a", "b"], "a,b"),
        (YES_OR_NO, "y", True, "Yes"),
        (forms.JSONField(), '{"a": 1}', {"a": 1}, '{"a": 1}'),
        (forms.DurationField(), "1:00:00", timedelta(hours=1), "1 hour"),
        (forms.SplitDateTimeField(), ["2030-01-02", "04:04"], DUE, "Jan. 2, 2030, 04:04:00 CET"),
    ],
)
@pytest.mark.parametrize("types_it_too", [False, True])
def test_a_value_is_cleaned_once(ask_both, pair, field, typed, cleaned, text, types_it_too):
    approval = ask_both(it=field)
    approval.approve(by=pair[0], metadata={"it": typed})
    approval.approve(by=pair[1], metadata={"it": typed} if types_it_too else None)
    assert (approval.status, approval.metadata) == ("approved", {"it": cleaned})
    assert approval.entries.last().fields[0].text == text


def test_a_proposal_is_approved_as_it_is_shown(ask):
    class Scaled(forms.Form):
        amount, fee = forms.DecimalField(), Cents()

        def __init__(self, **given):
            super().__init__(**given)
            self.initial["amount"] = Decimal(self.initial["amount"]) / 100

    approval = ask(form=Scaled, initial={"amount": 1250, "fee": 50})
    approval.approve()
    assert approval.metadata == {"amount": Decimal("12.5"), "fee": 50}


def test_a_vote_of_the_first_release_is_not_cleaned_again(ask_both, pair):
    approval = ask_both(amount=Cents(), clean_amount=lambda self: self.cleaned_data["amount"] + 1)
    approval.approve(by=pair[0], metadata={"amount": "12.50"})
    ApprovalEntry.objects.update(encoded_facts=None)
    approval.approve(by=pair[1])
    assert approval.metadata == {"amount": 1251}


def test_a_computed_default_stays_as_it_was_shown(ask_both, pair):
    totals = [100]
    approval = ask_both(amount=forms.IntegerField(initial=lambda: totals[-1], disabled=True))
    totals.append(9000)
    assert approval.values == {"amount": 100}
    for voter in pair:
        approval.approve(by=voter)
    assert approval.metadata == {"amount": 100}


def test_nobody_has_approved_a_field_that_a_deploy_adds(ask_both, pair):
    class Growing(forms.Form):
        amount = forms.IntegerField()

    approval = ask_both(Growing, {"amount": 100})
    approval.approve(by=pair[0])
    Growing.base_fields["bonus"] = forms.IntegerField(initial=5000)
    approval.approve(by=pair[1])
    assert approval.status == "pending"
    approval.approve(by=pair[0])
    assert approval.metadata == {"amount": 100, "bonus": 5000}


def test_a_code_is_checked_once_and_is_not_handed_on(ask_both, pair):
    codes = {"1", "2"}
    approval = ask_both(code=forms.CharField(validators=[codes.remove], widget=forms.PasswordInput))
    for voter, code in zip(pair, "12", strict=True):
        for _ in range(2):
            approval.approve(by=voter, metadata={"code": code}, version=1)
        assert approval.values == {}
    assert approval.status == "approved"


def test_a_voter_can_correct_their_own_answer(ask_both, pair):
    approval = ask_both(note=forms.CharField(), own_fields=["note"])
    for note in ("Tpyo", "Typo", "Typo"):
        approval.approve(by=pair[0], metadata={"note": note}, version=1)
    assert [one.action for one in approval.entries.all()] == ["requested", "superseded", "approved"]


def test_a_failing_query_in_a_form_spoils_neither_the_request_nor_its_rejection(ask):
    class Failing(forms.Form):
        def __init__(self, **_):
            connection.cursor().execute("SELECT nothing_like_it FROM auth_user")

    approval = ask(form=Failing)
    approval.reject()
    assert approval.status == "rejected"


def test_a_number_is_recorded_in_no_voters_own_format(ask_both, pair, settings):
    settings.USE_THOUSAND_SEPARATOR = True
    approval = ask_both(amount=forms.DecimalField(localize=True))
    with translation.override("de"):
        approval.approve(by=pair[0], metadata={"amount": "9.000,50"})
    assert (approval.changes[0].text, approval.values) == ("9000.50", {"amount": Decimal("9000.5")})


class Lowering(FileSystemStorage):
    def get_available_name(self, name, max_length=None):
        return super().get_available_name(name.lower(), max_length)


def test_a_file_is_found_under_the_name_that_its_storage_chose(ask_both, pair, settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path
    settings.STORAGES = {**settings.STORAGES, "default": {"BACKEND": f"{__name__}.Lowering"}}
    approval = ask_both(bill=forms.FileField())
    for voter in pair:
        approval.approve(by=voter, metadata={"bill": ContentFile(b"x", name="Bill.PDF")})
    assert default_storage.exists(approval.metadata["bill"])
