"""Real workers, really killed, frozen and replaced."""

from itertools import accumulate
from pathlib import Path

import pytest
from django.db import transaction

from django_agents import WorkflowFailedError
from django_agents.database.transactions import write_transaction
from django_agents.models import Alarm, RunEvent, WorkflowRun
from tests.support import wait_until
from tests.support.waiting import PATIENCE
from tests.support.writers import uncommitted, with_two_writers
from tests.testapp.models import Order
from tests.workflows import flows
from tests.workflows.scripting import notes, reloaded

MODULES = [flows.__name__]


@pytest.mark.slow
@pytest.mark.each_database
def test_after_kill_9_in_step_three_another_worker_resumes_at_step_three(workers, gates):
    run = flows.FlowOfFourSteps.start()
    first = workers.start(modules=MODULES)
    gates.wait_for("three")
    first.kill()
    gates.open("three")
    second = workers.start(modules=MODULES)
    assert run.wait(PATIENCE) == second.pid
    assert notes() == ["one", "two", "three", "four"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "frozen_in",
    # A process that is frozen in a transaction holds all of SQLite.
    ["pricing", pytest.param("booking", marks=[pytest.mark.postgresql, pytest.mark.mysql])],
)
def test_a_worker_that_thaws_after_a_takeover_changes_nothing(workers, gates, frozen_in):
    first = workers.start(modules=MODULES)
    if frozen_in == "booking":
        gates.open(f"pricing-{first.pid}")
    run = flows.FlowThatBooks.start()
    gates.wait_for(f"{frozen_in}-{first.pid}")
    freeze_between_transactions(first)
    gates.open_all()
    second = workers.start(modules=MODULES)
    run.wait(PATIENCE)
    record = list(run.steps.order_by("position").values())

    first.thaw()
    first.wait_for_output("no longer has its claim")
    assert notes() == [f"booked by {second.pid}", f"shipped by {second.pid}"]
    assert list(run.steps.order_by("position").values()) == record


@pytest.mark.slow
@pytest.mark.postgresql
@pytest.mark.mysql  # On SQLite, terminate() has to wait for the step's transaction.
def test_terminate_rolls_back_an_atomic_step_under_way(workers, gates):
    worker = workers.start(modules=MODULES)
    gates.open(f"pricing-{worker.pid}")
    run = flows.FlowThatBooks.start()
    gates.wait_for(f"booking-{worker.pid}")
    run.terminate()
    gates.open_all()
    wait_until(lambda: not Alarm.objects.filter(key=run.workflow_id).exists())
    assert (notes(), run.steps.get().name) == ([], "price")


def freeze_between_transactions(worker):
    """While the test holds SQLite's write lock, the worker cannot be frozen holding it."""
    with write_transaction():
        worker.freeze()
        wait_until(lambda: "State:\tT" in Path(f"/proc/{worker.pid}/status").read_text())


@pytest.mark.slow
def test_a_run_that_waits_for_approval_continues_under_the_next_release(workers):
    run = flows.FlowThatRedeploys.start()
    workers.run_once(modules=MODULES, env={"RELEASE": "1"})
    run.pending_approval.approve(reason="fine")
    workers.run_once(modules=MODULES, env={"RELEASE": "2"})
    assert (run.wait(0), notes()[:2]) == ("release 2 paid: fine", ["priced", "checked"])


@pytest.mark.slow
def test_a_stopping_worker_finishes_its_step_and_hands_back_the_rest(workers, gates):
    run = flows.FlowOfFourSteps.start()
    first = workers.start(modules=MODULES)
    gates.wait_for("three")
    first.terminate()
    first.wait_for_output("Stopping")
    gates.open("three")
    assert first.wait() == 0
    assert (reloaded(run).status, notes()) == ("queued", ["one", "two", "three"])
    workers.run_once(modules=MODULES)
    assert run.wait(0) == first.pid


@pytest.mark.slow
def test_a_step_under_way_is_told_to_stop_by_terminate_and_not_by_pause(workers, gates):
    gates.open_all()
    workers.start(modules=MODULES)
    runs = {name: flows.FlowUnderWay.start(name) for name in ("paused", "ended", "undone")}
    for name in runs:
        gates.wait_for(f"{name}-began")
    runs["paused"].pause()
    runs["ended"].terminate()
    runs["undone"].terminate(undo=True)
    wait_until(lambda: len(notes()) == 4, describe=notes)
    runs["paused"].resume()
    runs["paused"].wait(PATIENCE)
    assert sorted(notes()) == [
        "ended: stopping is True",
        "paused: next",
        "paused: stopping is False",
        "undo undone: stopping is True",
        "undone: stopping is True",
    ]


@pytest.mark.slow
def test_items_run_side_by_side_and_only_one_that_hangs_is_repeated(workers):
    hanging, meeting = flows.FlowWithHangingItem.start(), flows.FlowSideBySide.start()
    workers.start(modules=MODULES)
    assert hanging.wait(PATIENCE) == [("a", 1), ("hangs", 2), ("b", 1)]
    assert meeting.wait(PATIENCE) == 3


@pytest.mark.slow
@pytest.mark.each_database
def test_a_step_that_times_out_gives_up_its_locks_and_its_writes(workers, gates):
    order = Order.objects.create()
    worker = workers.start(modules=MODULES)
    for kind in ("do", "atomic"):
        assert flows.FlowThatHangsOnALock.start(kind).wait(PATIENCE) >= 2
    gates.open("for ever")
    worker.terminate()
    assert (worker.wait(), reloaded(order).amount) == (0, 2)


@pytest.mark.slow
def test_the_code_between_steps_has_a_timeout_unless_it_is_kept_alive(workers, gates):
    workers.start(modules=MODULES)
    kept = flows.FlowThatDawdles.start("kept alive")
    gates.wait_for("kept alive")
    with pytest.raises(WorkflowFailedError, match="ran past its timeout"):
        flows.FlowThatDawdles.start("left alone").wait(PATIENCE)
    gates.open_all()
    assert kept.wait(PATIENCE) is None


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.exhaustive
def test_a_thousand_events_that_race_the_parking_arrive_once_each(workers):
    runs, rounds = 100, 10
    workers.start(modules=MODULES)
    sent = {flows.FlowThatListens.start(rounds).pk: 0 for _ in range(runs)}

    # A run gets its next event as it takes the last, so no later one makes up for a lost one.
    while hungry := [pk for pk, count in sent.items() if count < rounds]:
        for run in wait_until(WorkflowRun.objects.filter(pk__in=hungry, unread_events=0).all):
            assert run.deliver_event("number", sent[run.pk])
            sent[run.pk] += 1
    results = [run.wait(PATIENCE) for run in WorkflowRun.objects.all()]
    assert results == [list(range(rounds))] * runs


@pytest.mark.slow
@pytest.mark.each_database
def test_two_workers_never_admit_more_runs_than_there_are_slots(workers):
    for worker in [workers.start(modules=MODULES, wait=False) for _ in range(2)]:
        worker.wait_for_output("started")
    for run in [flows.FlowInASlot.start(concurrency_key="shop") for _ in range(12)]:
        run.wait(PATIENCE)
    inside = list(accumulate(1 if text == "in" else -1 for text in notes()))
    assert (len(inside), max(inside) <= 2) == (24, True)


@pytest.mark.slow
@with_two_writers
@pytest.mark.parametrize("is_killed", [True, False])
@pytest.mark.exhaustive
def test_an_event_whose_taking_is_not_yet_committed_ends_one_wait_only(workers, gates, is_killed):
    run = flows.FlowOfTwoEvents.start()
    workers.run_once(modules=MODULES)
    run.deliver_event("go", "a")
    event = RunEvent.objects.filter(pk=RunEvent.objects.get().pk)
    with uncommitted(lambda: event.select_for_update().get()):
        worker = workers.start(modules=MODULES)
        gates.wait_for("after-a")
        assert run.steps.get().status == "waiting"
        if is_killed:
            worker.kill()
            workers.start(modules=MODULES)
        gates.open("after-a")
    run.deliver_event("go", "b")

    assert run.wait(PATIENCE) == ("a", "b")
    assert reloaded(run).unread_events == 0


@pytest.mark.slow
def test_no_step_is_recorded_after_a_wait_that_could_not_be(workers):
    run = flows.FlowWhoseWaitCannotBeRecorded.start()
    workers.start(modules=MODULES)
    wait_until(lambda: reloaded(run).status == "waiting")
    run.deliver_event("go")

    with pytest.raises(WorkflowFailedError, match="No record"):
        run.wait(PATIENCE)
    assert notes() == []
    assert not RunEvent.objects.get().consumed


@pytest.mark.slow
@with_two_writers
def test_ending_a_run_and_then_editing_the_state_is_no_deadlock_with_a_state_step(workers, gates):
    owner = flows.FlowOwner()
    run = owner.run_workflow(flows.FlowThatMarks)
    worker = workers.start(modules=MODULES)
    gates.wait_for("validating")

    with transaction.atomic():
        run.terminate()
        gates.open("validating")
        owner.merge_state({"by the caller": True})

    wait_until(lambda: not Alarm.objects.exists())
    assert owner.state == {"by the caller": True}
    assert "deadlock" not in worker.output.lower()
