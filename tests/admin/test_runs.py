import pytest
from django.contrib.admin.models import LogEntry

from django_agents.admin import rerun_controls
from django_agents.models import Approval, RunEvent, StepRecord, WorkflowRun
from tests.admin.pages import buttons, confirm, fresh, listed, select, settled, told, url, words
from tests.admin.work import (
    AdminBatch,
    AdminCommittee,
    AdminEcho,
    AdminFlaky,
    AdminLabel,
    AdminParent,
    AdminShipping,
    AdminSignOff,
    AdminSingleFile,
    note,
)
from tests.testapp.models import Note


@pytest.fixture
def waiting(agents):
    return settled(agents, AdminShipping.start())


def test_the_timeline_draws_each_step_to_scale(agents, operator, waiting):
    agents.advance("3 hours")
    waiting.deliver_event("paid", {"amount": 12})
    agents.drain()
    response = operator.get(url(waiting))
    bars = [(r["name"], r["x"], r["width"], r["took"]) for r in response.context["timeline"].rows]
    assert bars == [
        ("reserve", "0.00%", "0.80%", "0 ms"),
        ("payment", "0.00%", "100.00%", "3 hours"),
        ("pack", "99.20%", "0.80%", "0 ms"),
    ]
    assert 'Result { "amount": 12 }' in words(response)


def test_a_step_shows_its_attempts_its_traceback_and_its_next_try(agents, operator):
    run = AdminFlaky.start()
    agents.advance(settled(agents, run).wakes_at - run.created_at)
    page = words(operator.get(url(run)))
    for expected in ("do · Retrying · 2 attempts", "Next attempt:", "ZeroDivisionError", "1 / 0"):
        assert expected in page


def test_a_long_timeline_is_paged_and_opens_at_its_end(agents, operator):
    run = settled(agents, AdminBatch.start(130))
    assert "101\u2013131 of 131" in words(operator.get(url(run)))
    assert "square [0]" in words(operator.get(url(run), {"steps": "1"}))
    assert "square [0]" in words(operator.get(url(run), {"steps": "nonsense"}))


def test_a_parent_and_its_child_link_to_each_other(agents, operator):
    parent = settled(agents, AdminParent.start())
    child = parent.children.get()
    assert url(child) in operator.get(url(parent)).text
    assert url(parent) in operator.get(url(child)).text


def test_a_run_lists_the_pending_approvals_of_its_children_too(agents, operator, staff):
    run, _another = AdminCommittee.start(11), AdminCommittee.start(0)
    agents.drain()
    response = operator.get(url(run))
    assert "Pending approvals (12)" in words(response)
    assert "Member 0 Asked by AdminRefund" in words(response)
    everything = operator.get(response.context["related"][1].more_url)
    assert sorted(listed(everything)) == [approval.pk for approval in run.pending_approvals]
    assert listed(operator.get(url(Approval), {"status": "pending", "run": "0"})) == []
    run.pending_approval.reject()
    assert "Earlier approvals Rejected Chair" in words(operator.get(url(run)))
    viewer = staff("viewer", "view_workflowrun").client
    assert "Pending approvals" not in words(viewer.get(url(run)))


def test_the_event_form_proposes_only_types_that_are_still_awaited(agents, operator):
    def proposed():
        return operator.get(url(run, "send_event")).context["form"]["type"].value()

    run = settled(agents, AdminSignOff.start())
    assert proposed() == "paid"
    agents.advance("3 days")
    assert proposed() == ""
    run.pending_approval.approve()
    agents.drain()
    assert proposed() == "collected"


def test_the_event_form_names_the_types_when_several_are_awaited(agents, operator):
    run = settled(agents, AdminShipping.start())
    run.steps.filter(name="payment").update(encoded_facts='{"types": ["paid", "void"]}')
    assert "Awaited now: “paid”, “void”" in words(operator.get(url(run, "send_event")))


def test_a_run_kept_out_names_the_run_that_holds_the_slot(agents, operator):
    holder, kept_out = AdminSingleFile.start(), AdminSingleFile.start()
    agents.drain()
    WorkflowRun.objects.filter(pk=holder.pk).update(workflow="AdminRemoved")
    page = words(operator.get(url(kept_out)))
    assert f"Holding the slots Waiting AdminRemoved {holder.workflow_id}" in page
    assert "Not in this code" in words(operator.get(url(holder)))
    operator.post(url(holder, "terminate"))
    assert fresh(holder).status == "terminated"


def test_an_event_that_no_step_took_is_shown(agents, operator, waiting):
    waiting.deliver_event("payed")
    assert "Unread events (1) payed" in words(operator.get(url(settled(agents, waiting))))


def test_only_the_controls_that_apply_are_offered(operator, waiting):
    assert buttons(operator.get(url(waiting))) == ["pause", "send_event", "fork", "terminate"]
    waiting.pause()
    assert buttons(operator.get(url(waiting))) == ["resume", "send_event", "fork", "terminate"]
    waiting.terminate(undo=True)
    assert "restart" not in buttons(operator.get(url(waiting)))


def test_a_stale_button_says_why_and_leaves_no_history(operator, waiting):
    waiting.terminate()
    assert "is terminated" in told(operator.post(url(waiting, "pause")))[0]
    assert not LogEntry.objects.exists()


def test_controls_are_written_to_the_history(agents, operator, waiting):
    operator.post(url(waiting, "pause"))
    operator.post(url(waiting, "terminate"), {"undo": "on"})
    history = words(operator.get(url(waiting, "history")))
    assert "operator Paused" in history
    assert "operator Terminated: with undo" in history
    agents.drain()
    assert Note.objects.about("released").exists()


def test_a_restart_from_a_step_keeps_the_earlier_ones(agents, operator):
    run = settled(agents, AdminLabel.start())
    note("mended")
    assert '"1" selected' in operator.get(url(run, "restart"), {"step": 1}).text
    assert "valid choice" in words(operator.post(url(run, "restart"), {"step": 9}))
    operator.post(url(run, "restart"), {"step": 1})
    assert settled(agents, run).result == "printed"
    assert Note.objects.about("weighed").count() == 1
    confirm(operator, select(operator, "restart", [run]))
    agents.drain()
    assert Note.objects.about("weighed").count() == 2


def test_a_restart_from_a_step_past_the_list_of_choices_keeps_the_earlier_ones(
    agents, operator, monkeypatch
):
    monkeypatch.setattr(rerun_controls, "MOST_STEP_CHOICES", 1)
    run = settled(agents, AdminLabel.start())
    link = f"{url(run, 'restart')}?step=1"
    assert '"1" selected' in operator.get(link).text
    note("mended")
    operator.post(link, {"step": 1})
    assert settled(agents, run).result == "printed"
    assert Note.objects.about("weighed").count() == 1


@pytest.mark.parametrize("payload", ["paid in full", "{'a': 1}", "[" * 5000, "9" * 5000], ids=len)
def test_an_event_that_is_not_json_is_refused_with_the_cause(operator, waiting, payload):
    response = operator.post(url(waiting, "send_event"), {"type": "paid", "payload": payload})
    assert "This is not JSON" in words(response)
    assert not RunEvent.objects.exists()


def test_an_event_with_a_used_key_is_not_reported_as_sent(operator, waiting):
    event = {"type": "other", "key": "once"}
    assert operator.post(url(waiting, "send_event"), event).status_code == 302
    assert "Nothing was sent" in words(operator.post(url(waiting, "send_event"), event))


def test_deleting_a_selection_keeps_to_the_rules(agents, operator, waiting):
    done, parent = AdminEcho.start(), settled(agents, AdminParent.start())
    child = parent.children.get()
    child.terminate()
    [summary] = told(confirm(operator, select(operator, "delete", [waiting, child, done])))
    for part in ("Deleted: 1 of 3.", "is waiting", "still needed by its parent"):
        assert part in summary
    assert "delete" not in buttons(operator.get(url(child)))
    assert set(WorkflowRun.objects.all()) == {waiting, parent, child}
    assert not StepRecord.objects.filter(run_id=done.pk).exists()


@pytest.mark.parametrize("id", ["0", "x", "9" * 30, "%00"])
def test_a_run_that_does_not_exist_leads_back_to_the_list(operator, id):
    for view in ("change", "pause"):
        response = operator.post(f"{url(WorkflowRun)}{id}/{view}/")
        assert response.url == url(WorkflowRun)
