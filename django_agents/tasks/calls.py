"""How a task is called: through what, and with which values."""

from collections.abc import Callable
from typing import Any

from asgiref.sync import iscoroutinefunction

from django_agents.tasks.discovery import AnyTask
from django_agents.tasks.framework import Task, normalize_json

_EXACT = {str, int, float, bool, type(None)}


def entry_of(task: AnyTask) -> Callable[..., Any]:
    """The function, unless the backend's `task_class` wraps it.

    Django's own `call` and `acall` would only move async code off the worker's event loop.
    """
    cls = type(task)
    if cls.acall is not Task.acall and iscoroutinefunction(task.func):
        return task.acall
    return task.func if cls.call is Task.call else task.call


def to_json(value: Any) -> Any:
    """By Django's rules, which also let in subclasses of JSON's types, such as an `IntEnum`."""
    return _plain(normalize_json(value))


def _plain(value: Any) -> Any:
    if type(value) in _EXACT:
        return value
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, str):
        return str.__str__(value)
    return int(value) if isinstance(value, int) else float(value)
