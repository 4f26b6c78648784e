import pytest
from django.core.exceptions import PermissionDenied
from django.template import Context, Template
from django.utils import timezone

from django_agents import (
    SYSTEM,
    ApprovalNotPending,
    Approvers,
    InvalidTransition,
    WorkflowRejectedError,
)
from django_agents.models import Approval, ApprovalEntry, Approver
from tests.workflows.scripting import heard, reloaded


def test_the_run_hears_who_approved_when_and_why(ask, hire):
    manager = hire("manager")
    approval = ask(approvers=Approvers(users=manager))
    approval.approve(by=manager, reason="Fair", metadata={1: (2,)})
    assert approval.status == "approved"
    assert approval.run.wait() == {
        "by": [manager.pk],
        "reason": "Fair",
        "metadata": {1: (2,)},
        "decided_at": timezone.now(),
        "outcome": "approved",
    }


def test_a_rejection_raises_in_the_run_and_is_reported_once(ask, desk, agents):
    approval = ask()
    desk.reject_workflow(approval.workflow_id, reason="Too much")
    with pytest.raises(WorkflowRejectedError) as raised:
        agents.drain()
    assert (raised.value.reason, raised.value.workflow_id) == ("Too much", approval.workflow_id)
    assert heard() == ["requested 'Refund'", "error 'WorkflowRejectedError: Too much'"]


def test_a_quorum_counts_different_users(ask, hire):
    clerk, manager = hire("clerk", group="Finance"), hire("manager", group="Finance")
    approval = ask(approvers=Approvers(groups="Finance"), quorum=2)
    for _ in range(2):
        approval.approve(by=clerk, reason="Checked")
    assert (approval.status, approval.entries.filter(action="approved").count()) == ("pending", 1)
    approval.approve(by=manager)
    decision = approval.run.wait()
    assert (decision["by"], decision["reason"]) == ([clerk.pk, manager.pk], "Checked")


def test_one_rejection_outweighs_the_votes_so_far(ask, hire):
    clerk, manager = hire("clerk"), hire("manager")
    approval = ask(approvers=Approvers(users=[clerk, manager.pk]), quorum=2)
    approval.approve(by=clerk)
    approval.reject(by=manager)
    with pytest.raises(ApprovalNotPending, match="already rejected by manager"):
        approval.approve(by=clerk)


@pytest.mark.parametrize("terms", [{"quorum": 2}, {"approvers": Approvers(groups="Finance")}])
def test_the_program_must_own_up_to_overriding_approvers_or_a_quorum(ask, terms):
    approval = ask(**terms)
    for decide in (approval.approve, approval.reject):
        with pytest.raises(PermissionDenied, match="by=SYSTEM"):
            decide()
    approval.approve(by=SYSTEM)
    assert approval.run.wait()["by"] == []


def test_a_repeated_decision_never_passes_the_next_gate(workflow, play, desk, agents):
    @workflow
    def two_gates(self, event, step):
        return [step.wait_for_approval().reason for _ in range(2)]

    run = play(two_gates)
    first = run.pending_approval
    desk.approve_workflow(run.workflow_id, reason="one")
    agents.drain()
    for again in (reloaded(first).approve, lambda: desk.approve_workflow(run.workflow_id)):
        with pytest.raises(ApprovalNotPending, match="already approved by the system"):
            again()
    desk.approve_workflow(run.workflow_id, approval=str(run.pending_approval.id), reason="two")
    assert run.wait() == ["one", "two"]


def test_a_decision_reaches_only_an_approval_of_that_run(ask, desk, workflow):
    approval = ask()
    early = desk.run_workflow(workflow(lambda self, event, step: step.wait_for_approval()))
    with pytest.raises(ApprovalNotPending, match="has not asked"):
        desk.approve_workflow(early.workflow_id)
    with pytest.raises(ValueError, match="has no approval with the id"):
        desk.approve_workflow(early.workflow_id, approval=approval)


def test_no_event_and_no_template_approves(ask, agents):
    approval = ask()
    for type in ("approval", "approved", "wait-for-approval"):
        approval.run.deliver_event(type, {"approved": True})
    Template("{{ it.approve }}{{ it.reject }}{{ it.run.terminate }}").render(
        Context({"it": approval})
    )
    agents.drain()
    assert reloaded(approval).status == "pending"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": 1}, "by must be a user or SYSTEM"),
        ({"reason": 5}, "reason must be text"),
        ({"reason": "x" * 10_001}, "10,000 characters"),
        ({"metadata": object()}, "metadata"),
    ],
)
def test_a_bad_decision_is_refused_and_leaves_no_vote(ask, options, message):
    approval = ask()
    with pytest.raises((TypeError, ValueError), match=message):
        approval.approve(**options)
    assert [entry.action for entry in approval.entries.all()] == ["requested"]


def test_a_paused_run_keeps_its_decision_past_the_deadline(ask, agents):
    approval = ask(timeout="1 hour")
    approval.run.pause()
    approval.approve(reason="In time")
    agents.advance("1 day")
    assert reloaded(approval.run).status == "paused"
    approval.run.resume()
    assert approval.run.wait()["reason"] == "In time"


def test_terminating_the_run_takes_its_approval_out_of_the_inbox(ask, hire):
    manager = hire("manager", may="decide_approval")
    approval = ask()
    assert Approval.objects.pending().for_user(manager).get() == approval
    approval.run.terminate()
    assert not Approval.objects.pending().for_user(manager).exists()
    with pytest.raises(ApprovalNotPending, match="The run was terminated"):
        approval.approve(by=manager)


@pytest.mark.parametrize("control", ["retry", "restart"])
def test_going_again_asks_anew_and_keeps_the_old_record(ask, desk, agents, control):
    rejected = ask()
    rejected.reject()
    agents.drain(raise_errors=False)
    getattr(rejected.run, control)()
    agents.drain()
    with pytest.raises(ApprovalNotPending):  # A stale tab must not pass the new request.
        desk.approve_workflow(rejected.workflow_id)
    desk.approve_workflow(rejected.workflow_id, approval=rejected.run.pending_approval)
    assert rejected.run.wait()["by"] == []
    assert [one.status for one in Approval.objects.order_by("id")] == ["rejected", "approved"]


def test_the_record_outlives_the_run_and_the_account(ask, hire):
    manager = hire("manager", is_superuser=True)
    pk, approval = manager.pk, ask()
    approval.approve(by=manager, reason="Fair")
    approval.run.wait()
    approval.run.delete()
    manager.delete()
    kept = reloaded(approval)
    entry = kept.entries.last()
    assert (kept.run, entry.user_pk, entry.user_name, entry.reason) == (None, pk, "manager", "Fair")


def test_an_approval_is_deleted_only_after_its_run_and_takes_its_record_along(ask):
    pending, settled = ask(), ask()
    settled.approve()
    settled.run.wait()
    with pytest.raises(InvalidTransition, match="needed by its run"):
        pending.delete()
    assert Approval.objects.all().delete()[0] == 0
    settled.run.delete()
    assert [settled.delete()[0], settled.delete()[0]] == [1, 0]
    for model in (ApprovalEntry, Approver):
        assert set(model.objects.values_list("approval_id", flat=True)) == {pending.pk}
    pending.approve()
    assert pending.run.wait()["by"] == []
