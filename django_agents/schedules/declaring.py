"""`@cron` and `@every`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from django_agents import methods
from django_agents.basics.cron import Cron
from django_agents.basics.durations import Duration
from django_agents.basics.errors import InvalidArgument, InvalidType
from django_agents.basics.names import quoted, type_name
from django_agents.basics.options import INHERIT, Timeout, check_period
from django_agents.basics.retry import Retry
from django_agents.schedules.creating import Options
from django_agents.schedules.timing import Zone

F = TypeVar("F", bound=Callable[..., Any])

ATTRIBUTE = "declared_schedules"


@dataclass(frozen=True)
class Declared:
    timing: Cron | timedelta
    options: Options


def cron(
    expression: str,
    *,
    tz: Zone = None,
    missed: str = "once",
    key: str | None = None,
    retry: Retry | None = None,
    timeout: Timeout = INHERIT,
    priority: int | None = None,
) -> Callable[[F], F]:
    """Run this method of the agent's default instance whenever `expression` matches."""
    options = Options.check(missed, key, retry, timeout, priority)
    return _declare(Declared(Cron.parse(expression, tz), options))


def every(
    interval: Duration,
    *,
    missed: str = "once",
    key: str | None = None,
    retry: Retry | None = None,
    timeout: Timeout = INHERIT,
    priority: int | None = None,
) -> Callable[[F], F]:
    """Run this method of the agent's default instance once per `interval`."""
    options = Options.check(missed, key, retry, timeout, priority)
    return _declare(Declared(check_period(interval, "interval"), options))


def declarations_of(cls: type) -> dict[str, tuple[Declared, ...]]:
    """What the class declares, or inherits, by method."""
    found = {name: _declared_on(member) for name, member in inspect.getmembers_static(cls)}
    found = {name: declared for name, declared in found.items() if declared}
    for name in found:
        methods.check_callback(cls, name)
    keys = [one.options.key for declared in found.values() for one in declared]
    for key in keys:
        if key is not None and keys.count(key) > 1:
            raise InvalidArgument(
                f"{cls.__name__} declares two schedules with the key {quoted(key)}. "
                "Give each its own."
            )
    return found


def _declared_on(member: object) -> tuple[Declared, ...]:
    if isinstance(member, staticmethod | classmethod):
        member = member.__func__
    found = getattr(member, ATTRIBUTE, ()) if callable(member) else ()
    return found if isinstance(found, tuple) else ()


def _declare(declared: Declared) -> Callable[[F], F]:
    def decorate(method: F) -> F:
        function = method.__func__ if isinstance(method, staticmethod | classmethod) else method
        owner = getattr(function, "__qualname__", "").rpartition(".")[0]
        if not callable(function) or not owner or owner.endswith("<locals>"):
            name = getattr(method, "__name__", type_name(method))
            raise InvalidType(f"@cron and @every go on a method of an Agent, which {name} is not.")
        earlier = _declared_on(function)
        if any(one.timing == declared.timing for one in earlier):
            raise InvalidArgument(f"{function.__name__} has the same schedule twice. Remove one.")
        setattr(function, ATTRIBUTE, (*earlier, declared))
        return method

    return decorate
