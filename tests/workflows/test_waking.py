"""What wakes a run, and what that costs as its history grows."""

import contextvars
from unittest import mock

import pytest

from django_agents.database.compiled.queries import Compiled
from django_agents.models import Alarm, StepRecord, WorkflowRun
from django_agents.workflows import warm
from tests.workflows.scripting import note, notes, reloaded


@pytest.fixture
def steps_read(monkeypatch):
    read, original = [], Compiled.read

    def counting(self, cursor):
        rows = original(self, cursor)
        read.extend(row for row in rows if isinstance(row, StepRecord))
        return rows

    monkeypatch.setattr(Compiled, "read", counting)
    return read


@pytest.fixture(params=[False, True], ids=["plain", "async"])
def chat(request, workflow, play, agents):
    """A conversation in its 11th round. `say` plays one more."""

    def plain(self, event, step):
        run.calls += 1
        while (said := step.wait_for_event("message", "message").payload) != "bye":
            step.do("answer", note, said)

    async def asynchronous(self, event, step):
        run.calls += 1
        while (said := (await step.wait_for_event("message", "message")).payload) != "bye":
            await step.do("answer", note, said)

    def say(*messages):
        for said in messages:
            run.deliver_event("message", said)
            agents.drain()

    run = workflow(asynchronous if request.param else plain).start()
    run.calls, run.say, run.is_async = 0, say, request.param
    say(*"0123456789")
    return run


def test_a_warm_run_reads_no_steps_and_async_code_is_not_replayed(chat, steps_read):
    chat.calls = 0
    chat.say("a", "b")
    assert (steps_read, notes()[-2:]) == ([], ["a", "b"])
    assert chat.calls == (0 if chat.is_async else 2)


def test_a_warm_run_reads_only_what_another_worker_has_added(chat, steps_read):
    with mock.patch.multiple(warm, _runs=type(warm._runs)(), _size=0):
        chat.say("a")
        warm.clear()
    steps_read.clear()
    chat.say("b")
    assert sorted(map(str, steps_read)) == ["answer #11", "message #11", "message #12"]
    assert notes()[-3:] == ["9", "a", "b"]


def test_a_warm_run_sees_what_the_first_release_has_added(chat):
    parking = reloaded(chat).encoded_parking
    numbered = dict(chat.steps.values_list("pk", "sequence"))
    with mock.patch.multiple(warm, _runs=type(warm._runs)(), _size=0):
        chat.say("a")
        warm.clear()
    # That release knows neither column.
    WorkflowRun.objects.update(encoded_parking=parking)
    for pk in chat.steps.values_list("pk", flat=True):
        chat.steps.filter(pk=pk).update(sequence=numbered.get(pk))
    chat.say("b")
    assert notes()[-3:] == ["9", "a", "b"]
    assert chat.steps.filter(name="answer").count() == 12


def test_a_warm_run_forgets_what_a_restart_has(chat):
    chat.terminate()
    chat.restart("answer")
    chat.say("bye")
    assert (reloaded(chat).status, notes()[-2:]) == ("complete", ["9", "0"])


@pytest.mark.parametrize("bound", ["count", "bytes"])
def test_the_cache_keeps_to_its_bounds(workflow, play, settings, monkeypatch, bound):
    @workflow
    async def waiting(self, event, step):
        await step.wait_for_event("go", "go")

    if bound == "count":
        settings.DJANGO_AGENTS = {"WARM_RUNS": 2}
    else:
        monkeypatch.setattr(warm, "MOST_BYTES", 25_000)
    runs = [play(waiting, "x" * 10_000) for _ in range(4)]
    assert list(warm._runs) == [run.pk for run in runs[2:]]


def test_an_event_that_nothing_awaits_wakes_nothing_and_is_kept(either, play):
    @either
    def picky(self, event, step):
        yield step.wait_for_event("first", "first")
        return (yield step.wait_for_event("second", "second")).payload

    run = play(picky)
    run.deliver_event("second", 2)
    assert not Alarm.objects.exists()
    run.deliver_event("first")
    assert run.wait() == 2


def test_an_event_wakes_a_run_whose_code_has_come_to_await_it(workflow, play):
    @workflow
    def renamed(self, event, step):
        step.wait_for_event("go", "old")

    run = play(renamed)

    @workflow
    def renamed(self, event, step):
        return step.wait_for_event("go", "new").type

    run.deliver_event("new")
    assert run.wait() == "new"


def test_only_the_child_that_is_awaited_wakes_its_parent(workflow, play, agents):
    calls = []
    child = workflow(lambda self, event, step: step.wait_for_event("go", "go").payload)

    @workflow
    def parent(self, event, step):
        calls.append(None)
        children = [step.start_workflow("start", child) for _ in range(5)]
        return [step.wait_for_workflow("wait", one) for one in children]

    run = play(parent)
    for number, one in reversed(list(enumerate(run.children.order_by("id")))):
        one.deliver_event("go", number)
        agents.drain()
    assert (run.wait(), len(calls)) == ([0, 1, 2, 3, 4], 2)


@pytest.mark.parametrize("is_taken_over", [False, True])
def test_a_child_that_is_not_awaited_wakes_no_running_parent(workflow, play, is_taken_over):
    """Unless another claim has the parent, which may be the first release's."""
    child = workflow(lambda self, event, step: None)

    def end_the_child():
        parent = WorkflowRun.objects.get(parent=None)
        alarms = Alarm.objects.filter(lane=parent.lane)
        token = alarms.get().token
        alarms.update(token=token + is_taken_over)
        contextvars.Context().run(parent.children.get().terminate)
        alarms.exclude(token=None).update(token=token)
        return alarms.count() - 1

    @workflow
    def parent(self, event, step):
        step.start_workflow("start", child)
        return step.do("end", end_the_child)

    assert play(parent).result == is_taken_over
