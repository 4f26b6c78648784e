"""Extra outcomes, delegation, comments and requesters."""

import pytest
from django.core.exceptions import PermissionDenied
from django.utils import translation
from django.utils.translation import gettext_lazy

from django_agents import SYSTEM, ApprovalNotPending, Approvers, Escalation
from django_agents.models import Approval
from django_agents.workflows import warm
from tests.workflows.scripting import heard, reloaded

FINANCE = Approvers(groups="Finance")
CHANGES = {"changes": "Request changes"}


@pytest.fixture
def clerk(hire):
    return hire("clerk", group="Finance")


@pytest.fixture
def deputy(hire):
    return hire("deputy")


def actions(approval):
    return [entry.action for entry in approval.entries.all()]


def test_an_extra_outcome_settles_at_once_and_is_never_called_approved(ask, clerk):
    approval = ask(approvers=FINANCE, quorum=2, outcomes=CHANGES)
    for spelling in ("changes", " Changes"):
        approval.decide(spelling, by=clerk, reason="Clause 4")
    decision = approval.run.wait()
    assert (decision["outcome"], decision["reason"]) == ("changes", "Clause 4")
    assert (decision["by"], decision["metadata"]) == ([clerk.pk], None)
    assert (approval.status, actions(approval)) == ("decided", ["requested", "decided"])
    with pytest.raises(ApprovalNotPending, match="decided by clerk: Request changes"):
        approval.approve(by=clerk)


@pytest.mark.parametrize("outcome", ["approved", "later"])
def test_an_outcome_that_is_not_offered_is_refused(ask, outcome):
    with pytest.raises(ValueError, match='it offers "changes"'):
        ask(outcomes=CHANGES).decide(outcome)


@pytest.mark.parametrize(
    ("outcomes", "complaint"),
    [
        (["changes"], "must be a dict"),
        ({"Approved": "Yes"}, "exists already"),
        ({"a": "A", "A": "B"}, "exists already"),
        ({"a": ""}, "is empty"),
        ({"a\n": "A"}, "plain words"),
        ({str(n): "A" for n in range(11)}, "limit of 10"),
    ],
)
def test_bad_outcomes_are_named(workflow, play, outcomes, complaint):
    run = play(workflow(lambda self, event, step: step.wait_for_approval(outcomes=outcomes)))
    assert complaint in run.error


def test_code_that_has_lost_an_outcome_does_not_take_it_for_a_yes(workflow, play, agents):
    terms = {"outcomes": CHANGES}
    run = play(workflow(lambda self, event, step: step.wait_for_approval(**terms).outcome))
    run.pending_approval.decide("changes")
    terms.clear()
    agents.drain(raise_errors=False)
    assert "no longer lists" in reloaded(run).error
    terms["outcomes"] = CHANGES
    run.retry()
    assert run.wait() == "changes"


def test_a_request_is_on_hold_while_its_run_is_errored(workflow, play, agents, clerk):
    deploy = {"is_broken": False}

    @workflow
    def asking(self, event, step):
        if deploy["is_broken"]:
            step.sleep("wait-for-approval", 1)
        return step.wait_for_approval(approvers=FINANCE, escalate=[Escalation("1 hour")]).reason

    run = play(asking)
    approval = run.pending_approval
    deploy["is_broken"] = True
    warm.clear()
    agents.advance("1 hour", raise_errors=False)
    assert (reloaded(run).status, run.pending_approval) == ("errored", None)
    assert not Approval.objects.pending().exists()
    with pytest.raises(ApprovalNotPending, match="on hold"):
        approval.approve(by=clerk)

    deploy["is_broken"] = False
    run.retry()
    approval.approve(by=clerk, reason="Now")
    assert run.wait() == "Now"


def test_a_delegate_votes_in_the_givers_place(ask, clerk, deputy, agents):
    approval = ask(approvers=FINANCE)
    for _ in range(2):
        approval.delegate(by=clerk, to=deputy.pk, reason="Away")
    assert [Approval.objects.for_user(one).exists() for one in (clerk, deputy)] == [False, True]
    with pytest.raises(PermissionDenied):
        approval.approve(by=clerk)
    approval.approve(by=deputy)
    assert approval.run.wait()["by"] == [deputy.pk]
    entry = approval.entries.get(action="delegated")
    assert (entry.user_name, entry.to, entry.reason) == ("clerk", ["deputy"], "Away")
    assert "updated 'delegated by clerk'" in heard()


def test_one_vote_stays_one_however_it_is_handed_round(ask, clerk, deputy, hire):
    clerk.is_superuser = True
    third = hire("third")
    approval = ask(approvers=FINANCE, quorum=2)
    approval.delegate(by=clerk, to=deputy)
    with pytest.raises(PermissionDenied):
        approval.delegate(by=clerk, to=third)
    approval.delegate(by=deputy, to=third)
    approval.delegate(by=third, to=clerk)
    approval.approve(by=clerk)
    for other in (deputy, third):
        with pytest.raises(PermissionDenied):
            approval.approve(by=other)
    with pytest.raises(ValueError, match="clerk has already voted"):
        approval.delegate(by=clerk, to=deputy)
    assert approval.status == "pending"


@pytest.mark.parametrize(
    ("to", "complaint"),
    [
        ("excluded", "is excluded"),
        ("requester", "is excluded"),
        ("later excluded", "is excluded"),
        ("inactive", "not active"),
        ("voter", "nobody counts twice"),
        ("colleague", "Too few would be left"),
        ("clerk", "already"),
    ],
)
def test_a_delegation_gets_round_no_rule(ask, clerk, hire, to, complaint):
    people = {role: hire(role) for role in ("excluded", "requester", "later excluded")}
    people |= {role: hire(role, group="Finance") for role in ("voter", "colleague")}
    people |= {"inactive": hire("inactive", is_active=False), "clerk": clerk}
    approval = ask(
        approvers=Approvers(groups="Finance", exclude=people["excluded"]),
        requested_by=people["requester"],
        escalate=[Escalation(1, Approvers(exclude=people["later excluded"]))],
        quorum=3,
    )
    approval.approve(by=people["voter"])
    with pytest.raises(ValueError, match=complaint):
        approval.delegate(by=clerk, to=people[to])
    assert "delegated" not in actions(approval)


def test_a_requester_comments_and_never_decides(ask, clerk, deputy):
    clerk.is_superuser = True
    approval = ask(approvers=FINANCE, requested_by=clerk)
    assert approval.entries.get().user_name == "clerk"
    with pytest.raises(PermissionDenied):
        approval.approve(by=clerk)
    with pytest.raises(PermissionDenied):
        approval.comment(by=deputy, text="Hello")
    with pytest.raises(ValueError, match="empty"):
        approval.comment(by=clerk, text=" \r\n")
    for _ in range(2):
        approval.comment(by=clerk, text="Any news?")
    approval.approve(by=SYSTEM)
    approval.comment(by=SYSTEM, text="Paid")
    thread = approval.entries.filter(action="commented")
    assert [(one.user_name, one.reason) for one in thread] == [("clerk", "Any news?"), ("", "Paid")]


def test_an_escalation_says_whom_it_added(ask, deputy, agents):
    to = Approvers(users=deputy, groups="Managers", permission="auth.add_user")
    approval = ask(escalate=[Escalation("1 day", to)])
    agents.advance("1 day")
    assert approval.entries.last().to == [
        "deputy",
        "the group Managers",
        "anyone with the permission auth.add_user",
    ]


def test_a_lazy_label_is_in_each_readers_language(ask, settings):
    settings.LANGUAGE_CODE = "de"
    approval = ask(outcomes={"no": gettext_lazy("No")})
    with translation.override("fr"):
        assert approval.outcomes == {"no": "Non"}
