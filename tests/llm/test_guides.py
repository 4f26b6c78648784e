"""The examples of the pages on LLM agents do what the pages say."""

import pytest
from agents import RunConfig
from pydantic_ai.models.test import TestModel as AnyAnswer

from tests.llm.libraries import chunks, sdk_model, steps
from tests.support.manual import read
from tests.support.model_server import calls, says
from tests.testapp import models
from tests.workflows.scripting import reloaded

__all__ = ["read"]


@pytest.fixture
def order(db):
    return models.Order.objects.create(amount=64)


def test_a_process_without_the_key_can_load_the_agents(read, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("OPENAI_BASE_URL")

    assert [read(page).support.name for page in ("llm.md", "chat.md")] == ["support"] * 2


def test_the_refund_waits_for_finance(read, model, order, agents, admin_user):
    refund = {"order": order.pk, "amount": 64}
    model.will(calls(("look_up", {"order": order.pk})), calls(("refund", refund)), says("Done"))
    run = read("llm.md").Answer.start("Refund it")
    agents.drain()
    assert (run.pending_approval.details, model.heard("tool")) == (refund, ["It cost 64.00."])

    run.pending_approval.approve(by=admin_user)

    assert (run.wait(), reloaded(order).amount) == ("Done", 0)
    assert {"support: model", "support: look_up", "support: approve refund"} < set(steps(run))


def test_a_function_says_who_decides(read, model, order, start):
    page = read("llm.md")
    agent = page.pydantic_ai.Agent(
        "openai-chat:scripted",
        name="support",
        tools=[page.pydantic_ai.Tool(page.refund, requires_approval=True)],
        capabilities=[page.DjangoDurability(approval=page.who_decides)],
    )
    model.will(calls(("refund", {"order": order.pk, "amount": 501})))

    run = start(agent.run, forms=[page.AmountForm])

    assert run.pending_approval.title == f"Refund order {order.pk}"


def test_a_tool_waits_and_calls_another_agent(read, model, agents):
    model.will(calls(("follow_up", {"topic": "tea"})), says("How is it?"), says("Sent"))
    run = read("llm.md").Answer.start("Follow up")

    agents.advance("2 days")

    assert (reloaded(run).result, model.heard("tool")) == ("Sent", ["How is it?"])


def test_a_test_model_takes_the_place_of_the_named_one(read, model, agents):
    page, stand_in = read("llm.md"), AnyAnswer(call_tools=[], custom_output_text="Hi")

    page.durability.register_model("openai-chat:scripted", stand_in)

    assert (page.Answer.start("Hello").wait(), model.requests) == ("Hi", [])


def test_the_sdk_hands_off_and_waits(read, model, order, agents, monkeypatch, admin_user):
    monkeypatch.setattr(
        "django_agents.contrib.openai_agents.running.RunConfig",
        lambda: RunConfig(model=sdk_model()),
    )
    model.will(calls(("transfer_to_billing", {})), calls(("cancel", {"order": order.pk})))
    model.will(says("Done"))
    run = read("llm.md").Help.start("Cancel it")
    agents.drain()

    run.pending_approval.approve(by=admin_user)

    assert (run.wait(), models.Order.objects.count()) == ("Done", 0)


def test_the_chat_answers_its_own_user(read, model, agents, admin_user):
    chat = read("chat.md").Chat(str(admin_user.pk))
    model.will(says("On its way"))

    run = chat.get_workflow(chat.ask("Where is my order?"))
    run.wait()

    assert (run.workflow, chat.can_connect(admin_user, {})) == ("Chat.answer", True)
    assert chat.messages()["messages"][-1]["parts"] == [{"type": "text", "text": "On its way"}]
    assert chunks(agents, chat) == ["On", " its", " way"]


def test_the_recipe_sends_the_reply_as_a_person_edited_it(
    read, model, order, agents, admin_user, mailoutbox
):
    model.will(calls(("look_up_order", {})), says("It was 64."))
    run = read("recipes/ai-agent.md").open_ticket(admin_user, order, "What did I pay?")
    agents.crash_after("writer: look_up_order")
    agents.drain()
    agents.drain()
    assert (run.pending_approval.values, mailoutbox) == ({"reply": "It was 64."}, [])

    run.pending_approval.approve(by=admin_user, metadata={"reply": "You paid 64."})
    agents.drain()

    assert [(mail.to, mail.body) for mail in mailoutbox] == [([admin_user.email], "You paid 64.")]
    assert (len(model.requests), model.heard("tool")) == (2, ["The total is 64.00."])
