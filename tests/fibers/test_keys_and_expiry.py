from datetime import timedelta
from functools import partial

import pytest
from django.utils import timezone

from django_agents import Limit, Retry, current
from django_agents.models import Alarm, Fiber
from tests.agent.probes import KitProbe
from tests.support import race


@pytest.fixture(autouse=True)
def _echo(probe):
    probe.does(lambda payload, fiber: payload)


def test_keep_holds_the_key_of_a_finished_fiber_until_it_is_deleted(agents, probe):
    deliver = partial(probe.spawn_fiber, probe.work, key="event-1", if_exists="KEEP")
    first = deliver("first")
    agents.drain()
    again = deliver("again")
    assert (again, again.result) == (first, "first")
    first.delete()
    assert deliver("later").status == "queued"


def test_keep_prefers_the_unfinished_fiber_to_a_newer_one(agents, probe):
    probe.does(lambda payload, fiber: 1 / payload)
    errored = probe.spawn_fiber(probe.work, 0, key="k", retry=Retry(attempts=1))
    agents.drain(raise_errors=False)
    probe.spawn_fiber(probe.work, 1, key="k")
    agents.drain()
    errored.retry()
    assert probe.spawn_fiber(probe.work, key="k", if_exists="keep") == errored


def test_replace_cancels_the_unfinished_fiber(agents, probe):
    probe.spawn_fiber(probe.work, "old", key="k")
    probe.spawn_fiber(probe.work, "new", key="k", if_exists="replace")
    agents.drain()
    assert probe.heard == [("cancelled", None), ("complete", "new")]


def test_racing_replacements_leave_one_fiber(transactional_db, probe):
    race(*[partial(probe.spawn_fiber, probe.work, key="k", if_exists="replace")] * 3)
    assert [fiber.status for fiber in probe.get_fibers()] == ["queued", "cancelled", "cancelled"]


def test_a_fiber_that_the_first_release_stored_holds_the_key_of_its_own_instance(db, probe):
    old = probe.spawn_fiber(probe.work, key="k")
    Fiber.objects.update(owner=None)
    assert probe.spawn_fiber(probe.work, key="k") == old
    assert KitProbe("other").spawn_fiber("work", key="k") != old


def test_if_exists_needs_a_key(db, probe):
    with pytest.raises(ValueError, match="give a key too"):
        probe.spawn_fiber(probe.work, if_exists="keep")


def test_a_fiber_that_waits_too_long_expires_and_tells_its_agent_and_clients(agents, probe):
    limit = Limit("expiring", rate="1/hour")
    probe.queue(probe.record, limit=limit)
    fiber = probe.spawn_fiber(probe.work, limit=limit, expires="1 minute")
    agents.advance(60)
    assert probe.get_fibers("Expired").get() == fiber
    assert probe.heard == [("cancelled", None)]
    assert agents.frames(probe)[-1]["status"] == "expired"
    assert not Alarm.objects.exists()


def test_a_fiber_that_is_too_late_to_begin_does_not_hold_its_key(agents, probe):
    probe.spawn_fiber(probe.work, "late", key="k", expires=5)
    agents.travel_to(timezone.now() + timedelta(seconds=5))
    probe.spawn_fiber(probe.work, "new", key="k")
    agents.drain()
    assert [fiber.status for fiber in probe.get_fibers()] == ["complete", "expired"]


def test_a_fiber_that_has_begun_keeps_its_key_and_recovers_past_its_expiry(agents, probe):
    probe.does(lambda payload, fiber: fiber.snapshot or fiber.stash("halfway"))
    fiber = probe.spawn_fiber(probe.work, key="k", expires=5)
    agents.crash_after("stash")
    agents.drain()
    agents.travel_to(timezone.now() + timedelta(hours=1))
    assert probe.spawn_fiber(probe.work, key="k") == fiber
    agents.drain()
    assert probe.get_fiber(fiber.id).result == "halfway"


def test_current_reports_progress_in_a_fiber_and_not_in_a_callback(agents, probe):
    probe.does(lambda *_: current().report_progress({"percent": 0.5}))
    fiber = probe.spawn_fiber(probe.work)
    probe.queue(probe.act, retry=Retry(attempts=1))
    agents.drain(raise_errors=False)
    assert probe.get_fiber(fiber.id).progress == {"percent": 0.5}
    assert "works in a task or a fiber" in str(probe.errors[0])
