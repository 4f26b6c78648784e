"""The request, and what time and events do to it."""

from datetime import timedelta

import pytest
from django.core.exceptions import PermissionDenied
from django.utils import timezone

from django_agents import (
    ApprovalCancelled,
    ApprovalNotPending,
    Approvers,
    Escalation,
    WorkflowRejectedError,
    WorkflowTimeoutError,
)
from django_agents.models import Alarm, Approval
from tests.testapp.models import Order
from tests.workflows.scripting import heard, reloaded


def test_a_request_is_made_once_and_found_by_its_subject(ask, desk, agents):
    order, other = Order.objects.create(), Order.objects.create()
    approval = ask(subject=order, details={"lines": (1, 2)})
    approval.run.deliver_event("noise")
    agents.drain()
    assert Approval.objects.for_object(order).get() == approval
    assert not Approval.objects.for_object(other).exists()
    assert (approval.subject, approval.details) == (order, {"lines": (1, 2)})
    assert heard() == ["requested 'Refund'"]
    assert not Alarm.objects.exists()
    order.delete()
    approval.approve()
    assert approval.subject is None
    told = [f["status"] for f in agents.frames(desk) if f["type"] == "approval_status"]
    assert told == ["pending", "approved"]


def test_reminders_escalations_and_the_expiry_come_on_time(ask, hire, agents):
    start, manager = timezone.now(), hire("manager", group="Managers")
    approval = ask(
        approvers=Approvers(users=[hire("clerk")]),
        quorum=2,
        timeout="3 days",
        escalate=[
            Escalation("2 days", Approvers(groups=["Managers"])),
            Escalation("1 day"),
            Escalation("4 days"),
        ],
    )
    agents.advance("47 hours")
    with pytest.raises(PermissionDenied):
        approval.approve(by=manager)
    agents.advance("1 hour")
    approval.approve(by=manager)
    with pytest.raises(WorkflowTimeoutError, match='the approval "Refund"'):
        agents.advance("1 week")
    assert [(e.action, (e.created_at - start) / timedelta(1)) for e in approval.entries.all()] == [
        ("requested", 0),
        ("reminded", 1),
        ("escalated", 2),
        ("approved", 2),
        ("expired", 3),
    ]
    assert heard().count("escalated 'Refund'") == 2


def test_a_late_decision_is_refused_even_before_a_worker_has_noticed(ask, agents):
    approval = ask(timeout="1 hour")
    agents.travel_to(timezone.now() + timedelta(hours=1))
    assert not Approval.objects.pending().exists()
    with pytest.raises(ApprovalNotPending, match="has expired"):
        approval.approve()


@pytest.fixture
def careful(workflow):
    @workflow
    def careful(self, event, step):
        try:
            step.wait_for_approval(timeout="1 hour", cancel_on=["withdrawn", "closed"])
            outcome = "approved"
        except (WorkflowRejectedError, WorkflowTimeoutError, ApprovalCancelled) as error:
            outcome = type(error).__name__
        step.sleep("rest", 1)
        return outcome

    return careful


@pytest.mark.parametrize(
    ("act", "status", "outcome"),
    [
        (lambda run: run.pending_approval.reject(), "rejected", "WorkflowRejectedError"),
        (lambda run: run.deliver_event("other"), "expired", "WorkflowTimeoutError"),
        (lambda run: run.deliver_event("closed"), "cancelled", "ApprovalCancelled"),
    ],
)
def test_each_refusal_can_be_caught_and_is_replayed(careful, play, agents, act, status, outcome):
    run = play(careful)
    act(run)
    agents.advance("2 hours")
    assert (run.wait(), run.approvals.get().status) == (outcome, status)


def test_no_decision_overtakes_an_event_that_withdrew_the_request(careful, play):
    run = play(careful)
    approval = run.pending_approval
    run.pause()
    run.deliver_event("withdrawn")
    with pytest.raises(ApprovalNotPending, match='The event "withdrawn" withdrew it'):
        approval.approve()
    assert reloaded(run).unread_events == 0


def test_an_event_does_not_overtake_a_decision(careful, play, agents):
    run = play(careful)
    run.pending_approval.approve()
    run.deliver_event("withdrawn")
    agents.advance(1)
    assert run.wait() == "approved"


def test_a_request_that_was_withdrawn_in_advance_bothers_nobody(careful, desk, agents):
    run = desk.run_workflow(careful)
    run.deliver_event("withdrawn")
    agents.advance(1)
    assert heard() == ["complete 'ApprovalCancelled'"]


def test_a_request_stands_as_it_was_asked_across_a_deploy(ask, agents):
    old = ask(title="Old", timeout="2 days")
    ask(title="New", timeout="1 hour", quorum=3).run.terminate()
    old.run.deliver_event("noise")
    agents.advance("1 day")
    old.approve(reason="Still fine")
    assert (old.title, old.run.wait()["reason"]) == ("Old", "Still fine")


def test_a_wait_that_a_deploy_removed_leaves_no_pending_approval(ask, workflow):
    approval = ask()

    @workflow
    def asking(self, event, step):
        return "no longer needed"

    approval.run.deliver_event("wake")
    assert approval.run.wait() == "no longer needed"
    assert reloaded(approval).status == "cancelled"


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"approvers": ["Finance"]}, "approvers must be Approvers"),
        ({"quorum": 0}, "quorum must be from 1"),
        ({"subject": Order()}, "subject must be a saved model instance"),
        ({"initial": {"amount": 1}}, "needs form="),
        ({"escalate": ["1 day"]}, "escalate must be a list"),
        ({"timeout": "1 month"}, "month"),
    ],
)
def test_bad_terms_end_the_run_with_their_cause_and_ask_nobody(workflow, play, terms, message):
    run = play(workflow(lambda self, event, step: step.wait_for_approval(**terms)))
    assert message in run.error
    assert not Approval.objects.exists()
