"""A clear error for `Shop.queue(...)`, where Python would take the first argument for `self`."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from django_agents.core.errors import InvalidType

T = TypeVar("T", bound=type)


def needs_an_instance(cls: T) -> T:
    """Have each public method of `cls` refuse to be called on the class."""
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
