"""A task's retry and timeout: its schedule's, or else its own, or else its backend's."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from django_agents.core.errors import InvalidType
from django_agents.core.names import type_name
from django_agents.core.options import (
    INHERIT,
    Timeout,
    check_choice,
    check_flag,
    check_retry,
    check_timeout,
)
from django_agents.core.retry import Retry

T = TypeVar("T")

ATTRIBUTE = "django_agents_options"
ISOLATE = "django_agents_isolate"


class Policy(NamedTuple):
    # As with Django's own backends, a task that raises has failed, unless it asks for more.
    retry: Retry = Retry(attempts=1)
    timeout: float | None = 15 * 60

    @classmethod
    def from_settings(cls, given: object, what: str) -> "Policy":
        if not isinstance(given, Mapping):
            raise InvalidType(f"{what} must be a dict, not {type_name(given)}.")
        found: dict[str, Any] = {}
        for key, value in given.items():
            name = check_choice(key, list(cls._fields), f"A key of {what}")
            check = check_retry if name == "retry" else check_timeout
            found[name] = check(value, f'{what}["{key}"]')
        return cls(**found)

    def of(self, function: Callable[..., Any], stored: Mapping[str, Any]) -> "Policy":
        own = dict(getattr(function, ATTRIBUTE, ()))
        if "retry" in stored:
            own["retry"] = Retry.from_json(stored["retry"])
        if "timeout" in stored:
            own["timeout"] = stored["timeout"]
        return self._replace(**own) if own else self


def is_isolated(function: Callable[..., Any]) -> bool:
    return bool(getattr(function, ISOLATE, False))


def options(
    *, retry: Retry | None = None, timeout: Timeout = INHERIT, isolate: bool = False
) -> Callable[[T], T]:
    """Give a task its own `retry` or `timeout`, or `isolate` it. It goes above or below `@task`."""
    check_flag(isolate, "isolate")
    own: dict[str, Any] = {}
    if retry is not None:
        own["retry"] = check_retry(retry)
    if timeout is not INHERIT:
        own["timeout"] = check_timeout(timeout)

    def decorate(task: T) -> T:
        function = getattr(task, "func", task)
        if not inspect.isfunction(function):
            raise InvalidType(f"@options goes on a task, not on {type_name(task)}.")
        setattr(function, ATTRIBUTE, getattr(function, ATTRIBUTE, {}) | own)
        setattr(function, ISOLATE, isolate or is_isolated(function))
        return task

    return decorate
