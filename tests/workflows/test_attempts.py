"""`step.do` and `step.atomic`."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pytest
from django.db import transaction

from django_agents import NonRetryableError, Retry, StepError, current
from tests.testapp.models import Order
from tests.workflows.scripting import fail, note, notes, reloaded


def test_a_recorded_step_never_runs_again(workflow, play, agents):
    @workflow
    def looping(self, event, step):
        for lap in range(3):
            step.do("lap", note, f"lap {lap}")
            step.sleep("rest", 1)
        return "home"

    run = play(looping)
    agents.advance(3)
    assert run.wait() == "home"
    assert notes() == ["lap 0", "lap 1", "lap 2"]


@pytest.mark.parametrize(
    "value",
    [
        {1: "a"},
        (1, 2),
        Decimal("1.10"),
        {"$": "decimal", "__type__": "tuple", "$tuple": [1]},
        [datetime(2026, 1, 1, tzinfo=UTC), date(2026, 1, 1), timedelta(1), UUID(int=1), b"\0", {2}],
        float("nan"),
    ],
    ids=repr,
)
def test_the_first_pass_and_a_replay_see_the_same_result(workflow, play, agents, value):
    seen = []

    @workflow
    def returning(self, event, step):
        seen.append(step.do("make", lambda: value))
        step.sleep("rest", 1)

    play(returning)
    agents.advance(1)
    assert list(map(repr, seen)) == [repr(value)] * 2


def test_an_async_step_is_awaited(workflow, play):
    async def fetch(number):
        return number + current().attempt

    assert play(workflow(lambda self, event, step: step.do("fetch", fetch, 41))).result == 42


def test_a_step_is_retried_under_one_idempotency_key(workflow, play, agents):
    tries = []

    def flaky():
        tries.append((current().attempt, current().idempotency_key))
        return fail() if len(tries) < 3 else "paid"

    @workflow(retry=Retry(3, delay=10))
    def paying(self, event, step):
        return step.do("pay", flaky)

    run = play(paying)
    assert (run.status, run.waiting_for) == ("waiting", 'attempt 2 of the step "pay"')
    run.deliver_event("noise")
    agents.drain()
    assert len(tries) == 1, "a spare wake-up must not cut the delay short"
    agents.advance(30)
    assert run.wait() == "paid"
    assert tries == [(attempt, tries[0][1]) for attempt in (1, 2, 3)]


def test_each_step_occurrence_item_and_run_has_a_key_of_its_own(workflow, play):
    def key(*_):
        return current().idempotency_key

    @workflow
    def keyed(self, event, step):
        return [step.do("a", key), step.do("a", key), *step.map("b", key, [0, 0])]

    assert len({*play(keyed).result, *play(keyed).result}) == 8


def test_a_failed_step_raises_the_same_error_on_replay(workflow, play, agents):
    caught = []

    @workflow
    def catching(self, event, step):
        try:
            step.do("reserve", lambda: fail(note("tried")), retry=Retry(2, delay=0))
        except StepError as error:
            caught.append((error.step, error.error_type, error.message, error.__cause__))
        step.sleep("rest", 1)

    play(catching)
    agents.advance(1)
    assert caught == [("reserve", "ValueError", "tried", None)] * 2
    assert notes() == ["tried", "tried"]


def test_a_non_retryable_error_uses_one_attempt(workflow, play):
    def refuse():
        raise NonRetryableError(note("declined"))

    run = play(workflow(lambda self, event, step: step.do("pay", refuse), retry=Retry(5, delay=0)))
    assert run.error == "StepError: Step 'pay' failed with NonRetryableError: declined"
    assert "in refuse" in run.traceback
    assert notes() == ["declined"]


def test_only_steps_are_retried(workflow, play):
    run = play(workflow(lambda self, event, step: fail(note("own code")), retry=Retry(5, delay=0)))
    assert (run.status, notes()) == ("errored", ["own code"])


def test_a_result_that_cannot_be_stored_fails_at_once_with_a_hint(workflow, play):
    @workflow(retry=Retry(5, delay=0))
    def ordering(self, event, step):
        step.do("order", Order.objects.create)

    assert "pass its pk" in play(ordering).error.lower()
    assert Order.objects.count() == 1


def test_a_function_that_was_called_and_not_passed_is_refused(workflow, play):
    run = play(workflow(lambda self, event, step: step.do("price", 12)))
    assert "Pass the function without calling it" in run.error


@pytest.mark.parametrize(("kind", "kept"), [("do", ["written"]), ("atomic", [])])
def test_only_atomic_takes_back_the_writes_of_a_failed_attempt(workflow, play, kind, kept):
    @workflow
    def writing(self, event, step):
        getattr(step, kind)("write", lambda: fail(note("written")))

    assert (play(writing).status, notes()) == ("errored", kept)


def test_atomic_is_not_recorded_if_its_function_asks_for_a_rollback(workflow, play):
    def book():
        note("booked")
        transaction.set_rollback(True)

    run = play(workflow(lambda self, event, step: step.atomic("book", book)))
    assert (run.status, notes()) == ("errored", [])


@pytest.mark.django_db(transaction=True)
def test_a_failing_on_commit_callback_does_not_repeat_an_atomic_step(workflow, play, caplog):
    def book():
        transaction.on_commit(fail)
        return note("booked")

    run = play(workflow(lambda self, event, step: step.atomic("b", book), retry=Retry(3, delay=0)))
    assert (run.result, notes()) == ("booked", ["booked"])
    assert "on_commit callback" in caplog.text


def test_atomic_refuses_an_async_function(workflow, play):
    async def book():
        pass

    assert "plain `def`" in play(workflow(lambda self, event, step: step.atomic("b", book))).error


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize("where", ["step", "run"])
@pytest.mark.parametrize(
    ("make_error", "told"),
    [
        (Unprintable, "Unprintable: <str() raised RuntimeError>"),
        pytest.param(lambda: ValueError("x" * 50_000_000), "[... cut ...]", marks=pytest.mark.slow),
        (lambda: SystemExit(3), "SystemExit: 3"),
        (lambda: ValueError("a\0b\ud800"), r"ValueError: a\x00b\ud800"),
    ],
    ids=["unprintable", "huge", "exit", "unstorable"],
)
def test_any_exception_is_recorded(workflow, play, caplog, where, make_error, told):
    caplog.set_level("CRITICAL", "django_agents")  # The traceback would print 50 MB.

    def explode():
        raise make_error()

    @workflow
    def exploding(self, event, step):
        step.do("explode", explode) if where == "step" else explode()

    run = play(exploding)
    assert run.status == "errored"
    assert told in run.error
    assert len(run.error) + len(run.traceback) < 25_000


def test_nul_and_a_lone_surrogate_pass_through_a_whole_run(workflow, play, agents):
    odd = "a\0b\ud800"

    @workflow
    def carrying(self, event, step):
        self.report_progress({"message": odd})
        step.send_event(odd)
        kept = step.do(odd, lambda: event.payload)
        sent = tuple(step.wait_for_event(odd + "?", odd))
        return kept, sent, step.wait_for_approval(title=odd).reason

    run = play(carrying, odd, workflow_id=odd, metadata={odd: odd})
    run.deliver_event(odd, odd, key=odd)
    agents.drain()
    run.pending_approval.approve(reason=odd)
    assert run.wait() == (odd, (odd, odd), r"a\x00b\ud800")
    assert reloaded(run).progress == {"message": odd}
