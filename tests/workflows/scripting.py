"""Lets a test write its workflow in place, as one function."""

import copy

import pytest

from django_agents import Agent, Retry, Workflow
from django_agents.workflows import workflow_classes
from tests.testapp.models import Note


class WorkflowDesk(Agent):
    """Writes down all that it hears."""

    initial_state = {"open": True}

    def validate_state(self, state, source):
        if "forbidden" in state:
            raise ValueError("That key is forbidden.")

    def on_workflow_progress(self, run, progress):
        hear("progress", progress)

    def on_workflow_event(self, run, event):
        hear("event", event)

    def on_workflow_complete(self, run, result):
        hear("complete", result)

    def on_workflow_error(self, run, error):
        hear("error", error)

    def on_approval_requested(self, approval):
        hear("requested", approval.title)

    def on_approval_escalated(self, approval):
        hear("escalated", approval.title)

    def on_approval_updated(self, approval, entry):
        hear("updated", str(entry))


def hear(hook, argument):
    Note.objects.write("heard", f"{hook} {argument!a}")


def heard():
    return Note.objects.texts("heard")


def note(text):
    """A step's function, which leaves a trace of each call."""
    Note.objects.write("done", text)
    return text


def notes():
    return Note.objects.texts("done")


def undo(result):
    note(f"undo {result}")


def fail(message="out of stock"):
    raise ValueError(message)


def reloaded(run):
    return type(run).objects.get(pk=run.pk)


@pytest.fixture
def desk():
    return WorkflowDesk("front")


@pytest.fixture
def workflow(agents, monkeypatch):
    """A decorator that turns `def name(self, event, step)` into a workflow class.

    Defining the same name again is a deploy. Steps get one attempt unless the test says otherwise.
    """
    for name, value in vars(workflow_classes).items():
        monkeypatch.setattr(workflow_classes, name, copy.deepcopy(value))

    def define(run=None, **attributes):
        if run is None:
            return lambda run: define(run, **attributes)
        return type(run.__name__, (Workflow,), {"run": run, "retry": Retry(1), **attributes})

    return define


@pytest.fixture
def play(agents, desk):
    """Start a run at the desk, run all that is due, and return the run as it then stands."""

    def play(cls, payload=None, **options):
        run = desk.run_workflow(cls, payload, **options)
        agents.drain(raise_errors=False)
        return reloaded(run)

    return play


class Either:
    """Makes plain or async code of a generator that has `yield` wherever async code has `await`."""

    def __init__(self, define, is_async):
        self.define = define
        self.is_async = is_async

    def __call__(self, run=None, **attributes):
        if run is None:
            return lambda run: self(run, **attributes)
        return self.define(self.branch(run), **attributes)

    def branch(self, function):
        def plain(*args):
            generator, value = function(*args), None
            try:
                while True:
                    value = generator.send(value)
            except StopIteration as end:
                return end.value

        async def asynchronous(*args):
            generator = function(*args)
            resume, value = generator.send, None
            while True:
                try:
                    awaitable = resume(value)
                except StopIteration as end:
                    return end.value
                try:
                    resume, value = generator.send, await awaitable
                except BaseException as error:
                    resume, value = generator.throw, error

        made = asynchronous if self.is_async else plain
        made.__name__ = function.__name__
        return made


@pytest.fixture(params=["plain", "async", "async, cold"])
def either(request, workflow, settings):
    """As `workflow`, for code that must behave the same whether it is plain or async."""
    if "cold" in request.param:
        settings.DJANGO_AGENTS = {**getattr(settings, "DJANGO_AGENTS", {}), "WARM_RUNS": 0}
    return Either(workflow, "async" in request.param)
