"""Stores calls of tasks."""

import secrets
from collections.abc import Sequence
from typing import Any

from django_agents.core import values
from django_agents.core.moments import to_utc
from django_agents.database.clock import clock
from django_agents.execution.middleware import capture_headers
from django_agents.queue.fence import write
from django_agents.tasks import api, results, signatures
from django_agents.tasks.backend import Backend
from django_agents.tasks.discovery import AnyTask
from django_agents.tasks.framework import normalize_json, signals
from django_agents.tasks.models import TaskRecord


def enqueue(
    backend: Backend, task: AnyTask, args: Sequence[Any], kwargs: dict[str, Any]
) -> results.AnyResult:
    row = build(backend, task, args, kwargs)
    row.encoded_headers = capture_headers()
    write(lambda: api.add(row))
    result = results.of(row, task)
    signals.task_enqueued.send(type(backend), task_result=result)
    return result


def build(
    backend: Backend, task: AnyTask, args: Sequence[Any], kwargs: dict[str, Any]
) -> TaskRecord:
    arguments = {"args": normalize_json(args), "kwargs": normalize_json(kwargs)}
    return TaskRecord.unsaved(
        path=task.module_path,
        signature=signatures.sign(signatures.TASK, task.module_path),
        salt=secrets.token_hex(16),
        backend=backend.alias,
        queue=str(task.queue_name),
        priority=int(task.priority),
        run_after=None if task.run_after is None else to_utc(task.run_after),
        encoded_payload=values.encode(arguments, "arguments"),
        created_at=clock.now(),
    )
