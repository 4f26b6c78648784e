"""Callback names are checked twice: by a type checker, and at the call."""

import asyncio
import functools
import re
import sys
from unittest import mock

import pytest
from django.db import transaction

from django_agents import Agent, AgentsError
from django_agents.models import Schedule
from tests.agent.probes import KitProbe
from tests.testapp.models import Note


def without_wraps(method):
    return lambda self, payload: method(self, payload)


class MethodShapes(Agent):
    def takes_nothing(self):
        Note.objects.write("ran", "nothing")

    def has_a_default(self, days=30):
        Note.objects.write("days", number=days)

    def takes_payload(self, payload):
        Note.objects.write("ran", payload)

    @staticmethod
    def static(payload):
        Note.objects.write("ran", payload)

    @classmethod
    def of_class(cls, payload):
        Note.objects.write("ran", payload)

    def takes_two(self, first, second):
        Note.objects.write("ran", second)

    def generator(self):
        yield

    decorated = transaction.atomic(takes_payload)
    disguised = without_wraps(takes_payload)
    partial = functools.partialmethod(takes_two, "first")


@pytest.mark.parametrize("name", ["takes_payload", "static", "of_class", "decorated", "disguised"])
def test_any_kind_of_method_is_called_with_the_payload(agents, name):
    agent = MethodShapes()
    assert agent.queue(getattr(MethodShapes(), name), "by method").callback == name
    agent.queue(name, "by name")
    agents.drain()
    assert Note.objects.texts("ran") == ["by method", "by name"]


def test_a_method_gets_only_the_arguments_that_it_has_room_for(agents):
    MethodShapes().queue("takes_nothing", "unused")
    MethodShapes().queue("partial", "second")
    agents.drain()
    assert Note.objects.texts("ran") == ["nothing", "second"]


def test_a_test_can_mock_a_callback(agents, probe):
    with mock.patch.object(KitProbe, "record") as record:
        probe.queue(probe.record, 5)
        agents.drain()
    record.assert_called_once_with(5)


@pytest.mark.parametrize(
    ("callback", "words"),
    [
        ("takes_paylod", 'no method "takes_paylod". Did you mean "takes_payload"?'),
        ("state", "no method"),
        ("__init__", "no method"),
        ("os.system", "no method"),
        (print, "print is not a method of MethodShapes"),
        (KitProbe().record, "record is not a method of MethodShapes"),
        (MethodShapes("other").takes_payload, "Give the work to that instance"),
        (None, "without calling it"),
        ("takes_two", "must take the payload or nothing"),
        ("generator", "is a generator"),
    ],
)
def test_a_callback_that_could_not_run_is_refused_at_the_call(db, callback, words):
    with pytest.raises(AgentsError, match=re.escape(words)):
        MethodShapes().schedule(60, callback)
    assert not Schedule.objects.exists()


SNIPPET = """\
from django_agents import Agent, cron, current
from django_agents.models import Fiber

class Shop(Agent):
    def remind(self, order: int) -> None:
        print(current().attempt + 1)
    async def notify(self, text: str) -> None: ...
    @cron("0 3 * * *")
    def close(self) -> None: ...
    def crawl(self, pages: int, fiber: Fiber) -> None: ...

async def use(shop: Shop) -> None:
    shop.schedule("3 days", shop.remind, 7).next_run_at
    shop.schedule_every(60, shop.close)
    shop.queue(shop.notify, "hello")
    shop.queue("remind", 7)
    shop.queue_many(shop.remind, range(3))
    shop.spawn_fiber(shop.crawl, 3)
    await shop.aschedule(60, shop.remind, 7)
    shop.schedule("3 days", shop.remnid, 7)  # rejected
    shop.schedule("3 days", shop.remind, "7")  # rejected
    shop.schedule_every(60, shop.notify, 7)  # rejected
    shop.queue(shop.crawl, 3)  # rejected
    shop.queue_many(shop.remind, ["7"])  # rejected
    shop.spawn_fiber(shop.crawl, "3")  # rejected
    shop.spawn_fiber(shop.remind, 3)  # rejected
    await shop.aschedule(60, shop.remind, "7")  # rejected
"""


@pytest.mark.slow
@pytest.mark.sqlite
@pytest.mark.timeout(300)
def test_mypy_rejects_a_misspelt_method_and_a_wrong_payload(processes, tmp_path):
    (snippet := tmp_path / "shop.py").write_text(SNIPPET)
    options = ["--config-file=", "--strict", "--follow-imports=silent"]
    mypy = processes.start(
        sys.executable, "-m", "mypy", *options, "--cache-dir=.mypy_cache/snippet", snippet
    )
    mypy.wait(280)
    rejected = {int(line) for line in re.findall(r"shop\.py:(\d+): error", mypy.output)}
    lines = enumerate(SNIPPET.splitlines(), 1)
    assert rejected == {number for number, line in lines if line.endswith("# rejected")}
    assert 'maybe "remind"?' in mypy.output


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: MethodShapes.queue("takes_payload", 1),
        lambda: MethodShapes.set_state({}),
        lambda: MethodShapes.destroy(),
        lambda: asyncio.run(MethodShapes.aqueue("takes_nothing")),
    ],
)
def test_a_call_on_the_class_is_told_to_use_an_instance(mistake):
    with pytest.raises(TypeError, match=r"on an instance, and not on the class: YourAgent\(\)"):
        mistake()


@pytest.mark.parametrize(("payload", "days"), [(None, 30), (0, 0), (7, 7)])
def test_with_no_payload_an_argument_keeps_its_default(agents, payload, days):
    MethodShapes().queue("has_a_default", payload)
    agents.drain()
    assert Note.objects.numbers("days") == [days]
