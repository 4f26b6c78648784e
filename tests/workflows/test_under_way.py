"""Controls and events that arrive while a run's code is running."""

import asyncio
import contextvars
import threading
from queue import SimpleQueue

import pytest

from django_agents import InvalidTransition, Workflow
from django_agents.execution import handler
from django_agents.models import Alarm, WorkflowRun
from django_agents.worker.pool import Pool
from tests.support.gates import stop_at_gate
from tests.support.waiting import PATIENCE
from tests.workflows.scripting import fail, heard, note, notes, reloaded, undo


def from_outside(action):
    """Act on the only run as a view would, which holds no claim."""
    return contextvars.Context().run(lambda: action(WorkflowRun.objects.get()))


@pytest.fixture(params=["do", "atomic", "map"])
def interrupted_by(request, workflow, play):
    """Play a run whose first step meets `action`."""

    def play_with(action):
        def body(text):
            if text == "first":
                from_outside(action)
            return note(text)

        @workflow
        def job(self, event, step):
            if request.param == "map":
                step.map("both", body, ["first", "second"], undo=undo)
            else:
                getattr(step, request.param)("first", body, "first", undo=undo)
                step.do("second", body, "second", undo=undo)

        return play(job)

    return play_with


def test_pause_lets_the_step_finish_and_holds_the_next(interrupted_by):
    run = interrupted_by(WorkflowRun.pause)
    assert (run.status, notes()) == ("paused", ["first"])
    run.resume()
    run.wait()
    assert notes() == ["first", "second"]
    assert not Alarm.objects.exists()


def test_a_pause_that_is_taken_back_at_once_changes_nothing(interrupted_by):
    def hesitate(run):
        run.pause()
        run.resume()
        assert run.status == "running"

    assert interrupted_by(hesitate).status == "complete"
    assert (notes(), heard()) == (["first", "second"], ["complete None"])
    assert not Alarm.objects.exists()


@pytest.mark.parametrize("control", ["pause", "terminate"])
def test_the_claim_of_a_stopped_run_still_names_it(workflow, play, control):
    """Whoever takes over the claim, and the worker's page in the admin, have only its row."""
    names = []

    def stop(run):
        getattr(run, control)()
        names.append(handler.describe(Alarm.objects.get()))

    @workflow
    def job(self, event, step):
        step.do("stop", from_outside, stop)

    play(job, workflow_id="order-1")
    assert names == ["job order-1"]


def test_terminate_with_undo_also_undoes_the_step_under_way(interrupted_by):
    run = interrupted_by(lambda run: run.terminate(undo=True))
    assert (run.status, notes(), heard()) == ("terminated", ["first", "undo first"], [])


@pytest.mark.parametrize("control", ["resume", "retry", "restart", "delete"])
def test_the_other_controls_are_refused(interrupted_by, control):
    def refused(run):
        with pytest.raises(InvalidTransition):
            getattr(run, control)()

    assert interrupted_by(refused).status == "complete"


@pytest.mark.parametrize("interrupted_by", ["do", "map"], indirect=True)
def test_after_terminate_nothing_is_recorded_and_no_step_follows(interrupted_by):
    run = interrupted_by(WorkflowRun.terminate)
    assert (run.status, notes(), heard()) == ("terminated", ["first"], [])
    assert not run.steps.filter(status="complete").exists()
    assert not Alarm.objects.exists()


def test_the_step_of_a_terminated_run_does_not_count_for_its_restart(workflow, play):
    def body():
        if notes():
            return "new"
        from_outside(lambda run: (run.terminate(), run.restart()))
        return note("old")

    assert play(workflow(lambda self, event, step: step.do("only", body))).result == "new"


@pytest.mark.parametrize(("ending", "status"), [(str, "complete"), (fail, "errored")])
def test_a_run_that_is_paused_on_its_last_line_ends_at_resume(
    workflow, play, agents, ending, status
):
    @workflow
    def job(self, event, step):
        step.do("only", lambda: from_outside(WorkflowRun.pause))
        ending()

    run = play(job)
    assert (run.status, heard()) == ("paused", [])
    run.resume()
    agents.drain(raise_errors=False)
    assert (reloaded(run).status, len(heard())) == (status, 1)


@pytest.mark.parametrize(
    ("wait", "answer"),
    [
        (lambda step: step.wait_for_event("go", "go"), lambda run: run.deliver_event("go")),
        (lambda step: step.wait_for_approval(), lambda run: run.pending_approval.approve()),
    ],
    ids=["event", "decision"],
)
def test_an_answer_between_looking_and_parking_wakes_the_run(workflow, play, wait, answer):
    @workflow
    def job(self, event, step):
        try:
            wait(step)
        except BaseException:
            from_outside(answer)
            raise

    assert play(job).status == "complete"


class MapBesideSteps(Workflow):
    async def run(self, event, step):
        async def chain():
            await step.do("first", stop_at_gate, "first")
            await step.do("second", stop_at_gate, "second")

        await asyncio.gather(step.map("all", stop_at_gate, ["item"]), chain())


@pytest.mark.slow
def test_a_map_under_way_holds_up_no_other_task(workers, gates):
    run = MapBesideSteps.start()
    workers.start("--threads", "4", modules=[__name__])
    gates.wait_for("item")
    gates.open("first")
    gates.wait_for("second")
    gates.open_all()
    run.wait(PATIENCE)


def test_the_thread_of_a_branch_ends_when_it_has_been_idle(db):
    pool, threads = Pool("branch", 10, idle_seconds=0), SimpleQueue()
    for _ in range(2):
        pool.call_soon(None, lambda: threads.put(threading.current_thread()))
        threads.get(timeout=PATIENCE).join(PATIENCE)
        assert pool.runners == []
