"""Starts runs."""

import uuid
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from asgiref.sync import iscoroutinefunction
from django.db import IntegrityError, transaction

from django_agents.core import plain_json, values
from django_agents.core.address import Address
from django_agents.core.conf import conf
from django_agents.core.errors import InvalidArgument, InvalidType, WorkflowConflict
from django_agents.core.moments import EARLIEST, LEAST_TIMESTAMP, after
from django_agents.core.names import check_name, quoted, type_name
from django_agents.core.options import check_priority, check_time
from django_agents.database.clock import clock
from django_agents.database.models import owned_by
from django_agents.database.routing import alias
from django_agents.execution.middleware import capture_headers, tenant_in
from django_agents.live import frames
from django_agents.live.publishing import publish
from django_agents.queue.fence import write
from django_agents.queue.models import FORMAT, format_of
from django_agents.workflows import slots, wakeups, workflow_classes
from django_agents.workflows.api import search
from django_agents.workflows.models import RunTag, WorkflowRun

if TYPE_CHECKING:
    from django_agents.workflows.workflow import Workflow


def start(
    run: WorkflowRun, workflow_id: str | None, start_after: object, deadline: object
) -> WorkflowRun:
    begins_at = max(_moment(start_after, "start_after", run.created_at) or EARLIEST, run.created_at)
    run.deadline = _moment(deadline, "deadline", begins_at)
    if begins_at > run.created_at:
        if run.deadline is not None and run.deadline <= begins_at:
            raise InvalidArgument("The deadline must come after start_after.")
        vars(run).update(slots.before_start(begins_at))
    if workflow_id is None:
        return write(lambda: add(run))
    run.workflow_id = check_name(workflow_id, "workflow_id")
    return write(lambda: add_unless_there(run))


def _moment(given: Any, what: str, since: datetime) -> datetime | None:
    advice = "It can also be a datetime."
    try:
        limit = check_time(given, what)
    except (InvalidArgument, InvalidType) as error:
        raise type(error)(f"{error} {advice}") from None
    if isinstance(given, int | float) and given >= LEAST_TIMESTAMP:
        raise InvalidArgument(f"{what} looks like a timestamp, but counts seconds. {advice}")
    return after(since, limit) if isinstance(limit, timedelta) else limit


def build(
    cls: "type[Workflow]",
    address: Address | None,
    payload: Any,
    metadata: Mapping[str, Any] | None = None,
    concurrency_key: str | None = None,
    priority: int | None = None,
) -> WorkflowRun:
    if not workflow_classes.has(cls):
        given = cls.__name__ if isinstance(cls, type) else type_name(cls)
        if workflow_classes.has(type(cls)):
            given = f"an instance of {given}"
        raise InvalidType(f"Expected a subclass of Workflow, not {given}.")
    key = None if concurrency_key is None else check_name(concurrency_key, "concurrency_key")
    encoded_payload = values.encode(payload, "payload")
    return WorkflowRun(
        workflow_id=str(uuid.uuid4()),
        workflow=cls._label,
        version=cls.version,
        queue=cls.queue_name,
        priority=cls.priority if priority is None else check_priority(priority),
        encoded_payload=encoded_payload,
        format=FORMAT
        if cls.isolate or iscoroutinefunction(cls.run)
        else format_of(encoded_payload),
        encoded_metadata=search.encode_metadata(metadata),
        encoded_headers=capture_headers(),
        concurrency_key=key,
        salt=uuid.uuid4().hex,
        created_at=clock.now(),
        **slots.entering(cls._label, key),
        **owned_by(address),
    )


def add(run: WorkflowRun) -> WorkflowRun:
    if run.format > 1 or run.starts_at or run.deadline or conf.has_tenants:
        run.format, run.guarded_status = FORMAT, run.status
    WorkflowRun.objects.insert(run)
    tags = search.tags_of(plain_json.decode(run.encoded_metadata))
    RunTag.objects.bulk_create([RunTag(run_id=run.pk, digest=tag) for tag in tags], batch_size=400)
    wakeups.set_going(run)
    publish(run.address, frames.status(run))
    return run


def add_unless_there(run: WorkflowRun) -> WorkflowRun:
    same_id = WorkflowRun.objects.filter(workflow_id=run.workflow_id)
    existing = same_id.first()
    if existing is None:
        try:
            with transaction.atomic(using=alias()):
                return add(run)
        except IntegrityError:
            # Under MySQL's REPEATABLE READ, only a locking read sees the rival's row.
            existing = same_id.first() or same_id.locked().first()
            if existing is None:
                raise
    differences = {
        "class": existing.workflow != run.workflow,
        "agent": existing.address != run.address,
        "tenant": tenant_in(existing.encoded_headers) != tenant_in(run.encoded_headers),
        # The payload with which it began is gone once it has continued as new.
        "payload": existing.round == 1
        and not values.same(existing.encoded_payload, run.encoded_payload),
        "origin": run.forked_from_id not in (None, existing.forked_from_id),
        "from_step": run.forked_from_id is not None
        and existing.forked_from_step != run.forked_from_step,
    }
    if names := [name for name, differs in differences.items() if differs]:
        what = " and ".join(names).replace(" and ", ", ", max(len(names) - 2, 0))
        raise WorkflowConflict(
            f"The workflow_id {quoted(run.workflow_id)} belongs to a run with another {what}. "
            "Choose another id."
        )
    return existing
