"""The backend that `TASKS` names. It imports late, as `@task` may make one before models load."""

import sys
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, ParamSpec, TypeVar, cast

import django
from django.core import checks
from django.core.exceptions import ImproperlyConfigured

from django_agents.core.errors import AgentsError, UnknownWork
from django_agents.core.names import check_name, quoted
from django_agents.tasks import discovery
from django_agents.tasks.discovery import AnyTask
from django_agents.tasks.framework import (
    BaseTaskBackend,
    InvalidTask,
    Task,
    TaskResult,
    task_backends,
)
from django_agents.tasks.policy import Policy

P = ParamSpec("P")
R = TypeVar("R")


class Backend(BaseTaskBackend):
    """Runs Django's tasks in `runagents`. Its `OPTIONS` are the default `retry` and `timeout`."""

    supports_async_task = True
    supports_defer = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        if django.VERSION >= (6, 0) and "django_tasks" in sys.modules:
            vars(self)["task_class"] = self._make_task

    def _make_task(self, **fields: Any) -> AnyTask:
        """The backport reads `TASKS` too, and an old one passes a field that `Task` lacks."""
        if "enqueue_on_commit" in fields:
            func = fields["func"]
            raise ImproperlyConfigured(
                f"{func.__module__}.{func.__name__} has enqueue_on_commit, like every @task of "
                "django-tasks before 0.10, which this backend cannot run. Upgrade django-tasks "
                "(and Wagtail to 7.3), or name another backend in TASKS."
            )
        return type(self).task_class(**fields)

    def validate_task(self, task: AnyTask) -> None:
        """Raise `InvalidTask` unless a worker could find and run `task`."""
        if task.run_after is not None and not isinstance(task.run_after, datetime):
            raise InvalidTask(f"run_after must be an aware datetime, not {task.run_after!r}.")
        super().validate_task(task)
        if task.name == "<lambda>":
            raise InvalidTask("A task is stored by its name, so it cannot be a lambda.")
        try:
            check_name(task.module_path, "A task's dotted path")
            check_name(task.queue_name, "queue_name")
        except AgentsError as error:
            raise InvalidTask(str(error)) from None
        discovery.remember(task)

    def enqueue(
        self, task: "Task[P, R]", args: Sequence[Any], kwargs: dict[str, Any]
    ) -> "TaskResult[P, R]":
        """Store a call of `task`, in the caller's transaction."""
        from django_agents.tasks import results

        self.validate_task(task)
        return cast("TaskResult[P, R]", results.enqueue(self, task, args, kwargs))

    def get_result(self, result_id: str) -> "TaskResult[..., Any]":
        """The result as it is now, or `TaskResultDoesNotExist`."""
        from django_agents.tasks import results

        return results.get(self.alias, result_id)

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        """The system check of `OPTIONS`."""
        try:
            _ = self._policy
        except AgentsError as error:
            hint = 'Write it like {"retry": Retry(attempts=3), "timeout": "5 minutes"}.'
            return [checks.Error(str(error), hint, id="django_agents.E009")]
        return []

    @cached_property
    def _policy(self) -> Policy:
        return Policy.from_settings(self.options, f'TASKS["{self.alias}"]["OPTIONS"]')


def backend_named(alias: str) -> Backend:
    try:
        backend = task_backends[alias]
    except ImproperlyConfigured as error:
        raise UnknownWork(f"TASKS has no backend {quoted(alias)}.") from error
    if not isinstance(backend, Backend):
        raise UnknownWork(f"In TASKS, {quoted(alias)} is not django_agents.tasks.Backend.")
    return backend
