"""Runs an agent of the SDK on copies of it and of its handoffs, whose calls are steps."""

import copy
import inspect
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    Model,
    ModelRetrySettings,
    ModelSettings,
    RunConfig,
    Runner,
    RunResult,
    RunResultStreaming,
    ToolApprovalItem,
    TResponseInputItem,
)
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner

from django_agents.contrib.llm import approvals
from django_agents.contrib.llm.steps import Options, step_for_an_agent
from django_agents.contrib.openai_agents import tools
from django_agents.contrib.openai_agents.calls import ToolCalls, request_for
from django_agents.contrib.openai_agents.models import Speaker, StepModel, StepProvider
from django_agents.contrib.openai_agents.sessions import StepSession
from django_agents.core.errors import InvalidArgument
from django_agents.core.limits import Limit
from django_agents.core.names import quoted
from django_agents.core.options import INHERIT, Timeout, check_flag
from django_agents.core.retry import Retry
from django_agents.workflows.async_step import step_at_hand

ORIGINAL = "_django_agents_original"  # On a copy, which may be given to another run.
# The client's own would pass the limit by, and wait for `Retry-After` in memory.
NO_RETRIES = ModelSettings(retry=ModelRetrySettings(max_retries=0))


@dataclass(frozen=True)
class Terms:
    approval: approvals.Approval
    model: Options
    may_stream: bool
    calls: ToolCalls  # Those of the run that asks for approvals.


# Of the `run` that this code is inside. Agents that run as its tools or guardrails follow them.
_terms: ContextVar[Terms | None] = ContextVar("django_agents.openai_agents", default=None)


async def run(
    agent: Agent[Any],
    input: str | list[TResponseInputItem],
    *,
    approval: approvals.Approval = None,
    retry: Retry | None = None,
    timeout: Timeout = INHERIT,
    limit: Limit | None = None,
    stream: bool = True,
    **arguments: Any,
) -> RunResult:
    """As `Runner.run`. In an `async def run`, each call to a model or to a tool is a step.

    Args:
        approval: Arguments for `step.wait_for_approval`, or a function of a `ToolCall` that
            returns them. They apply to the tools that need approval.
        retry: For calls to the model, in place of the workflow's.
        timeout: Likewise.
        limit: Counts the calls to the model.
        stream: Whether the model's text goes to the clients of the run's agent.
        arguments: Those of `Runner.run`, such as `context` and `run_config`.
    """
    check_flag(stream, "stream")
    approval = approvals.check_approval(approval)
    terms = Terms(approval, Options(retry, timeout, limit), stream, ToolCalls(approval))
    if step_for_an_agent() is None:
        return await Runner.run(agent, input, **arguments)
    _install()
    token = _terms.set(terms)
    try:
        return await Runner.run(agent, input, **arguments)
    finally:
        _terms.reset(token)


@cache
def _install() -> None:
    """`Agent.as_tool` calls `Runner` itself, and this is the SDK's only way to come between."""
    set_default_agent_runner(StepRunner(get_default_agent_runner()))


class StepRunner(AgentRunner):
    """Outside `run`, it passes everything on as it is."""

    def __init__(self, usual: AgentRunner) -> None:
        self._usual = usual

    async def run(self, starting_agent: Agent[Any], input: Any, **arguments: Any) -> RunResult:
        if (terms := _terms.get()) is None or step_at_hand() is None:
            return await self._usual.run(starting_agent, input, **arguments)
        terms = replace(terms, calls=ToolCalls(terms.approval))
        copies = Copies(terms, starting_agent.name)
        agent, arguments = copies.of_agent(starting_agent), copies.of_arguments(arguments)
        token = _terms.set(terms)
        try:
            result = await self._usual.run(agent, input, **arguments)
            arguments.pop("context", None)  # From here on, the run's state has it.
            while result.interruptions:
                result = await self._usual.run(agent, await _decide(result, terms), **arguments)
        finally:
            _terms.reset(token)
        return result

    def run_streamed(
        self, starting_agent: Agent[Any], input: Any, **arguments: Any
    ) -> RunResultStreaming:
        """For a tool with `on_stream`. The SDK passes its requests for approval upwards."""
        if (terms := _terms.get()) is not None and step_at_hand() is not None:
            copies = Copies(terms, starting_agent.name)
            starting_agent = copies.of_agent(starting_agent)
            arguments = copies.of_arguments(arguments)
        return self._usual.run_streamed(starting_agent, input, **arguments)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **arguments: Any) -> RunResult:
        return self._usual.run_sync(starting_agent, input, **arguments)


async def _decide(result: RunResult, terms: Terms) -> Any:
    """The run's state, with an answer to each request for approval."""
    items, state, context = result.interruptions, result.to_state(), result.context_wrapper.context
    answers = await terms.calls.ask_about([_request(item, terms.calls, context) for item in items])
    for item, answer in zip(items, answers, strict=True):
        if answer.denial is None:
            state.approve(item)
        else:
            state.reject(item, rejection_message=answer.denial)
    return state


def _request(item: ToolApprovalItem, calls: ToolCalls, context: Any) -> approvals.Request:
    name = item.qualified_name or ""
    own = (one for one in item.agent.tools if isinstance(one, FunctionTool))
    schema = next((one.params_json_schema for one in own if one.qualified_name == name), {})
    id = calls.id_of(item.call_id, item.arguments)
    return request_for(id, item.agent.name, name, item.arguments, schema, context)


class Copies:
    """Those for one run. The originals are shared with other runs, and stay as they are."""

    def __init__(self, terms: Terms, first_speaker: str) -> None:
        self._terms = terms
        self._speaker = Speaker(first_speaker)
        self._agents: dict[int, Agent[Any]] = {}

    def of_agent(self, agent: Agent[Any]) -> Agent[Any]:
        agent = getattr(agent, ORIGINAL, agent)
        if id(agent) in self._agents:
            return self._agents[id(agent)]
        if agent.mcp_servers:
            raise InvalidArgument(
                f"The MCP servers of the agent {quoted(agent.name)} would be called again on every "
                "replay. Call them from function tools, or run this agent inside step.do."
            )
        own_tools = [tools.as_step(tool, agent.name, self._terms.calls) for tool in agent.tools]
        model = {"model": self._of_model(agent.model)} if isinstance(agent.model, Model) else {}
        copied = self._agents[id(agent)] = agent.clone(tools=own_tools, **model)
        setattr(copied, ORIGINAL, agent)
        copied.handoffs = [self._of_handoff(one) for one in agent.handoffs]
        return copied

    def of_arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        given = arguments.get("run_config") or RunConfig()
        config = RunConfig(**given) if isinstance(given, dict) else getattr(given, ORIGINAL, given)

        async def note_speaker(data: Any) -> Any:
            self._speaker.name = data.agent.name
            own = config.call_model_input_filter
            filtered = data.model_data if own is None else own(data)
            return await filtered if inspect.isawaitable(filtered) else filtered

        copied = replace(
            config,
            model=self._of_model(config.model) if isinstance(config.model, Model) else config.model,
            model_provider=StepProvider(config.model_provider, self._of_model),
            model_settings=NO_RETRIES.resolve(config.model_settings),
            call_model_input_filter=note_speaker,
        )
        setattr(copied, ORIGINAL, config)
        session = arguments.get("session")
        if session is not None and not isinstance(session, StepSession):
            session = StepSession(session)
        return arguments | {"run_config": copied, "session": session}

    def _of_model(self, model: Model) -> Model:
        terms = self._terms
        return StepModel(model, self._speaker, terms.model, terms.may_stream, terms.calls)

    def _of_handoff(self, target: Any) -> Any:
        if not isinstance(target, Handoff):
            return self.of_agent(target)

        async def hand_off(context: Any, arguments: str) -> Agent[Any]:
            return self.of_agent(await target.on_invoke_handoff(context, arguments))

        copied = copy.copy(target)
        copied.on_invoke_handoff = hand_off
        return copied
