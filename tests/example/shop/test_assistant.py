"""The conversation, and all that the model's server can do to it."""

import pytest
from assistant.agents import MAX_TURNS, Assistant
from django.contrib.auth.models import AnonymousUser

from django_agents import RpcError
from tests.support.model_server import (
    HANG_UP,
    LIST_ORDERS,
    SECRET,
    calls,
    finish,
    refund,
    says,
    words,
)


def test_an_answer_is_streamed_kept_and_remembered(ask, agents, assistant, latest, model):
    run = ask("Hello", says("Good day to you"))

    tokens = [frame["chunk"] for frame in agents.frames(assistant) if frame["type"] == "stream"]
    assert tokens == ["Good", " day", " to", " you"]
    assert latest()["replies"] == [{"text": "Good day to you", "calls": []}]
    assert run.status == "complete"

    ask("Again", says("Yes"))

    assert model.heard("user") == ["Hello", "Again"]
    assert model.heard("assistant") == ["Good day to you"]
    assert model.requests[-1]["model"] == "scripted"
    assert model.authorizations[-1] == f"Bearer {SECRET}"


@pytest.mark.parametrize("step", ["model", "list orders", "save"])
def test_a_crash_repeats_no_finished_call_to_the_model(step, ask, agents, latest, model):
    agents.crash_after(step)
    run = ask("My orders?", calls(LIST_ORDERS), says("A teapot"))
    assert (run.status, len(model.requests)) == ("running", 1)

    agents.drain()

    assert [reply["text"] for reply in latest()["replies"]] == ["", "A teapot"]
    assert len(model.requests) == 2


def test_a_model_that_never_stops_calling_tools_is_stopped(ask, latest, model):
    ask("Loop", *[calls(LIST_ORDERS)] * (MAX_TURNS + 1))

    assert len(model.requests) == MAX_TURNS
    assert latest()["error"] == "The assistant gave up after 8 turns."


@pytest.mark.parametrize(
    ("answer", "attempts", "shown"),
    [
        (401, 1, "refused the API key (401)"),
        (404, 1, "refused the request (404)"),
        (429, 4, "busy or over its quota (429)"),
        (503, 4, "having trouble (503)"),
        ([*words("Half an"), HANG_UP], 4, "connection to the model failed"),
        (words("Half an"), 4, "answer broke off"),
        ([b"<html>Not an API</html>"], 4, "answer broke off"),
        ([b"data: {garbled\n\n"], 4, "connection to the model failed"),
        ([b'data: {"error": {"message": "%s"}}\n\n' % SECRET.encode()], 4, "model failed"),
        ([b'data: {"choices": 7}\n\n'], 4, "Something went wrong"),
    ],
)
def test_a_failure_of_the_model_is_explained_without_the_providers_words(
    answer, attempts, shown, ask, agents, assistant, latest, model
):
    run = ask("Hello", *[answer] * attempts)

    assert (run.status, len(model.requests)) == ("errored", attempts)
    assert shown in latest()["error"]
    assert latest()["replies"] == []
    assert SECRET not in str(agents.frames(assistant))


def test_a_broken_answer_is_replaced_by_the_next_attempt(ask, agents, assistant, latest):
    ask("Hello", 429, [*words("Half an"), HANG_UP], says("Whole"))

    streamed = [
        frame.get("chunk", "reset")
        for frame in agents.frames(assistant)
        if frame["type"] in ("stream", "stream_reset")
    ]
    assert streamed[-4:] == ["Half", " an", "reset", "Whole"]
    assert latest()["replies"] == [{"text": "Whole", "calls": []}]


def test_a_run_retried_later_mends_its_own_exchange_only(ask, agents, assistant, latest, model):
    failed = ask("First", calls(LIST_ORDERS), 401)
    ask("Second", says("Two"))

    model.will(says("One"))
    failed.retry()
    agents.drain()

    first, second = assistant.state["exchanges"]
    assert (first["replies"][-1]["text"], second["replies"][-1]["text"]) == ("One", "Two")
    assert "error" not in first


def test_a_reply_that_was_cut_short_says_so_and_uses_no_tool(ask, latest, order):
    unfinished = calls(refund(order.pk, 1), saying="I will")[: -len(finish())]

    ask("Refund", [*unfinished, *finish("length")])

    assert latest()["replies"] == [{"text": "I will [cut short]", "calls": []}]


def test_no_text_can_spoil_the_rest_of_a_conversation(ask, latest, model):
    odd = "nul \0 half \ud83d"
    ask(odd, calls((odd, odd)), says(odd))
    assert latest()["replies"][-1]["text"] == odd

    assert ask("Still there?", says("Yes")).status == "complete"
    assert model.heard("user")[0] == "nul \0 half ?"


def test_a_terminated_run_leaves_a_conversation_that_the_provider_accepts(ask, model, order):
    ask("Refund", calls(refund(order.pk, 1), LIST_ORDERS)).terminate()

    assert ask("Well?", says("I do not know")).status == "complete"
    assert [result.split(".")[0] for result in model.heard("tool")] == ["Interrupted"] * 2


def test_the_oldest_exchanges_are_forgotten(ask, assistant, model):
    for question in "ABCD":
        ask(question, says("x" * 20_000))

    assert model.heard("user") == ["B", "C", "D"]
    assert [exchange["question"] for exchange in assistant.state["exchanges"]] == ["B", "C", "D"]


def test_one_question_is_answered_at_a_time(agents, assistant, model):
    model.will(says("One"))
    assistant.ask("First")

    for refused in (lambda: assistant.ask("Second"), assistant.clear):
        with pytest.raises(RpcError, match="still working"):
            refused()
    agents.drain()

    assert len(assistant.state["exchanges"]) == 1
    assistant.clear()
    assert assistant.state == {"exchanges": []}


@pytest.mark.parametrize("question", ["", " \n", "x" * 2001, "x" + " " * 2000, None, ["Hello"]])
def test_what_is_no_question_is_refused(question, assistant, model):
    with pytest.raises(RpcError, match="1 to 2,000 characters"):
        assistant.ask(question)


def test_only_its_user_reaches_a_conversation(assistant, order, admin_user):
    assert assistant.can_connect(order.customer, {})
    assert not assistant.can_connect(admin_user, {})
    assert not Assistant("None").can_connect(AnonymousUser(), {})
    assert not assistant.can_set_state(order.customer)


def test_a_conversation_goes_with_its_user(ask, assistant, order):
    ask("Hello", says("Good day"))

    order.customer.delete()

    assert assistant.state == {"exchanges": []}
    assert not assistant.get_workflows().exists()


@pytest.mark.parametrize("missing", ["OPENAI_BASE_URL", "OPENAI_MODEL"])
def test_without_a_model_the_page_says_how_to_set_one(
    missing, assistant, client, model, order, settings
):
    setattr(settings, missing, "")
    client.force_login(order.customer)

    assert f"export {missing}=" in client.get("/", follow=True).text
    with pytest.raises(RpcError, match="No model"):
        assistant.ask("Hello")


def test_a_worker_without_a_model_contacts_nothing(agents, assistant, latest, model, settings):
    assistant.ask("Hello")
    settings.OPENAI_MODEL = ""

    agents.drain(raise_errors=False)

    assert latest()["error"] == "The worker has no model set up."
    assert not model.requests
