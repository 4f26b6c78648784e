from decimal import Decimal
from functools import partial

import pytest
from django.db import transaction

from django_agents import AgentsError, FiberStopped, InvalidTransition, Retry
from django_agents.models import Alarm, Fiber, Schedule
from django_agents.schedules import api as schedules
from tests.agent.probes import KitProbe
from tests.support import race
from tests.testapp.models import Note


def count_up(pages, fiber):
    for page in range(fiber.snapshot or 0, pages):
        Note.objects.write("page", number=page)
        fiber.stash(page + 1)
    return pages


def stash_and_fail(payload, fiber):
    fiber.stash((fiber.snapshot or 0) + 1)
    raise ValueError("no luck")


def stored():
    return Fiber.objects.get()


def test_a_fiber_runs_to_its_result_and_tells_its_agent_and_clients(agents, probe):
    @probe.does
    def work(payload, fiber):
        fiber.report_progress({"percent": 0.5})
        return count_up(payload, fiber)

    fiber = probe.spawn_fiber(probe.work, 3)
    assert (fiber.status, fiber.snapshot, fiber.result, fiber.error) == ("queued", None, None, None)
    agents.drain()
    done = probe.get_fiber(fiber.id)
    assert (done.status, done.snapshot, done.progress) == ("complete", 3, {"percent": 0.5})
    assert probe.heard == [("complete", 3)]
    told = [frame.get("status") or frame["progress"] for frame in agents.frames(probe)]
    assert told == ["queued", "running", {"percent": 0.5}, "complete"]
    assert not Alarm.objects.exists()


def test_values_survive_as_payload_snapshot_result_and_progress(agents, probe):
    value = {1: ("a\0b\ud800", Decimal("1.10"))}

    @probe.does
    async def echo(payload, fiber):
        await fiber.astash(payload)
        await fiber.areport_progress(payload[1][0])
        return fiber.snapshot

    probe.spawn_fiber(probe.work, value)
    agents.drain()
    assert repr(stored().snapshot) == repr(stored().result) == repr(value)
    assert stored().progress == "a\0b\ud800"


def test_after_a_crash_it_goes_on_from_its_snapshot_with_no_attempt_used(agents, probe):
    probe.does(count_up)
    probe.spawn_fiber(probe.work, 3, retry=Retry(1))
    for snapshot in (1, 2):
        agents.crash_after("stash")
        agents.drain()
        assert (stored().status, stored().snapshot) == ("running", snapshot)
    agents.drain()
    assert Note.objects.numbers("page") == [0, 1, 2]
    assert len({(call.attempt, call.idempotency_key) for call in probe.calls}) == 1
    assert [name for name, _ in probe.heard] == ["recovered", "recovered", "complete"]
    assert stored().recoveries == 2


def test_a_stash_and_its_rows_are_rolled_back_together(agents, probe):
    @probe.does
    def fail_on_the_second_page(payload, fiber):
        for page in range(2):
            with transaction.atomic():
                Note.objects.write("page", number=page)
                fiber.stash(page + 1)
                assert page == 0

    probe.spawn_fiber(probe.work, retry=Retry(1))
    agents.drain(raise_errors=False)
    assert (Note.objects.numbers("page"), stored().snapshot) == ([0], 1)


def test_a_fiber_that_goes_on_after_a_rollback_sees_the_stored_snapshot(agents, probe):
    @probe.does
    def roll_back(payload, fiber):
        fiber.stash("kept")
        with transaction.atomic():
            fiber.stash("lost")
            inside = fiber.snapshot
            transaction.set_rollback(True)
        return [inside, fiber.snapshot]

    probe.spawn_fiber(probe.work)
    agents.drain()
    assert stored().result == ["lost", "kept"]


def test_failures_are_retried_from_the_snapshot_and_so_is_an_errored_fiber(agents, probe):
    probe.does(stash_and_fail)
    fiber = probe.spawn_fiber(probe.work, retry=Retry(2))
    with pytest.raises(ValueError, match="no luck"):
        agents.advance(1)
    assert (stored().status, probe.heard) == ("errored", [("error", "ValueError: no luck")])
    assert "stash_and_fail" in stored().traceback

    probe.does(lambda payload, fiber: "mended")
    fiber.retry()
    assert (fiber.status, fiber.error) == ("queued", None)
    agents.drain()
    assert [(call.payload, call.attempt) for call in probe.calls] == [(None, 1), (1, 2), (2, 1)]
    assert len({call.idempotency_key for call in probe.calls}) == 1
    assert (stored().result, stored().recoveries, probe.errors) == ("mended", 0, [])
    with pytest.raises(InvalidTransition, match="is complete"):
        fiber.retry()


def test_a_result_that_cannot_be_stored_fails_without_repeating_the_work(agents, probe):
    probe.does(lambda payload, fiber: {"note": Note.objects.write("page")})
    probe.spawn_fiber(probe.work)
    agents.advance(60, raise_errors=False)
    assert len(probe.calls) == 1
    assert "pass its pk" in stored().error.lower()


def test_a_fiber_that_raises_the_stop_unasked_fails_rather_than_spins(agents, probe):
    @probe.does
    def stop(payload, fiber):
        raise FiberStopped

    probe.spawn_fiber(probe.work, retry=Retry(1))
    agents.drain(raise_errors=False)
    assert (stored().status, len(probe.calls)) == ("errored", 1)


def test_a_fiber_that_is_cancelled_before_it_starts_never_runs(agents, probe):
    fiber = probe.spawn_fiber(probe.work)
    assert not KitProbe("other").cancel_fiber(fiber.id)
    assert [probe.cancel_fiber(fiber.id) for _ in range(2)] == [True, False]
    agents.drain()
    assert (stored().status, probe.calls, probe.heard) == ("cancelled", [], [("cancelled", None)])


@pytest.mark.parametrize("is_atomic", [False, True])
def test_a_cancelled_fiber_saves_and_then_stops(agents, probe, is_atomic):
    def page(fiber):
        Note.objects.write("page")
        fiber.stash("saved")

    @probe.does
    def work(payload, fiber):
        probe.cancel_fiber(fiber.id)
        (transaction.atomic(page) if is_atomic else page)(fiber)
        Note.objects.write("went on")

    probe.spawn_fiber(probe.work)
    agents.drain()
    assert [note.topic for note in Note.objects.all()] == ["page"]
    assert probe.heard == [("cancelled", "saved")]


@pytest.mark.parametrize("ending", [lambda: "result", lambda: 1 / 0])
def test_cancelled_stays_cancelled_however_the_code_ends(agents, probe, ending):
    probe.does(lambda payload, fiber: probe.cancel_fiber(fiber.id) and ending())
    probe.spawn_fiber(probe.work)
    agents.advance(60)
    assert (stored().status, stored().result, stored().error) == ("cancelled", None, None)
    assert (len(probe.calls), probe.heard) == (1, [("cancelled", None)])


def test_a_key_gives_the_unfinished_fiber_of_that_instance(agents, probe):
    probe.does(stash_and_fail)
    spawn = partial(probe.spawn_fiber, probe.work, retry=Retry(1))
    first = spawn(key="k")
    assert spawn("another payload", key="k") == first
    assert first not in (spawn(key="K"), KitProbe("other").spawn_fiber("work", key="k"))
    agents.drain(raise_errors=False)
    assert spawn(key="k") != first
    with pytest.raises(InvalidTransition, match="has taken the key"):
        first.retry()


def test_racing_for_a_key_gives_one_fiber(transactional_db, probe):
    assert set(race(*[lambda: probe.spawn_fiber(probe.work, key="k")] * 4)) == {stored()}


def test_misuse_is_refused_with_the_cure(db, probe):
    with pytest.raises(TypeError, match=r"def record\(self, payload, fiber\)"):
        probe.spawn_fiber(probe.record)
    with pytest.raises(AgentsError, match="own code"):
        probe.spawn_fiber(probe.work).stash(1)
    with pytest.raises(ValueError, match='Did you mean "complete"'):
        probe.get_fibers("completed")


def test_an_unreadable_payload_fails_its_fiber_once(agents, probe):
    probe.spawn_fiber(probe.work)
    Fiber.objects.update(encoded_payload="{")
    agents.advance(60, raise_errors=False)
    assert (stored().status, probe.calls, len(probe.heard)) == ("errored", [], 1)


def test_only_a_finished_fiber_whose_hooks_have_run_is_deleted(agents, probe):
    fiber = probe.spawn_fiber(probe.work)
    assert fiber.delete()[0] == 0
    probe.cancel_fiber(fiber.id)
    assert fiber.delete()[0] == 0
    agents.drain()
    assert fiber.delete()[0] == 1


def test_the_wake_up_and_the_hook_of_a_fiber_that_is_gone_do_nothing(agents, probe):
    probe.spawn_fiber(probe.work)
    probe.cancel_fiber(probe.spawn_fiber(probe.work).id)
    Fiber.objects.all().erase()
    agents.drain()
    assert (probe.calls, probe.heard, probe.errors, Alarm.objects.count()) == ([], [], [], 0)


def test_a_hook_that_fails_is_kept_like_a_callback_and_leaves_the_fiber_be(
    agents, probe, monkeypatch
):
    probe.does(count_up)
    probe.spawn_fiber(probe.work, 1)
    with monkeypatch.context() as patch:
        patch.setattr(KitProbe, "on_fiber_complete", lambda self, fiber: 1 / 0)
        agents.advance(60, raise_errors=False)
    assert (stored().status, len(probe.errors)) == ("complete", 1)
    assert not probe.get_schedules().exists()
    schedules.retry(Schedule.with_hooks.get())
    agents.drain()
    assert probe.heard == [("complete", 1)]


def test_unfinished_fibers_can_be_asked_for(agents, probe):
    queued, cancelled = probe.spawn_fiber(probe.work), probe.spawn_fiber(probe.work)
    probe.cancel_fiber(cancelled.id)
    assert list(probe.get_fibers().unfinished()) == [queued]
