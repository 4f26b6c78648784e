"""`continue_as_new`, `patch`, start times and deadlines."""

from contextlib import suppress
from datetime import date, timedelta

import pytest
from django.core.management import call_command

from django_agents import ApprovalNotPending, InvalidTransition, WorkflowTimeoutError, current
from django_agents.database.clock import clock
from django_agents.models import Alarm, Approval, RunEvent, WorkflowRun
from django_agents.workflows import history
from tests.workflows.scripting import heard, note, notes, reloaded, undo


@pytest.fixture
def chat(either):
    @either
    def chat(self, event, step):
        said = (yield step.wait_for_event("message", "message")).payload
        key = yield step.do("answer", lambda: current().idempotency_key, undo=undo)
        if said == "bye":
            return event.payload
        yield step.continue_as_new([*event.payload, (said, key)])

    return chat


def test_a_new_round_has_the_unread_events_new_keys_and_room_for_steps(chat, play, monkeypatch):
    monkeypatch.setattr(history, "MOST_STEPS", 2)
    run = play(chat, [], workflow_id="chat")
    for said in ("one", "two", "bye"):
        run.deliver_event("message", said)
    (first, first_key), (second, second_key) = run.wait()
    assert ((first, second), run.round, run.workflow_id) == (("one", "two"), 3, "chat")
    assert first_key != second_key
    assert (len(heard()), notes()) == (1, [])


def test_it_stays_one_run_to_its_agent_and_its_callers(chat, play, desk, agents):
    run = play(chat, [], workflow_id="chat")
    assert run.deliver_event("message", "one", key="1")
    agents.drain()
    assert list(desk.get_workflows()) == [desk.run_workflow(chat, [], workflow_id="chat")] == [run]
    assert not run.deliver_event("message", "one", key="1")
    (earlier,) = run.earlier_rounds.all()
    assert (earlier.round, earlier.payload, earlier.steps.count()) == (1, [], 2)
    with pytest.raises(InvalidTransition, match="earlier round"):
        earlier.restart()


def test_retention_takes_earlier_rounds_whole_and_leaves_the_run(chat, play, agents):
    run = play(chat, [])
    run.deliver_event("message", "one", key="1")
    run.deliver_event("message", "two")
    run.deliver_event("other")
    agents.advance("1 minute")
    agents.advance("8 days")
    call_command("pruneagents", verbosity=0)
    assert (list(WorkflowRun.objects.all()), reloaded(run).status) == ([run], "waiting")
    assert [event.type for event in RunEvent.objects.all()] == ["other"]


def test_deleting_a_run_deletes_its_earlier_rounds(chat, play):
    run = play(chat, [])
    for said in ("one", "bye"):
        run.deliver_event("message", said)
    run.wait()
    run.delete()
    assert not WorkflowRun.objects.exists()


def test_a_new_round_asks_afresh_and_can_wait_for_an_earlier_rounds_child(either, workflow, play):
    child = workflow(lambda self, event, step: "done")

    @either
    def cycling(self, event, step):
        if event.payload:
            yield step.wait_for_approval(title="Second")
            return (yield step.wait_for_workflow("child", event.payload))
        child_id = yield step.start_workflow("start", child)

        def leave(step):
            yield step.sleep("rest", 0)
            yield step.wait_for_event("go", "go")
            yield step.continue_as_new(child_id)

        ask = lambda step: step.wait_for_approval(title="First")  # noqa: E731
        yield step.gather("g", {"ask": ask, "leave": either.branch(leave)})

    run = play(cycling)
    run.deliver_event("go")
    with pytest.raises(WorkflowTimeoutError):
        run.wait()
    assert Approval.objects.get(title="First").status == "cancelled"
    WorkflowRun.objects.all().delete()
    run.pending_approval.approve()
    assert run.wait() == "done"


@pytest.mark.parametrize("in_a_branch", [False, True])
def test_finally_takes_its_steps_before_the_next_round(either, play, agents, in_a_branch):
    def leave(step):
        yield step.continue_as_new(2)

    @either
    def locking(self, event, step):
        if event.payload == 2:
            return
        try:
            if in_a_branch:
                idle = lambda step: step.wait_for_event("idle", "idle")  # noqa: E731
                yield step.gather("g", {"idle": idle, "leave": either.branch(leave)})
            yield from leave(step)
        finally:
            yield step.sleep("linger", 60)
            yield step.do("release", note, "released")

    run = play(locking, 1)
    assert (run.round, run.waiting_for) == (1, 'the end of the sleep "linger"')
    agents.advance(60)
    assert (reloaded(run).status, reloaded(run).round, notes()) == ("complete", 2, ["released"])


def test_plain_code_cannot_go_on_after_continuing(workflow, play):
    @workflow
    def careless(self, event, step):
        with suppress(BaseException):
            step.continue_as_new()

    assert "caught the signal" in play(careless).error


def test_approving_twice_does_not_pass_the_next_rounds_approval(either, play, desk, agents):
    @either
    def paying(self, event, step):
        yield step.wait_for_approval()
        yield step.continue_as_new()

    run = play(paying)
    desk.approve_workflow(run.workflow_id)
    agents.drain()
    with pytest.raises(ApprovalNotPending, match="Say which"):
        desk.approve_workflow(run.workflow_id)
    desk.approve_workflow(run.workflow_id, approval=run.pending_approval)
    agents.drain()
    assert reloaded(run).round == 3


def test_a_new_round_takes_the_current_version(workflow, play):
    def versioned(self, event, step):
        step.wait_for_event("go", "go")
        return event.version if event.payload else step.continue_as_new(True)

    run = play(workflow(versioned, version=1))
    workflow(versioned, version=2)
    run.deliver_event("go")
    run.deliver_event("go")
    assert run.wait() == 2


def monthly(either, *, is_patched, wait="rest", added=False):
    @either
    def monthly(self, event, step):
        for month in range(1, 7):
            yield step.do("bill", note, f"bill {month}")
            if added and month == 1:
                yield step.do("added", note, "added")
            if is_patched and (yield step.patch("receipts")):
                yield step.do("receipt", note, f"receipt {month}")
            yield step.sleep(wait if month == 2 else f"rest {month}", "30 days")

    return monthly


def receipts():
    return [int(text[-1]) for text in notes() if text.startswith("receipt")]


@pytest.mark.parametrize("added", [False, True])
def test_a_patch_in_a_loop_is_false_for_the_past_and_true_from_then_on(either, play, agents, added):
    play(monthly(either, is_patched=False))
    agents.advance("61 days")
    patched = monthly(either, is_patched=True, added=added)
    agents.advance("200 days")
    assert receipts() == [4, 5, 6]
    play(patched)
    agents.advance("200 days")
    assert receipts() == [4, 5, 6, 1, 2, 3, 4, 5, 6]


def test_a_wait_that_an_earlier_deploy_removed_does_not_keep_a_patch_false(either, play, agents):
    play(monthly(either, is_patched=False))
    agents.advance("31 days")
    monthly(either, is_patched=False, wait="renamed")
    agents.advance("60 days")
    monthly(either, is_patched=True, wait="renamed")
    agents.advance("200 days")
    assert receipts() == [4, 5, 6]


def test_a_patch_is_false_in_a_branch_that_is_over(either, play, agents):
    def release(is_patched):
        def branch(step):
            yield step.do("bill", int)
            if is_patched and (yield step.patch("receipts")):
                yield step.do("receipt", note, "receipt 1")

        @either
        def branching(self, event, step):
            for _ in range(2):
                yield step.gather("g", {"a": either.branch(branch)})
                yield step.sleep("rest", 10)

        return branching

    play(release(False))
    release(True)
    agents.advance(20)
    assert receipts() == [1]


def test_a_patch_in_async_code_is_right_without_await(workflow, play, agents):
    def release(is_patched):
        async def hasty(self, event, step):
            answer = is_patched and bool(step.patch("new"))
            await step.sleep("rest", 10)
            return answer

        return workflow(hasty)

    old, new = play(release(False)), play(release(True))
    agents.advance(10)
    assert (old.wait(), new.wait()) == (False, True)


@pytest.fixture
def slow(either):
    @either
    def slow(self, event, step):
        yield step.do("book", note, "booked", undo=undo if event.payload else None)
        try:
            yield step.gather("g", {"ask": lambda step: step.wait_for_approval()})
        except Exception:
            yield step.do("caught", note, "caught")

    return slow


@pytest.mark.parametrize("form", [timedelta(hours=2), "2 Hours", "a datetime"])
def test_a_run_begins_at_its_start_time_whatever_it_is_sent(slow, play, agents, form):
    when = clock.now() + timedelta(hours=2) if form == "a datetime" else form
    run = play(slow, start_after=when)
    run.deliver_event("early")
    run.pause()
    run.resume()
    agents.advance("119 minutes")
    assert (reloaded(run).status, reloaded(run).waiting_for) == ("queued", "its start time")
    assert notes() == []
    agents.advance("1 minute")
    assert notes() == ["booked"]


def test_a_run_that_has_yet_to_start_holds_no_slot(workflow, play, agents):
    @workflow(concurrency=1)
    def single(self, event, step):
        step.do("in", note, event.payload)
        step.sleep("stay", 20)

    play(single, "later", start_after=10)
    play(single, "now")
    agents.advance(19)
    assert notes() == ["now"]
    agents.advance(1)
    assert notes() == ["now", "later"]


def test_past_its_deadline_a_run_errors_and_undoes(slow, play, agents):
    run = play(slow, True, start_after="1 day", deadline="1 hour")
    agents.advance("24 hours 59 minutes")
    assert reloaded(run).status == "waiting"
    with pytest.raises(WorkflowTimeoutError, match="deadline"):
        agents.advance("1 minute")
    assert (reloaded(run).status, notes()) == ("errored", ["booked", "undo booked"])
    assert (Approval.objects.get().status, Alarm.objects.count()) == ("cancelled", 0)
    assert heard()[-1].startswith("error 'WorkflowTimeoutError")


def test_retry_lifts_a_deadline_that_has_passed(slow, play, agents):
    run = play(slow, deadline=10)
    agents.advance(10, raise_errors=False)
    run.retry()
    agents.advance(100)
    run.pending_approval.approve()
    assert (run.wait(), notes()) == (None, ["booked"])


def test_a_deadline_also_passes_in_the_line_for_a_slot(workflow, play, agents):
    single = workflow(lambda self, event, step: step.sleep("stay", 60), concurrency=1)
    runs = [play(single, deadline=deadline) for deadline in (None, 10, 1000)]
    agents.advance(10, raise_errors=False)
    assert [reloaded(run).status for run in runs] == ["waiting", "errored", "queued"]
    agents.advance(110)
    assert (reloaded(runs[2]).status, Alarm.objects.count()) == ("complete", 0)


def test_a_step_that_ends_past_the_deadline_is_undone(workflow, play, agents):
    def dawdle():
        agents.travel_to(clock.now() + timedelta(minutes=2))
        return "booked"

    run = play(workflow(lambda s, e, step: step.do("book", dawdle, undo=undo)), deadline=60)
    assert (run.status, notes()) == ("errored", ["undo booked"])


def test_the_first_release_does_not_know_the_alarm_of_a_run_with_a_deadline(workflow, desk):
    desk.run_workflow(workflow(lambda self, event, step: None), deadline=60)
    assert Alarm.objects.get().format > 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"deadline": "soon"}, "deadline"),
        ({"start_after": -1}, "start_after"),
        ({"start_after": "2999-01-02", "deadline": "2999-01-01"}, "must come after start_after"),
    ],
)
def test_bad_times_start_nothing(workflow, options, message):
    with pytest.raises(ValueError, match=message):
        workflow(lambda self, event, step: None).start(**options)
    assert not WorkflowRun.objects.exists()


def test_a_new_round_keeps_its_hold_on_grandchildren(workflow, play):
    @workflow
    def grandchild(self, event, step):
        step.wait_for_approval()

    @workflow
    def child(self, event, step):
        step.start_workflow("start", grandchild)

    @workflow
    def top(self, event, step):
        if not event.payload:
            step.wait_for_workflow("wait", step.start_workflow("start", child))
            step.continue_as_new(True)
        step.wait_for_event("go", "go")

    run = play(top)
    assert (run.round, run.pending_approvals.count()) == (2, 1)
    run.terminate()
    assert not WorkflowRun.objects.unfinished().exists()


def test_a_key_is_known_for_as_long_as_the_round_that_read_it(chat, play, agents):
    run = play(chat, [])
    for key in "12":
        run.deliver_event("message", key, key=key)
    agents.drain()
    run.earlier_rounds.get(round=1).delete()
    assert [run.deliver_event("message", key, key=key) for key in "12"] == [True, False]


def test_a_patch_is_false_for_the_turns_that_the_first_release_took(workflow, play, agents):
    def deploy(is_patched):
        @workflow
        def billing(self, event, step):
            for month in range(1, 5):
                step.sleep("month", "30 days")
                step.do("bill", int)
                if is_patched and step.patch("receipts"):
                    step.do("receipt", note, f"receipt {month}")

        return billing

    run = play(deploy(False))
    first = run.steps.get()
    agents.advance("91 days")
    run.steps.update(sequence=None)  # It numbers no write, and leaves a number that is there.
    run.steps.filter(pk=first.pk).update(sequence=first.sequence)
    deploy(True)
    agents.advance("30 days")
    assert receipts() == [4]


def test_before_its_start_a_run_is_not_admitted_so_the_first_release_leaves_it(chat, play, agents):
    run = play(chat, [], start_after="14 days")
    run.deliver_event("message", "bye")
    run.pause()
    run.resume()
    agents.drain()
    assert (reloaded(run).admitted, reloaded(run).slot_group) == (False, None)
    agents.advance("14 days")
    assert reloaded(run).status == "complete"


@pytest.mark.parametrize("given", [1.8e9, "tomorrow", date(2027, 1, 5)])
@pytest.mark.parametrize("option", ["start_after", "deadline"])
def test_what_was_meant_as_a_point_in_time_is_told_of_datetime(workflow, option, given):
    with pytest.raises((ValueError, TypeError), match="can also be a datetime"):
        workflow(lambda self, event, step: None).start(**{option: given})
