"""Runs pydantic-ai's durable operations as steps."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable
from concurrent.futures import Executor, Future
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from asgiref.sync import sync_to_async
from pydantic_ai import Agent, PartDeltaEvent, PartStartEvent, RunContext, TextPart, TextPartDelta
from pydantic_ai import durable_exec as durable
from pydantic_ai import exceptions as errors

from django_agents.contrib.llm import output
from django_agents.contrib.llm.approvals import Answer
from django_agents.contrib.llm.calls import CallId
from django_agents.contrib.llm.steps import Advice, Options, model_step, take_step, tool_step
from django_agents.execution.context import current
from django_agents.workflows.async_run import AsyncRun
from django_agents.workflows.async_step import AsyncStep, current_step

# The key of a tool's options in its `metadata`.
METADATA_KEY = "django_agents"
# Those that the library, or a capability such as `ModelFallback`, knows what to do with.
RAISED_AS_THEMSELVES = (errors.AgentRunError, errors.UserError)
HOPELESS = (errors.ModelRequestRejectedError, errors.ModelQuotaExceededError)
# With this set, a tool's events go straight into the run, from a thread that is not the run's.
LIVE_EVENTS_VARIABLE = "pydantic_ai.unit_bodies_run_here"

Body = Callable[[], Awaitable[Any]]

_send: ContextVar[output.Send | None] = ContextVar("django_agents.send", default=None)


@dataclass
class Progress:
    """How far the agents in one workflow run have come."""

    runs: int = 0
    is_replaying: bool = False  # Whether the latest result came from the record.
    responses: dict[str | None, str] = field(default_factory=dict)  # The latest, by `run_id`.
    answers: dict[CallId, Answer] = field(default_factory=dict)

    def id_of(self, ctx: RunContext[Any], call_id: str) -> CallId:
        """A run that starts from a history can have calls before its first response."""
        return CallId(self.responses.get(ctx.run_id) or str(ctx.run_id), call_id)


_progress: WeakKeyDictionary[AsyncRun, Progress] = WeakKeyDictionary()


def progress_of(step: AsyncStep) -> Progress:
    return _progress.setdefault(step._run, Progress())


class Backend(durable.JournalCallableOperationBackend[Options]):
    def __init__(self, agent: str, model: Options, *, may_stream: bool) -> None:
        usual = Options()
        config = durable.RoleBasedOperationConfig(
            model=model, event=usual, capability=usual, tool=usual, resolve_tool=_tool_options
        )
        super().__init__(agent_name=agent, config=config)
        self._agent = agent
        self._may_stream = may_stream

    def execution_attempt(self) -> int:
        return current().attempt

    async def execute(
        self,
        *,
        operation_id: durable.DurableOperationId,
        name: str,
        body: Body,
        cache_key: tuple[object, ...],
        config: Options,
    ) -> object:
        attempts: list[None] = []

        async def attempt() -> Any:
            attempts.append(None)
            _keep_events_for_the_record()
            with durable.replay_scope(), Agent.using_thread_executor(SyncToAsyncExecutor()):
                if isinstance(operation_id, durable.ModelRequestId):
                    return await self._request(operation_id, body)
                return await body()

        step, name = current_step(), self._name(operation_id, cache_key)
        is_model = isinstance(operation_id, durable.ModelRequestId)
        try:
            result = await take_step(
                step, name, attempt, config, advise, RAISED_AS_THEMSELVES, is_model=is_model
            )
        finally:
            progress_of(step).is_replaying = not attempts
        if is_model:
            ctx = next(one for one in cache_key if isinstance(one, RunContext))
            progress_of(step).responses[ctx.run_id] = result.pop("step_key")
        return result

    async def _request(self, request: durable.ModelRequestId, body: Body) -> Any:
        name = request.model_name
        async with output.streaming(lambda text: errors.ModelTimeoutError(name, text)) as send:
            if request.streaming:
                _send.set(send if self._may_stream else lambda _: send(""))
            result = await body()
        response = result.get("response", result)
        usage = response["usage"]
        output.note_usage(response["model_name"], usage["input_tokens"], usage["output_tokens"])
        return output.encodable(result) | {"step_key": current().idempotency_key}

    def _name(self, operation: durable.DurableOperationId, key: tuple[object, ...]) -> str:
        """These are stored. A waiting run would take a step again if its name changed."""
        match operation:
            case durable.ModelRequestId():
                return model_step(self._agent)
            case durable.ToolsetCallToolId():
                return tool_step(self._agent, str(key[0]))
            case durable.ToolsetValidateToolArgumentsId():
                what = f"validate {key[0]}"
            case durable.ToolsetGetToolsId():
                what = f"list tools of {operation.toolset_id}"
            case durable.ToolsetGetInstructionsId():
                what = f"get instructions of {operation.toolset_id}"
            case durable.CapabilityOperationId():
                what = f"{operation.capability_id}.{operation.operation}"
            case durable.EventStreamHandlerId():
                what = "handle event"
            case durable.ModelCountTokensId():
                what = "count tokens"
            case durable.ModelCompactMessagesId():
                what = "compact messages"
            case durable.ModelCancelSuspendedResponseId():
                what = "cancel response"
            case _:  # Of a later version of the library.
                return self._namer.operation_name(operation)
        return f"{self._agent}: {what}"


def _tool_options(_: durable.DurableOperationId, tool: Any, name: str) -> Options:
    metadata = {} if tool is None else tool.tool_def.metadata or {}
    return Options.of_tool(name, metadata.get(METADATA_KEY, {}))


def _keep_events_for_the_record() -> None:
    """The run then gets them with the step's result: once, and in the same order on a replay."""
    for variable in copy_context():
        if variable.name == LIVE_EVENTS_VARIABLE:
            variable.set(None)


def advise(error: BaseException) -> Advice:
    if isinstance(error, errors.FallbackExceptionGroup):
        hopeful = [one for one in map(advise, error.exceptions) if one.may_succeed]
        return min(hopeful, key=lambda one: one.retry_after or 0, default=Advice(False))
    if isinstance(error, errors.ModelHTTPError) and error.provider_retry_hint is not None:
        return Advice(error.provider_retry_hint, error.retry_after)
    if isinstance(error, errors.ModelEmptyResponseError):
        return Advice()
    if isinstance(error, HOPELESS) or durable.is_non_retryable(error):
        return Advice(False)
    if isinstance(error, errors.ModelHTTPError) and 400 <= error.status_code < 500:
        return Advice(error.status_code in (408, 409, 425, 429), error.retry_after)
    return Advice(True, durable.model_error_retry_after(error, maximum=float("inf")))


async def relay(events: AsyncIterable[Any]) -> AsyncIterable[Any]:
    """Passes the events on, and inside a model's step sends their text to the agent's clients."""
    send = _send.get()
    async for event in events:
        if send is not None:
            send(_text_of(event))
        yield event


def _text_of(event: object) -> str:
    if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
        return event.part.content
    if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
        return event.delta.content_delta
    return ""


class SyncToAsyncExecutor(Executor):
    """For plain tools. On the library's own threads, nothing would manage their connections."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        call = sync_to_async(function)(*args, **kwargs)
        return asyncio.run_coroutine_threadsafe(call, asyncio.get_running_loop())
