"""Branches and async runs on real workers. Plain and async runs of a test share its worker."""

from itertools import product
from pathlib import Path

import pytest

from django_agents import WorkflowFailedError
from django_agents.database.clock import clock
from django_agents.models import Alarm, Approval, WorkflowRun
from tests.support import wait_until
from tests.support.waiting import PATIENCE
from tests.testapp.models import Note
from tests.workflows import branching_flows as flows
from tests.workflows.scripting import reloaded

pytestmark = pytest.mark.slow

MODULES = [flows.__name__]


@pytest.fixture
def start_worker(workers):
    """With threads enough for all the steps that a test holds at gates."""
    return lambda: workers.start("--threads", "16", modules=MODULES)


def start_each(classes, label="", **options):
    """A plain run and an async one, each with plain steps and with async ones."""
    return [
        classes[run].start(steps, workflow_id=f"{label}{run} run, {steps} steps", **options)
        for run, steps in product(classes, flows.STEPS)
    ]


def gate(run, name):
    return f"{run.workflow_id}, {name}"


def notes(run):
    return Note.objects.texts(run.workflow_id)


def complete(run):
    return set(run.steps.filter(status="complete").values_list("name", flat=True))


def wait_for_note(run, text):
    wait_until(lambda: text in notes(run), describe=lambda: f"{run}: {notes(run)}")


def wait_for_steps(run, *names):
    wait_until(lambda: complete(run) >= {*names}, describe=lambda: f"{run}: {complete(run)}")


def wait_for_status(run, status):
    wait_until(lambda: reloaded(run).status == status, describe=lambda: vars(reloaded(run)))


def wait_for_approval(run):
    return wait_until(lambda: run.pending_approvals.first(), describe=lambda: vars(reloaded(run)))


def wait_until_let_go():
    wait_until(lambda: not Alarm.objects.exclude(worker_id=None).exists())


def test_the_steps_of_branches_are_all_under_way_at_once_at_any_depth(start_worker, gates):
    runs = start_each(flows.nested)
    start_worker()
    for run, text in product(runs, "abc"):
        gates.wait_for(gate(run, text))
    gates.open_all()
    for run in runs:
        assert run.wait(PATIENCE) == {"a": "a", "inner": {"b": "b", "c": "c"}}
        assert sorted(notes(run)) == ["a", "b", "c"], run


def test_tasks_run_side_by_side_and_end_in_the_same_order_on_another_worker(
    start_worker, workers, gates
):
    runs = start_each({"async": flows.FlowOfTasks})
    first = start_worker()
    for run, text in product(runs, "abc"):
        gates.wait_for(gate(run, text))
    for run, text in product(runs, "cab"):
        gates.open(gate(run, text))
        wait_for_note(run, f"got {text}")
    wait_until_let_go()
    first.kill()
    for run in runs:
        run.deliver_event("end")
    start_worker()
    for run in runs:
        assert run.wait(PATIENCE) == ["c", "a", "b"], run
        assert notes(run) == ["c", "got c", "a", "got a", "b", "got b"], run


def test_async_runs_that_await_async_steps_hold_no_thread(workers, gates):
    runs = [flows.FlowOfTwoCalls.start(number) for number in range(40)]
    worker = workers.start("--threads", "1", modules=MODULES)
    gates.wait_for("calling", times=2 * len(runs))
    assert len(list(Path(f"/proc/{worker.pid}/task").iterdir())) < len(runs)
    assert flows.FlowOfOneStep.start().wait(PATIENCE) == "done"
    gates.open("calling")
    assert [run.wait(PATIENCE) for run in runs] == list(range(len(runs)))
    assert len(gates.arrivals("calling")) == 2 * len(runs)


def test_a_timeout_and_a_retry_disturb_no_sibling_and_wait_for_none(start_worker, gates):
    runs = start_each(flows.troubled)
    start_worker()
    for run in runs:
        wait_for_steps(run, "g/hangs/work", "g/fails/work")
        gates.open(gate(run, "steady"))
    for run in runs:
        assert run.wait(PATIENCE) == {"steady": "steady", "hangs": "late", "fails": "mended"}
        assert (len(gates.arrivals(gate(run, "steady"))), notes(run)) == (1, ["steady"]), run


@pytest.mark.each_database
def test_events_decisions_and_timers_are_acted_on_while_a_sibling_is_in_a_step(start_worker, gates):
    runs = start_each(flows.attentive)
    start_worker()
    for run in runs:
        gates.wait_for(gate(run, "slow"))
        wait_until(run.steps.filter(name="g/listen/news").exists)
        run.deliver_event("news", "heard")
    for run in runs:
        wait_for_approval(run).approve(reason="approved")
    for run in runs:
        wait_for_note(run, "rested")
    gates.open_all()
    for run in runs:
        run.wait(PATIENCE)
        assert notes(run) == ["heard", "approved", "rested", "slow"], run
    wait_until(lambda: not Alarm.objects.exists())


def test_a_race_leaves_a_slow_loser_behind_whose_step_is_recorded_and_undone(start_worker, gates):
    ends_first, fails_first = start_each(flows.racing), start_each(flows.racing, "failing ")
    runs = ends_first + fails_first
    start_worker()
    for run in runs:
        gates.wait_for(gate(run, "slow"))
        run.deliver_event("go")
    for run in runs:
        wait_for_steps(run, "announce")
    for run in ends_first:
        gates.open(gate(run, "slow"))
        wait_for_steps(run, "r/slow/book")
    for run in runs:
        run.deliver_event("end")
    for run in fails_first:
        wait_until(run.steps.filter(name="pay", status="failed").exists)
    gates.open_all()
    for run in runs:
        with pytest.raises(WorkflowFailedError, match="out of stock"):
            run.wait(PATIENCE)
        assert notes(run)[:2] == ["quick won", "slow"], run
        assert sorted(notes(run)[2:]) == ["undo quick won", "undo slow"], run


QUOTED = ["flight quoted", "hotel quoted"]
BOOKED = sorted([*QUOTED, "flight", "hotel"])
CONFIRMED = sorted([*BOOKED, "flight confirmed", "hotel confirmed"])


def wait_until_booking(runs, gates):
    for run in runs:
        gates.wait_for(gate(run, "hotel"))
        gates.wait_for(gate(run, "flight"))
        wait_for_approval(run)


def approve_and_see_each_step_once(runs):
    for run in runs:
        run.approvals.get().approve()
    for run in runs:
        run.wait(PATIENCE)
        assert sorted(notes(run)) == CONFIRMED, run


@pytest.mark.each_database
def test_pause_and_terminate_with_undo_let_the_steps_under_way_finish_and_start_no_more(
    start_worker, gates
):
    paused, undone = start_each(flows.trip, "paused "), start_each(flows.trip, "undone ")
    start_worker()
    wait_until_booking(paused + undone, gates)
    for run in paused:
        run.pause()
    for run in undone:
        run.terminate(undo=True)
    for run, text in product(paused + undone, ["hotel", "flight"]):
        gates.open(gate(run, text))
    for run in undone:
        wait_until(lambda run=run: not reloaded(run).undoing, describe=lambda run=run: run)
        assert sorted(notes(run)) == [*BOOKED, "undo flight", "undo hotel"], run
        assert (reloaded(run).status, run.approvals.get().status) == ("terminated", "cancelled")
    wait_until_let_go()
    for run in paused:
        assert (reloaded(run).status, sorted(notes(run))) == ("paused", BOOKED), run
        run.resume()
    approve_and_see_each_step_once(paused)


@pytest.mark.exhaustive
def test_terminate_cancels_the_async_steps_of_every_branch(start_worker, gates):
    runs = [cls.start("async") for cls in flows.nested.values()]
    start_worker()
    for run, text in product(runs, "abc"):
        gates.wait_for(gate(run, text))
    for run in runs:
        run.terminate()
    wait_until(lambda: not Alarm.objects.exists())
    assert [(reloaded(run).status, complete(run)) for run in runs] == [("terminated", set())] * 2


def test_a_stopping_worker_finishes_the_step_of_each_branch_and_hands_back_the_rest(
    start_worker, gates
):
    runs = start_each(flows.trip)
    first = start_worker()
    wait_until_booking(runs, gates)
    first.terminate()
    first.wait_for_output("Stopping")
    gates.open_all()
    assert first.wait() == 0
    for run in runs:
        assert (reloaded(run).status, sorted(notes(run))) == ("queued", BOOKED), run
    start_worker()
    approve_and_see_each_step_once(runs)


def test_after_kill_9_only_the_steps_that_were_under_way_are_repeated(start_worker, gates):
    runs = start_each(flows.trip)
    first = start_worker()
    wait_until_booking(runs, gates)
    for run in runs:
        gates.open(gate(run, "flight"))
    for run in runs:
        wait_for_steps(run, "g/flight/confirm")
    first.kill()
    gates.open_all()
    second = start_worker()
    approve_and_see_each_step_once(runs)
    for run in runs:
        assert gates.arrivals(gate(run, "flight")) == [first.pid], run
        assert gates.arrivals(gate(run, "hotel")) == [first.pid, second.pid], run


def test_two_workers_take_turns_at_an_async_run_and_each_replays_it_once(workers, gates):
    gates.open("from the top")
    pids = {name: workers.start("--queues", name, modules=MODULES).pid for name in "ab"}
    run = flows.FlowThatConverses.start()
    Alarm.objects.update(queue="a")
    turns = [(f"message {number}", queue) for number, queue in enumerate("abaabba")]
    for text, queue in [*turns, (None, "b")]:
        wait_until(lambda: (now := reloaded(run)).status == "waiting" and not now.unread_events)
        wait_until(lambda: not Alarm.objects.exists())
        WorkflowRun.objects.update(queue=queue)
        run.deliver_event("message", text)
    assert run.wait(PATIENCE) == [(text, pids[queue]) for text, queue in turns]
    assert notes(run) == [text for text, _ in turns]
    assert gates.arrivals("from the top") == [pids["a"], pids["b"]]


@pytest.mark.exhaustive
def test_a_deadline_that_passes_in_mid_step_ends_every_branch_and_undoes(start_worker, gates):
    start_worker()
    runs = start_each(flows.overdue, deadline=3)
    later = flows.FlowOfOneStep.start(start_after=2)
    starts_at = reloaded(later).starts_at
    for run in runs:
        gates.wait_for(gate(run, "booked"))
    wait_until(lambda: clock.now() > runs[-1].deadline)
    for run in runs:
        gates.open(gate(run, "booked"))
    for run in runs:
        with pytest.raises(WorkflowFailedError, match="passed its deadline"):
            run.wait(PATIENCE)
        assert notes(run) == ["booked", "undo booked"], run
    assert [approval.status for approval in Approval.objects.all()] == ["cancelled"] * len(runs)
    assert (later.wait(PATIENCE), later.steps.get().started_at >= starts_at) == ("done", True)


@pytest.mark.exhaustive
def test_isolated_branches_retry_and_wait_in_a_child_process(workers):
    runs = start_each(flows.isolated_errands)
    worker = workers.start("--threads", "1", modules=MODULES)
    for run in runs:
        wait_for_approval(run).approve(reason="fine")
    for run in runs:
        pid, *rest = run.wait(PATIENCE)
        assert (pid != worker.pid, rest) == (True, ["mended", "fine"]), run


@pytest.mark.exhaustive  # Each death costs a new process.
def test_an_isolated_step_that_hangs_or_dies_costs_its_siblings_nothing(workers):
    runs = start_each(flows.isolated_perils)
    workers.start("--threads", "2", modules=MODULES)
    for run in runs:
        assert run.wait(PATIENCE) == ["before", "late", "revived", "after"], run
        assert sorted(notes(run)) == ["after", "before"], run
        retried = run.steps.filter(attempts__gt=1).values_list("name", flat=True)
        assert sorted(retried) == ["g/dies/work", "g/hangs/work"], run
