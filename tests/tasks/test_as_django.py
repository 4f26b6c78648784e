"""What works with Django's own backends works with this one."""

import enum
import sys
from http import HTTPStatus
from types import SimpleNamespace

import django
import pytest
from django.dispatch import Signal

from django_agents.tasks import Backend
from django_agents.tasks.framework import Task
from tests.tasks import jobs


class Colour(enum.StrEnum):
    RED = "red"


class Weight(float):
    pass


@jobs.task
def status():
    return {Colour.RED: [HTTPStatus.OK]}


def test_subclasses_of_json_types_pass_as_their_values(agents):
    echoed = jobs.echo.enqueue(HTTPStatus.OK, [Weight(1.5), True], colour=Colour.RED)
    returned = status.enqueue()
    agents.drain()
    echoed.refresh(), returned.refresh()
    assert repr(echoed.return_value) == "[[200, [1.5, True]], {'colour': 'red'}]"
    assert repr(returned.return_value) == "{'red': [200]}"


class Wrapping(Task):
    def call(self, *args, **kwargs):
        return ["call", self.priority, Task.call(self, *args, **kwargs)]


class WrappingBoth(Wrapping):
    async def acall(self, *args, **kwargs):
        return ["acall", self.priority, await Task.acall(self, *args, **kwargs)]


@pytest.mark.parametrize(
    ("cls", "keyword", "way"),
    [
        (Wrapping, "def", "call"),
        (Wrapping, "async def", "call"),
        (WrappingBoth, "def", "call"),
        (WrappingBoth, "async def", "acall"),
    ],
)
def test_a_task_class_wraps_the_call(agents, module, monkeypatch, cls, keyword, way):
    monkeypatch.setattr(Backend, "task_class", cls)
    source = f"@task(takes_context=True)\n{keyword} double(context, n): return n * 2"
    result = module("wrapped", source).double.using(priority=3).enqueue(4)
    agents.drain()
    result.refresh()
    assert result.return_value == [way, 3, 8]


def test_an_old_backport_with_fewer_signals_fails_no_task(agents, monkeypatch):
    old = SimpleNamespace(task_enqueued=Signal(), task_finished=Signal())
    monkeypatch.setitem(sys.modules, "django_tasks.signals", old)
    result = jobs.note.enqueue("one")
    agents.drain()
    assert jobs.note.get_result(result.id).status == "SUCCESSFUL"


def test_receivers_of_the_backport_are_told_beside_those_of_django(agents, monkeypatch):
    names = ["task_enqueued", "task_started", "task_finished"]
    if django.VERSION >= (6, 0):
        backport = pytest.importorskip("django_tasks.signals")
    else:  # Here the backport is the framework, so another module plays it.
        backport = SimpleNamespace(**{name: Signal() for name in names})
        monkeypatch.setitem(sys.modules, "django_tasks.signals", backport)
    heard = []

    def receiver(task_result, **_):
        heard.append(task_result.status)

    for name in names:
        getattr(backport, name).connect(receiver)
    jobs.note.enqueue("heard")
    agents.drain()
    for name in names:
        getattr(backport, name).disconnect(receiver)
    assert heard == ["READY", "RUNNING", "SUCCESSFUL"]
