"""The capability that makes a pydantic-ai agent durable."""

from collections.abc import AsyncIterable, Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from pydantic_ai import (
    Agent,
    AgentRunResult,
    AgentStreamEvent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelSettings,
    RunContext,
    ToolApproved,
    ToolCallPart,
    ToolDefinition,
    ToolDenied,
)
from pydantic_ai import durable_exec as durable
from pydantic_ai import exceptions as errors
from pydantic_ai.agent import AbstractAgent, EventStreamHandler
from pydantic_ai.capabilities import (
    AbstractCapability,
    ModelFallback,
    RetryOnModelErrors,
    WrapRunHandler,
    WrapToolExecuteHandler,
)
from pydantic_ai.models import Model
from pydantic_core import to_jsonable_python

from django_agents.contrib.llm import approvals, output, stopping
from django_agents.contrib.llm.calls import calling
from django_agents.contrib.llm.steps import Options, step_for_an_agent
from django_agents.contrib.pydantic_ai import backend
from django_agents.core.limits import Limit
from django_agents.core.options import INHERIT, Timeout, check_flag
from django_agents.core.retry import Retry
from django_agents.execution.attempt import UnstorableResult
from django_agents.workflows.async_step import current_step, step_at_hand

Deps = TypeVar("Deps")

# From a tool, these do not end the run.
HANDLED = (
    errors.ApprovalRequired,
    errors.CallDeferred,
    errors.ModelRetry,
    errors.ToolFailed,
    errors.ToolFailedError,
    errors.ToolRetryError,
    stopping.Stopped,
)


class DjangoDurability(durable.BaseDurabilityCapability[Deps]):
    """In an `async def run`, makes each call of the agent to its model or to a tool a step."""

    engine_spec = durable.DurabilityEngineSpec(
        engine_name="django_agents",
        durable_unit_noun="step",
        durable_container_noun="workflow",
        codec=durable.JSON_CODEC,
        serialization_failure=lambda error: UnstorableResult(str(error)),
        # The run's own loop has no sockets, so each step opens the session that it needs.
        toolset_lifecycles={
            "function": "enter-always",
            "mcp": "enter-outside-durable",
            "dynamic": "enter-never",
        },
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        tool_config_key=backend.METADATA_KEY,
    )

    def __init__(
        self,
        *,
        approval: approvals.Approval = None,
        retry: Retry | None = None,
        timeout: Timeout = INHERIT,
        limit: Limit | None = None,
        stream: bool = True,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[Deps] | None = None,
        name: str | None = None,
    ) -> None:
        """The options are for this agent's steps.

        Args:
            approval: Arguments for `step.wait_for_approval`, or a function of a `ToolCall` that
                returns them. They apply to the tools that require approval.
            retry: For calls to the model, in place of the workflow's.
            timeout: Likewise.
            limit: Counts the calls to the model.
            stream: Whether the model's text goes to the clients of the run's agent.
            models: More models that a run may choose, by name.
            event_stream_handler: Gets the run's events, inside steps.
            name: What the steps' names begin with, if not the agent's name.
        """
        handler = partial(_handle_events, event_stream_handler)
        super().__init__(models=models, event_stream_handler=handler, name=name)
        check_flag(stream, "stream")
        self._approval = approvals.check_approval(approval)
        self._options = Options(retry, timeout, limit)
        self._may_stream = stream
        self._has_handler = event_stream_handler is not None

    @property
    def in_durable_context(self) -> bool:
        return step_at_hand() is not None

    def get_durable_operation_backend(self) -> backend.Backend:
        options = self._options
        if options.retry is None and self.agent is not None and _retries_by_itself(self.agent):
            options = replace(options, retry=Retry(attempts=1))
        return backend.Backend(self.name, options, may_stream=self._may_stream)

    def get_default_run_id(self) -> str | None:
        if (step := step_at_hand()) is None:
            return None
        run, progress = step._loaded.run, backend.progress_of(step)
        progress.runs += 1
        return f"{run.workflow_id}:{run.round}:{progress.runs}"

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return durable.conversation_id_from_run_id(run_id) if self.in_durable_context else None

    def get_model_settings(self) -> Callable[[RunContext[Deps]], ModelSettings]:
        return _without_the_clients_retries

    async def wrap_run(
        self, ctx: RunContext[Deps], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        if (step := step_for_an_agent()) is None:
            return await handler()
        progress = backend.progress_of(step)
        with (
            durable.replay_scope(is_replaying=lambda: progress.is_replaying),
            # The run's loop calls plain hooks in turn, whatever the executor. With none, the
            # library would start threads that finish in any order.
            Agent.using_thread_executor(backend.SyncToAsyncExecutor()),
        ):
            return await super().wrap_run(ctx, handler=handler)

    @property
    def has_wrap_run_event_stream(self) -> bool:
        """The library streams its requests if this is true."""
        step = step_at_hand() if self._may_stream else None
        return self._has_handler or (step is not None and output.has_audience(step))

    def wrap_run_event_stream(
        self, ctx: RunContext[Deps], *, stream: AsyncIterable[AgentStreamEvent]
    ) -> AsyncIterable[AgentStreamEvent]:
        return super().wrap_run_event_stream(ctx, stream=stream) if self._has_handler else stream

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Deps],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        execute = partial(
            super().wrap_tool_execute, ctx, call=call, tool_def=tool_def, args=args, handler=handler
        )
        if (step := step_at_hand()) is None:
            return await execute()
        progress = backend.progress_of(step)
        id = progress.id_of(ctx, call.tool_call_id)
        answer = progress.answers.get(id)
        if answer is None and approvals.record_of(step, self.name, call.tool_name, id):
            raise errors.ApprovalRequired
        if answer is not None and not answer.allows(_as_shown(args)):
            raise errors.ToolFailed(approvals.CHANGED)
        try:
            async with calling(step, id, answer.scope if answer else id.scope(), handled=HANDLED):
                return await execute()
        except stopping.Stopped:
            raise errors.ToolFailed(stopping.MESSAGE) from None

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Deps], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        if not self.in_durable_context or not requests.approvals:
            return None
        step = current_step()
        progress = backend.progress_of(step)
        asked = [self._request(ctx, requests, call) for call in requests.approvals]
        answers = await approvals.ask_about(step, asked, self._approval)
        progress.answers.update(zip([one.id for one in asked], answers, strict=True))
        by_id = {one.id.call: progress.answers[one.id] for one in asked}
        return requests.build_results(
            approvals={id: _as_result(answer) for id, answer in by_id.items()},
            metadata={id: {"reason": answer.reason} for id, answer in by_id.items()},
        )

    def _request(
        self, ctx: RunContext[Deps], requests: DeferredToolRequests, call: ToolCallPart
    ) -> approvals.Request:
        sent = call.args_as_dict()
        shown = _as_shown(requests.validated_args.get(call.tool_call_id, sent))
        tool = ctx.tools.get(call.tool_name)
        schema = {} if tool is None else tool.parameters_json_schema
        name = next(iter(shown), "")
        is_an_object = len(shown) == 1 and isinstance(shown[name], dict)
        if is_an_object and name not in schema.get("properties", ()):
            # The model sends the fields of a tool's only argument in its place.
            sent = sent if sent.keys() == {name} else {name: sent}
            schema = {"properties": {name: schema}, "$defs": schema.get("$defs", {})}
        id = backend.progress_of(current_step()).id_of(ctx, call.tool_call_id)
        asked = approvals.ToolCall(self.name, call.tool_name, shown, ctx.deps)
        return approvals.Request(id, asked, sent, schema)


async def _handle_events(
    handler: EventStreamHandler[Any] | None, ctx: RunContext[Any], events: AsyncIterable[Any]
) -> None:
    relayed = backend.relay(events)
    if handler is not None:
        await handler(ctx, relayed)
    async for _ in relayed:
        pass


def _retries_by_itself(agent: AbstractAgent[Any, Any]) -> bool:
    """Then a step's retries would only hold up the fallback, or multiply the attempts."""
    found: list[AbstractCapability[Any]] = []
    agent.root_capability.apply(found.append)
    return any(isinstance(one, ModelFallback | RetryOnModelErrors) for one in found)


def _without_the_clients_retries(ctx: RunContext[Any]) -> ModelSettings:
    """Those would pass the limit by, and wait for `Retry-After` in memory."""
    is_open = step_at_hand() is not None and "max_retries" not in (ctx.model_settings or {})
    return {"max_retries": 0} if is_open and _takes_max_retries(ctx.model) else {}


def _takes_max_retries(model: Any) -> bool:
    inner = [model.wrapped] if hasattr(model, "wrapped") else getattr(model, "models", [])
    return "max_retries" not in model.unsupported_settings and all(map(_takes_max_retries, inner))


def _as_shown(validated: dict[str, Any]) -> dict[str, Any]:
    return dict(to_jsonable_python(validated, serialize_unknown=True, bytes_mode="base64"))


def _as_result(answer: approvals.Answer) -> ToolApproved | ToolDenied:
    if answer.denial is not None:
        return ToolDenied(answer.denial)
    return ToolApproved(override_args=to_jsonable_python(answer.arguments, fallback=str))
