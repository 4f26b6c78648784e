"""Decorators for agents: `@rpc`, and the check that a method is called on an instance."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from django_agents.core.errors import InvalidType
from django_agents.core.names import type_name

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T", bound=type)


def rpc(method: F) -> F:
    """Let connected clients call this method of an agent. A generator streams what it yields."""
    if not inspect.isfunction(method):
        raise InvalidType(
            f"@rpc goes on a method, not on {type_name(method)}. "
            "Put it below @staticmethod or @classmethod."
        )
    method.is_rpc = True  # type: ignore[attr-defined]
    return method


def is_rpc(cls: type, name: str) -> bool:
    member = inspect.getattr_static(cls, name, None)
    function = member.__func__ if isinstance(member, staticmethod | classmethod) else member
    return inspect.isfunction(function) and getattr(function, "is_rpc", False) is True


def needs_an_instance(cls: T) -> T:
    """Give a clear error for `Shop.queue(...)`, where Python would take an argument for `self`."""
    for name, member in list(vars(cls).items()):
        if inspect.isfunction(member) and not name.startswith("_"):
            setattr(cls, name, _guarded(cls, member))
    return cls


def _guarded(cls: type, method: Callable[..., Any]) -> Callable[..., Any]:
    def check(arguments: tuple[Any, ...]) -> None:
        if not arguments or not isinstance(arguments[0], cls):
            raise InvalidType(
                f"{method.__name__}() is called on an instance, and not on the class: "
                f'YourAgent().{method.__name__}(...), or YourAgent("a name").'
            )

    def plain(*arguments: Any, **options: Any) -> Any:
        check(arguments)
        return method(*arguments, **options)

    async def asynchronous(*arguments: Any, **options: Any) -> Any:
        check(arguments)
        return await method(*arguments, **options)

    return wraps(method)(asynchronous if inspect.iscoroutinefunction(method) else plain)
