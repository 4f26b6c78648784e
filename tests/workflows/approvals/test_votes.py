"""A vote is for what the voter saw."""

from decimal import Decimal

import pytest
from django import forms
from django.core.exceptions import ValidationError
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage, storages
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from django_agents import SYSTEM, ApprovalChanged, ApprovalNotPending, Approvers
from django_agents.models import Approval, ApprovalEntry
from tests.testapp.models import Order
from tests.workflows.scripting import heard, reloaded

FINANCE = Approvers(groups="Finance")


class PayoutForm(forms.Form):
    own_fields = ["note"]
    amount = forms.DecimalField()
    note = forms.CharField(required=False)
    receipt = forms.FileField(required=False)


@pytest.fixture
def voters(hire):
    return [hire(role, group="Finance") for role in ("clerk", "manager", "director")]


@pytest.fixture
def payout(ask, voters):
    return ask(form=PayoutForm, initial={"amount": "100"}, approvers=FINANCE, quorum=2)


@pytest.fixture(autouse=True)
def media(settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path
    return lambda: sorted(path.name for path in tmp_path.rglob("*") if path.is_file())


def waits_for(user):
    one, other = (
        Approval.objects.for_user(user).pending(),
        Approval.objects.pending().for_user(user),
    )
    assert list(one) == list(other)
    return list(one)


def test_changing_a_value_starts_the_count_again(payout, voters):
    clerk, manager, _ = voters
    payout.approve(by=clerk, reason="Fine", metadata={"amount": 100})
    assert (waits_for(clerk), payout.version) == ([], 1)
    assert list(Approval.objects.for_user(clerk)) == [payout]

    payout.approve(by=manager, metadata={"amount": 9000})
    assert (payout.status, payout.version, payout.values["amount"]) == ("pending", 2, 9000)
    assert (waits_for(clerk), waits_for(manager)) == ([payout], [])

    payout.approve(by=clerk)
    decision = payout.run.wait()
    assert (decision["metadata"]["amount"], decision["reason"]) == (9000, "")
    assert decision["by"] == [manager.pk, clerk.pk]
    assert "updated 'approved by manager'" in heard()


@pytest.mark.parametrize("call", ["approve", "reject"])
def test_a_decision_on_an_old_version_records_nothing(payout, voters, call):
    payout.approve(by=voters[0], metadata={"amount": 40}, version="1")
    with pytest.raises(ApprovalChanged):
        getattr(payout, call)(by=voters[1], version=1)
    assert payout.entries.count() == 2


def test_a_decision_that_is_sent_again_with_its_version_succeeds(payout, voters, ask):
    for voter, version in ((voters[0], 1), (voters[1], 2)):
        for _ in range(2):
            payout.approve(by=voter, metadata={"amount": 40}, version=version)
    assert (payout.status, payout.entries.count()) == ("approved", 3)
    with pytest.raises(ApprovalNotPending):
        payout.approve(by=voters[1], metadata={"amount": 41}, version=2)
    with pytest.raises(ApprovalNotPending):
        payout.reject(by=voters[1], version=2)


def test_a_voter_may_change_their_own_values(payout, voters):
    for amount in (40, 50):
        payout.approve(by=voters[0], metadata={"amount": amount})
    assert (payout.status, payout.values["amount"]) == ("pending", 50)
    assert [(one.was, one.text) for one in payout.changes] == [("100", "50")]


def test_the_program_does_not_lend_others_names_to_its_own_values(payout, voters):
    payout.approve(by=voters[0])
    payout.approve(by=SYSTEM, metadata={"amount": 7})
    assert payout.run.wait()["by"] == []


@settings(
    max_examples=12,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from([None, 40, 100])), max_size=6))
def test_what_is_paid_was_approved_by_a_quorum_since_its_last_change(ask, voters, votes):
    approval = ask(form=PayoutForm, initial={"amount": 100}, approvers=FINANCE, quorum=3)
    amount, backers = 100, set()
    for voter, given_amount in votes:
        approval.approve(by=voters[voter], metadata=given_amount and {"amount": given_amount})
        if given_amount not in (None, amount):
            amount, backers = given_amount, set()
        backers.add(voter)
        assert (approval.status == "approved") == (len(backers) == 3)
        assert approval.values["amount"] == amount
        if approval.status == "approved":
            approval.run.wait()
            break


def test_own_fields_are_neither_handed_on_nor_a_change(ask, voters):
    class CheckedForm(PayoutForm):
        checked = forms.BooleanField()

    approval = ask(form=CheckedForm, initial={"amount": 5}, approvers=FINANCE, quorum=2)
    approval.approve(by=voters[0], metadata={"amount": 5, "note": "Mine", "checked": True})
    assert approval.values == {"amount": 5, "receipt": None}
    with pytest.raises(ValidationError) as raised:
        approval.approve(by=voters[1])
    assert list(raised.value.message_dict) == ["checked"]
    approval.approve(by=voters[1], metadata={**approval.values, "checked": True})
    assert (approval.status, approval.version, approval.metadata["note"]) == ("approved", 1, "")


def test_a_misspelt_own_field_is_named(ask):
    class SloppyForm(PayoutForm):
        own_fields = ["notes"]

    with pytest.raises(ValueError, match='mean "note"'):
        ask(form=SloppyForm).approve(metadata={"amount": 1})


def test_the_same_values_count_together_however_they_are_spelt_or_cleaned(ask, voters):
    class CentsForm(forms.Form):
        amount = forms.DecimalField()
        terms = forms.CharField(widget=forms.Textarea)
        tags = forms.MultipleChoiceField(choices=[("a", "A"), ("b", "B")])

        def clean(self):
            return {"cents": int(self.cleaned_data["amount"] * 100)}

    initial = {"amount": "12.5", "terms": "One\nTwo", "tags": ["b", "a"]}
    approval = ask(form=CentsForm, initial=initial, approvers=FINANCE, quorum=3)
    typed = {"amount": " 12.50", "terms": "One\r\nTwo ", "tags": ["a", "b"]}
    for voter, metadata in zip(voters, [typed, initial, None], strict=True):
        approval.approve(by=voter, metadata=metadata, version=1)
    assert approval.metadata == {"cents": 1250}


def test_votes_of_the_first_release_for_other_values_do_not_count(ask, voters):
    approval = ask(form=PayoutForm, initial={"amount": 100}, approvers=FINANCE, quorum=3)
    for voter, amount in zip(voters, (100, 40), strict=False):
        ApprovalEntry.objects.create(
            approval=approval,
            action="approved",
            encoded_user_pk=str(voter.pk),
            encoded_metadata=f'{{"amount": {amount}}}',
            created_at=approval.created_at,
        )
    approval.approve(by=voters[2])
    assert (approval.status, waits_for(voters[0])) == ("pending", [approval])
    approval.approve(by=voters[0])
    assert approval.metadata["amount"] == 40


def test_the_record_keeps_the_labels_that_were_shown(ask):
    class BookingForm(forms.Form):
        centre = forms.ChoiceField(choices=[("c1", "Sales"), ("Other", [("c2", "Marketing")])])
        order = forms.ModelChoiceField(Order.objects.all(), label="For")
        amount = forms.DecimalField()
        urgent = forms.BooleanField(required=False)
        code = forms.CharField(widget=forms.PasswordInput)

    order = Order.objects.create()
    label = str(order)
    approval = ask(form=BookingForm, initial={"centre": "c1", "order": order, "amount": "64.00"})
    approval.approve(
        metadata={"centre": "c2", "order": order.pk, "amount": "40.50", "code": "1234"}
    )
    order.delete()

    proposed, final = ([(f.label, f.was, f.text) for f in e.fields] for e in approval.entries.all())
    assert [text for _, _, text in proposed] == ["Sales", label, "64.00", "No"]
    assert final == [
        ("Centre", "Sales", "Marketing"),
        ("For", None, label),
        ("Amount", "64.00", "40.50"),
        ("Urgent", None, "No"),
        ("Code", None, "•••"),
    ]


def test_a_form_that_raises_neither_fails_the_run_nor_stops_a_rejection(ask):
    class BrokenForm(forms.Form):
        def __init__(self, **_):
            raise KeyError("gone")

    approval = ask(form=BrokenForm)
    with pytest.raises(KeyError):
        approval.approve()
    approval.reject(reason=None)
    assert (approval.status, approval.reason) == ("rejected", "")


def test_a_line_break_in_a_reason_counts_as_one_character(ask):
    approval = ask()
    approval.approve(reason="x\r\n" * 5000)
    assert approval.reason == "x\n" * 5000


def test_a_file_is_kept_once_handed_on_and_deleted_with_the_record(
    payout, voters, media, django_capture_on_commit_callbacks
):
    for _ in range(2):
        upload = ContentFile(b"Taxi", name="../my receipt?.txt")
        payout.approve(by=voters[0], metadata={"amount": 100, "receipt": upload}, version=1)
    payout.approve(by=voters[1], metadata={"amount": Decimal(100)})

    with default_storage.open(payout.run.wait()["metadata"]["receipt"]) as kept:
        assert (kept.read(), media()) == (b"Taxi", ["my_receipt.txt"])
    payout.run.delete()
    with django_capture_on_commit_callbacks(execute=True):
        reloaded(payout).delete()
    assert media() == []


def test_another_file_is_a_change_and_a_refused_one_is_not_kept(payout, voters, media):
    def vote(voter, content, amount=100):
        upload = ContentFile(content, name="receipt.txt")
        payout.approve(by=voter, metadata={"amount": amount, "receipt": upload})

    with pytest.raises(ValidationError):
        vote(voters[0], b"Taxi", amount="much")
    assert media() == []
    vote(voters[0], b"Taxi")
    vote(voters[1], b"Yacht")
    assert (payout.status, len(media())) == ("pending", 2)


def test_files_go_to_the_storage_that_is_named_for_them(ask, settings, media):
    private = {"BACKEND": "django.core.files.storage.InMemoryStorage"}
    settings.STORAGES = {**settings.STORAGES, "django_agents": private}
    approval = ask(form=PayoutForm)
    approval.approve(metadata={"amount": 1, "receipt": ContentFile(b"x", name="???")})
    assert storages["django_agents"].exists(approval.metadata["receipt"])
    assert media() == []


def test_text_in_place_of_a_file_is_refused(payout, voters):
    with pytest.raises(ValidationError, match="Give a Django File"):
        payout.approve(by=voters[0], metadata={"amount": 1, "receipt": "settings.py"})
