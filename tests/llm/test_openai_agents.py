"""What is particular to the OpenAI Agents SDK."""

import json
from dataclasses import dataclass
from decimal import Decimal
from unittest.mock import Mock

import httpx2
import pytest
from agents import (
    Agent,
    FunctionTool,
    GuardrailFunctionOutput,
    LocalShellTool,
    OpenAIProvider,
    RunConfig,
    RunContextWrapper,
    SQLiteSession,
    ToolOutputText,
    TracingProcessor,
    function_tool,
    handoff,
    input_guardrail,
    set_trace_processors,
    set_tracing_disabled,
)
from agents.mcp import MCPServerStdio
from django import forms
from openai import AsyncOpenAI
from pydantic import BaseModel

from django_agents import Retry, current, current_step
from django_agents.contrib.openai_agents import options, run
from tests.llm.libraries import chunks, client, sdk_model, steps
from tests.support.model_server import calls, finish, says, words
from tests.testapp.models import Note
from tests.workflows.scripting import notes, reloaded

pytestmark = pytest.mark.usefixtures("memory")


@function_tool(needs_approval=True)
async def refund(ctx: RunContextWrapper, order: int) -> str:
    await Note.objects.acreate(topic="done", text=f"refund {order} for {ctx.context}")
    return "Paid"


class Which(forms.Form):
    order = forms.IntegerField()


def agent(name="support", **attributes):
    return Agent(name, **{"model": sdk_model(), **attributes})


def answering(first, **arguments):
    async def ask(prompt):
        return (await run(first, prompt, **arguments)).final_output

    return ask


@pytest.mark.parametrize("wrap", [lambda target: target, handoff], ids=["agent", "handoff"])
def test_the_agent_that_is_handed_to_is_durable_too(wrap, model, start):
    triage, billing = agent("triage"), agent("billing", tools=[refund])
    triage.handoffs, billing.handoffs = [wrap(billing)], [wrap(triage)]
    model.will(
        calls(("transfer_to_billing", {})),
        calls(("refund", {"order": 7})),
        calls(("transfer_to_triage", {})),
        says("Anything else?"),
    )

    started = start(answering(triage, context="Berlin"))
    started.pending_approval.approve()

    assert (started.wait(), notes()) == ("Anything else?", ["refund 7 for Berlin"])
    assert steps(started) == [
        *("triage: model", "billing: model", "billing: approve refund", "billing: refund"),
        *("billing: model #2", "triage: model #2"),
    ]
    assert billing.tools == [refund]


@pytest.mark.parametrize("streaming", [{}, {"on_stream": lambda event: None}], ids=["", "streamed"])
def test_an_agent_as_a_tool_takes_steps_of_its_own(streaming, model, start):
    clerk = agent("clerk", tools=[refund]).as_tool("ask_clerk", "For refunds", **streaming)
    model.will(
        calls(("ask_clerk", {"input": "Refund 7"})),
        *(calls(("refund", {"order": 7})), says("It is paid")),
        says("Done"),
    )

    started = start(answering(agent(tools=[clerk]), approval={"form": Which}), forms=[Which])
    started.pending_approval.approve(metadata={"order": 8})

    assert (started.wait(), model.heard("tool")) == ("Done", ["It is paid"])
    assert notes() == ["refund 8 for None"]
    assert steps(started) == [
        *("support: model", "clerk: model", "clerk: approve refund", "clerk: refund"),
        *("clerk: model #2", "support: model #2"),
    ]


def test_a_model_can_be_named_by_text_or_by_the_runs_config(model, start):
    provider = OpenAIProvider(openai_client=client(), use_responses=False)

    async def ask(prompt):
        named = await run(
            Agent("a", model="small"), prompt, run_config={"model_provider": provider}
        )
        given = await run(named.last_agent, prompt, run_config=RunConfig(model=sdk_model()))
        return named.final_output, given.final_output

    model.will(says("One"), says("Two"))
    started = start(ask)

    assert (started.result, steps(started)) == (("One", "Two"), ["a: model", "a: model #2"])
    assert [request["model"] for request in model.requests] == ["small", "scripted"]


def test_an_agent_in_a_guardrail_is_durable(model, start):
    @input_guardrail(run_in_parallel=False)
    async def on_topic(ctx, _, text):
        verdict = await run(agent("judge"), text)
        return GuardrailFunctionOutput(None, tripwire_triggered=verdict.final_output == "No")

    model.will(says("No"))
    started = start(answering(agent(input_guardrails=[on_topic])))

    assert "InputGuardrailTripwireTriggered" in started.error
    assert steps(started) == ["judge: model"]


def test_a_session_is_read_and_written_once(model, start):
    session = SQLiteSession("one")
    ask = answering(agent(tools=[refund]), session=session)

    async def twice(prompt):
        return await ask(prompt), await ask("Thanks")

    model.will(calls(("refund", {"order": 7})), says("Paid"), says("You are welcome"))
    started = start(twice)
    started.pending_approval.approve()

    assert started.wait() == ("Paid", "You are welcome")
    roles = [message["role"] for message in model.requests[-1]["messages"]]
    assert roles == ["user", "assistant", "tool", "assistant", "user"]
    session.close()


@pytest.mark.parametrize(("amount", "asks"), [(5, False), (500, True), ("5", True)])
def test_a_function_decides_which_calls_need_approval(amount, asks, model, start):
    """The SDK asks whenever validation would change what that function has seen."""

    async def is_large(ctx, arguments, call_id):
        return isinstance(arguments["amount"], int) and arguments["amount"] > 100

    @function_tool(needs_approval=is_large)
    async def pay(amount: int) -> str:
        return "Paid"

    model.will(calls(("pay", {"amount": amount})), says("Done"))

    assert (start(answering(agent(tools=[pay]))).pending_approval is not None) == asks


@pytest.mark.parametrize(("tells_the_model", "status"), [(True, "complete"), (False, "errored")])
def test_after_its_last_attempt_a_tools_error_is_handled_as_the_tool_says(
    tells_the_model, status, model, start, agents
):
    @options(retry=Retry(2, delays=[1]))
    @function_tool(**{} if tells_the_model else {"failure_error_function": None})
    async def pay() -> str:
        raise OSError(f"Closed at attempt {current().attempt}")

    model.will(calls(("pay", {})), says("Sorry"))
    started = start(answering(agent(tools=[pay])))
    agents.advance("1 minute", raise_errors=False)

    assert reloaded(started).status == status
    assert started.steps.get(name="support: pay").error_message == "Closed at attempt 2"


def test_invalid_arguments_go_back_to_the_model_at_once(model, start):
    @function_tool
    async def pay(amount: int) -> str: ...

    model.will(calls(("pay", {"amount": "lots"})), says("Sorry"))

    assert start(answering(agent(tools=[pay]))).result == "Sorry"


@dataclass
class Receipt:
    number: int


@pytest.mark.parametrize(
    ("result", "told"),
    [
        (Receipt(7), "Receipt(number=7)"),
        ({"paid": Decimal(5)}, "{'paid': Decimal('5')}"),
        (ToolOutputText(text="Paid"), [{"type": "text", "text": "Paid"}]),
        ([ToolOutputText(text="Paid")], [{"type": "text", "text": "Paid"}]),
    ],
)
def test_the_model_gets_any_result_as_it_would_outside_a_workflow(result, told, model, start):
    async def invoke(context, arguments):
        return result

    tool = FunctionTool("pay", "", {"type": "object", "properties": {}}, invoke)
    model.will(calls(("pay", {})), says("Done"))

    assert "support: pay" in steps(start(answering(agent(tools=[tool]))))
    assert model.heard("tool") == [told]


def test_a_plain_tool_sees_its_attempt(model, start):
    @function_tool
    def key() -> str:
        return current().idempotency_key

    model.will(calls(("key", {})), says("Done"))
    start(answering(agent(tools=[key])))

    assert len(model.heard("tool")[0]) == 32


def test_structured_output_and_usage_come_from_the_record(model, start, agents, desk):
    class Verdict(BaseModel):
        is_paid: bool

    async def ask(prompt):
        result = await run(agent(output_type=Verdict), prompt)
        await current_step().sleep("rest", 60)
        return result.final_output.is_paid, result.context_wrapper.usage.total_tokens

    model.will(says(json.dumps({"is_paid": True})))
    started = start(ask)
    agents.advance(60)

    assert (reloaded(started).result, len(model.requests)) == ((True, 1234), 1)
    assert chunks(agents, desk) == ['{"is_paid":', " true}"]


@pytest.mark.parametrize("stream", [True, False])
def test_an_answer_that_is_too_long_is_not_paid_for_again(stream, model, start, agents):
    model.will(*[[*words("Once upon a"), *finish("length")]] * 3)

    started = start(answering(agent(), stream=stream))
    agents.advance("1 minute", raise_errors=False)

    assert (reloaded(started).is_finished, len(model.requests)) == (True, 1)


@pytest.mark.parametrize(
    "attributes",
    [
        {"mcp_servers": [MCPServerStdio({"command": "never-started"})]},
        {"tools": [LocalShellTool(executor=str)]},
    ],
)
def test_what_a_replay_would_repeat_is_refused(attributes, model, start):
    assert "on every replay" in start(answering(agent(**attributes))).error
    assert not model.requests


def test_misplaced_options_are_refused():
    with pytest.raises(TypeError, match="above @function_tool"):
        options(durable=False)(print)
    with pytest.raises(ValueError, match="is no step"):
        options(durable=False, timeout=5)


@pytest.mark.parametrize("stream", [True, False])
def test_the_responses_api_gets_its_own_items_back(stream, start, agents, desk):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    call = {"type": "function_call", "call_id": "c1", "name": "refund", "arguments": '{"order": 7}'}
    text = {"type": "output_text", "text": "Paid", "annotations": []}
    message = {"type": "message", "id": "m1", "role": "assistant", "content": [text]}
    requests = []

    def respond(request):
        requests.append(json.loads(request.content))
        output = [thought, call] if len(requests) == 1 else [message]
        usage = {"input_tokens": 9, "output_tokens": 2, "total_tokens": 11}
        usage |= {"input_tokens_details": {"cached_tokens": 0}}
        usage |= {"output_tokens_details": {"reasoning_tokens": 1}}
        response = {"id": "resp", "status": "completed", "output": output, "usage": usage}
        if not stream:
            return httpx2.Response(200, json=response)
        events = [{"type": "response.output_text.delta", "delta": "Paid"}] * (len(requests) - 1)
        events.append({"type": "response.completed", "response": response})
        body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return httpx2.Response(200, text=body, headers={"Content-Type": "text/event-stream"})

    transport = httpx2.AsyncClient(transport=httpx2.MockTransport(respond))
    config = {"model_provider": OpenAIProvider(openai_client=AsyncOpenAI(http_client=transport))}
    support = Agent("support", model="gpt-5", tools=[refund])
    started = start(answering(support, run_config=config, stream=stream))
    started.pending_approval.approve()

    assert (started.wait(), chunks(agents, desk)) == ("Paid", ["Paid"] * stream)
    assert requests[1]["input"][1:3] == [thought, call]
    assert requests[1]["reasoning"]  # The SDK's defaults for this model still apply.
    assert started.steps.first().facts["tokens"] == [9, 2]


def test_a_run_is_traced_with_one_span_for_each_call_to_the_model(model, start, monkeypatch):
    processor = Mock(spec=TracingProcessor)
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "0")
    set_trace_processors([processor])  # In place of the one that uploads.
    set_tracing_disabled(False)
    try:
        model.will(calls(("refund", {"order": 7})), says("Paid"))
        started = start(answering(agent(tools=[refund])))
        started.pending_approval.approve()
        assert started.wait() == "Paid"
    finally:
        set_tracing_disabled(True)

    kinds = [call.args[0].span_data.type for call in processor.on_span_end.call_args_list]
    assert kinds.count("generation") == 2
