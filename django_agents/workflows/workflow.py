"""The class that users write their processes in."""

import inspect
import linecache
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from types import GenericAlias
from typing import TYPE_CHECKING, Any, ClassVar, Generic, cast

from asgiref.sync import sync_to_async
from django.forms import BaseForm

from django_agents.core.durations import Duration
from django_agents.core.errors import AgentsError, InvalidType
from django_agents.core.methods import async_wrapper
from django_agents.core.names import digest
from django_agents.core.options import check_count, check_work_defaults, read_periods
from django_agents.core.retry import Retry
from django_agents.execution.context import keep_alive
from django_agents.execution.deadline import KeepAlive
from django_agents.workflows import reports, workflow_classes
from django_agents.workflows.api import start as starting
from django_agents.workflows.generics import Payload, Payload_co, Result, RunOf

if TYPE_CHECKING:
    from django_agents.workflows.loaded import LoadedRun


@dataclass(frozen=True)
class WorkflowEvent(Generic[Payload_co]):
    """What started a run. It is the same on every replay.

    Attributes:
        payload: Exactly what the caller gave.
        workflow_id: The run's id.
        created_at: When the run was started.
        version: The class's `version` at that time.
    """

    payload: Payload_co
    workflow_id: str
    created_at: datetime
    version: int


def _source_digest(cls: "type[Workflow]") -> str:
    """Stands for its version, and the files that hold its methods."""
    own = (one for base in cls.__mro__ if base is not Workflow for one in vars(base).values())
    methods = [inspect.unwrap(one) for one in own if inspect.isfunction(one)]
    codes = [one.__code__ for one in methods if inspect.isfunction(one)]
    sources = {"".join(linecache.getlines(code.co_filename)) for code in codes}
    return digest(cls.version, *sorted(sources), *(code.co_firstlineno for code in codes))


class Workflow(Generic[Payload, Result]):
    """A durable process.

    What you call on `step` is recorded, and never repeats. What you call on `self` repeats on
    every replay. For a type checker, derive from `Workflow[Payload, Result]`.

    Attributes:
        retry: The `Retry` of its steps.
        timeout: How long one attempt at a step, or the code between two steps, may take.
        queue_name: Which workers take its runs.
        priority: From -100 to 100. Of what is due, higher goes first.
        isolate: Whether it runs in child processes, where it can be killed.
        concurrency: How many unfinished runs are admitted for each `concurrency_key`.
        retention: How long finished runs are kept, if not as the settings say.
        version: Recorded when a run starts, so that new code can branch for old runs.
        forms: The forms that its approvals use.
        agent: The handle of the agent that started the run, or None.
    """

    retry: ClassVar[Retry] = Retry(5, delay=10)
    timeout: ClassVar[Duration | None] = "10 minutes"
    queue_name: ClassVar[str] = "default"
    priority: ClassVar[int] = 0
    isolate: ClassVar[bool] = False
    concurrency: ClassVar[int | None] = None
    retention: ClassVar[Mapping[str, Duration | None] | Duration | None] = {}
    version: ClassVar[int] = 1
    forms: ClassVar[Sequence[type[BaseForm]]] = ()

    agent: Any = None

    _label: ClassVar[str]
    _source_digest: ClassVar[str]
    _loaded: "LoadedRun | None" = None

    if not TYPE_CHECKING:  # Unlike `Generic`'s own, it lets the result be left out.
        __class_getitem__ = classmethod(GenericAlias)

    def __init_subclass__(cls, label: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        name = cls.__name__
        if inspect.isasyncgenfunction(cls.run) or inspect.isgeneratorfunction(cls.run):
            raise InvalidType(f"{name}.run must be a `def` or an `async def` without `yield`.")
        check_work_defaults(cls)
        read_periods(cls.retention, f"{name}.retention")
        check_count(cls.version, f"{name}.version", least=0, most=2**31 - 1)
        is_list = isinstance(cls.forms, list | tuple)
        if not is_list or not all(
            isinstance(f, type) and issubclass(f, BaseForm) for f in cls.forms
        ):
            raise InvalidType(f"{name}.forms must be a list of Django form classes.")
        cls._source_digest = _source_digest(cls)
        cls._label = workflow_classes.add(label, cls)

    def run(self, event: WorkflowEvent[Payload], step: Any) -> Result | Awaitable[Result]:
        """The process. What it returns is the run's result.

        `step` is a `Step`, or an `AsyncStep` if this is an `async def`.
        """
        return None  # type: ignore[return-value]

    @classmethod
    def start(
        cls,
        payload: Payload = None,  # type: ignore[assignment]
        *,
        workflow_id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        concurrency_key: str | None = None,
        priority: int | None = None,
        start_after: Duration | datetime | None = None,
        deadline: Duration | datetime | None = None,
    ) -> RunOf[Result]:
        """Start a run that belongs to no agent."""
        run = starting.build(cls, None, payload, metadata, concurrency_key, priority)
        return cast("RunOf[Result]", starting.start(run, workflow_id, start_after, deadline))

    @classmethod
    async def astart(
        cls,
        payload: Payload = None,  # type: ignore[assignment]
        **options: Any,
    ) -> RunOf[Result]:
        """The async form of `start`."""
        return await sync_to_async(cls.start)(payload, **options)

    def report_progress(self, progress: Any) -> None:
        """Show plain JSON to the agent's clients and in the admin. Also fine in async code."""
        reports.report_progress(self._running(), progress)

    def broadcast_to_clients(self, message: Any) -> None:
        """Send plain JSON to the agent's clients, as it is."""
        if self.agent is not None:
            with self._running().writing():
                self.agent.broadcast(message)

    def keep_alive(self) -> KeepAlive:
        """Hold off the timeout, until the result is called or its `with` block ends."""
        return keep_alive()

    areport_progress = async_wrapper(report_progress)
    abroadcast_to_clients = async_wrapper(broadcast_to_clients)

    def _running(self) -> "LoadedRun":
        if self._loaded is None:
            raise AgentsError("This workflow is not running. Begin a run with start().")
        return self._loaded
