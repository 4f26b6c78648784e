"""Rivals, forced to overlap: the second arrives while the first has yet to commit."""

import threading

import pytest
from django import forms
from django.core.exceptions import PermissionDenied
from django.db import connection, transaction

from django_agents import ApprovalChanged, ApprovalNotPending, Approvers
from django_agents.models import RunEvent, WorkflowRun
from tests.support import race
from tests.support.waiting import PATIENCE
from tests.workflows.scripting import reloaded

pytestmark = pytest.mark.django_db(transaction=True)


def overlap(first, second):
    """Returns what `second` returned or raised."""
    has_written, is_blocked = threading.Event(), threading.Event()

    def hold():
        with transaction.atomic():
            first()
            has_written.set()
            assert is_blocked.wait(PATIENCE)

    def notice(execute, sql, *rest):
        if any(word in sql for word in ("BEGIN", "FOR UPDATE", "INSERT")):
            is_blocked.set()
        return execute(sql, *rest)

    def arrive():
        assert has_written.wait(PATIENCE)
        with connection.execute_wrapper(notice):
            return second()

    held, outcome = race(hold, arrive, return_exceptions=True)
    assert held is None
    return outcome


@pytest.fixture
def pair(hire):
    return hire("clerk", group="Finance"), hire("manager", group="Finance")


@pytest.mark.parametrize(
    ("first", "second", "status"),
    [("approve", "reject", "approved"), ("reject", "approve", "rejected")],
)
def test_of_two_decisions_one_wins_and_the_other_is_told_who(ask, pair, first, second, status):
    approval = ask(approvers=Approvers(groups="Finance"))
    other_tab = reloaded(approval)
    refusal = overlap(
        lambda: getattr(approval, first)(by=pair[0]), lambda: getattr(other_tab, second)(by=pair[1])
    )
    assert isinstance(refusal, ApprovalNotPending)
    assert f"already {status} by clerk" in str(refusal)
    assert [entry.action for entry in approval.entries.all()] == ["requested", status]


@pytest.mark.parametrize(("second", "votes", "status"), [(0, 1, "pending"), (1, 2, "approved")])
def test_two_posts_at_once_make_a_quorum_only_from_two_users(ask, pair, second, votes, status):
    approval = ask(approvers=Approvers(groups="Finance"), quorum=2)
    other_tab = reloaded(approval)
    outcome = overlap(
        lambda: approval.approve(by=pair[0]), lambda: other_tab.approve(by=pair[second])
    )
    assert (outcome, reloaded(approval).status) == (None, status)
    assert approval.entries.filter(action="approved").count() == votes


@pytest.mark.parametrize("end", [WorkflowRun.terminate, lambda run: run.deliver_event("withdrawn")])
def test_a_decision_does_not_slip_past_a_cancellation(ask, end):
    approval = ask(cancel_on="withdrawn")
    assert isinstance(overlap(lambda: end(approval.run), approval.approve), ApprovalNotPending)
    assert reloaded(approval).status == "cancelled"


def test_one_event_key_sent_twice_at_once_is_stored_once(ask):
    run = ask().run

    def send():
        return run.deliver_event("paid", key="payment-1")

    assert (overlap(send, send), RunEvent.objects.count()) == (False, 1)


def test_one_workflow_id_started_twice_at_once_is_one_run(workflow):
    cls = workflow(lambda *_: None)

    def start():
        return cls.start(workflow_id="order-1")

    assert overlap(start, start) == WorkflowRun.objects.get()


class AmountForm(forms.Form):
    amount = forms.IntegerField()


def test_a_vote_that_overlaps_a_change_is_not_counted_for_it(ask, pair):
    terms = {"form": AmountForm, "initial": {"amount": 100}, "quorum": 2}
    approval = ask(approvers=Approvers(groups="Finance"), **terms)
    other_tab = reloaded(approval)
    refusal = overlap(
        lambda: approval.approve(by=pair[0], metadata={"amount": 9000}, version=1),
        lambda: other_tab.approve(by=pair[1], version=1),
    )
    assert (type(refusal), reloaded(approval).status) == (ApprovalChanged, "pending")


def test_a_vote_cannot_be_cast_and_handed_over_at_once(ask, pair, hire):
    approval, deputy = ask(approvers=Approvers(groups="Finance"), quorum=2), hire("deputy")
    other_tab = reloaded(approval)
    refusal = overlap(
        lambda: approval.delegate(by=pair[0], to=deputy), lambda: other_tab.approve(by=pair[0])
    )
    assert isinstance(refusal, PermissionDenied)
