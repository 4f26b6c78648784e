"""The conversation, and what real servers do to it. tests/llm has what every chat agent does."""

import json

import pytest
from assistant.agents import Assistant
from django.contrib.auth.models import AnonymousUser

from django_agents.models import WorkflowRun
from tests.support.model_server import LIST_ORDERS, SECRET, calls, finish, says, words


def test_an_answer_comes_from_the_model_of_the_settings(ask, latest, model):
    ask("Hello", says("Good day to you"))

    assert latest()["parts"] == [{"type": "text", "text": "Good day to you"}]
    assert model.requests[-1]["model"] == "scripted"
    assert model.authorizations[-1] == f"Bearer {SECRET}"


def test_a_model_that_never_stops_calling_tools_is_stopped(ask, latest, model):
    ask("Loop", *[calls(LIST_ORDERS)] * 9)

    assert len(model.requests) == 8
    assert latest()["error"] == "The assistant could not finish its answer."


def test_a_stream_that_just_stops_is_no_answer(ask, latest):
    ask("Hello", words("Half an"), says("Whole"))

    assert latest()["parts"] == [{"type": "text", "text": "Whole"}]


def test_two_calls_with_the_same_index_stay_two(ask, model, order):
    def call(id, name, arguments):
        function = {"name": name, "arguments": json.dumps(arguments)}
        piece = {"index": 0, "id": id, "type": "function", "function": function}
        return {"delta": {"tool_calls": [piece]}}

    both = [call("a", *LIST_ORDERS), call("b", "withdraw_refund", {"order": order.pk})]
    ask("Help", [*both, *finish("tool_calls")], says("Done"))

    listing, withdrawal = model.heard("tool")
    assert "Stoneware teapot" in listing
    assert "No request for order" in withdrawal


def test_a_chunk_without_a_delta_is_passed_over(ask, latest, model):
    ask("Hello", [*words("Good"), {"content_filter_results": {}}, *words(" day"), *finish()])

    assert (latest()["parts"][0]["text"], len(model.requests)) == ("Good day", 1)


def test_start_over_leaves_no_run_for_staff_to_retry(ask, assistant):
    assert ask("Hello", 401).status == "errored"

    assistant.clear()

    assert not WorkflowRun.objects.exists()
    assert ask("Again", says("Yes")).status == "complete"


def test_only_its_user_reaches_a_conversation(assistant, order, admin_user):
    assert assistant.can_connect(order.customer, {})
    assert not assistant.can_connect(admin_user, {})
    assert not Assistant("None").can_connect(AnonymousUser(), {})
    assert not assistant.can_set_state(order.customer)


def test_a_conversation_goes_with_its_user(ask, assistant, order):
    ask("Hello", says("Good day"))

    order.customer.delete()

    assert assistant.messages()["messages"] == []
    assert not assistant.get_workflows().exists()


@pytest.mark.parametrize("missing", ["OPENAI_BASE_URL", "OPENAI_MODEL"])
def test_without_a_model_the_page_says_how_to_set_one_and_nothing_is_contacted(
    missing, ask, client, model, order, settings
):
    setattr(settings, missing, "")
    client.force_login(order.customer)

    assert f"export {missing}=" in client.get("/", follow=True).text
    assert "no model set up" in ask("Hello").error
    assert not model.requests
