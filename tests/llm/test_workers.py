"""What only a real worker shows: threads, processes, time and cancelling."""

import sys
from importlib import import_module

import pytest

from django_agents.models import StreamPart
from tests.llm.libraries import LIBRARIES
from tests.support.model_server import KEEP_ALIVE, calls, says, words
from tests.support.waiting import PATIENCE, wait_until
from tests.support.workers import child_environment
from tests.testapp.models import Note


@pytest.fixture
def subjects():
    return import_module("tests.llm.subjects")  # Its client needs the server's address.


@pytest.fixture
def worker(workers, subjects):
    return workers.start(modules=subjects.MODULES, settings={"WORKER_TIMEOUT": 30})


def latest(chat):
    return chat.messages()["messages"][-1]


def test_plain_tools_run_side_by_side_and_hold_no_slot_of_the_limit(subjects, worker, model, gates):
    model.will(*[calls(("pack", {"parcel": 1}), ("pack", {"parcel": 2}))] * 2, *[says("Done")] * 2)
    runs = [subjects.LlmAnswer.start(library) for library in LIBRARIES]

    gates.wait_for("pack", times=4)
    gates.open_all()

    assert [run.wait(PATIENCE) for run in runs] == ["Done"] * 2
    assert sorted(Note.objects.texts("packed")) == ["1", "1", "2", "2"]


@pytest.mark.exhaustive
def test_an_isolated_run_is_as_durable(subjects, worker, model, gates):
    gates.open_all()
    for library in LIBRARIES:
        model.will(calls(("pack", {"parcel": 1}), ("pack", {"parcel": 2})), says("Done"))
        run = subjects.LlmIsolated.start(library)

        assert (run.wait(2 * PATIENCE), run.steps.count()) == ("Done", 4)


def test_a_silent_model_times_out_and_stop_hangs_up_on_a_slow_one(subjects, worker, model):
    chat = subjects.LlmImpatientChat()
    for count, silence in enumerate([[KEEP_ALIVE], [*words("Half an"), KEEP_ALIVE]], 1):
        model.will(silence)
        run = chat.get_workflow(chat.ask("Hello"))

        wait_until(lambda: latest(chat)["status"] == "errored")
        assert latest(chat)["error"] == "The model did not answer. Try again later."
        assert run.steps.get(status="failed").error_message == "The model sent nothing for 1 s."
        wait_until(lambda count=count: model.hang_ups == count)

    chat = subjects.LlmChat()
    model.will([*words("Once upon"), KEEP_ALIVE], says("a time"))
    chat.ask("A story")
    wait_until(StreamPart.objects.filter(text__contains="upon").exists)

    chat.stop()

    assert (latest(chat)["status"], latest(chat)["parts"][0]["text"]) == ("stopped", "Once upon")
    wait_until(lambda: model.hang_ups == 3)
    chat.get_workflow(chat.ask("Go on")).wait(PATIENCE)
    assert model.heard("assistant") == ["Once upon"]


@pytest.mark.exhaustive
def test_a_silent_model_times_out_without_streaming_too(subjects, worker, model):
    chat = subjects.LlmUnstreamedChat()
    model.will([KEEP_ALIVE])
    run = chat.get_workflow(chat.ask("Hello"))

    wait_until(lambda: latest(chat)["status"] == "errored")
    assert run.steps.get(status="failed").error_message == "The model sent nothing for 1 s."


@pytest.mark.exhaustive
def test_a_plain_tool_under_way_is_recorded_when_its_sibling_fails(subjects, worker, model, gates):
    model.will(calls(("fail", {}), ("pack", {"parcel": 1})))
    run = subjects.LlmFailing.start()
    gates.wait_for("pack")
    wait_until(run.steps.filter(status="failed").exists)

    gates.open_all()

    wait_until(type(run).objects.filter(pk=run.pk, status="errored").exists)
    assert run.steps.get(name="support: pack").status == "complete"


def test_the_app_loads_neither_library(transactional_db, processes):
    code = """
import sys, django
from django.core.management import call_command
django.setup()
call_command("check")
import django_agents.contrib.llm.approvals, django_agents.contrib.llm.steps
import django_agents.management.commands.runagents
assert not {"agents", "openai", "pydantic", "pydantic_ai"} & sys.modules.keys()
"""
    assert processes.start(sys.executable, "-c", code, env=child_environment()).wait() == 0
