"""The rules of replay, and changing code under waiting runs."""

import contextlib
import inspect
import threading

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from django_agents import ReplayError, Workflow
from django_agents.models import Alarm
from django_agents.workflows import history, workflow_classes
from tests.workflows.scripting import note, notes, reloaded, undo


def test_a_step_inside_a_step_is_refused_even_if_the_code_catches_that(workflow, play):
    @workflow
    def nesting(self, event, step):
        def outer():
            with contextlib.suppress(Exception):
                step.do("inner", note, "inner")

        step.do("outer", outer)

    run = play(nesting)
    assert 'ReplayError: The step "inner" was called inside the step "outer"' in run.error
    assert (notes(), run.steps.count()) == ([], 0)


def test_a_step_inside_the_users_transaction_is_refused(workflow, play):
    @workflow
    def wrapping(self, event, step):
        with transaction.atomic():
            step.do("book", note, "booked")

    assert "inside transaction.atomic()" in play(wrapping).error
    assert notes() == []


def test_a_step_on_another_thread_is_refused(workflow, play):
    @workflow
    def threaded(self, event, step):
        def aside():
            with contextlib.suppress(ReplayError):
                step.sleep("rest", 1)

        thread = threading.Thread(target=aside)
        thread.start()
        thread.join()

    assert "on another thread. Use step.map" in play(threaded).error


def test_a_run_that_yields_is_refused_when_the_class_is_defined():
    with pytest.raises(TypeError, match="without `yield`"):

        class YieldingRun(Workflow):
            async def run(self, event, step):
                yield


@pytest.mark.parametrize("then", ["returns", "steps", "raises"])
def test_swallowing_the_parking_signal_is_an_error_and_passes_no_wait(workflow, play, then):
    @workflow
    def swallowing(self, event, step):
        with contextlib.suppress(BaseException):
            step.wait_for_event("paid", "paid")
        if then == "steps":
            step.do("ship", note, "shipped")
        if then == "raises":
            raise KeyError

    assert "never `BaseException`" in play(swallowing).error
    assert notes() == []


def test_a_step_in_a_finally_block_waits_with_the_run(workflow, play):
    @workflow
    def tidy(self, event, step):
        try:
            step.wait_for_event("paid", "paid")
        finally:
            step.do("release", note, "released")

    run = play(tidy)
    assert (run.status, notes()) == ("waiting", [])
    run.deliver_event("paid")
    run.wait()
    assert notes() == ["released"]


def test_steps_can_be_added_removed_and_reordered_under_a_waiting_run(workflow, play):
    @workflow
    def shipping(self, event, step):
        for name in ("weigh", "label", "dropped"):
            step.do(name, note, name)
        step.wait_for_event("go", "go")

    run = play(shipping)

    @workflow
    def shipping(self, event, step):
        done = [step.do(name, note, f"new {name}") for name in ("added", "label", "weigh")]
        step.wait_for_event("go", "go")
        return done

    run.deliver_event("go")
    assert run.wait() == ["new added", "label", "weigh"]


def test_a_run_keeps_the_version_with_which_it_started(workflow, play):
    def versioned(self, event, step):
        step.wait_for_event("go", "go")
        return event.version

    runs = [play(workflow(versioned, version=version)) for version in (1, 2)]
    for run in runs:
        run.deliver_event("go")
    assert [run.wait() for run in runs] == [1, 2]


def test_a_name_used_for_another_kind_of_step_can_be_mended_and_retried(workflow, play, agents):
    def original(self, event, step):
        step.do("check", note, "checked", undo=undo)
        step.wait_for_event("go", "go")

    run = play(workflow(original))

    def mistaken(self, event, step):
        step.sleep("check", 1)

    mistaken.__name__ = "original"
    workflow(mistaken)
    run.deliver_event("go")
    with pytest.raises(ReplayError, match=r"by step\.do, and the code now calls step\.sleep"):
        agents.drain()
    workflow(original)
    run.retry()
    run.wait()
    assert notes() == ["checked"]


def test_a_run_of_an_unknown_class_is_put_off_until_a_deploy_brings_it(workflow, desk, agents):
    def late(self, event, step):
        return "here"

    run = desk.run_workflow(workflow(late))
    del workflow_classes._classes["late"]
    agents.drain()
    assert reloaded(run).status == "queued"
    because = Alarm.objects.get().put_off_because
    assert 'No workflow is labelled "late"' in because
    assert "agents.py" in because
    workflow(late)
    agents.advance("5 minutes")
    assert run.wait() == "here"


def test_a_run_has_a_limited_number_of_steps(workflow, play, monkeypatch):
    monkeypatch.setattr(history, "MOST_STEPS", 3)

    @workflow
    def endless(self, event, step):
        while True:
            step.do("again", note, "step", undo=undo)

    assert "LimitExceeded: A run can have 3 steps" in play(endless).error
    assert notes() == ["step"] * 3 + ["undo step"] * 3


def test_resuming_takes_the_same_queries_however_long_the_history(workflow, play, agents):
    @workflow
    def long(self, event, step):
        for number in range(event.payload):
            step.do("count", int, number)
        step.map("spread", int, range(event.payload))
        step.wait_for_event("go", "go")

    def queries_to_resume(length):
        play(long, length).deliver_event("go")
        with CaptureQueriesContext(connection) as queries:
            agents.drain()
        return len(queries)

    assert queries_to_resume(1) == queries_to_resume(30)


@pytest.mark.parametrize("debug", [True, False])
def test_debug_names_the_line_of_a_write_outside_any_step(workflow, play, settings, caplog, debug):
    settings.DEBUG = debug

    @workflow
    def straying(self, event, step):
        step.do("a", note, "inside")
        step.atomic("b", note, "inside")
        step.map("c", note, ["inside"])
        step.merge_agent_state({"open": False})
        self.report_progress({"percent": 1})
        self.broadcast_to_clients("hello")
        notes()
        for _ in range(2):
            line = inspect.currentframe().f_lineno + 1
            note("outside")
        step.sleep("rest", 0)
        return line

    line = play(straying).result
    warned = [message.split()[0] for message in caplog.messages if "outside any step" in message]
    assert warned == ([f"{__file__}:{line}"] if debug else [])
