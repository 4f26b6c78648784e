"""Shows a stored task as Django's `TaskResult`."""

import re
from dataclasses import fields
from typing import Any, TypeAlias

from django.utils.crypto import constant_time_compare

from django_agents.core import values
from django_agents.core.errors import UnknownWork
from django_agents.core.names import quoted
from django_agents.tasks import discovery, signatures
from django_agents.tasks.discovery import AnyTask
from django_agents.tasks.framework import (
    TaskError,
    TaskResult,
    TaskResultDoesNotExist,
    TaskResultStatus,
)
from django_agents.tasks.models import TaskRecord
from django_agents.tasks.store import by_pk

AnyResult: TypeAlias = "TaskResult[..., Any]"

STATUSES = {
    "queued": TaskResultStatus.READY,
    "running": TaskResultStatus.RUNNING,
    "complete": TaskResultStatus.SUCCESSFUL,
    "errored": TaskResultStatus.FAILED,
    "cancelled": TaskResultStatus.FAILED,
}
RESULT_ID = re.compile(r"([0-9]{1,18})-([0-9a-f]{32})")


def get(alias: str, result_id: object) -> AnyResult:
    text = str(result_id)
    if parts := RESULT_ID.fullmatch(text.strip().lower()):
        for row in by_pk(int(parts[1])):
            if row.backend == alias and constant_time_compare(row.salt, parts[2]):
                try:
                    return of(row, discovery.find(row.path, row.signature))
                except UnknownWork as error:
                    raise TaskResultDoesNotExist(f"{row} cannot be shown. {error}") from error
    raise TaskResultDoesNotExist(f"No task has the id {quoted(text)}, or retention has deleted it.")


def of(row: TaskRecord, task: AnyTask) -> AnyResult:
    arguments = values.decode(row.encoded_payload)
    result: AnyResult = TaskResult(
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


def _error(path: str, seal: str, traceback: str, **_: object) -> TaskError:
    # Its `exception_class` imports the path.
    if discovery.loaded(path) is None and not signatures.is_signed(
        signatures.EXCEPTION, path, seal
    ):
        path = "builtins.Exception"
    return TaskError(exception_class_path=path, traceback=traceback)
