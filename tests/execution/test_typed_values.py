"""Instances and secrets in each kind of work, also where a worker lacks their class or key."""

import copy
import logging
import re
import sys
from contextlib import contextmanager
from datetime import timedelta
from types import ModuleType

import pytest
from django import conf
from django.apps import apps
from django.db import connection
from django.utils import timezone

from django_agents import (
    Retry,
    Secret,
    Workflow,
    WorkflowConflict,
    WorkflowEvent,
    pause_queue,
    resume_queue,
)
from django_agents.core import registry
from django_agents.models import Alarm, Schedule
from django_agents.schedules import api as schedules
from django_agents.schedules.timing import read_when
from django_agents.workflows import open_attempts
from tests.agent.probes import probe
from tests.core import shapes
from tests.core.shapes import Line, Order
from tests.support.processes import REPOSITORY
from tests.support.statements import recording
from tests.workflows.scripting import (
    desk,
    either,
    heard,
    note,
    notes,
    play,
    reloaded,
    undo,
    workflow,
)

__all__ = ["desk", "either", "play", "probe", "workflow"]

WORD = "hunter2"
VALUE = Order(7, [Line("tea")], note=Secret(WORD))


@pytest.fixture(params=["class", "key"])
def lacking(request, agents):
    """Inside it, work that needs `VALUE` is put off, again and again."""

    def jump():
        agents.drain()
        agents.travel_to(timezone.now() + timedelta(seconds=400))
        agents.drain()

    @contextmanager
    def lack():
        with pytest.MonkeyPatch.context() as patch:
            if request.param == "class":
                patch.delattr(shapes, "Line")
            else:
                patch.setattr(conf.settings, "SECRET_KEY", "another")
            yield
            for _ in range(8):
                jump()
            [alarm] = Alarm.objects.exclude(put_off_because="")
            assert {"class": "shapes.Line", "key": "No key"}[request.param] in alarm.put_off_because
            assert alarm.failures == 0
        jump()

    return lack


def everything_stored():
    models = apps.get_app_config("django_agents").get_models()
    return repr([list(model._base_manager.values_list()) for model in models])


def stored_types():
    with connection.cursor() as cursor:
        cursor.execute("SELECT type FROM django_agents_alarm")
        return {type for (type,) in cursor.fetchall()} - {"retention"}


def test_a_run_takes_gives_and_hears_them(either, play, agents, caplog):
    caplog.set_level(logging.DEBUG, "django_agents")

    @either
    def typed(self, event, step):
        made = yield step.do("copy", lambda: event.payload)
        sent = yield step.wait_for_event("wait", "more")
        return [made, sent.payload]

    run = play(typed, VALUE)
    run.deliver_event("more", VALUE)
    assert run.wait() == [VALUE, VALUE]
    assert heard() == [f"complete {[VALUE, VALUE]}"]
    assert WORD not in everything_stored() + caplog.text


def test_a_workflow_may_name_its_types(workflow):
    class Both(Workflow[Order, int]):
        def run(self, event: WorkflowEvent[Order], step):
            return event.payload.number

    class One(Workflow[Order]):
        pass

    assert (Both.start(VALUE).wait(), One.start(VALUE).wait()) == (7, None)


def test_a_callback_waits_for_its_payload(probe, lacking):
    probe.does(lambda payload: None)
    probe.queue("act", VALUE, retry=Retry(1))
    with lacking():
        pass
    assert (probe.payloads, probe.errors) == ([VALUE], [])


def test_a_fiber_waits_for_its_snapshot(probe, agents, lacking):
    def work(payload, fiber):
        if fiber.snapshot is None:
            fiber.stash(VALUE)
            raise ValueError("once")
        return fiber.snapshot

    probe.does(work)
    fiber = probe.spawn_fiber("work", retry=Retry(2, delay=10))
    agents.drain()
    assert stored_types() == {"fiber+"}
    Alarm.objects.update(failures=0)
    with lacking():
        agents.advance(10)
        assert reloaded(fiber).status == "queued"
    assert (probe.payloads, probe.heard) == ([None, VALUE], [("complete", VALUE)])


@pytest.mark.parametrize("place", ["payload", "result", "event"])
def test_a_run_waits_and_undoes_nothing(either, play, lacking, settings, place):
    settings.DJANGO_AGENTS = {"WARM_RUNS": 0}
    payload, result, sent = (VALUE if place == one else 1 for one in ("payload", "result", "event"))

    @either
    def typed(self, event, step):
        try:
            yield step.do("first", note, "first", undo=undo)
            made = yield step.do("make", lambda: result)
            return event.payload, made, (yield step.wait_for_event("wait", "go")).payload
        except Exception:
            return "caught"

    run = play(typed, payload)
    run.deliver_event("go", sent)
    assert stored_types() == {"run+"}  # Which the first release leaves alone.
    with lacking():
        pass
    assert (run.wait(), notes()) == ((payload, result, sent), ["first"])


def test_a_run_waits_for_what_its_branches_and_children_gave(
    either, workflow, play, lacking, settings
):
    settings.DJANGO_AGENTS = {"WARM_RUNS": 0}
    child = workflow(lambda self, event, step: VALUE)

    @either
    def typed(self, event, step):
        items = yield step.map("items", lambda item: VALUE, [1], return_exceptions=True)
        branches = {"a": lambda step: step.do("make", lambda: VALUE)}
        gathered = yield step.gather("branches", branches, return_exceptions=True)
        given = yield step.wait_for_workflow("end", (yield step.start_workflow("child", child)))
        yield step.wait_for_event("wait", "go")
        return items, gathered, given

    run = play(typed)
    run.deliver_event("go")
    with lacking():
        pass
    assert run.wait() == ([VALUE], {"a": VALUE}, VALUE)


def test_a_decision_that_holds_one_is_kept_from_the_first_release(workflow, play):
    run = play(workflow(lambda self, event, step: step.wait_for_approval().metadata))
    run.approvals.get().approve(metadata=VALUE)
    assert stored_types() - {"hook"} == {"run+"}
    assert run.wait() == VALUE


def test_a_slow_atomic_step_locks_its_run_before_its_alarm(workflow, play, monkeypatch):
    monkeypatch.setattr(open_attempts, "SLOW_SECONDS", 0)
    cls = workflow(lambda self, event, step: step.atomic("make", lambda: note("made") and VALUE))
    with recording() as statements:
        play(cls)
    after = " ".join(map(str, statements)).partition("testapp_note")[2]
    assert after.index("django_agents_workflowrun") < after.index("django_agents_alarm")


def test_a_schedule_is_retimed_without_its_key(probe, agents, settings):
    schedule = probe.schedule("0 8 * * *", "act", VALUE)
    old, settings.SECRET_KEY = settings.SECRET_KEY, "another"
    schedules.retime(schedule, read_when("0 9 * * *", None))
    settings.SECRET_KEY_FALLBACKS = [old]
    assert probe.schedule("0 9 * * *", "act", VALUE).pk == schedule.pk


def test_a_hook_waits_for_the_values_of_its_subject(probe, agents, lacking):
    probe.does(lambda payload, fiber: VALUE)
    probe.spawn_fiber("work")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(probe), "queue_name", "held")
        pause_queue("held")
        agents.drain()
    with lacking():
        resume_queue("held")
    assert (probe.heard, probe.errors) == ([("complete", VALUE)], [])


def test_code_that_reads_other_work_fails_as_usual_and_so_repeats_nothing(
    probe, workflow, agents, monkeypatch
):
    run = workflow(lambda self, event, step: VALUE).start()
    run.wait()
    monkeypatch.delattr(shapes, "Line")
    probe.does(lambda payload: (note("mailed"), reloaded(run).result))
    probe.queue("act", retry=Retry(1))
    agents.advance("1 hour", raise_errors=False)
    assert notes() == ["mailed"]
    assert "shapes.Line" in str(*probe.errors)


def test_plain_work_stays_open_to_the_first_release(probe, workflow, agents):
    @workflow
    def plain(self, event, step):
        step.do("make", lambda: {"$object": 1})
        step.sleep("rest", 10)

    plain.start({"a": (1,)})
    probe.schedule(10, "act", '{"$secret":')
    agents.drain()
    assert stored_types() == {"run", "delayed"}
    probe.schedule(10, "act", VALUE)
    assert stored_types() == {"run", "delayed", "delayed+"}


def test_asking_again_with_an_equal_secret_is_the_same_request(probe, workflow, settings):
    cls = workflow(lambda self, event, step: None)

    def ask(word):
        return (
            probe.schedule_every(60, "act", Secret(word)).pk,
            probe.schedule_every(90, "act", Secret(word), key="sync").pk,
        )

    first, run = ask(WORD), cls.start(Secret(WORD), workflow_id="one")
    settings.SECRET_KEY_FALLBACKS, settings.SECRET_KEY = [settings.SECRET_KEY], "new"
    assert (ask(WORD), cls.start(Secret(WORD), workflow_id="one")) == (first, run)
    with pytest.raises(WorkflowConflict, match="another payload"):
        cls.start(Secret("other"), workflow_id="one")

    settings.SECRET_KEY_FALLBACKS = []  # Asking again has encrypted them anew.
    assert set(ask("other")).isdisjoint(first)
    assert probe.schedule_every(60, "act", Secret(WORD)).pk == first[0]
    payloads = [one.payload.reveal() for one in Schedule.objects.of(probe._address).order_by("pk")]
    assert payloads == [WORD, "other", "other"]


@pytest.fixture
def page(workflow, monkeypatch):
    """Runs the first example of a page as a module, in which its classes can be found."""
    for name, value in vars(registry.agents).items():
        monkeypatch.setattr(registry.agents, name, copy.deepcopy(value))

    def run(name):
        monkeypatch.setitem(sys.modules, "page", module := ModuleType("page"))
        text = (REPOSITORY / "docs" / name).read_text()
        exec(re.findall(r"```python\n(.*?)```", text, re.DOTALL)[0], vars(module))
        return module

    return run


def test_the_manuals_examples(page, agents, capsys):
    assert page("values.md").invoice() == "Order 7 comes to 12.50"
    page("secrets.md").connect("shop.example", WORD)
    assert WORD not in everything_stored()
    agents.drain()
    assert "with Secret(********) in ['Authorization']" in capsys.readouterr().out
