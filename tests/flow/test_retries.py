"""Retries that listen to the error."""

from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from django.utils import timezone

from django_agents import (
    Agent,
    AgentsError,
    NonRetryableError,
    Retry,
    RetryAfter,
    Snooze,
    WorkTimeoutError,
    current,
)
from django_agents.execution.attempt import Failed
from django_agents.models import Schedule, TaskRecord
from django_agents.schedules import outcomes
from tests.testapp.models import Note

NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)


def test_only_the_named_errors_are_retried(kind, launch, script, agents):
    script.errors = [ConnectionResetError(), TimeoutError(), KeyError(), ConnectionError()]
    launch(kind, retry=Retry(9, on=(ConnectionError, TimeoutError)))
    agents.advance("1 hour", raise_errors=False)
    assert script.attempts == [1, 2, 3]


@pytest.mark.parametrize("kind", ["task", "step"])
def test_a_function_can_choose_where_the_policy_is_in_code(kind, launch, script, agents):
    script.errors = [OSError(503, ""), OSError(400, ""), OSError(503, "")]
    launch(kind, retry=Retry(9, on=lambda error: error.errno >= 500))
    agents.advance("1 hour", raise_errors=False)
    assert script.attempts == [1, 2]


@pytest.mark.parametrize("kind", ["callback", "fiber"])
def test_a_function_is_refused_where_the_policy_would_be_stored(kind, launch):
    with pytest.raises(TypeError, match="would be stored"):
        launch(kind, retry=Retry(on=lambda error: True))


def test_a_function_that_fails_is_logged_and_retries_nothing(caplog):
    assert Retry(on=lambda error: error.status).next_attempt_at(KeyError(), 1, NOW) is None
    assert "Retry(on=...) failed" in caplog.text


@pytest.mark.parametrize(
    ("errors", "is_retried"), [([OSError(), OSError()], True), ([OSError(), KeyError()], False)]
)
def test_a_group_is_retried_if_all_its_errors_are(errors, is_retried):
    stored = Retry.from_json(Retry(on=OSError).to_json())
    assert bool(stored.next_attempt_at(ExceptionGroup("", errors), 1, NOW)) == is_retried


def test_a_non_retryable_error_stays_one():
    assert Retry(on=Exception).next_attempt_at(NonRetryableError(), 1, NOW) is None


def test_delays_are_exact_the_last_repeats_and_attempts_need_no_end(kind, launch, script, agents):
    script.errors = [OSError()] * 5
    launch(kind, retry=Retry(None, delays=[5, "30s", "20m"]))
    agents.advance("1 day")
    assert script.times == [0, 5, 35, 1235, 2435, 3635]


def test_left_out_the_attempts_suffice_for_all_the_delays():
    assert [Retry(delays=[1] * count).attempts for count in (1, 4)] == [3, 5]
    assert Retry(3, delays=[1] * 4).attempts == 3


def test_retry_after_sets_the_wait_and_uses_an_attempt(kind, launch, script, agents):
    script.errors = [RetryAfter("20"), RetryAfter("1 hour"), RetryAfter(1)]
    launch(kind, retry=Retry(3, on=KeyError))
    agents.advance("1 day", raise_errors=False)
    assert (script.times, script.attempts, len(script.keys)) == ([0, 20, 3620], [1, 2, 3], 1)


def test_snooze_uses_no_attempt_and_is_no_failure(kind, launch, script, agents, caplog):
    script.errors = [Snooze(10), Snooze(timezone.now() + timedelta(minutes=1))]
    launch(kind)
    agents.advance("1 day")
    assert (script.times, script.attempts, len(script.keys)) == ([0, 10, 60], [1, 1, 1], 1)
    assert not [record for record in caplog.records if record.levelname in ("WARNING", "ERROR")]
    assert not any(row.errors for row in TaskRecord.objects.all())


def test_a_step_that_expects_any_error_can_still_snooze(launch, script, agents):
    script.errors = [Snooze(10)]
    launch("step", raises=Exception)
    agents.advance(10)
    assert script.times == [0, 10]


@pytest.mark.parametrize(
    "when",
    [
        120,
        " 120\r\n",
        "2 Minutes",
        format_datetime(NOW + timedelta(minutes=2), usegmt=True),
        "sun, 01 mar 2026 13:02:00 +0100",
        "Sunday, 01-Mar-26 12:02:00 GMT",
        "Sun Mar  1 12:02:00 2026",
        "2026-03-01T12:02:00Z",
        str(int(NOW.timestamp()) + 120),
        None,
    ],
)
def test_the_forms_of_when(when):
    policy = Retry(delays=[120 if when is None else 1])
    assert policy.next_attempt_at(RetryAfter(when), 1, NOW) == NOW + timedelta(minutes=2)


@pytest.mark.parametrize("header", ["2, 2", "-1", "soon", "9" * 14])
def test_an_odd_header_leaves_the_wait_to_the_policy(header):
    with pytest.raises(ValueError, match="when") as raised:
        RetryAfter(header)
    at = Retry(on=OSError, delays=[5]).next_attempt_at(raised.value, 1, NOW)
    assert at == NOW + timedelta(seconds=5)


def test_a_time_that_has_passed_means_now():
    assert Retry().next_attempt_at(Snooze(NOW - timedelta(days=1)), 1, NOW) == NOW


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: RetryAfter("soon"), "not a duration"),
        (lambda: RetryAfter("Sun, 31 Feb 2026 12:00:00 GMT"), "not a date"),
        (lambda: Snooze(-1), "negative"),
        (lambda: Retry(delays=[]), "from 1 to"),
        (lambda: Retry(delays="5s"), "must be a list"),
        (lambda: Retry(delays=[1, "x"]), r"delays\[1\]"),
        (lambda: Retry(delay=5, delays=[1]), "either"),
        (lambda: Retry(on="OSError"), "exception class"),
        (lambda: Retry(on=OSError()), "exception class"),
        (lambda: Retry(on=int), "exception class"),
    ],
)
def test_bad_input_names_its_cause(make, cause):
    with pytest.raises(AgentsError, match=cause):
        make()


class FlowErrors(Agent):
    retry = Retry(1)

    def spoil(self, payload):
        payload.clear()
        raise ValueError

    def on_error(self, error):
        Note.objects.write(
            "error", f"{type(error).__name__} {current().callback} {current().payload}"
        )


def test_on_error_can_tell_what_failed(agents):
    FlowErrors().queue("spoil", [7])
    agents.drain(raise_errors=False)
    assert Note.objects.texts("error") == ["ValueError spoil [7]"]


def test_also_when_it_is_called_later_as_after_a_timeout(agents):
    FlowErrors().queue("spoil", [7])
    worker = agents._worker
    claim = worker.claim_next()
    worker.submit(outcomes.keep_as_failed(claim, {}, Failed.of(WorkTimeoutError("slow"), 1)))
    agents.drain()
    assert Note.objects.texts("error") == ["WorkTimeoutError spoil [7]"]
    assert Schedule.objects.get().status == "failed"
