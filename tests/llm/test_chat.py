"""`ChatAgent`, under the test kit. test_workers.py has what needs a real worker."""

import copy
import json

import pytest
from django.db import transaction
from django.template import Context, Template
from pydantic_ai import Agent, BinaryContent, ModelResponse, RunContext, TextPart, Tool

from django_agents import Retry, RpcError, current_step
from django_agents.contrib.pydantic_ai import ChatAgent, DjangoDurability, content
from django_agents.core import plain_json, registry
from django_agents.models import Approval, ChatMessage, StepRecord, StreamPart, WorkflowRun
from tests.llm.libraries import pydantic_model
from tests.support.model_server import HANG_UP, SECRET, calls, finish, says, words
from tests.workflows.scripting import note, notes

pytestmark = pytest.mark.usefixtures("memory")


def look_up(ctx: RunContext) -> str:
    return note(f"look up for {ctx.deps.name}")


def refund(order: int) -> str:
    return note(f"refund {order}")


async def pay() -> str:
    await current_step().do("pay", note, "pay")
    await current_step().sleep("clearing", "1 minute")
    return await current_step().do("book", note, "book")


async def delegate() -> str:
    tools = [Tool(refund, requires_approval=True), Tool(pay, durable=False)]
    clerk = Agent(pydantic_model(), name="clerk", tools=tools, capabilities=[DjangoDurability()])
    return (await clerk.run("Do it")).output


def flaky() -> str:
    note("attempt")
    raise OSError


def picture() -> BinaryContent:
    return BinaryContent(b"\x89PNG" * 60_000, media_type="image/png")


TOOLS = [
    *(look_up, flaky, picture, Tool(refund, requires_approval=True)),
    *(Tool(pay, durable=False), Tool(delegate, durable=False)),
]
LOOK_UP, PAY = ("look_up", {}), ("pay", {})


@pytest.fixture
def define(agents, workflow, monkeypatch):
    agents.declared_schedules = False
    for name, value in vars(registry.agents).items():
        monkeypatch.setattr(registry.agents, name, copy.deepcopy(value))

    def define(output_type=str, stream=True, **attributes):
        agent = Agent(
            pydantic_model(),
            name="support",
            system_prompt="Be brief.",
            tools=TOOLS,
            output_type=output_type,
            capabilities=[DjangoDurability(stream=stream)],
        )
        usual = {"agent": agent, "retry": Retry(2, delays=[10])}
        return type("Chat", (ChatAgent,), usual | attributes)("ada")

    return define


@pytest.fixture
def chat(define):
    return define()


@pytest.fixture
def ask(agents, model):
    def ask(chat, question, *answers):
        model.will(*answers)
        workflow_id = chat.ask(question)
        agents.drain(raise_errors=False)
        return chat.get_workflow(workflow_id)

    return ask


def said(chat, **page):
    """Each message as its status, if it has one, and its parts."""
    return [
        [
            *([message["status"]] if "status" in message else []),
            *(
                f"{part['name']} {part['status']}" if part["type"] == "tool" else part[part["type"]]
                for part in message["parts"]
            ),
        ]
        for message in chat.messages(**page)["messages"]
    ]


def latest(chat):
    return chat.messages()["messages"][-1]


def test_an_answer_is_streamed_kept_and_remembered(chat, ask, agents, model):
    ask(chat, "  Hello\n", calls(LOOK_UP, saying="One moment"), says("Good day"))
    ask(chat, "Again", says("Yes"))

    assert said(chat) == [
        ["Hello"],
        ["complete", "One moment", "look_up complete", "Good day"],
        ["Again"],
        ["complete", "Yes"],
    ]
    assert [(one["role"], one["content"]) for one in model.requests[-1]["messages"]] == [
        *(("system", "Be brief."), ("user", "Hello"), ("assistant", "One moment")),
        *(("tool", "look up for ada"), ("assistant", "Good day"), ("user", "Again")),
    ]
    frames = agents.frames(chat)
    assert "".join(frame.get("chunk", "") for frame in frames) == "One momentGood dayYes"
    assert {"type": "chat_changed"} in frames[-2:]
    assert not chat.messages()["is_busy"]


def test_a_model_that_cannot_stream_can_chat(define, ask, model):
    chat = define(stream=False)

    ask(chat, "Hello", calls(LOOK_UP, LOOK_UP), says("Done"))

    assert said(chat)[-1] == ["complete", "look_up complete", "look_up complete", "Done"]
    assert not any(request.get("stream") for request in model.requests)


def test_a_question_is_part_of_the_callers_transaction(chat):
    with transaction.atomic():
        chat.ask("Hello")
        transaction.set_rollback(True)

    assert (said(chat), WorkflowRun.objects.count()) == ([], 0)


@pytest.mark.parametrize("step", ["load history", "support: model", "save answer"])
def test_a_crash_repeats_nothing(step, chat, ask, agents, model):
    agents.crash_after(step)
    ask(chat, "Hello", calls(LOOK_UP), says("Done")).wait()

    assert said(chat)[-1] == ["complete", "look_up complete", "Done"]
    assert (len(model.requests), len(notes())) == (2, 1)


def test_questions_that_overlap_are_answered_in_order(chat, ask, agents, model):
    ask(chat, "First", calls(("refund", {"order": 1}), LOOK_UP))
    ask(chat, "Second")
    ask(type(chat)("bo"), "Elsewhere", says("At once"))
    assert said(chat) == [
        *(["First"], ["waiting", "refund running", "look_up complete"], ["Second"], ["queued"])
    ]
    assert said(type(chat)("bo"))[-1] == ["complete", "At once"]
    [request] = chat.messages()["messages"][1]["approvals"]

    model.will(says("One"), says("Two"))
    Approval.objects.get(pk=request["id"]).approve()
    agents.drain()

    assert said(chat)[1::2] == [
        ["complete", "refund complete", "look_up complete", "One"],
        ["complete", "Two"],
    ]
    assert (model.heard("user"), model.heard("assistant")[-1]) == (["First", "Second"], "One")


def test_the_queue_has_an_end(define):
    chat = define(max_queued=2)
    chat.ask("One"), chat.ask("Two")

    with pytest.raises(RpcError, match="Too many questions"):
        chat.ask("Three")


def test_a_question_with_the_same_key_is_asked_once(chat, agents, model):
    model.will(says("Once"), says("Other"))
    first = chat.ask("Hello", "click")
    assert chat.ask("Hello", "click") == first
    agents.drain()
    chat.delete_workflows()

    assert chat.ask("Hello", "click") == first
    assert said(chat) == [["Hello"], ["complete", "Once"]]
    assert type(chat)("bo").ask("Hello", "click") != first


@pytest.mark.parametrize(
    ("method", "arguments", "cause"),
    [
        *[("ask", [bad], "1 to 10,000 characters") for bad in ("", " \n", "x" * 10_001, None, [])],
        *[("ask", ["Hello", bad], "key must be") for bad in ("", 7, "x" * 201)],
        *[("messages", [bad], "before must be") for bad in ("7", -1, 2**63, True)],
        *[("messages", [None, bad], "limit must be") for bad in (0, 201, "7", None)],
    ],
)
def test_bad_input_is_refused_in_words_that_a_client_gets(method, arguments, cause, chat):
    with pytest.raises(RpcError, match=cause):
        getattr(chat, method)(*arguments)
    assert said(chat) == []


def test_messages_come_in_pages(chat):
    for number in range(3):
        chat.ask(f"Question {number}")

    newest = chat.messages(limit=4)
    oldest = chat.messages(before=newest["messages"][0]["id"], limit=4)

    assert said(chat, limit=4)[::2] == [["Question 1"], ["Question 2"]]
    assert (newest["has_more"], oldest["has_more"], len(oldest["messages"])) == (True, False, 2)


def test_a_page_of_long_answers_fits_in_a_frame(chat, ask):
    for _ in range(4):
        ask(chat, "More", says("x" * 400_000))

    page = chat.messages()

    assert (len(page["messages"]), page["has_more"]) == (2, True)


def test_the_model_is_given_the_latest_whole_exchanges_that_fit(define, ask, model):
    chat = define(max_history=50_000)
    for question in "ABCD":
        ask(chat, question, says("x" * 20_000))

    assert (model.heard("system"), model.heard("user")) == (["Be brief."], ["B", "C", "D"])
    assert len(said(chat)) == 8


@pytest.mark.parametrize("letter", "x😀")
def test_an_answer_that_no_frame_could_hold_is_cut(letter, chat, ask):
    ask(chat, "More", says("Short"))
    answer = [ModelResponse([TextPart(letter * 1_100_000)])]
    ChatMessage.objects.filter(role="assistant").update(encoded_content=content.encode(answer))

    assert len(json.dumps(chat.messages())) < plain_json.MAX_STATE_BYTES
    assert latest(chat)["parts"][0]["text"].startswith(letter * 50_000)
    assert latest(chat)["error"] == "The rest is too long to show."


def test_one_large_exchange_does_not_erase_the_models_memory(chat, ask, model):
    ask(chat, "I am Ada", says("Hello"))
    ask(chat, "A picture", calls(("picture", {})), says("There"))
    ask(chat, "A novel", says("x" * 250_000))
    ask(chat, "Again", says("Yes"))

    heard = [one for one in model.heard("user") if one != content.LEFT_OUT]
    assert (heard, model.heard("assistant")[-1]) == (["I am Ada", "A picture", "Again"], "There")


@pytest.mark.parametrize("stream", [True, False])
def test_the_result_beside_a_tool_that_fails_is_kept(stream, define, ask, agents, model):
    chat = define(stream=stream)
    run = ask(chat, "Pay", calls(("flaky", {}), PAY))
    agents.advance("2 minutes", raise_errors=False)

    assert said(chat)[-1] == ["errored", "flaky interrupted", "pay complete"]
    ask(chat, "Well?", says("It is paid"))
    assert "book" in model.heard("tool")
    run.retry()
    agents.advance("2 minutes", raise_errors=False)
    assert (notes().count("attempt"), notes().count("book")) == (4, 1)


@pytest.mark.parametrize("asked", [[], [PAY]], ids=["pending", "not yet requested"])
def test_stop_reaches_a_nested_agent(asked, chat, ask, agents, model):
    refunds = [("refund", {"order": number}) for number in range(3)]
    ask(chat, "Go", calls(("delegate", {})), calls(*refunds, *asked), calls(*refunds))

    chat.stop()
    agents.advance("2 minutes")

    assert (said(chat)[-1], chat.messages()["is_busy"]) == (["stopped", "delegate failed"], False)
    assert (len(model.requests), notes()) == (2, ["pay", "book"] * len(asked))
    assert not Approval.objects.filter(status="pending").exists()


def test_a_tool_is_not_tried_again_after_a_stop(chat, ask, agents):
    ask(chat, "Go", calls(("flaky", {})))

    chat.stop()
    agents.advance("1 minute")

    assert (said(chat)[-1], notes()) == (["stopped", "flaky failed"], ["attempt"])


@pytest.mark.parametrize("is_paused", [False, True])
def test_a_cleared_chat_is_free_at_once(is_paused, define, ask):
    chat = define(max_queued=1)
    run = ask(chat, "Pay", calls(("refund", {"order": 1}) if is_paused else PAY))
    if is_paused:
        run.pause()

    chat.stop()
    chat.clear()
    assert not chat.messages()["is_busy"]
    ask(chat, "Anew", says("Hello"))

    assert said(chat) == [["Anew"], ["complete", "Hello"]]


def test_no_text_can_spoil_the_rest_of_a_conversation(chat, ask, model):
    odd = "nul \0 half \ud83d"
    ask(chat, odd, calls((odd, odd)), says(odd))

    assert ask(chat, "Still there?", says("Yes")).status == "complete"
    assert model.heard("user")[0] == "nul \0 half \ufffd"
    assert said(chat)[1][-1] == "nul \0 half \ufffd"


def test_stop_keeps_what_was_streamed_and_drops_the_queue(chat, ask, agents, model):
    ask(chat, "First", calls(LOOK_UP, saying="One moment"), [*words("Half an"), HANG_UP])
    ask(chat, "Second")

    chat.stop()
    chat.stop()
    agents.advance("1 hour")

    assert said(chat)[1::2] == [
        ["stopped", "One moment", "look_up complete", "Half an"],
        ["stopped"],
    ]
    assert (len(model.requests), chat.messages()["is_busy"]) == (2, False)
    ask(chat, "Go on", says("answer"))
    assert model.heard("assistant") == ["One moment", "Half an"]


def test_stop_does_not_keep_twice_what_is_saved(chat, ask):
    ask(chat, "First", calls(LOOK_UP, saying="One moment"), 503)

    chat.stop()

    assert said(chat)[-1] == ["stopped", "One moment", "look_up complete"]


def test_stop_lets_a_tool_finish_and_calls_the_model_no_more(chat, ask, agents, model):
    ask(chat, "Pay", calls(PAY))

    chat.stop()
    assert (said(chat)[-1], chat.messages()["is_busy"]) == (["stopped", "pay running"], True)
    agents.advance("1 minute")

    assert (said(chat)[-1], notes()) == (["stopped", "pay complete"], ["pay", "book"])
    assert (len(model.requests), chat.messages()["is_busy"]) == (1, False)
    ask(chat, "Well?", says("It is paid"))
    assert model.heard("tool") == ["book"]


@pytest.mark.parametrize("when", ["pending", "about to be requested"])
def test_stop_withdraws_the_requests_for_approval(when, chat, ask, agents, model):
    if when != "pending":
        agents.crash_after("save answer")
    ask(chat, "Refund", calls(("refund", {"order": 1}), ("refund", {"order": 2})))

    chat.stop()
    agents.drain()

    assert said(chat)[-1] == ["stopped", "refund denied", "refund denied"]
    assert [one.status for one in Approval.objects.all()] == ["cancelled"] * 2
    assert (notes(), len(model.requests), chat.messages()["is_busy"]) == ([], 1, False)


@pytest.mark.parametrize("requests", [[PAY], [PAY, LOOK_UP]])
def test_a_run_that_staff_end_leaves_a_conversation_that_goes_on(requests, chat, ask, model):
    ask(chat, "Pay", calls(*requests)).terminate()
    assert said(chat)[-1][:2] == ["stopped", "pay interrupted"]

    assert ask(chat, "Well?", says("I do not know")).status == "complete"
    assert ask(chat, "And now?", says("Still not")).status == "complete"
    assert len(model.heard("tool")) == len(requests)


def test_a_stopped_answer_stays_as_it_is_if_staff_restart_its_run(chat, ask, agents, model):
    run = ask(chat, "Hello", [*words("Half an"), HANG_UP])
    chat.stop()

    run.restart()
    agents.drain()

    assert (said(chat)[-1], len(model.requests)) == (["stopped", "Half an"], 1)


@pytest.mark.parametrize(
    ("answer", "attempts", "shown"),
    [
        (401, 1, "refused the request"),
        (429, 2, "busy or over its quota"),
        (503, 2, "did not answer"),
        ([b"data: {garbled\n\n"], 2, "did not answer"),
        ([b"<html>Not an API</html>"], 2, "did not answer"),
    ],
)
def test_a_failure_is_explained_without_the_providers_words(
    answer, attempts, shown, chat, ask, agents, model
):
    run = ask(chat, "Hello", *[answer] * 3)
    agents.advance("1 minute", raise_errors=False)

    assert (latest(chat)["status"], len(model.requests)) == ("errored", attempts)
    assert shown in latest(chat)["error"]
    assert SECRET not in str([chat.messages(), agents.frames(chat)])
    run.delete()
    assert shown in latest(chat)["error"]


def test_a_run_that_staff_retry_mends_its_own_answer(chat, ask, agents, model):
    failed = ask(chat, "First", calls(LOOK_UP), 401)
    ask(chat, "Second", says("Two"))

    model.will(says("One"))
    failed.retry()
    agents.drain()

    assert said(chat)[1::2] == [["complete", "look_up complete", "One"], ["complete", "Two"]]
    assert (chat.messages()["messages"][1]["error"], len(notes())) == (None, 1)


def test_an_answer_that_was_cut_short_says_so(chat, ask):
    ask(chat, "A story", [*words("Once upon a"), *finish("length")])

    assert latest(chat)["error"] == "The answer was cut short."


def test_structured_output_leaves_a_history_that_the_provider_accepts(define, ask, model):
    chat = define(output_type=bool)
    for _ in range(2):
        ask(chat, "Paid?", calls(("final_result", {"response": True})))

    assert said(chat)[1::2] == [["complete", "final_result complete", True]] * 2


@pytest.mark.parametrize("method", ["clear", "destroy"])
def test_deleting_a_conversation_deletes_its_copies(method, chat, ask, agents, model):
    other = type(chat)("bo")
    ask(chat, "Secret", says("Secret too"))
    ask(chat, "Failing", 401)
    ask(chat, "Waiting", [*words("Half an"), HANG_UP])
    ask(chat, "Queued")

    getattr(chat, method)()
    agents.advance("1 hour")

    for table in (ChatMessage, WorkflowRun, StepRecord, StreamPart):
        assert not table.objects.exists()
    ask(other, "Mine", says("Yours"))
    ask(chat, "Anew", says("Hello"))
    assert model.heard("user") == ["Anew"]
    getattr(chat, method)()
    assert (len(said(other)), other.get_workflows().count()) == (2, 1)


def test_clear_lets_a_tool_finish_and_then_deletes_its_run(chat, ask, agents):
    ask(chat, "Pay", calls(PAY))

    chat.clear()
    ask(chat, "Anew", says("Hello"))
    agents.advance("2 minutes")

    assert (notes(), said(chat)) == (["pay", "book"], [["Anew"], ["complete", "Hello"]])
    assert [run.payload for run in WorkflowRun.objects.all()] == ["Anew"]


def test_clients_get_of_a_call_only_what_the_agent_describes(chat, define, ask):
    ask(chat, "Hello", calls(LOOK_UP), says("Done"))
    assert latest(chat)["parts"][0] == {"type": "tool", "name": "look_up", "status": "complete"}

    chat = define(describe_call=lambda self, tool, arguments, result: {"shown": result})

    assert latest(chat)["parts"][0]["shown"] == "look up for ada"


def test_a_template_can_show_a_conversation_and_cannot_end_it(chat):
    chat.ask("Hello")
    source = "{{ chat.clear }}{{ chat.stop }}{{ chat.messages.messages.1.status }}"

    assert Template(source).render(Context({"chat": chat})) == "queued"


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"agent": "support"}, "must be a pydantic_ai.Agent"),
        ({"agent": Agent("test")}, r"DjangoDurability\(\)"),
        ({"idle_timeout": "soon"}, "Chat.idle_timeout"),
        ({"max_queued": 0}, "Chat.max_queued"),
    ],
)
def test_a_bad_definition_is_refused_at_once(attributes, cause, define):
    with pytest.raises(ValueError, match=cause):
        define(**attributes)
