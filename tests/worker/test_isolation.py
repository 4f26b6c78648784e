"""Suspects are not blamed, or overtaken, for trouble that meets their process as it starts."""

import pytest

from django_agents.models import Alarm, Schedule
from django_agents.queue.rescue import ISOLATED_CRASHES, SHARED_CRASHES
from tests.queue.work import MODULES, EngineAgent
from tests.support.waiting import wait_until
from tests.testapp.models import Note

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "trouble",
    [
        "no start",
        pytest.param("lost connection", marks=[pytest.mark.postgresql, pytest.mark.mysql]),
    ],
)
def test_a_suspect_keeps_its_place_and_its_last_chance(workers, gates, trouble):
    agent = EngineAgent("suspect")
    first = agent.queue(agent.note, 1)
    agent.queue(agent.note, 2)
    Alarm.objects.filter(pk=first.pk).update(crash_count=SHARED_CRASHES + ISOLATED_CRASHES - 1)

    workers.start(modules=[*MODULES, "tests.worker.troubled_start"], env={"TROUBLE": trouble})
    wait_until(lambda: all(one.status == "failed" for one in Schedule.objects.all()), timeout=60)

    assert (gates.directory / "troubled").exists()
    assert Note.objects.numbers("suspect") == [1, 2]
