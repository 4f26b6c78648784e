"""The agent: a named, stateful owner of schedules, workflow runs and fibers."""

from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any, ClassVar, TypeAlias, TypeVar, cast

from django.db.models import QuerySet
from django.http import HttpRequest

from django_agents.agent import deletion
from django_agents.agent.decorators import needs_an_instance
from django_agents.agent.hooks import AgentHooks
from django_agents.core import plain_json, registry
from django_agents.core.address import Address
from django_agents.core.durations import Duration
from django_agents.core.errors import InvalidArgument
from django_agents.core.limits import Limit, check_limit, check_rate, declare
from django_agents.core.logs import logger
from django_agents.core.methods import async_wrapper, lazy_module
from django_agents.core.moments import to_utc
from django_agents.core.names import check_name
from django_agents.core.options import (
    INHERIT,
    End,
    Timeout,
    check_choices,
    check_end,
    check_timeout,
    check_work_defaults,
    id_to_find,
)
from django_agents.core.retry import Retry
from django_agents.database.clock import clock
from django_agents.execution import state as stored_state
from django_agents.execution.context import keep_alive
from django_agents.execution.deadline import KeepAlive
from django_agents.fibers import api as fibers
from django_agents.fibers.models import Fiber, FiberRows
from django_agents.live import revocations
from django_agents.live.publishing import publish
from django_agents.queue.fence import write
from django_agents.schedules import api as schedules
from django_agents.schedules.decorators import declarations_of
from django_agents.schedules.models import SCHEDULE_TYPES, Schedule
from django_agents.schedules.options import Options
from django_agents.schedules.timing import Interval, Once, When, Zone, read_when
from django_agents.workflows.api import search
from django_agents.workflows.api import start as starting
from django_agents.workflows.api.search import Statuses
from django_agents.workflows.approvals import api as approvals
from django_agents.workflows.approvals.models import Approval
from django_agents.workflows.approvals.terms import user_key
from django_agents.workflows.generics import Result, RunOf
from django_agents.workflows.models import RunRows, WorkflowRun
from django_agents.workflows.workflow import Workflow

listening = lazy_module("django_agents.sockets.listening")  # It needs this class.

Payload = TypeVar("Payload")
Callback: TypeAlias = Callable[[Payload], object] | Callable[[], object] | str


@needs_an_instance
class Agent(AgentHooks):
    """`Shop("berlin")` is a handle on one instance. Making it costs no query.

    Attributes:
        initial_state: The state until one is stored.
        concurrency: How many of an instance's callbacks and hooks run at once. None is no limit.
        rate_limit: How many of an instance's callbacks and fibers may start, such as "5/s".
        retry: The `Retry` of its callbacks, hooks and fibers.
        timeout: How long one attempt at a callback or hook may take.
        hung_timeout: How old an interval's run must be for the next tick to declare it hung.
        queue_name: Which workers take its work.
        priority: From -100 to 100. Of what is due, higher goes first.
        isolate: Whether its work runs in child processes, where it can be killed.
    """

    initial_state: ClassVar[Any] = None
    concurrency: ClassVar[int | None] = 1
    rate_limit: ClassVar[str | None] = None
    retry: ClassVar[Retry] = Retry()
    timeout: ClassVar[Duration | None] = "15 minutes"
    hung_timeout: ClassVar[Duration | None] = 30
    queue_name: ClassVar[str] = "default"
    priority: ClassVar[int] = 0
    isolate: ClassVar[bool] = False

    _label: ClassVar[str]
    _rate_limit: ClassVar[Limit | None]
    _declarations: ClassVar[Mapping[str, tuple[Any, ...]]]

    def __init_subclass__(cls, label: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        check_work_defaults(cls)
        check_timeout(cls.hung_timeout, f"{cls.__name__}.hung_timeout")
        stored_state.encode(cls.initial_state, f"{cls.__name__}.initial_state")
        cls._declarations = declarations_of(cls)
        # A class that is older than this option may have a `rate_limit` of its own.
        given: object = cls.rate_limit
        if isinstance(given, int | float):
            logger.warning('%s.rate_limit is ignored, as it is no text like "5/s"', cls.__name__)
        if (rate := given if isinstance(given, str) else None) is not None:
            check_rate(rate, f"{cls.__name__}.rate_limit")
        cls._label = registry.agents.add(label, cls)
        name = f"{cls._label}.rate_limit"
        cls._rate_limit = None if rate is None else Limit(name, rate)
        if rate is None:
            declare(name, None, None)  # An earlier deploy may have had one.

    def __init__(self, name: str = "default") -> None:
        if type(self) is Agent:
            raise InvalidArgument("Agent is a base class. Use a subclass of your own.")
        self._address = Address(self._label, check_name(name, "An agent's name"))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Agent) and other._address == self._address

    def __hash__(self) -> int:
        return hash(self._address)

    @property
    def name(self) -> str:
        """The name of this instance, unique within its class."""
        return self._address.name

    # State

    @property
    def state(self) -> Any:
        """A fresh copy of what is stored. Changing it changes nothing: see `edit_state`."""
        return self.get_state()

    def get_state(self) -> Any:
        """The same as `state`. In async code, use `aget_state`."""
        return stored_state.read(self)

    def set_state(self, value: Any) -> None:
        """Replace the state."""
        stored_state.change(self, stored_state.replacing(value))

    def merge_state(self, entries: Mapping[str, Any]) -> None:
        """Replace these top-level keys of the state."""
        stored_state.change(self, stored_state.merging(entries))

    def reset_state(self) -> None:
        """Put `initial_state` back."""
        stored_state.change(self, stored_state.resetting)

    def edit_state(self) -> AbstractContextManager[Any]:
        """Lock the state for a `with` block, and store it as the block leaves it."""
        return stored_state.edit(self)

    # The instance

    def keep_alive(self) -> KeepAlive:
        """Suspend the callback's timeouts, until the result is called or its `with` block ends."""
        return keep_alive()

    def broadcast(self, message: Any) -> None:
        """Send plain JSON to this instance's clients, as it is."""
        plain_json.encode(message, "message")
        write(lambda: publish(self._address, message))

    def disconnect(self, user: Any) -> None:
        """Close the sockets of `user` to this instance, so that `can_connect` decides anew."""
        revocations.disconnect(self._address, user_key(user))

    def listen(
        self,
        after: int | str | None = None,
        *,
        request: HttpRequest | None = None,
        heartbeat: Duration | None = None,
    ) -> AsyncGenerator[Any, None]:
        """The frames that a socket would get. With `request`, only while its user may connect."""
        frames: AsyncGenerator[Any, None] = listening.listen(self, after, request, heartbeat)
        return frames

    def destroy(self) -> None:
        """Remove the state and all work. The name then starts clean."""
        write(lambda: deletion.destroy(self._address))

    # Schedules

    def schedule(
        self,
        when: When,
        callback: Callback[Payload],
        payload: Payload | None = None,
        *,
        tz: Zone = None,
        missed: str = "once",
        key: str | None = None,
        retry: Retry | None = None,
        timeout: Timeout = INHERIT,
        priority: int | None = None,
        limit: Limit | None = None,
        if_exists: str | None = None,
        max_wait: Duration | None = None,
        expires: End | None = None,
        until: End | None = None,
        jitter: Duration | None = None,
    ) -> Schedule:
        """Call `callback` at a datetime, after a duration, or whenever a cron matches."""
        timing = read_when(when, tz)
        options = Options.check(
            key,
            retry,
            timeout,
            priority,
            limit,
            is_recurring=not isinstance(timing, Once),
            tz=tz,
            missed=missed,
            if_exists=if_exists,
            max_wait=max_wait,
            expires=expires,
            until=until,
            jitter=jitter,
        )
        return schedules.create(self, timing, callback, payload, options)

    def schedule_every(
        self,
        interval: Duration,
        callback: Callback[Payload],
        payload: Payload | None = None,
        *,
        missed: str = "once",
        key: str | None = None,
        retry: Retry | None = None,
        timeout: Timeout = INHERIT,
        priority: int | None = None,
        limit: Limit | None = None,
        if_exists: str | None = None,
        expires: Duration | None = None,
        until: End | None = None,
        jitter: Duration | None = None,
    ) -> Schedule:
        """Call `callback` once per `interval`, first after one has passed."""
        timing = Interval.from_now(interval)
        options = Options.check(
            key,
            retry,
            timeout,
            priority,
            limit,
            is_recurring=True,
            missed=missed,
            if_exists=if_exists,
            expires=expires,
            until=until,
            jitter=jitter,
        )
        return schedules.create(self, timing, callback, payload, options)

    def queue(
        self,
        callback: Callback[Payload],
        payload: Payload | None = None,
        *,
        key: str | None = None,
        retry: Retry | None = None,
        timeout: Timeout = INHERIT,
        priority: int | None = None,
        limit: Limit | None = None,
        if_exists: str | None = None,
        max_wait: Duration | None = None,
        expires: End | None = None,
    ) -> Schedule:
        """Call `callback` as soon as the agent's `concurrency` allows."""
        options = Options.check(
            key,
            retry,
            timeout,
            priority,
            limit,
            is_recurring=False,
            if_exists=if_exists,
            max_wait=max_wait,
            expires=expires,
        )
        return schedules.create(self, Once("delayed", clock.now()), callback, payload, options)

    def queue_many(
        self,
        callback: Callable[[Payload], object] | str,
        payloads: Iterable[Payload],
        *,
        limit: Limit | None = None,
        expires: End | None = None,
    ) -> int:
        """Queue one call for each payload, in order, and all or none."""
        return schedules.create_many(
            self, callback, payloads, check_limit(limit), check_end(expires, "expires")
        )

    def get_schedule(self, id: int | str) -> Schedule | None:
        """This instance's schedule with this id, or None."""
        return self.get_schedules().filter(pk=id_to_find(id)).first()

    def get_schedules(self, type: str | Iterable[str] | None = None) -> QuerySet[Schedule]:
        """This instance's schedules, failed and expired ones too, soonest first."""
        found = Schedule.objects.of(self._address).order_by("due_at", "id")
        if type is None:
            return found
        return found.filter(type__in=check_choices(type, SCHEDULE_TYPES, "type"))

    def cancel_schedule(self, id: int | str | None = None, *, key: str | None = None) -> bool:
        """Cancel by id or by key. Returns whether there was such a schedule."""
        if (id is None) == (key is None):
            raise InvalidArgument("cancel_schedule takes an id or a key, and not both.")
        if key is not None:
            return schedules.cancel_by_key(self._address, check_name(key, "key")) > 0
        own = Schedule.objects.of(self._address)
        return schedules.cancel(own.filter(pk=id_to_find(id))) > 0

    # Workflows

    def run_workflow(
        self,
        workflow: type[Workflow[Payload, Result]],
        payload: Payload = None,  # type: ignore[assignment]
        *,
        workflow_id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        concurrency_key: str | None = None,
        priority: int | None = None,
        start_after: Duration | datetime | None = None,
        deadline: Duration | datetime | None = None,
    ) -> RunOf[Result]:
        """Start a run. A `workflow_id` that is in use gives the run that has it."""
        run = starting.build(workflow, self._address, payload, metadata, concurrency_key, priority)
        return cast("RunOf[Result]", starting.start(run, workflow_id, start_after, deadline))

    def get_workflow(self, workflow_id: str) -> WorkflowRun | None:
        """This instance's run with this id, or None."""
        return search.find(self._address, workflow_id)

    def get_workflows(
        self,
        status: Statuses = None,
        workflow: type[Workflow] | str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> RunRows:
        """This instance's runs, newest first. Each entry of `metadata` must be equal."""
        return search.search(self._address, status, workflow, metadata)

    def send_workflow_event(
        self, workflow_id: str, type: str, payload: Any = None, *, key: str | None = None
    ) -> bool:
        """Send an event to a run. Returns False if the run has finished or has seen this `key`."""
        return search.get(self._address, workflow_id).deliver_event(type, payload, key=key)

    def approve_workflow(
        self,
        workflow_id: str,
        *,
        approval: Approval | int | str | None = None,
        by: Any = None,
        reason: str = "",
        metadata: Any = None,
    ) -> None:
        """Approve the run's first approval, or the one that `approval` names."""
        found = approvals.approval_of(search.get(self._address, workflow_id), approval)
        found.approve(by=by, reason=reason, metadata=metadata)

    def reject_workflow(
        self,
        workflow_id: str,
        *,
        approval: Approval | int | str | None = None,
        by: Any = None,
        reason: str = "",
    ) -> None:
        """Reject the run's first approval, or the one that `approval` names."""
        found = approvals.approval_of(search.get(self._address, workflow_id), approval)
        found.reject(by=by, reason=reason)

    def delete_workflow(self, workflow_id: str) -> bool:
        """Delete a finished run. Returns whether this instance had one with this id."""
        run = self.get_workflow(workflow_id)
        return run is not None and run.delete()[0] > 0

    def delete_workflows(
        self,
        status: Statuses = None,
        workflow: type[Workflow] | str | None = None,
        metadata: Mapping[str, Any] | None = None,
        created_before: datetime | None = None,
    ) -> int:
        """Delete the finished runs that match, and return how many there were."""
        runs = self.get_workflows(status, workflow, metadata)
        if created_before is not None:
            runs = runs.filter(created_at__lt=to_utc(created_before))
        return runs.delete()[0]

    # Fibers

    def spawn_fiber(
        self,
        method: Callable[[Payload, Fiber], object] | str,
        payload: Payload | None = None,
        *,
        key: str | None = None,
        retry: Retry | None = None,
        queue_name: str | None = None,
        limit: Limit | None = None,
        if_exists: str | None = None,
        expires: End | None = None,
    ) -> Fiber:
        """Start `method(payload, fiber)`. A `key` in use gives the unfinished fiber that has it."""
        return fibers.spawn(
            self, method, payload, key, retry, queue_name, check_limit(limit), if_exists, expires
        )

    def get_fiber(self, id: int | str) -> Fiber | None:
        """This instance's fiber with this id, or None."""
        return self.get_fibers().filter(pk=id_to_find(id)).first()

    def get_fibers(self, status: Statuses = None) -> FiberRows:
        """This instance's fibers, newest first."""
        found: FiberRows = Fiber.objects.of(self._address).order_by("-id")
        if status is None:
            return found
        return found.filter(status__in=check_choices(status, Fiber.Status.values, "status"))

    def cancel_fiber(self, id: int | str) -> bool:
        """Cancel it now; it stops at its next stash. Returns False if it had finished."""
        fiber = self.get_fiber(id)
        return fiber is not None and fibers.cancel(fiber.pk)

    # For async callers

    aget_state = async_wrapper(get_state)
    aset_state = async_wrapper(set_state)
    amerge_state = async_wrapper(merge_state)
    areset_state = async_wrapper(reset_state)
    abroadcast = async_wrapper(broadcast)
    adisconnect = async_wrapper(disconnect)
    adestroy = async_wrapper(destroy)
    aschedule = async_wrapper(schedule)
    aschedule_every = async_wrapper(schedule_every)
    aqueue = async_wrapper(queue)
    aqueue_many = async_wrapper(queue_many)
    aget_schedule = async_wrapper(get_schedule)
    acancel_schedule = async_wrapper(cancel_schedule)
    arun_workflow = async_wrapper(run_workflow)
    aget_workflow = async_wrapper(get_workflow)
    asend_workflow_event = async_wrapper(send_workflow_event)
    aapprove_workflow = async_wrapper(approve_workflow)
    areject_workflow = async_wrapper(reject_workflow)
    adelete_workflow = async_wrapper(delete_workflow)
    adelete_workflows = async_wrapper(delete_workflows)
    aspawn_fiber = async_wrapper(spawn_fiber)
    aget_fiber = async_wrapper(get_fiber)
    acancel_fiber = async_wrapper(cancel_fiber)

    # A template calls what it is given: `{{ agent.destroy }}` must not destroy anything.
    for _method in (reset_state, destroy, delete_workflows):
        _method.alters_data = True  # type: ignore[union-attr]
    del _method
