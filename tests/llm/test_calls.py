"""An approval and a result belong to one call, whatever changes between replays."""

import asyncio
import copy
import uuid

import agents as sdk
import pytest
from django import forms
from pydantic import BaseModel, Field, SecretStr

from django_agents import Retry, current_step
from django_agents.contrib import openai_agents
from django_agents.contrib.llm.approvals import CHANGED
from tests.llm.libraries import LIBRARIES, sdk_model
from tests.support.model_server import calls, says
from tests.testapp.models import Note
from tests.workflows.scripting import notes, reloaded

pydantic_ai = LIBRARIES["pydantic-ai"]


@pytest.fixture(autouse=True)
def cold(settings):
    settings.DJANGO_AGENTS = {"WARM_RUNS": 0}


async def done(text):
    await Note.objects.acreate(topic="done", text=text)
    return text


async def pay(amount: int) -> str:
    return await done(f"pay {amount}")


async def pay_in_a_step(amount: int) -> str:
    return await current_step().do("pay", done, f"pay {amount}")


async def hold() -> str:
    return "held"


def paying(*amounts, tool="pay"):
    return calls(*[(tool, {"amount": amount}) for amount in amounts])


@pytest.fixture
def deploy(library):
    """`deploy(*tools)` gives the agent other tools, from the next replay on."""

    def deploy(*tools, **options):
        deploy.agent = library.agent(*tools, **options)
        return lambda prompt: deploy.agent(prompt)

    return deploy


def guarded(library, function, **options):
    """With defaults that the model may leave out."""
    if library is pydantic_ai or options:
        return library.tool(function, needs_approval=True, **options)
    return sdk.function_tool(function, needs_approval=True, strict_mode=False)


@pytest.mark.parametrize("rejected", [0, 1])
def test_decisions_stay_with_their_calls_when_the_data_changes(rejected, model, start):
    limit = [100]

    async def is_large(ctx, arguments, call_id):
        return arguments["amount"] > limit[0]

    tool = sdk.function_tool(pay, needs_approval=is_large)
    agent = sdk.Agent("support", model=sdk_model(), tools=[tool])

    async def ask(prompt):
        return (await openai_agents.run(agent, prompt)).final_output

    model.will(paying(150, 5000), says("Done"))
    run = start(ask)
    requests = list(run.pending_approvals)
    limit[0] = 200
    requests.pop(rejected).reject()
    requests[0].approve()

    assert (run.wait(), notes()) == ("Done", [f"pay {requests[0].details['amount']}"])


def test_a_call_that_has_become_invalid_passes_its_approval_to_no_other(
    library, deploy, model, start
):
    model.will(paying(1, 9000), says("Done"))
    run = start(deploy(guarded(library, pay)))
    small, large = run.pending_approvals

    async def stricter(amount: int = Field(ge=5)) -> str:
        return await pay(amount)

    stricter.__name__ = "pay"
    deploy(guarded(library, stricter))
    small.approve()
    large.reject()

    assert (run.wait(), notes()) == ("Done", [])


@pytest.mark.parametrize("function", [pay, pay_in_a_step])
def test_a_request_binds_after_the_tool_has_stopped_needing_approval(
    function, library, deploy, model, start
):
    durable = function is pay
    model.will(paying(1, 2, tool=function.__name__), says("Done"))
    run = start(deploy(guarded(library, function, durable=durable)))
    first, second = run.pending_approvals

    deploy(library.tool(function, durable=durable))
    first.reject()
    second.approve()

    assert (run.wait(), notes()) == ("Done", ["pay 2"])


@pytest.mark.parametrize("same_id", [False, True])
def test_a_call_that_has_run_is_not_asked_about_and_keeps_its_result(
    same_id, library, deploy, model, start, agents
):
    first, second = paying(1), paying(2)
    if same_id and library is pydantic_ai:  # The SDK refuses that.
        second[0] = copy.deepcopy(first[0])
    model.will(first, calls(("hold", {})), second, says("Done"))
    run = start(deploy(library.tool(pay), guarded(library, hold)))

    deploy(guarded(library, pay), guarded(library, hold))
    run.pending_approval.approve()
    agents.drain()
    assert run.pending_approval.details == {"amount": 2}
    run.pending_approval.approve()

    assert (run.wait(), notes()) == ("Done", ["pay 1", "pay 2"])
    assert model.heard("tool") == ["pay 1", "held", "pay 2"]


@pytest.mark.parametrize("durable", [True, False])
def test_the_steps_of_a_call_that_is_now_skipped_go_to_no_other(
    durable, library, deploy, model, start
):
    function = pay if durable else pay_in_a_step
    name = function.__name__
    model.will(paying(1, tool=name), calls(("hold", {})), paying(9, tool=name), says("Done"))
    run = start(deploy(library.tool(function, durable=durable), guarded(library, hold)))

    async def stricter(amount: int = Field(ge=5)) -> str:
        return await function(amount)

    stricter.__name__ = name
    deploy(library.tool(stricter, durable=durable), guarded(library, hold))
    run.pending_approval.approve()

    assert (run.wait(), notes(), model.heard("tool")[-1]) == ("Done", ["pay 1", "pay 9"], "pay 9")


class MailForm(forms.Form):
    cc = forms.CharField(required=False)
    amount = forms.IntegerField()


async def mail(to: str, cc: str = "", amount: int = 999) -> str:
    return await done(f"{to}, {cc}, {amount}")


@pytest.mark.parametrize(
    ("sent", "entered", "ran"),
    [
        ({}, {"cc": "boss", "amount": 5}, "a, boss, 5"),
        ({"cc": "outsider"}, {"cc": "", "amount": 999}, "a, , 999"),
        ({"cc": "outsider"}, None, "a, outsider, 999"),
    ],
)
def test_the_form_sets_what_was_left_out_and_clears_what_is_blank(
    sent, entered, ran, library, deploy, model, start
):
    model.will(calls(("mail", {"to": "a", **sent})), says("Done"))
    run = start(deploy(guarded(library, mail), approval={"form": MailForm}), forms=[MailForm])
    assert run.pending_approval.details == {"to": "a", "cc": "", "amount": 999, **sent}

    run.pending_approval.approve(metadata=entered)
    deploy(guarded(library, mail))  # What was entered counts, though the form has gone.

    assert (run.wait(), notes()) == ("Done", [ran])


def purging(usual, nested):
    class Options(BaseModel):
        dry_run: bool = usual

    async def purge(table: str, dry_run: bool = usual) -> str:
        return await done(f"dry run: {dry_run}")

    async def with_options(table: str, options: Options) -> str:
        return await purge(table, options.dry_run)

    with_options.__name__ = "purge"
    return with_options if nested else purge


@pytest.mark.parametrize("more", [{}, {"options": {}}])
def test_a_default_is_the_one_that_the_approver_saw(more, library, deploy, model, start):
    model.will(calls(("purge", {"table": "users", **more})), says("Done"))
    run = start(deploy(guarded(library, purging(True, more))))

    deploy(guarded(library, purging(False, more)))
    run.pending_approval.approve()

    assert (run.wait(), notes()) == ("Done", ["dry run: True"])


def test_a_call_does_not_run_with_an_argument_that_nobody_saw(library, deploy, model, start):
    model.will(paying(1), says("Done"))
    run = start(deploy(guarded(library, pay)))

    async def wider(amount: int, currency: str = "BTC") -> str:
        return await pay(amount)

    wider.__name__ = "pay"
    deploy(guarded(library, wider))
    run.pending_approval.approve()

    assert (run.wait(), notes()) == ("Done", [])
    assert CHANGED in model.heard("tool")[0]


@pytest.mark.parametrize("function", [pay, pay_in_a_step])
def test_a_call_that_has_run_is_not_refused_later(function, library, deploy, model, start, agents):
    durable = function is pay
    model.will(paying(1, tool=function.__name__), calls(("hold", {})), says("Done"))
    run = start(deploy(guarded(library, function, durable=durable), guarded(library, hold)))
    run.pending_approval.approve()
    agents.drain()

    async def wider(amount: int, currency: str = "BTC") -> str:
        return await function(amount)

    wider.__name__ = function.__name__
    deploy(guarded(library, wider, durable=durable), guarded(library, hold))
    run.pending_approval.approve()

    assert (run.wait(), notes(), model.heard("tool")) == ("Done", ["pay 1"], ["pay 1", "held"])


def test_a_secret_survives_a_change_to_another_argument(library, deploy, model, start):
    async def log_in(token: SecretStr, amount: int) -> str:
        return await done(f"{token.get_secret_value()} {amount}")

    model.will(calls(("log_in", {"token": "sesame", "amount": 1})), says("Done"))
    run = start(deploy(guarded(library, log_in), approval={"form": MailForm}), forms=[MailForm])

    run.pending_approval.approve(metadata={"amount": 2})

    assert (run.wait(), notes()) == ("Done", ["sesame 2"])


def test_a_default_from_a_factory_is_made_once(model, start):
    async def book(key: str = Field(default_factory=lambda: uuid.uuid4().hex)) -> str:
        return await done(key)

    model.will(calls(("book", {})), says("Done"))
    run = start(pydantic_ai.agent(guarded(pydantic_ai, book)))
    shown = run.pending_approval.details["key"]
    run.pending_approval.approve()

    assert (run.wait(), notes()) == ("Done", [shown])


def test_an_extra_outcome_is_a_denial(library, deploy, model, start):
    model.will(paying(1), says("Sorry"))
    run = start(deploy(guarded(library, pay), approval={"outcomes": {"revise": "Send back"}}))

    run.pending_approval.decide("revise", reason="Too much")

    assert (run.wait(), notes()) == ("Sorry", [])
    assert model.heard("tool") == [
        'The approver chose "Send back", so the tool did not run. The reason: Too much'
    ]


@pytest.mark.parametrize("durable", [True, False])
def test_a_tool_that_fails_for_good_lets_the_others_finish(
    durable, library, deploy, model, start, agents
):
    broken = [True]

    async def boom() -> str:
        if broken:
            raise OSError("Closed")
        return "Open"

    async def charge() -> str:
        await current_step().do("take", done, "take")
        await asyncio.sleep(60)
        return await current_step().do("book", done, "book")

    async def later() -> str:
        await current_step().sleep("first", 1)
        return await boom()

    failing = boom if durable else later
    if library is pydantic_ai:
        tool = library.tool(failing, durable=durable)
    else:
        tool = sdk.function_tool(failing, failure_error_function=None)
        tool = openai_agents.options(durable=durable)(tool)
    model.will(calls((failing.__name__, {}), ("charge", {})), says("Done"))
    run = start(deploy(tool, library.tool(charge, durable=False)), retry=Retry(1))
    agents.advance(61, raise_errors=False)
    assert (reloaded(run).status, notes()) == ("errored", ["take", "book"])

    broken.clear()
    run.retry()

    assert (run.wait(), notes()) == ("Done", ["take", "book"])
