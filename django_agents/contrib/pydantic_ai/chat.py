"""An agent that holds a conversation with a pydantic-ai agent."""

import json
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import pydantic_ai
from django.forms import BaseForm
from django.utils.translation import gettext as _
from pydantic_ai import exceptions as errors

from django_agents.agent import Agent
from django_agents.agent.decorators import rpc
from django_agents.chat import store
from django_agents.chat.models import ChatMessage
from django_agents.contrib.llm import stopping
from django_agents.contrib.llm.output import encodable
from django_agents.contrib.llm.steps import model_step
from django_agents.contrib.pydantic_ai import content
from django_agents.contrib.pydantic_ai.answering import CHANGED, Answering
from django_agents.contrib.pydantic_ai.durability import DjangoDurability
from django_agents.core import plain_json
from django_agents.core.durations import Duration
from django_agents.core.errors import InvalidArgument, RpcError
from django_agents.core.methods import async_wrapper
from django_agents.core.names import MAX_NAME_LENGTH, digest
from django_agents.core.options import check_count, check_timeout
from django_agents.core.retry import Snooze
from django_agents.database.clock import clock
from django_agents.database.models import owned_by
from django_agents.execution.models import AgentInstance
from django_agents.live import publishing
from django_agents.queue.fence import write
from django_agents.workflows.approvals.models import Approval
from django_agents.workflows.models import UNFINISHED, RunRows

MOST_PER_PAGE = 200
PAGE_BYTES = plain_json.MAX_STATE_BYTES // 2
MESSAGE_BYTES = plain_json.MAX_STATE_BYTES * 3 // 4
LARGEST_ID = 2**63 - 1
SHARED_WITH_ITS_RUNS = ("retry", "timeout", "queue_name", "priority", "isolate", "forms")


class ChatAgent(Agent, label="django_agents.ChatAgent"):
    """Each instance is one conversation. A subclass names its `agent`, and has `can_connect`.

    Attributes:
        agent: The pydantic-ai agent, with `DjangoDurability` among its capabilities.
        idle_timeout: How long the model may send nothing before that attempt fails.
        max_question: The most characters in a question.
        max_queued: The most questions that can await their answers.
        max_history: How many characters of earlier exchanges, as JSON, the model is given.
        forms: The forms that the approvals of its tools use.
    """

    agent: ClassVar[pydantic_ai.agent.AbstractAgent[Any, Any]]
    idle_timeout: ClassVar[Duration | None] = 60
    max_question: ClassVar[int] = 10_000
    max_queued: ClassVar[int] = 10
    max_history: ClassVar[int] = 200_000
    forms: ClassVar[Sequence[type[BaseForm]]] = ()

    _answering: ClassVar[type[Answering]]
    _durability: ClassVar[DjangoDurability[Any]]
    _model_step: ClassVar[str]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        check_timeout(cls.idle_timeout, f"{cls.__name__}.idle_timeout")
        for name in ("max_question", "max_queued", "max_history"):
            check_count(getattr(cls, name), f"{cls.__name__}.{name}")
        if not hasattr(cls, "agent"):
            return  # A base for others.
        durability: DjangoDurability[Any] | None = None
        if isinstance(cls.agent, pydantic_ai.agent.AbstractAgent):
            durability = DjangoDurability.from_agent(cls.agent)
        if durability is None:
            raise InvalidArgument(
                f"{cls.__name__}.agent must be a pydantic_ai.Agent with "
                "capabilities=[DjangoDurability()]."
            )
        cls._durability, cls._model_step = durability, model_step(durability.name)
        shared = {name: getattr(cls, name) for name in SHARED_WITH_ITS_RUNS}
        where = {"__module__": cls.__module__, "__qualname__": f"{cls.__qualname__}.Answer"}
        cls._answering = type("Answer", (Answering,), shared | where, label=f"{cls._label}.answer")

    def __init__(self, name: str = "default") -> None:
        if not hasattr(self, "agent"):
            raise InvalidArgument(f"Give {type(self).__name__} an `agent`, or use a subclass.")
        super().__init__(name)

    # What clients and views call

    @rpc
    def ask(self, question: str, key: str | None = None) -> str:
        """Add a question, and return the `workflow_id` of the run that will answer it.

        A question with the `key` of an earlier one is a repeat, and is not added.
        """
        text = encodable(question).strip() if isinstance(question, str) else ""
        if not 0 < len(text) <= self.max_question:
            message = _("Ask a question of 1 to %(most)s characters.")
            raise RpcError(message % {"most": f"{self.max_question:,}"})
        if key is not None and not (isinstance(key, str) and 0 < len(key) <= MAX_NAME_LENGTH):
            raise RpcError(f"key must be text of 1 to {MAX_NAME_LENGTH} characters.")
        workflow_id = str(uuid.uuid4()) if key is None else digest(self._address.id, key)
        write(lambda: self._add(text, workflow_id))
        return workflow_id

    @rpc
    def stop(self) -> None:
        """Stop the answer under way, and those in the queue. What has been said is kept."""
        write(self._stop)

    @rpc
    def clear(self) -> None:
        """Stop, and delete the conversation with its runs."""
        write(self._clear)

    @rpc
    def messages(self, before: int | None = None, limit: int = 50) -> dict[str, Any]:
        """The latest `messages`, oldest first, or those before the one with this id.

        `has_more` says if there are earlier ones, and `is_busy` if an answer is unfinished.
        """
        if type(limit) is not int or not 1 <= limit <= MOST_PER_PAGE:
            raise RpcError(f"limit must be a number from 1 to {MOST_PER_PAGE}.")
        if before is not None and (type(before) is not int or not 0 <= before <= LARGEST_ID):
            raise RpcError("before must be the id of a message.")
        # The runs first. The other way round, an answer that ends in between would seem stopped.
        runs = self._unfinished()
        unfinished = {workflow_id: status for _pk, workflow_id, status in runs}
        rows = store.messages_of(self._address).order_by("-id")
        page = list((rows if before is None else rows.filter(pk__lt=before))[: limit + 1])
        statuses = self._statuses_of(page[:limit], unfinished)
        pending = Approval.objects.filter(run_id__in=[run[0] for run in runs], status="pending")
        approvals = list(pending.order_by("id").values("workflow_id", "id", "title"))
        shown: list[dict[str, Any]] = []
        room = PAGE_BYTES
        for row in page[:limit]:
            message = self._show(row, statuses.get(row.workflow_id), approvals)
            if (room := room - len(json.dumps(message))) < 0 and shown:
                break
            shown.append(message if room >= 0 else _cut_to_fit(message))
        is_busy = any(status in UNFINISHED for status in statuses.values())
        return {"messages": shown[::-1], "has_more": len(page) > len(shown), "is_busy": is_busy}

    aask = async_wrapper(ask)
    astop = async_wrapper(stop)
    aclear = async_wrapper(clear)
    amessages = async_wrapper(messages)

    # A template calls what it is given: `{{ chat.clear }}` must not delete anything.
    stop.alters_data = clear.alters_data = True  # type: ignore[attr-defined]

    # What a subclass may override

    def get_run_options(self) -> Mapping[str, Any]:
        """More arguments for `agent.run`. This is called again on each replay."""
        return {"deps": self}

    def describe_call(self, tool: str, arguments: dict[str, Any], result: Any) -> Mapping[str, Any]:
        """What clients get of a tool call, besides its name and status. By default, nothing.

        `arguments` are the model's, and may be invalid. `result` is None until it is complete.
        """
        return {}

    def describe_error(self, error: Exception) -> str:
        """What clients are told of a failure. A provider's own words may quote the account."""
        if isinstance(error, errors.ModelContextWindowExceededError):
            return _("This conversation is too long for the model. Start a new one.")
        if isinstance(error, errors.ModelRateLimitError | errors.ModelQuotaExceededError):
            return _("The model is busy or over its quota. Try again later.")
        if isinstance(error, errors.ModelRequestRejectedError):
            return _("The model's provider refused the request.")
        if isinstance(error, errors.ModelAPIError):
            return _("The model did not answer. Try again later.")
        if isinstance(error, errors.UsageLimitExceeded | errors.UnexpectedModelBehavior):
            return _("The assistant could not finish its answer.")
        return _("Something went wrong on our side.")

    # The rest

    def _runs(self) -> RunRows:
        return self.get_workflows(workflow=self._answering)

    def _unfinished(self) -> list[tuple[int, str, str]]:
        """The `pk`, `workflow_id` and `status` of each, but for those that `clear` has left."""
        runs = list(self._runs().unfinished().values_list("pk", "workflow_id", "status"))
        rows = ChatMessage.objects.filter(workflow_id__in=[run[1] for run in runs])
        kept = set(rows.values_list("workflow_id", flat=True))
        return [run for run in runs if run[1] in kept]

    def _add(self, question: str, workflow_id: str) -> None:
        AgentInstance.objects.lock(self._address)
        if store.answer_of(workflow_id) is not None or self.get_workflow(workflow_id) is not None:
            return
        if len(self._unfinished()) >= self.max_queued:
            raise RpcError(_("Too many questions are waiting. Wait for an answer, or stop."))
        # After `clear` there is a new queue, which a tool of the old one cannot hold up.
        earlier = store.messages_of(self._address).order_by("id")
        queue = digest(
            self._address.id, earlier.values_list("workflow_id", flat=True).first() or workflow_id
        )
        self.run_workflow(self._answering, question, workflow_id=workflow_id, concurrency_key=queue)
        shared = {"workflow_id": workflow_id, "created_at": clock.now(), **owned_by(self._address)}
        asked = content.of_question(question)
        ChatMessage.objects.insert(
            ChatMessage(role="user", status="complete", encoded_content=asked, **shared)
        )
        ChatMessage.objects.insert(ChatMessage(role="assistant", status="open", **shared))
        self.broadcast(CHANGED)

    def _stop(self) -> None:
        AgentInstance.objects.lock(self._address)
        for run in self._runs().unfinished().order_by("id").select_for_update():
            answer = store.answer_of(run.workflow_id)
            if answer is None or answer.status == "complete":
                continue
            changes = {"status": "stopped"}
            if answer.open_calls:
                # A tool is never cut off halfway. An event withdraws the requests that are
                # pending, or else one that is about to be made.
                for _call in range(answer.open_calls):
                    run.deliver_event(stopping.EVENT)
            else:
                run.terminate()
                text = store.streamed_text(answer, self._address, self._model_step)
                if text.strip() and answer.status == "open":
                    kept = content.with_partial_reply(answer.encoded_content, text)
                    changes["encoded_content"] = kept
            ChatMessage.objects.filter(pk=answer.pk).update(**changes)
        self.broadcast(CHANGED)

    def _clear(self) -> None:
        self._stop()
        store.erase(self._address)
        publishing.forget_streams(self._address)
        self._runs().delete()
        if left := list(self._runs().values_list("workflow_id", flat=True)):
            self.queue(self._delete_runs, left)

    def _delete_runs(self, workflow_ids: list[str]) -> None:
        """Those whose tools were under way when the conversation was cleared."""
        runs = self._runs().filter(workflow_id__in=workflow_ids)
        runs.delete()
        if runs.exists():
            raise Snooze(10)

    def _statuses_of(self, page: list[ChatMessage], unfinished: dict[str, str]) -> dict[str, str]:
        others = {row.workflow_id for row in page if row.status == "open"} - unfinished.keys()
        runs = self._runs().filter(workflow_id__in=list(others))
        return dict(runs.values_list("workflow_id", "status")) | unfinished

    def _show(self, row: ChatMessage, run: str | None, approvals: list[Any]) -> dict[str, Any]:
        """`run` is the status of its run, if that matters and is still there."""
        messages = content.decode(row.encoded_content)
        shown = {
            "id": row.pk,
            "role": row.role,
            "workflow_id": row.workflow_id,
            "created_at": row.created_at.isoformat(),
        }
        if row.role == "user":
            return shown | {"parts": content.question_parts(messages)}
        is_running = run in UNFINISHED
        status, error = row.status, None
        if status == "open" and is_running:
            status = str(run)
        elif status == "open" and (run == "errored" or (run is None and row.error)):
            status, error = "errored", row.error or _("Something went wrong on our side.")
        elif status == "open":
            status = "stopped"
        elif content.is_cut_short(messages):
            error = _("The answer was cut short.")
        own = [one for one in approvals if one["workflow_id"] == row.workflow_id]
        stream = {"step": self._model_step, "occurrence": row.model_calls}
        return shown | {
            "parts": list(
                content.answer_parts(messages, self.describe_call, is_running=is_running)
            ),
            "status": status,
            "error": error,
            "approvals": [{"id": one["id"], "title": one["title"]} for one in own],
            "stream": stream if status in UNFINISHED else None,
        }


def _cut_to_fit(message: dict[str, Any]) -> dict[str, Any]:
    """One that is more than a frame can hold would make every call for its page fail."""
    parts, room = [], MESSAGE_BYTES
    for part in message["parts"]:
        if (size := len(json.dumps(part))) > room:
            if part["type"] == "text":
                text = part["text"]
                while (size := len(json.dumps(text))) > room and text:
                    text = text[: len(text) * room // size]
                parts.append(part | {"text": text})
            error = message.get("error") or _("The rest is too long to show.")
            return message | {"parts": parts, "error": error}
        parts.append(part)
        room -= size
    return message
