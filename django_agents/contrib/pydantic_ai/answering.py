"""The workflow that answers one question of a chat, and saves the answer as it grows."""

from typing import TYPE_CHECKING, Any

from asgiref.sync import sync_to_async
from django.db.models import F
from pydantic_ai import (
    CallToolsNode,
    FunctionToolResultEvent,
    ModelMessage,
    ModelRequest,
    ModelRequestNode,
    RunContext,
    ToolCallPart,
    ToolReturn,
    ToolReturnPart,
)
from pydantic_ai.capabilities import AbstractCapability, ReinjectSystemPrompt

from django_agents.chat import store
from django_agents.chat.models import ChatMessage
from django_agents.contrib.llm import output, stopping
from django_agents.contrib.pydantic_ai import content
from django_agents.core.failures import MAX_MESSAGE_LENGTH, storable
from django_agents.core.options import check_timeout
from django_agents.execution.models import AgentInstance
from django_agents.workflows.async_step import AsyncStep, current_step
from django_agents.workflows.workflow import Workflow, WorkflowEvent

if TYPE_CHECKING:
    from django_agents.contrib.pydantic_ai.chat import ChatAgent

CHANGED = {"type": "chat_changed"}


class Unwanted(Exception):
    """The answer was stopped or deleted."""


class Answering(Workflow, label="django_agents.Answering"):
    """Each chat agent has a subclass, with its own options."""

    concurrency = 1  # For each conversation, which makes the queue of its questions.
    agent: "ChatAgent"

    async def run(self, event: WorkflowEvent, step: AsyncStep) -> None:
        chat, transcript = self.agent, Transcript(self.agent, event.workflow_id, step)
        output.idle_timeout.set(check_timeout(chat.idle_timeout))
        stopping.switch.set(StopSwitch(chat, event.workflow_id))
        try:
            history = await step.do("load history", _load_history, chat, event.workflow_id)
            if history is None:
                return
            options = dict(await sync_to_async(chat.get_run_options)())
            capabilities = [*options.pop("capabilities", ()), ReinjectSystemPrompt(), transcript]
            result = await chat.agent.run(
                event.payload,
                message_history=content.as_history(history),
                capabilities=capabilities,
                **{"conversation_id": chat._address.id, **options},
            )
            await transcript.finish(result.all_messages()[-1], result.output)
        except Unwanted:
            pass
        except Exception as error:
            await step.atomic("save error", _save_error, chat, event.workflow_id, error)
            raise  # So that staff see it, and can retry the run from the failed step.


class StopSwitch:
    """For what happens inside tools, where `stop` cannot just end the run."""

    def __init__(self, chat: "ChatAgent", workflow_id: str) -> None:
        self._chat = chat
        self._workflow_id = workflow_id

    async def is_stopped(self) -> bool:
        return not await store.open_answer(self._workflow_id).aexists()

    async def announce_requests(self, count: int) -> bool:
        return await current_step().atomic("count requests", self._add_open_calls, count)

    def _add_open_calls(self, count: int) -> bool:
        AgentInstance.objects.lock(self._chat._address)
        return bool(store.open_answer(self._workflow_id).update(open_calls=F("open_calls") + count))


class Transcript(AbstractCapability[Any]):
    """Collects the answer by itself, since other capabilities may rewrite the run's history."""

    def __init__(self, chat: "ChatAgent", workflow_id: str, step: AsyncStep) -> None:
        self._chat = chat
        self._workflow_id = workflow_id
        self._step = step
        self._messages: list[ModelMessage] = []
        self._calls = 0
        self._results: list[Any] = []
        self._returned: list[ToolReturnPart] = []

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if isinstance(node, CallToolsNode):
            self._messages.append(node.model_response)
            self._calls, self._results, self._returned = len(node.model_response.tool_calls), [], []
            if self._calls:
                await self._save_or_stop(open_calls=self._calls)
        elif isinstance(node, ModelRequestNode) and self._messages:
            self._messages.append(node.request)
            await self._save_or_stop(open_calls=0)
        return node

    @property
    def has_on_event(self) -> bool:
        """Listening makes the library stream, which some models cannot."""
        return self._chat._durability._may_stream

    def listens_to(self, event: Any) -> bool:
        return isinstance(event, FunctionToolResultEvent)  # Not to each token, which costs.

    async def on_event(self, ctx: RunContext[Any], *, event: Any) -> None:
        if isinstance(event, FunctionToolResultEvent):
            self._results.append(event.part)
            if len(self._results) < self._calls:  # The last is saved with the next request.
                so_far = ModelRequest(list(self._results), state="interrupted")
                await self._save([*self._messages, so_far])

    async def after_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, result: Any, **_: Any
    ) -> Any:
        value = result.return_value if isinstance(result, ToolReturn) else result
        self._returned.append(ToolReturnPart(call.tool_name, value, call.tool_call_id))
        return result

    async def on_run_error(self, ctx: RunContext[Any], *, error: BaseException) -> Any:
        """Keeps the results beside a call that has failed, which the library would drop."""
        parts = {one.tool_call_id: one for one in (*self._returned, *self._results)}
        is_among_tools = parts and not isinstance(self._messages[-1], ModelRequest)
        if is_among_tools and isinstance(error, Exception) and not isinstance(error, Unwanted):
            so_far = ModelRequest(list(parts.values()), state="interrupted")
            await self._save([*self._messages, so_far])
        raise error

    async def finish(self, last: ModelMessage, output: Any) -> None:
        # A request at the end has the result of an output tool.
        ending = [content.with_output(last, output)] if isinstance(last, ModelRequest) else []
        await self._save([*self._messages, *ending], open_calls=0, status="complete")

    async def _save_or_stop(self, **columns: Any) -> None:
        if not await self._save(self._messages, **columns):
            raise Unwanted

    async def _save(self, messages: list[ModelMessage], **columns: Any) -> bool:
        columns["model_calls"] = self._step._branch.times_reached(self._chat._model_step)
        arguments = self._chat, self._workflow_id, list(messages), columns
        return await self._step.atomic("save answer", _save_answer, *arguments)


def _load_history(chat: "ChatAgent", workflow_id: str) -> list[str] | None:
    """The latest whole exchanges that fit, or None if this answer is no longer wanted."""
    answer = store.answer_of(workflow_id)
    if answer is None or answer.status != "open":
        return None
    history: list[str] = []
    exchange: list[str] = []
    room = chat.max_history
    for message in store.newest_first(chat._address, before=answer.pk):
        if message.workflow_id == workflow_id:
            continue
        text = message.encoded_content
        is_large = len(text) > min(room, chat.max_history // 2)
        exchange.append(content.abridged(text) if is_large else text)
        if message.role == "user":
            size = sum(map(len, exchange))
            if size <= room:
                history += exchange
                room -= size
            elif size <= chat.max_history:  # One that could never fit does not hide the rest.
                break
            exchange = []
    return history[::-1]


def _save_answer(
    chat: "ChatAgent", workflow_id: str, messages: list[ModelMessage], columns: dict[str, Any]
) -> bool:
    """Returns whether to go on. Under the lock, `stop` comes wholly before this or after it."""
    AgentInstance.objects.lock(chat._address)
    answer = store.answer_of(workflow_id)
    if answer is None:
        return False
    is_open = answer.status == "open"
    if is_open or answer.open_calls:  # The results of tools are kept, even after a stop.
        changes = {**columns, "encoded_content": content.encode(messages), "error": ""}
        if not is_open:
            changes.pop("status", None)
        ChatMessage.objects.filter(pk=answer.pk).update(**changes)
        chat.broadcast(CHANGED)
    return is_open


def _save_error(chat: "ChatAgent", workflow_id: str, error: Exception) -> None:
    text = storable(str(chat.describe_error(error)), MAX_MESSAGE_LENGTH)
    if (answer := store.answer_of(workflow_id)) is not None:
        ChatMessage.objects.filter(pk=answer.pk).update(error=text)
