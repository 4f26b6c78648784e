"""`@cron` and `@every`."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from django_agents.basics.cron import Cron
from django_agents.basics.durations import Duration
from django_agents.basics.errors import InvalidType
from django_agents.basics.names import type_name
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


def declared_on(attribute: object) -> tuple[Declared, ...]:
    found = getattr(attribute, ATTRIBUTE, ())
    return found if isinstance(found, tuple) else ()


def _declare(declared: Declared) -> Callable[[F], F]:
    def decorate(method: F) -> F:
        owner = getattr(method, "__qualname__", "").rpartition(".")[0]
        if not callable(method) or not owner or owner.endswith("<locals>"):
            name = getattr(method, "__name__", type_name(method))
            raise InvalidType(f"@cron and @every go on a method of an Agent, which {name} is not.")
        setattr(method, ATTRIBUTE, (*declared_on(method), declared))
        return method

    return decorate
