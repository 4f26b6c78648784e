"""`@cron` and `@every`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import TypeVar

from django_agents.core import methods
from django_agents.core.cron import Cron
from django_agents.core.durations import Duration
from django_agents.core.errors import InvalidArgument, InvalidType
from django_agents.core.limits import Limit
from django_agents.core.names import quoted, type_name
from django_agents.core.options import INHERIT, End, Timeout, check_end, check_period
from django_agents.core.retry import Retry
from django_agents.schedules.options import Options
from django_agents.schedules.timing import Zone

T = TypeVar("T")

ATTRIBUTE = "declared_schedules"

# The dotted paths of the decorated functions that are not methods. They should be tasks.
on_functions: set[str] = set()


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
    limit: Limit | None = None,
    expires: Duration | None = None,
    until: datetime | date | str | None = None,
    jitter: Duration | None = None,
) -> Callable[[T], T]:
    """Run this task, or this method of an agent's default instance, when `expression` says."""
    options = Options.check(
        key,
        retry,
        timeout,
        priority,
        limit,
        is_recurring=True,
        missed=missed,
        expires=expires,
        until=_check_until(until, tz),
        jitter=jitter,
    )
    return _declare(Declared(Cron.parse(expression, tz), options))


def every(
    interval: Duration,
    *,
    missed: str = "once",
    key: str | None = None,
    retry: Retry | None = None,
    timeout: Timeout = INHERIT,
    priority: int | None = None,
    limit: Limit | None = None,
    expires: Duration | None = None,
    until: datetime | date | str | None = None,
    jitter: Duration | None = None,
) -> Callable[[T], T]:
    """Run this task, or this method of an agent's default instance, once per `interval`."""
    options = Options.check(
        key,
        retry,
        timeout,
        priority,
        limit,
        is_recurring=True,
        missed=missed,
        expires=expires,
        until=_check_until(until),
        jitter=jitter,
    )
    return _declare(Declared(check_period(interval, "interval"), options))


def _check_until(until: End | None, tz: Zone = None) -> datetime | None:
    if isinstance(end := check_end(until, "until", tz), timedelta):
        raise InvalidArgument(
            "In @cron and @every, until is a date and time. A duration would begin anew at "
            "each restart."
        )
    return end


def declarations_of(cls: type) -> dict[str, tuple[Declared, ...]]:
    """What the class declares, or inherits, by method."""
    found = {name: declared_on(member) for name, member in inspect.getmembers_static(cls)}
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


def declared_on(member: object) -> tuple[Declared, ...]:
    if isinstance(member, staticmethod | classmethod):
        member = member.__func__
    found = getattr(member, ATTRIBUTE, ()) if callable(member) else ()
    return found if isinstance(found, tuple) else ()


def _declare(declared: Declared) -> Callable[[T], T]:
    def decorate(target: T) -> T:
        is_task = hasattr(target, "module_path")
        function = getattr(target, "func" if is_task else "__func__", target)
        name = getattr(function, "__qualname__", "")
        owner, _, own_name = name.rpartition(".")
        if not callable(function) or not own_name.isidentifier() or owner.endswith("<locals>"):
            raise InvalidType(
                "@cron and @every go on a method of an Agent or on a task, which "
                f"{own_name or type_name(target)} is not."
            )
        earlier = declared_on(function)
        if any(one.timing == declared.timing for one in earlier):
            raise InvalidArgument(f"{own_name} has the same schedule twice. Remove one.")
        setattr(function, ATTRIBUTE, (*earlier, declared))
        if is_task or not owner:
            on_functions.add(f"{function.__module__}.{name}")
        return target

    return decorate
