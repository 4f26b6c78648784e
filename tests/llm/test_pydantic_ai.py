"""What is particular to pydantic-ai."""

import sys
import threading
from dataclasses import dataclass

import pytest
from fastmcp.client.transports import StdioTransport
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    CustomEvent,
    ModelRetry,
    RunContext,
    Tool,
    exceptions,
)
from pydantic_ai.capabilities import Instrumentation, ModelFallback
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.toolsets import FunctionToolset

from django_agents import Retry, current, current_step
from django_agents.contrib.pydantic_ai import DjangoDurability
from tests.llm.libraries import chunks, pydantic_model, steps
from tests.support.model_server import HANG_UP, calls, says, words
from tests.support.waiting import PATIENCE
from tests.testapp.models import Note
from tests.workflows.scripting import note, notes, reloaded


def support(*tools, model=None, capabilities=(), durability=None, **options):
    capabilities = [*capabilities, durability or DjangoDurability()]
    model = model or pydantic_model()
    return Agent(model, name="support", tools=tools, capabilities=capabilities, **options)


def answering(agent, **options):
    async def ask(prompt):
        return (await agent.run(prompt, **options)).output

    return ask


def test_a_plain_tool_runs_on_the_attempts_own_connection(model, start):
    note("uncommitted")

    def count() -> int:
        return Note.objects.count()

    model.will(calls(("count", {})), says("Done"))
    start(answering(support(count)))

    assert model.heard("tool") == ["1"]


def test_a_plain_hook_runs_in_turn_on_the_runs_thread(model, start):
    agent = support(instructions=lambda: threading.current_thread().name)
    model.will(says("Done"))

    start(answering(agent))

    assert threading.current_thread().name in str(model.requests[0]["messages"][0])


def test_a_model_can_be_named_by_text(model, start):
    model.will(calls(("note", {"text": "Hi"})), says("Done"))

    run = start(answering(support(note, model="openai-chat:scripted")))

    assert (run.result, steps(run)[0]) == ("Done", "support: model")


def test_the_providers_error_is_raised_as_itself_also_on_a_replay(memory, model, start, agents):
    async def ask(prompt):
        try:
            await support().run(prompt)
        except exceptions.ModelHTTPError as error:
            await current_step().sleep("rest", 60)
            return error.status_code, isinstance(error, exceptions.ModelRateLimitError)

    model.will(429, 429, 429)
    run = start(ask)
    agents.advance("1 hour")

    assert (reloaded(run).result, len(model.requests)) == ((429, True), 3)


@pytest.mark.parametrize("failure", [503, [*words("Half an"), HANG_UP]])
def test_a_fallback_is_not_held_up_by_retries(failure, model, start, agents):
    backup = pydantic_model("backup")
    agent = support(
        capabilities=[ModelFallback(backup)], durability=DjangoDurability(models={"backup": backup})
    )
    model.will(failure, says("From the backup"))
    agents.crash_after("support: model")

    assert start(answering(agent)).wait() == "From the backup"
    assert [request["model"] for request in model.requests] == ["scripted", "backup"]


@pytest.mark.parametrize(("second", "status"), [(503, "complete"), (403, "errored")])
def test_a_fallback_model_is_retried_if_any_of_its_models_may_recover(
    second, status, model, start, agents
):
    model.will(401, second, says("Back"))

    run = start(answering(support(model=FallbackModel(pydantic_model(), pydantic_model("backup")))))
    agents.advance("1 minute", raise_errors=False)

    assert reloaded(run).status == status


def test_the_clients_retries_stay_if_the_agent_asks_for_them(model, start):
    model.will((429, {"Retry-After": "0"}), says("Done"))

    run = start(answering(support(model_settings={"max_retries": 1})))

    assert (run.result, run.steps.get().attempts) == ("Done", 1)


def test_a_tools_advice_to_the_model_is_a_result_and_no_failure(model, start):
    def picky() -> str:
        raise ModelRetry("Ask nicely")

    model.will(calls(("picky", {})), says("Please"))
    run = start(answering(support(picky)))

    assert run.result == "Please"
    assert "Ask nicely" in model.heard("tool")[0]


def test_a_tool_that_fails_for_good_ends_the_run_where_a_retry_goes_on(model, start):
    broken = [True]

    def pay() -> str:
        if broken:
            raise OSError("The bank is closed")
        return "Paid"

    model.will(calls(("pay", {})), says("Done"))
    run = start(answering(support(pay)), retry=Retry(1))
    assert "The bank is closed" in run.error

    broken.clear()
    run.retry()

    assert (run.wait(), len(model.requests)) == ("Done", 2)


def test_a_result_that_cannot_be_stored_does_not_repeat_the_tool(model, start):
    def odd():
        note("called")
        return threading.Lock()

    model.will(calls(("odd", {})))
    run = start(answering(support(odd)))

    assert (run.status, notes()) == ("errored", ["called"])
    assert "serialize" in run.error


def test_a_tool_can_ask_for_approval_by_its_arguments_and_hears_the_reason(memory, model, start):
    def pay(ctx: RunContext, amount: int) -> str:
        if amount > 100 and not ctx.tool_call_approved:
            raise ApprovalRequired
        return note(f"{amount} {ctx.tool_call_metadata}")

    model.will(calls(("pay", {"amount": 5}), ("pay", {"amount": 500})), says("Done"))
    run = start(answering(support(pay)))
    assert (notes(), run.pending_approval.details) == (["5 None"], {"amount": 500})

    run.pending_approval.approve(reason="Just this once")

    assert run.wait() == "Done"
    assert notes() == ["5 None", "500 {'reason': 'Just this once'}"]


def test_nobody_is_asked_about_arguments_that_are_invalid(model, start):
    def pay(amount: int) -> str: ...

    model.will(calls(("pay", {"amount": "lots"})), says("Sorry"))
    run = start(answering(support(Tool(pay, requires_approval=True))))

    assert (run.result, run.approvals.count()) == ("Sorry", 0)


def test_structured_output_usage_and_ids_are_the_same_after_a_replay(model, start, agents):
    class Verdict(BaseModel):
        is_paid: bool

    agent, seen = support(output_type=Verdict), []

    async def ask(prompt):
        first = await agent.run(prompt)
        second = await agent.run("Sure?", message_history=first.all_messages())
        seen.append((second.output, second.usage.input_tokens, first.run_id, second.run_id))
        await current_step().do("end", int)

    model.will(*[calls(("final_result", {"is_paid": True}))] * 2)
    agents.crash_after("end")
    start(ask).wait()

    assert seen[0] == seen[1]
    assert seen[0][:2] == (Verdict(is_paid=True), 1200)
    assert seen[0][2] != seen[0][3]


@dataclass(kw_only=True)
class Packed(CustomEvent):
    attempt: int


def test_a_handler_gets_a_tools_events_once_and_tokens_still_stream(model, start, agents, desk):
    heard = []

    async def handler(ctx, events):
        heard.extend([event.attempt async for event in events if isinstance(event, Packed)])

    async def pack(ctx: RunContext) -> None:
        await ctx.emit(Packed(attempt=current().attempt))
        if current().attempt == 1:
            raise ConnectionError

    model.will(calls(("pack", {})), says("All packed"))
    start(answering(support(pack, durability=DjangoDurability(event_stream_handler=handler))))
    agents.advance(10)

    assert (heard, chunks(agents, desk)) == ([2], ["All", " packed"])


def test_a_replay_exports_no_span_for_a_recorded_call(model, start, settings):
    settings.DJANGO_AGENTS = {"WARM_RUNS": 0}
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracing = Instrumentation(InstrumentationSettings(tracer_provider=provider))
    model.will(calls(("note", {"text": "Hi"})), says("Done"))

    run = start(answering(support(Tool(note, requires_approval=True), capabilities=[tracing])))
    run.pending_approval.approve()
    run.wait()

    names = [span.name for span in exporter.get_finished_spans()]
    assert names.count("chat scripted") == 2


def test_the_runs_timeout_holds_across_a_wait(memory, model, start, agents):
    model.will(calls(("note", {"text": "Hi"})))
    run = start(answering(support(Tool(note, requires_approval=True)), timeout=3600))
    approval = run.pending_approval

    agents.advance("61 minutes", raise_errors=False)

    assert "RunTimedOut" in reloaded(run).error
    assert reloaded(approval).status == "cancelled"


def test_tools_that_would_not_be_steps_are_refused(model, start):
    run = start(answering(support(), toolsets=[FunctionToolset([note], id="late")]))

    assert "UserError" in run.error
    assert not model.requests


def test_a_misspelt_option_of_a_tool_is_named(model, start):
    tool = Tool(note, metadata={"django_agents": {"timeuot": 5}})
    model.will(calls(("note", {"text": "Hi"})))

    assert 'Did you mean "timeout"' in start(answering(support(tool))).error
    assert notes() == []


MCP_SERVER = """
from fastmcp.server import FastMCP
server = FastMCP("sums")
@server.tool
def double(number: int) -> int:
    return 2 * number
server.run(show_banner=False)
"""


@pytest.mark.exhaustive
def test_an_mcp_server_in_another_process_is_called_in_steps(model, start, agents, tmp_path):
    transport = StdioTransport(
        sys.executable, ["-c", MCP_SERVER], keep_alive=False, log_file=tmp_path / "log"
    )
    model.will(calls(("double", {"number": 1}), ("double", {"number": 2})), says("Done"))
    agents.crash_after("support: model")

    run = start(
        answering(support(toolsets=[MCPToolset(transport, id="sums", init_timeout=PATIENCE)]))
    )

    assert (run.wait(), model.heard("tool")) == ("Done", ["2", "4"])
    assert steps(run)[:3] == ["support: list tools of sums", "support: model", "support: double"]
