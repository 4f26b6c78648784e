import errno
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

import pytest
from django.core.exceptions import ValidationError

from django_agents import Retry, StepError, WorkflowFailedError
from django_agents.execution.attempt import UnstorableResult
from django_agents.workflows import expected
from tests.testapp.models import Note
from tests.workflows.scripting import fail, note, notes, reloaded


class Declined(Exception):
    def __init__(self, *, code, amount=None):
        super().__init__(f"Declined with {code}")
        self.code = code
        self.amount = amount


class Stolen(Declined):
    pass


@dataclass(frozen=True, slots=True)
class Frozen(Exception):
    reason: str


def pay(error):
    note("tried")
    raise error


@pytest.mark.parametrize("kind", ["do", "atomic"])
def test_it_is_raised_as_itself_and_not_retried(either, play, agents, caplog, kind):
    seen = []

    @either(retry=Retry(3, delay=0))
    def paying(self, event, step):
        stolen = Stolen(code=43, amount=Decimal("1.50"))
        try:
            yield getattr(step, kind)("pay", pay, stolen, raises=(KeyError, Declined))
        except Declined as error:
            seen.append((type(error), error.args, vars(error), error is stolen))
        yield step.sleep("rest", 10)

    run = play(paying)
    agents.advance(10)
    run.wait()
    wanted = Stolen, ("Declined with 43",), {"code": 43, "amount": Decimal("1.50")}, False
    assert seen[0] == seen[-1] == wanted
    assert Note.objects.count() - 1 == len(notes()) == (kind == "do")
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []


@pytest.mark.parametrize(
    "error",
    [
        FileNotFoundError(errno.ENOENT, "No such file", "a.txt"),
        ConnectionError("reset"),
        KeyError(("a", 1)),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid start byte"),
        Frozen("cold"),
        ValidationError("Too %(how)s", code="big", params={"how": "big"}),
        ValidationError({"amount": ["Too big", ValidationError("Odd", code="odd")]}),
    ],
    ids=repr,
)
def test_any_shape_of_error_comes_back_alike(error):
    copy = expected.decode(expected.encode(error, (Exception,)), (Exception,))
    assert (type(copy), str(copy), repr(copy)) == (type(error), str(error), repr(error))


def test_other_errors_are_retried_and_stay_step_errors(workflow, play):
    @workflow(retry=Retry(2, delay=0))
    def paying(self, event, step):
        step.do("pay", pay, KeyError(), raises=Declined)

    assert (play(paying).error.split(":")[0], notes()) == ("StepError", ["tried"] * 2)


def test_an_error_that_cannot_be_stored_fails_the_step_and_names_the_attribute(workflow, play):
    @workflow(retry=Retry(2, delay=0))
    def paying(self, event, step):
        step.do("pay", pay, Declined(code=object()), raises=Declined)

    error = play(paying).error
    assert ("Declined['code'] is of type object" in error.replace('"', "'"), notes()) == (
        True,
        ["tried"],
    )


def test_one_that_ends_the_run_is_tried_again_by_retry(workflow, play):
    errors = [Declined(code=1)]
    run = play(
        workflow(
            lambda s, e, step: step.do("pay", lambda: errors and pay(errors.pop()), raises=Declined)
        )
    )
    assert run.error == "Declined: Declined with 1"
    run.retry()
    assert run.wait() == []


def test_it_is_a_step_error_once_a_deploy_no_longer_names_it(workflow, play, agents):
    named = [Declined]

    @workflow
    def paying(self, event, step):
        try:
            step.do("pay", pay, Declined(code=1), raises=tuple(named))
        except Declined:
            step.sleep("rest", 1)

    run = play(paying)
    named[:] = [KeyError]
    agents.advance(1, raise_errors=False)
    assert reloaded(run).error.startswith("StepError: Step 'pay' failed with Declined")


@pytest.mark.parametrize("raises", ["Declined", Declined(code=1), KeyboardInterrupt])
def test_raises_takes_only_classes_of_errors(workflow, play, raises):
    run = play(workflow(lambda self, event, step: step.do("pay", int, raises=raises)))
    assert "raises must be an Exception class" in run.error


def bill(customer):
    if customer == "declined":
        raise Declined(code=51)
    return fail() if customer == "broken" else note(customer)


def test_a_map_can_return_the_errors_of_its_items(either, play, agents):
    @either
    def billing(self, event, step):
        customers = ["broken", "declined", "good"]
        ends = yield step.map("bill", bill, customers, raises=Declined, return_exceptions=True)
        yield step.sleep("rest", 10)
        return isinstance(ends[0], StepError), ends[1].code, ends[2]

    run = play(billing)
    agents.advance(10)
    assert (run.wait(), notes()) == ((True, 51, "good"), ["good"])


def test_a_map_raises_an_items_expected_error(workflow, play):
    run = play(workflow(lambda s, e, step: step.map("bill", bill, ["declined"], raises=Declined)))
    assert run.error == "Declined: Declined with 51"


def test_retry_takes_up_the_failed_items_of_a_map_whose_errors_ended_the_run(workflow, play):
    customers = ["broken", "good", "broken"]

    @workflow
    def billing(self, event, step):
        ends = step.map("bill", bill, customers, return_exceptions=True)
        return fail("some failed") if any(isinstance(end, Exception) for end in ends) else ends

    run = play(billing)
    customers[:] = ["a", "good", "c"]
    run.retry()
    assert (run.wait(), notes()) == (customers, ["good", "a", "c"])


def test_a_retry_leaves_one_that_another_branch_has_dealt_with(either, play):
    def decline():
        raise LookupError(note("asked"))

    def pay(step):
        with suppress(LookupError):
            yield step.do("pay", decline, raises=LookupError)

    @either
    def order(self, event, step):
        ship = lambda step: step.do("ship", fail)  # noqa: E731
        yield step.gather("both", {"pay": either.branch(pay), "ship": ship})

    run = play(order)
    run.retry()
    with pytest.raises(WorkflowFailedError):
        run.wait()
    assert notes() == ["asked"]


def test_an_error_that_cannot_be_stored_is_given_one_cure():
    with pytest.raises(UnstorableResult) as caught:
        expected.encode(ValueError(object()), (ValueError,))
    assert str(caught.value).split(". ")[1:] == [
        "Catch it in the step's function, and raise an error of your own."
    ]
