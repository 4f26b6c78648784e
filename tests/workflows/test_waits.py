"""Sleeps, events and children."""

from contextlib import suppress
from datetime import timedelta

import pytest
from django.utils import timezone

from django_agents import ApprovalCancelled, LimitExceeded, StepError, WorkflowTimeoutError
from django_agents.models import Alarm, WorkflowRun
from django_agents.workflows.api import controls
from tests.workflows.scripting import fail, note, notes, reloaded, undo


@pytest.mark.parametrize("how", ["sleep", "sleep_until", "what is left"])
def test_a_sleep_ends_on_time_however_often_the_run_is_woken(workflow, play, agents, how):
    end = timezone.now() + timedelta(days=2)

    @workflow
    def sleeping(self, event, step):
        if how == "sleep_until":
            step.sleep_until("rest", end)
        else:
            step.sleep("rest", "2 days" if how == "sleep" else end - timezone.now())
        woke_at = step.do("look", timezone.now)
        step.sleep("snooze", 60)
        return woke_at

    run = play(sleeping)
    assert (run.status, run.wakes_at) == ("waiting", end)
    agents.advance("1 day")
    run.deliver_event("noise")
    agents.advance("2 days")
    assert run.wait() == end
    assert not Alarm.objects.exists()


def test_a_time_in_the_past_is_no_wait(workflow, play):
    past = timezone.now() - timedelta(days=1)
    assert (
        play(workflow(lambda self, event, step: step.sleep_until("a", past))).status == "complete"
    )


def test_early_events_are_kept_in_order_and_each_is_consumed_once(workflow, desk, agents):
    @workflow
    def reading(self, event, step):
        wanted = ["b", ["b", "a"], ["b", "a"], ["b", "a"]]
        return [tuple(step.wait_for_event("next", types)) for types in wanted]

    run = desk.run_workflow(reading)
    for number, type in enumerate(["a", "b", "B", "b"]):
        assert desk.send_workflow_event(run.workflow_id, type, number)
    agents.drain()
    assert reloaded(run).waiting_for == 'the event "a" or "b"'
    run.deliver_event("a", 4)
    assert run.wait() == [("b", 1), ("a", 0), ("b", 3), ("a", 4)]


@pytest.fixture
def patient(workflow):
    @workflow
    def patient(self, event, step):
        try:
            outcome = step.wait_for_event("first", "paid", timeout=event.payload).payload
        except WorkflowTimeoutError:
            outcome = "timed out"
        return outcome, step.wait_for_event("second", "paid").payload

    return patient


def test_a_key_is_remembered_after_its_event_is_consumed(patient, play, agents):
    run = play(patient)
    assert run.deliver_event("paid", 1, key="k")
    agents.drain()
    assert not run.deliver_event("paid", 2, key="k")
    assert run.deliver_event("paid", 3, key="K")
    assert run.wait() == (1, 3)


@pytest.mark.parametrize("as_time", [False, True])
def test_a_timeout_is_recorded_so_a_late_event_goes_to_the_next_wait(
    patient, play, agents, as_time
):
    run = play(patient, timezone.now() + timedelta(hours=1) if as_time else "1 hour")
    agents.advance("1 hour")
    run.deliver_event("paid", "late")
    assert run.wait() == ("timed out", "late")


@pytest.mark.parametrize(("minutes", "result"), [(59, (1, 2)), (61, ("timed out", 1))])
def test_after_downtime_it_counts_when_the_event_was_sent(patient, play, agents, minutes, result):
    run = play(patient, "1 hour")
    agents.travel_to(timezone.now() + timedelta(minutes=minutes))
    run.deliver_event("paid", 1)
    agents.travel_to(timezone.now() + timedelta(days=1))
    run.deliver_event("paid", 2)
    assert run.wait() == result


def test_an_event_clears_the_timer_of_its_wait(patient, play, agents):
    play(patient, "1 hour").deliver_event("paid")
    agents.drain()
    assert not Alarm.objects.exists()


def test_only_unread_events_count_towards_the_limit(patient, play, agents, monkeypatch):
    monkeypatch.setattr(controls, "MOST_UNREAD", 1)
    run = play(patient)
    run.deliver_event("paid")
    with pytest.raises(LimitExceeded, match="1 unread events"):
        run.deliver_event("paid")
    agents.drain()
    assert run.deliver_event("paid")


@pytest.fixture
def parent(workflow):
    @workflow
    def child(self, event, step):
        step.do("open", note, f"{event.payload} at {self.agent.name}", undo=undo)
        return step.wait_for_event("end", "end").payload or fail()

    @workflow
    def parent(self, event, step):
        child_id = step.start_workflow("start", child, "child")
        try:
            return step.wait_for_workflow("join", child_id, timeout="1 hour")
        except StepError as error:
            return error.error_type
        except WorkflowTimeoutError:
            return "timed out"

    return parent


@pytest.mark.parametrize(
    ("end", "result"),
    [
        (lambda child: child.deliver_event("end", (1, 2)), (1, 2)),
        (lambda child: child.deliver_event("end"), "ValueError"),
        (lambda child: child.terminate(), "Terminated"),
        (lambda child: None, "timed out"),
    ],
    ids=["complete", "errored", "terminated", "late"],
)
def test_a_parent_hears_how_its_one_child_ended(parent, play, agents, end, result):
    run = play(parent)
    end(run.children.get())
    agents.advance("1 hour", raise_errors=False)
    assert run.wait() == result
    assert (run.children.count(), notes()[0]) == (1, "child at front")


def test_terminate_reaches_children_and_undoes_them_too(parent, play, agents):
    play(parent).terminate(undo=True)
    assert set(WorkflowRun.objects.values_list("status", flat=True)) == {"terminated"}
    agents.drain()
    assert notes() == ["child at front", "undo child at front"]


def test_a_run_waits_only_for_its_own_children(workflow, patient, play):
    stranger = play(patient).workflow_id
    run = play(workflow(lambda self, event, step: step.wait_for_workflow("join", stranger)))
    assert "is not a child of this run" in run.error


def test_an_event_that_cancelled_an_approval_does_not_end_the_next_wait_too(workflow, play, agents):
    @workflow
    def job(self, event, step):
        step.sleep("rest", 60)
        with suppress(ApprovalCancelled):
            step.wait_for_approval(cancel_on="changed")
        return step.wait_for_event("again", "changed").payload

    run = play(job)
    run.deliver_event("changed", "first")
    agents.advance(60)
    assert reloaded(run).status == "waiting"
    run.deliver_event("changed", "second")
    assert run.wait() == "second"
