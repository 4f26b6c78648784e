from datetime import date, timedelta
from decimal import Decimal

import pytest
from django.contrib.admin.models import LogEntry
from django.utils import timezone

from django_agents import Approvers, Escalation, Workflow
from django_agents.models import Approval
from tests.admin.pages import ask, confirm, fresh, listed, select, told, url, words
from tests.admin.work import AdminRefund

INBOX = "/admin/django_agents/approval/"


@pytest.fixture
def mine(agents, manager):
    return lambda *title, **request: ask(agents, *title, **{"users": [manager.pk]} | request)


def result_of(agents, approval):
    agents.drain()
    return fresh(approval.run).result


def test_the_inbox_has_what_i_may_decide_most_urgent_first(agents, manager, mine):
    whenever, later, soon = mine(), mine(timeout="3 days"), mine(timeout="90 minutes")
    mine().approve(by=manager)
    ask(agents, "Someone else's")
    response = manager.client.get(INBOX)
    assert listed(response) == [soon.pk, later.pk, whenever.pk]
    for time_left in ("1 hour 30 minutes left", "3 days left", "No deadline"):
        assert time_left in words(response)


def test_what_has_run_out_of_time_leaves_the_inbox_without_a_worker(agents, manager, mine):
    approval = mine(timeout="1 hour")
    agents.travel_to(timezone.now() + timedelta(hours=2))
    assert "Nothing is waiting for your decision" in words(manager.client.get(INBOX))
    assert "has expired" in words(manager.client.get(url(approval)))


def test_the_inbox_tells_operators_alone_that_no_worker_runs(operator, manager, mine):
    mine()
    assert "No worker is running" in words(operator.get(INBOX))
    assert "No worker is running" not in words(manager.client.get(INBOX))


def test_a_terminated_runs_approval_leaves_the_inbox(manager, mine):
    mine().run.terminate()
    assert listed(manager.client.get(INBOX)) == []


def test_an_approver_finds_only_their_own_in_the_record(agents, manager, mine):
    own = mine("Refund one")
    own.approve(by=manager)
    ask(agents, "Refund two")
    assert listed(manager.client.get(INBOX, {"status": "all", "q": "REFUND"})) == [own.pk]


def test_details_are_laid_out_without_json(manager, mine):
    details = {
        "customer_since": date(2020, 5, 1),
        "is_vip": True,
        "lines": [{"item": "Lamp", "price": Decimal("9.90")}, {"item": "Bulb", "price": None}],
    }
    page = words(manager.client.get(url(mine(details=details))))
    assert "Customer since May 1, 2020 Is vip Yes Lines Item Price Lamp 9.90 Bulb —" in page


def test_approving_records_who_and_why_also_in_the_admins_log(agents, manager, mine):
    approval = mine()
    for _ in range(2):
        response = manager.client.post(url(approval), {"_approve": "", "decision-reason": "Fair"})
        assert response.url == url(approval)
    assert result_of(agents, approval) == {"metadata": None, "reason": "Fair"}
    assert LogEntry.objects.get().user == manager


def test_the_form_is_validated_and_keeps_what_was_typed(agents, manager, mine):
    approval = mine(initial={"amount": Decimal("12.50")})
    assert 'value="12.50"' in manager.client.get(url(approval)).text
    data = {"_approve": "", "amount": "500", "reason": "Sorry", "decision-reason": "Loyal"}
    refused = words(manager.client.post(url(approval), data))
    assert "less than or equal to 100" in refused
    assert "Loyal" in refused
    manager.client.post(url(approval), data | {"amount": "10.00"})
    metadata = {"amount": Decimal("10.00"), "reason": "Sorry"}
    assert result_of(agents, approval) == {"metadata": metadata, "reason": "Loyal"}


def test_a_request_whose_form_left_the_code_can_only_be_rejected(manager, mine, monkeypatch):
    approval = mine(initial={"amount": 1})
    monkeypatch.setattr(AdminRefund, "forms", [])
    assert "no longer lists AmountForm" in words(
        manager.client.post(url(approval), {"_approve": ""})
    )
    manager.client.post(url(approval), {"_reject": ""})
    assert fresh(approval).status == "rejected"


@pytest.mark.parametrize("data", [{"x": ""}, {"_approve": "", "_reject": ""}])
def test_a_post_that_is_not_one_decision_decides_nothing(manager, mine, data):
    approval = mine()
    assert manager.client.post(url(approval), data).status_code == 200
    assert fresh(approval).status == "pending"


def test_whoever_comes_too_late_is_told_who_decided(staff, manager, mine):
    clerk = staff("clerk")
    approval = mine(users=[manager.pk, clerk.pk])
    approval.approve(by=clerk)
    page = words(manager.client.post(url(approval), {"_reject": ""}, follow=True))
    assert "What you sent was not recorded. Approved by clerk." in page


def test_a_vote_counts_once_and_leaves_only_the_voters_inbox(staff, manager, mine):
    clerk = staff("clerk")
    approval = mine(users=[manager.pk, clerk.pk], quorum=2)
    manager.client.post(url(approval), {"_approve": ""})
    again = manager.client.post(url(approval), {"_approve": ""}, follow=True)
    assert "Your approval is recorded. 1 more is needed." in words(again)
    assert listed(manager.client.get(INBOX)) == []
    assert "1 of 2 approvals" in words(clerk.client.get(INBOX))
    assert LogEntry.objects.count() == 1


@pytest.mark.parametrize(("control", "status"), [("approve", "approved"), ("reject", "rejected")])
def test_a_selection_is_confirmed_and_each_refusal_is_reported(manager, mine, control, status):
    open_one, stale = mine("Open"), mine("Stale")
    stale.run.terminate()
    asking = select(manager.client, control, [open_one, stale])
    assert "Open Pending Stale Cancelled" in words(asking)
    assert fresh(open_one).status == "pending"
    done = confirm(manager.client, asking, **{"decision-reason": "In bulk"})
    assert told(done) == [
        "Stale: This request was cancelled. The run was terminated.",
        f"{status.capitalize()}: 1 of 2.",
    ]
    assert (fresh(open_one).status, fresh(open_one).reason) == (status, "In bulk")


def test_a_selection_says_which_still_need_more_votes(staff, manager, mine):
    approval = mine("Large", users=[manager.pk, staff("clerk").pk], quorum=2)
    done = confirm(manager.client, select(manager.client, "approve", [approval]))
    assert told(done) == ["Approved: 1 of 1.", "Still waiting for other approvers: 1."]


def test_a_selection_uses_each_forms_proposed_values_or_says_why_not(manager, mine):
    fine, too_much = mine(initial={"amount": 5}), mine("Big", initial={"amount": 500})
    done = confirm(manager.client, select(manager.client, "approve", [fine, too_much]))
    assert told(done)[0] == "Big: Amount: Ensure this value is less than or equal to 100."
    assert fresh(fine).metadata["amount"] == 5


def test_selecting_all_never_approves_what_came_after_the_confirmation(manager, mine):
    seen = [mine(), mine()]
    asking = select(manager.client, "approve", seen[:1], select_across=1)
    unseen = mine()
    confirm(manager.client, asking)
    assert list(Approval.objects.pending()) == [unseen]


def test_a_forged_selection_neither_decides_nor_names_anothers_approval(agents, manager, mine):
    mine()
    secret = ask(agents, "Secret")
    assert "Secret" not in words(select(manager.client, "approve", [secret]))
    done = manager.client.post(url(Approval, "approve_selection"), {"ids": f"{secret.pk} x"})
    assert "Secret" not in " ".join(told(done))
    assert fresh(secret).status == "pending"


@pytest.mark.parametrize(
    ("permission", "shown"),
    [
        ("django_agents.decide_approval", "“Can decide approvals that name no approvers”"),
        ("auth.add_user", "“Can add user”"),
        ("shop.undeclared", "shop.undeclared"),
    ],
)
def test_a_permission_is_shown_by_its_name(agents, operator, permission, shown):
    class ByPermission(Workflow):
        def run(self, event, step):
            holders = Approvers(permission=event.payload)
            escalate = [Escalation("1 day", holders)]
            step.wait_for_approval(approvers=holders, escalate=escalate)

    run = ByPermission.start(permission)
    agents.advance("1 day")
    page = words(operator.get(url(run.approvals.get())))
    assert f"Approvers anyone with the permission {shown}" in page
    assert f"to anyone with the permission {shown}" in page
