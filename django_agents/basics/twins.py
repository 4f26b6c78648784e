"""Bridges between plain and async code."""

from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

from asgiref.sync import sync_to_async

Owner = TypeVar("Owner")
P = ParamSpec("P")
T = TypeVar("T")


def twin(
    method: Callable[Concatenate[Owner, P], T],
) -> Callable[Concatenate[Owner, P], Coroutine[Any, Any, T]]:
    """Make the `a`-prefixed form of a method, for async callers."""
    name = method.__name__

    async def asynchronous(owner: Owner, /, *args: P.args, **kwargs: P.kwargs) -> T:
        # Looked up on each call, so that a subclass's override serves both forms.
        result: T = await sync_to_async(getattr(owner, name))(*args, **kwargs)
        return result

    asynchronous.__name__ = asynchronous.__qualname__ = f"a{name}"
    asynchronous.__doc__ = f"The async form of `{name}`."
    asynchronous.__wrapped__ = method  # type: ignore[attr-defined]
    asynchronous.alters_data = True  # type: ignore[attr-defined]
    return asynchronous
