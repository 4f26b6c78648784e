import json
from itertools import pairwise

import pytest

from django_agents import NonRetryableError, Retry, current
from django_agents.models import Alarm, Schedule
from django_agents.schedules import api as schedules
from tests.agent.crew import MODULES, Crew, Unspeakable
from tests.agent.probes import KitProbe
from tests.testapp.models import Note


def test_a_failure_is_retried_with_backoff_and_then_kept_logged_and_told(agents, probe, caplog):
    schedule = probe.queue(probe.fail, retry=Retry(4, delay=100))
    with pytest.raises(ValueError, match="no luck") as raised:
        agents.advance("1 day")

    assert [call.attempt for call in probe.calls] == [1, 2, 3, 4]
    assert len({(call.idempotency_key, call.scheduled_for) for call in probe.calls}) == 1
    for nominal, (before, after) in zip([100, 200, 400], pairwise(probe.calls), strict=True):
        assert nominal / 2 <= (after.at - before.at).total_seconds() <= nominal
    kept = probe.get_schedule(schedule.id)
    assert (kept.status, kept.next_run_at) == ("failed", None)
    assert 'raise ValueError("no luck")' in kept.record["last"]["traceback"]
    assert probe.errors == [raised.value]
    assert [log.exc_info[1] for log in caplog.records if log.levelname == "ERROR"] == probe.errors


def test_a_change_to_the_classs_retry_reaches_stored_work(agents, probe, monkeypatch):
    probe.queue(probe.fail)
    monkeypatch.setattr(KitProbe, "retry", Retry(5))
    agents.advance("1 hour", raise_errors=False)
    assert len(probe.calls) == 5


def test_a_non_retryable_error_stops_at_once(agents, probe):
    @probe.does
    def refuse(payload):
        raise NonRetryableError("never")

    probe.queue(probe.act)
    agents.advance("1 hour", raise_errors=False)
    assert len(probe.calls) == len(probe.errors) == 1


def test_a_callback_that_waits_to_retry_lets_others_pass_and_keeps_its_writes(agents, probe):
    @probe.does
    def succeed_second_time(payload):
        Note.objects.write("tried")
        assert current().attempt == 2

    probe.queue(probe.act, "flaky")
    probe.queue(probe.record, "next")
    agents.advance(1)
    assert probe.payloads == ["flaky", "next", "flaky"]
    assert (Note.objects.count(), Alarm.objects.count(), probe.errors) == (2, 0, [])


def test_an_error_in_on_error_is_logged_and_goes_no_further(agents, probe, monkeypatch, caplog):
    monkeypatch.setattr(KitProbe, "on_error", lambda self, error: 1 / 0)
    probe.queue(probe.fail, retry=Retry(1))
    with pytest.raises(ValueError, match="no luck"):
        agents.advance("1 hour")
    assert caplog.text.count("on_error failed") == Alarm.objects.count() == 1


@pytest.mark.parametrize(
    ("make_error", "recorded"),
    [
        (Unspeakable, "Unspeakable: <str() raised RuntimeError>"),
        (lambda: ValueError("x" * 50_000_000), "ValueError: xxx"),
        (lambda: ValueError("a\0b\ud800"), r"ValueError: a\x00b\ud800"),
        (lambda: SystemExit(3), "SystemExit: 3"),
    ],
    ids=["unspeakable", "50 MB", "NUL and surrogate", "exit"],
)
def test_any_exception_is_recorded_in_bounded_space(agents, probe, caplog, make_error, recorded):
    caplog.set_level("CRITICAL", "django_agents")

    @probe.does
    def misbehave(*arguments):
        raise make_error()

    probe.queue(probe.act, retry=Retry(1))
    fiber = probe.spawn_fiber(probe.work, retry=Retry(1))
    agents.drain(raise_errors=False)
    kept, fiber = probe.get_schedules().get(), probe.get_fiber(fiber.id)
    assert kept.record["last"]["error"].startswith(recorded)
    assert fiber.error.startswith(recorded)
    assert len(kept.encoded_record + fiber.error + fiber.traceback) < 60_000


def test_a_worker_outlives_such_exceptions(workers):
    Crew().queue_many("misbehave", ["exit", "unspeakable", "nul"])
    Crew().queue("note", 1)
    workers.run_once(modules=MODULES)
    assert Note.objects.texts("errors") == ["SystemExit", "Unspeakable", "ValueError"]
    assert Note.objects.numbers("default") == [1]
    assert [schedule.status for schedule in Crew().get_schedules()] == ["failed"] * 3


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ({"encoded_options": json.dumps({"timing": {"cron": "0 0 30 2 *", "tz": "UTC"}})}, "never"),
        ({"encoded_options": json.dumps({"timing": {"cron": "@daily", "tz": "Mars"}})}, "Mars"),
        ({"encoded_options": "{"}, "Cannot read"),
        ({"encoded_record": "{"}, "Cannot read"),
        ({"encoded_payload": "{oops"}, "Cannot read"),
    ],
)
def test_a_broken_row_is_flagged_once_and_the_others_run(agents, probe, damage, words):
    broken = probe.schedule("* * * * *", probe.record, "broken")
    probe.schedule("* * * * *", probe.record, "sound")
    Alarm.objects.filter(pk=broken.pk).update(**damage)
    agents.advance("3 minutes", raise_errors=False)
    assert probe.payloads == ["sound"] * 3
    broken.refresh_from_db()
    assert (broken.status, broken.failures) == ("failed", 1)
    assert words in broken.record["last"]["error"]


@pytest.mark.parametrize("unknown", [{"callback": "removed"}, {"agent_label": "KitRemoved"}])
def test_unknown_work_is_put_off_until_code_that_knows_it_comes(agents, probe, unknown):
    schedule = probe.queue(probe.record, "waited")
    probe.queue(probe.record, "known")
    row = Schedule.objects.filter(pk=schedule.pk)
    row.update(**unknown)
    agents.advance(5)
    assert (row.get().status, row.get().failures) == ("pending", 0)
    assert next(iter(unknown.values())) in row.get().put_off_because
    row.update(callback="record", agent_label="KitProbe")
    agents.advance(5)
    assert probe.payloads == ["known", "waited"]


def test_a_failed_callback_is_retried_by_hand_with_fresh_attempts_and_the_same_key(agents, probe):
    schedule = probe.queue(probe.fail, retry=Retry(2))
    agents.advance(5, raise_errors=False)
    schedules.retry(schedule)
    assert schedule.status == "pending"
    agents.advance(5, raise_errors=False)
    assert [call.attempt for call in probe.calls] == [1, 2, 1, 2]
    assert len({call.idempotency_key for call in probe.calls}) == 1
