"""Stores a call of a task as a row, and shows a row as Django's `TaskResult`."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import fields
from datetime import datetime
from typing import Any, TypeAlias

from django_agents.core import values
from django_agents.core.errors import UnknownWork
from django_agents.core.moments import to_utc
from django_agents.core.names import quoted
from django_agents.core.options import end_from
from django_agents.database.clock import clock
from django_agents.execution.middleware import capture_headers
from django_agents.queue.fence import write
from django_agents.tasks import api, discovery, framework, signals, signatures, uniqueness
from django_agents.tasks.backend import Backend
from django_agents.tasks.calls import to_json
from django_agents.tasks.discovery import AnyTask
from django_agents.tasks.models import TaskRecord
from django_agents.tasks.policy import expiry_of_call, limit_of_call
from django_agents.tasks.store import by_result_id

AnyResult: TypeAlias = "framework.TaskResult[..., Any]"

STATUSES = {
    "queued": framework.TaskResultStatus.READY,
    "running": framework.TaskResultStatus.RUNNING,
    "complete": framework.TaskResultStatus.SUCCESSFUL,
    "errored": framework.TaskResultStatus.FAILED,
    "cancelled": framework.TaskResultStatus.FAILED,
}


def get(alias: str, result_id: object) -> AnyResult:
    text = str(result_id)
    if (row := by_result_id(text)) is not None and row.backend == alias:
        try:
            return of(row, discovery.find(row.path, row.signature))
        except UnknownWork as error:
            raise framework.TaskResultDoesNotExist(f"{row} cannot be shown. {error}") from error
    raise framework.TaskResultDoesNotExist(
        f"No task has the id {quoted(text)}, or retention has deleted it."
    )


def of(row: TaskRecord, task: AnyTask) -> AnyResult:
    arguments = values.decode(row.encoded_payload)
    result: AnyResult = framework.TaskResult(
        task=_as_enqueued(task, row),
        id=row.result_id,
        status=STATUSES[row.status],
        enqueued_at=row.created_at,
        started_at=row.started_at,
        last_attempted_at=row.attempted_at,
        finished_at=row.finished_at,
        args=arguments["args"],
        kwargs=arguments["kwargs"],
        backend=row.backend,
        errors=[_error(**entry) for entry in row.errors],
        worker_ids=row.worker_ids,
    )
    if row.status == "complete":
        object.__setattr__(result, "_return_value", values.decode(row.encoded_result))
    return result


def _as_enqueued(task: AnyTask, row: TaskRecord) -> AnyTask:
    """As `using()`, without its validation: `QUEUES` may have changed since."""
    stored = {
        "backend": row.backend,
        "queue_name": row.queue,
        "priority": row.priority,
        "run_after": row.run_after,
    }
    if all(getattr(task, name) == value for name, value in stored.items()):
        return task
    copy = object.__new__(type(task))
    for field in fields(task):
        object.__setattr__(copy, field.name, stored.get(field.name, getattr(task, field.name)))
    return copy


def _error(path: str, seal: str, traceback: str, **_: object) -> framework.TaskError:
    # Its `exception_class` imports the path.
    if discovery.loaded(path) is None and not signatures.is_signed(
        signatures.EXCEPTION, path, seal
    ):
        path = "builtins.Exception"
    return framework.TaskError(exception_class_path=path, traceback=traceback)


def enqueue(
    backend: Backend, task: AnyTask, args: Sequence[Any], kwargs: dict[str, Any]
) -> AnyResult:
    row = build(backend, task, args, kwargs)
    row.encoded_headers = capture_headers()
    stored = write(lambda: api.add(row))
    result = of(stored, task)
    if stored is row:
        signals.send("task_enqueued", backend, result, robust=False)
    return result


def build(
    backend: Backend,
    task: AnyTask,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    tick: datetime | None = None,
) -> TaskRecord:
    arguments = {"args": to_json(args), "kwargs": to_json(kwargs)}
    run_after, now = tick or (task.run_after and to_utc(task.run_after)), clock.now()
    limit = limit_of_call(task, args, kwargs)
    return TaskRecord.unsaved(
        encoded_options="{}" if limit is None else json.dumps({"limit": limit.encode()}),
        path=task.module_path,
        signature=signatures.sign(signatures.TASK, task.module_path),
        salt=secrets.token_hex(16),
        backend=backend.alias,
        queue=str(task.queue_name),
        priority=int(task.priority),
        run_after=run_after,
        expires_at=end_from(run_after or now, expiry_of_call(task, args, kwargs)),
        unique_key=uniqueness.key_of_call(task, args, kwargs),
        encoded_payload=values.encode(arguments, "arguments"),
        created_at=now,
    )
