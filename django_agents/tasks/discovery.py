"""Finds the task that a stored path names."""

import sys
from importlib import import_module
from typing import Any, TypeAlias

from django_agents.core.errors import UnknownWork
from django_agents.core.failures import Failure
from django_agents.core.names import printable
from django_agents.tasks import signatures
from django_agents.tasks.framework import Task

AnyTask: TypeAlias = "Task[..., Any]"

# For a task that its own path does not lead to, as after `resize_task = task(resize)`.
_seen: dict[str, AnyTask] = {}


def remember(task: AnyTask) -> None:
    path = task.module_path
    if path not in _seen or _seen[path].func is not task.func:  # Not a copy made by `using()`.
        _seen[path] = task


def known() -> list[AnyTask]:
    return list(_seen.values())


def loaded(path: str) -> Any:
    """What is at `path` already. A module's `__getattr__` could import, so it is not asked."""
    module, _, name = path.rpartition(".")
    return getattr(sys.modules.get(module), "__dict__", {}).get(name)


def loaded_task(path: str) -> "AnyTask | None":
    """The task at `path`, unless its module is still being imported, or has failed to be."""
    task = _defined_task(path)
    module = task and sys.modules.get(task.func.__module__)
    if module is None or getattr(getattr(module, "__spec__", None), "_initializing", False):
        return None
    return task


def _defined_task(path: str) -> "AnyTask | None":
    found = loaded(path)
    return found if isinstance(found, Task) else _seen.get(path)


def find(path: str, signature: object) -> AnyTask:
    if (task := loaded_task(path)) is not None:
        return task
    missing = f'There is no task "{printable(path)}"'
    if not signatures.is_signed(signatures.TASK, path, signature):
        raise UnknownWork(
            f"{missing} in the loaded modules, and none is imported for it, as it was not "
            "enqueued with this SECRET_KEY. Add the key of that time to SECRET_KEY_FALLBACKS, "
            "or import the task's module in an app's tasks.py."
        )
    try:
        _import_module_of(path)  # It waits for another thread that has begun to.
    except (Exception, SystemExit) as error:
        raise UnknownWork(f"{missing}: {Failure.of(error).text}") from error
    if (task := _defined_task(path)) is None:
        raise UnknownWork(f"{missing}.")
    return task


def _import_module_of(path: str) -> None:
    module = path.rpartition(".")[0]
    try:
        import_module(module)
    except ModuleNotFoundError as error:
        # It names a class in a module that has now been imported, or nothing.
        if not isinstance(loaded(error.name or ""), type):
            raise
