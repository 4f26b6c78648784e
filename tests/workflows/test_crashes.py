"""Generated workflows, killed at random statements, end just as they do when left alone."""

import random
from contextlib import suppress

import pytest
from django.db import connection

from django_agents import Retry, StepError, WorkflowRejectedError, WorkflowTimeoutError, current
from django_agents.models import Alarm, Approval, WorkflowRun
from django_agents.queue import rescue
from tests.testapp.models import Note
from tests.workflows.scripting import WorkflowDesk, fail, heard, note, notes, reloaded, undo


def unlucky(text):
    return fail(note(text)) if current().attempt == 1 else note(text)


def count_up(agent):
    agent.merge_state({"count": agent.state.get("count", 0) + 1})


# Each takes the workflow, its `step` and a text of its own. Only `atomic` ones leave notes.
MOVES = {
    "do": lambda flow, step, text: step.do("do", str.upper, text),
    "atomic": lambda flow, step, text: step.atomic("atomic", note, text, undo=undo),
    "retried": lambda flow, step, text: step.atomic("retried", unlucky, text, retry=Retry(2)),
    "failed": lambda flow, step, text: step.atomic("failed", lambda: fail(note(text))),
    "counted": lambda flow, step, text: step.atomic("counted", count_up, flow.agent),
    "map": lambda flow, step, text: step.map("map", ord, list(text[:3])),
    "sleep": lambda flow, step, text: step.sleep("sleep", 5),
    "event": lambda flow, step, text: step.wait_for_event("event", "news").payload,
    "timeout": lambda flow, step, text: step.wait_for_event("timeout", "never", timeout=5),
    "approval": lambda flow, step, text: step.wait_for_approval(title="yes").reason,
    "rejection": lambda flow, step, text: step.wait_for_approval(title="no"),
    "child": lambda flow, step, text: step.wait_for_workflow(
        "join", step.start_workflow("child", type(flow), [["atomic", f"child {text}"]])
    ),
    "tell": lambda flow, step, text: step.send_event(text),
    "state": lambda flow, step, text: step.merge_agent_state({text: True}),
}


def interpret(self, event, step):
    results = []
    for move, text in event.payload:
        if move == "give up":
            fail(str(results))
        try:
            results.append(MOVES[move](self, step, text))
        except (StepError, WorkflowTimeoutError, WorkflowRejectedError) as error:
            results.append(type(error).__name__)
    return results


class Killed(BaseException):
    pass


class Killer:
    """After so many statements the process is dead: nothing more reaches the database."""

    def __init__(self, statements):
        self.left = statements

    def __call__(self, execute, sql, *rest):
        # The test's savepoints stand for transactions, which the server itself would roll back.
        if "SAVEPOINT" not in sql:
            self.left -= 1
            if self.left < 0:
                raise Killed
        return execute(sql, *rest)


def live_through(agents, cls, program, name, lifetimes):
    """Drive a run to its end. Returns all that can be seen of it, and how often it was killed."""
    desk, kills = WorkflowDesk(name), 0
    Note.objects.all().delete()
    run = desk.run_workflow(cls, program)
    for number in range(len(program)):
        run.deliver_event("news", number)
    for _ in range(200):
        killer = Killer(next(lifetimes, float("inf")))
        with suppress(Killed), connection.execute_wrapper(killer):
            agents.advance(5, raise_errors=False)
        kills += killer.left < 0
        for approval in Approval.objects.pending():
            (approval.approve if approval.title == "yes" else approval.reject)(reason="so")
        if not WorkflowRun.objects.unfinished().exists() and not Alarm.objects.exists():
            break
    run = reloaded(run)
    events = [frame["event"] for frame in agents.frames(desk) if frame["type"] == "workflow_event"]
    counts = run.children.count(), run.approvals.count(), run.unread_events
    # A hook runs at least once, so only its repeats are set aside.
    return (
        run.status,
        run.result,
        run.error,
        notes(),
        desk.state,
        events,
        counts,
        {*heard()},
    ), kills


@pytest.mark.parametrize(
    "seed",
    [
        *range(4),
        *(
            pytest.param(seed, marks=[pytest.mark.slow, pytest.mark.exhaustive])
            for seed in range(4, 20)
        ),
    ],
)
@pytest.mark.slow
def test_crashes_change_neither_the_result_nor_the_atomic_effects(workflow, agents, seed):
    agents.declared_schedules = False
    dice = random.Random(seed)
    moves = dice.choices(list(MOVES), k=8) + ["give up"] * (seed % 2)
    program = [[move, f"{move} {number}"] for number, move in enumerate(moves)]
    cls = workflow(interpret)

    calm, _ = live_through(agents, cls, program, "calm", iter(()))
    lifetimes = (dice.randrange(10, 70) for _ in range(12))
    stormy, kills = live_through(agents, cls, program, "stormy", lifetimes)

    assert calm[0] == ("errored" if seed % 2 else "complete")
    assert kills >= 2
    assert stormy == calm


def test_crashes_use_no_attempts_and_progress_forgives_them(workflow, play, agents):
    @workflow
    def unlucky(self, event, step):
        return [step.do("lap", lambda: current().attempt) for _ in range(8)]

    agents.crash_after("lap")
    run = play(unlucky)
    for _ in range(6):
        agents.crash_after("lap")
        agents.drain()
        assert Alarm.objects.get().crash_count == 0
    assert run.wait() == [1] * 8


def test_a_run_that_keeps_killing_its_worker_is_failed_and_can_be_retried(workflow, desk, agents):
    run = desk.run_workflow(workflow(lambda self, event, step: step.do("work", note, "done")))
    Alarm.objects.update(crash_count=rescue.SHARED_CRASHES + rescue.ISOLATED_CRASHES)
    agents.drain(raise_errors=False)
    assert "crashed 3 times" in reloaded(run).error
    assert (notes(), len(heard())) == ([], 1)
    run.retry()
    assert run.wait() == "done"
