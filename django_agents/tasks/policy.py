"""A task's options: its schedule's, or else its own, or else its backend's."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

from django_agents.core.errors import InvalidType
from django_agents.core.limits import Limit, Share, check_limit
from django_agents.core.names import shown, type_name
from django_agents.core.options import (
    INHERIT,
    End,
    Timeout,
    check_choice,
    check_end,
    check_flag,
    check_retry,
    check_timeout,
)
from django_agents.core.retry import Retry

T = TypeVar("T")

ATTRIBUTE = "django_agents_options"
ISOLATE = "django_agents_isolate"
LIMIT = "django_agents_limit"
UNIQUE = "django_agents_unique"
EXPIRES = "django_agents_expires"

# A function is called with the arguments of the task.
LimitOption: TypeAlias = Limit | Callable[..., Limit | None] | None
UniqueOption: TypeAlias = bool | Callable[..., object]
ExpiresOption: TypeAlias = End | Callable[..., End | None] | None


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


def fixed_limit(function: Callable[..., Any]) -> Share | None:
    given = getattr(function, LIMIT, None)
    return None if callable(given) else check_limit(given)


def limit_of_call(task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Share | None:
    if not callable(given := getattr(task.func, LIMIT, None)):
        return check_limit(given)
    return check_limit(call_with(given, task, args, kwargs), "What the limit function returns")


def expiry_of_call(
    task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> timedelta | datetime | None:
    if not callable(given := getattr(task.func, EXPIRES, None)):
        return check_end(given, "expires")
    return check_end(call_with(given, task, args, kwargs), "What the expires function returns")


def signature_of(task: Any) -> inspect.Signature:
    """As its callers see it."""
    return inspect.signature(partial(task.func, None) if task.takes_context else task.func)


def call_with(
    option: Callable[..., T], task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> T:
    """Call an option's function with a task's arguments, however the caller has passed them.

    It gets them by name, or if its parameters have other names, in the task's order.
    """
    signature = signature_of(task)
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    named: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        is_keywords = signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
        named |= value if is_keywords else {name: value}
    try:
        inspect.signature(option).bind(**named)
    except TypeError:
        return option(*bound.args, **bound.kwargs)
    return option(**named)


def options(
    *,
    retry: Retry | None = None,
    timeout: Timeout = INHERIT,
    isolate: bool = False,
    limit: LimitOption = None,
    unique: UniqueOption = False,
    expires: ExpiresOption = None,
) -> Callable[[T], T]:
    """Give a task options of its own. It goes above or below `@task`."""
    if not callable(limit):
        check_limit(limit)
    if not callable(expires):
        check_end(expires, "expires")
    if not callable(unique) and not isinstance(unique, bool):
        raise InvalidType(
            f"unique must be True, or a function that gives a call's key, not {shown(unique)}."
        )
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
        for name, given in ((LIMIT, limit), (UNIQUE, unique or None), (EXPIRES, expires)):
            if given is not None:
                setattr(function, name, given)
        return task

    return decorate
