"""Finding and checking the methods that stored work names, and wrapping the app's own."""

import inspect
from collections.abc import Callable, Coroutine
from functools import lru_cache, partial
from importlib import import_module
from typing import Any, Concatenate, ParamSpec, TypeVar

from asgiref.sync import sync_to_async
from django.utils.functional import SimpleLazyObject

from django_agents.core.errors import InvalidArgument, InvalidType, UnknownWork
from django_agents.core.names import check_name, quoted, suggest, type_name
from django_agents.core.registry import Agent

Owner = TypeVar("Owner")
P = ParamSpec("P")
T = TypeVar("T")


def async_wrapper(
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


F = TypeVar("F", bound=Callable[..., Any])

_placeholders: list[Callable[..., Any]] = []


def placeholder(hook: F) -> F:
    """Mark a hook that does nothing, so that no alarm is spent on it."""
    _placeholders.append(hook)
    return hook


def is_overridden(cls: type, hook: str) -> bool:
    return getattr(cls, hook) not in _placeholders


def name_of(agent: Agent, callback: object) -> str:
    """The name to store for `callback`, which is a method of `agent` or the name of one."""
    cls = type(agent)
    if isinstance(callback, str):
        if not _is_method(cls, callback):
            hint = suggest(callback, [name for name in dir(cls) if _is_method(cls, name)])
            raise InvalidArgument(f"{cls.__name__} has no method {quoted(callback)}.{hint}")
        return check_name(callback, "callback")
    if not callable(callback):
        raise InvalidType(
            f"callback must be a method of {cls.__name__} or its name, not {type_name(callback)}. "
            "Pass the method without calling it."
        )
    usual = getattr(callback, "__name__", "")
    for name in [usual] if _is_this(agent, usual, callback) else dir(cls):
        if _is_this(agent, name, callback):
            return check_name(name, "callback")
    owner = getattr(callback, "__self__", None)
    if isinstance(owner, cls):
        raise InvalidArgument(f"{usual} is a method of {owner!r}. Give the work to that instance.")
    raise InvalidArgument(
        f"{usual or type_name(callback)} is not a method of {cls.__name__}. Work is stored by its "
        "method's name, so add a method that calls it."
    )


def check_callback(cls: type, name: str) -> None:
    _refuse_generator(cls, name)
    if not accepts(cls, name, 1) and not accepts(cls, name, 0):
        raise InvalidType(
            f"{cls.__name__}.{name} must take the payload or nothing. "
            "Put several arguments in one payload; start a fiber with spawn_fiber()."
        )


def check_fiber(cls: type, name: str) -> None:
    _refuse_generator(cls, name)
    if not accepts(cls, name, 2):
        raise InvalidType(f"A fiber is written as `def {name}(self, payload, fiber)`.")


def accepts(cls: type, name: str, count: int) -> bool:
    """Whether an instance's method can be called with this many arguments."""
    return _accepts(cls, name, getattr(cls, name), count)


def method_for(agent: Agent, name: str) -> Callable[..., Any]:
    if not _is_method(type(agent), name):
        raise UnknownWork(f"{type(agent).__name__} has no method {quoted(name)}.")
    method: Callable[..., Any] = getattr(agent, name)
    return method


def _refuse_generator(cls: type, name: str) -> None:
    function = getattr(cls, name)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidType(
            f"{cls.__name__}.{name} is a generator, so calling it would do nothing. "
            "Return a value, and send pieces with current().stream()."
        )


def _is_method(cls: type, name: str) -> bool:
    attribute = getattr(cls, name, None) if name.isidentifier() else None
    return callable(attribute) and not isinstance(attribute, type) and not name.startswith("__")


def _is_this(agent: Agent, name: str, callback: object) -> bool:
    if not _is_method(type(agent), name):
        return False
    if getattr(callback, "__self__", None) == agent:  # Perhaps through another handle.
        callback = callback.__func__  # type: ignore[attr-defined]
    return bool(getattr(type(agent), name) == callback)


@lru_cache(maxsize=4096)
def _accepts(cls: type, name: str, function: Callable[..., Any], count: int) -> bool:
    attribute = inspect.getattr_static(cls, name)
    takes_self = hasattr(type(attribute), "__get__") and not isinstance(
        attribute, staticmethod | classmethod
    )
    try:
        inspect.signature(function).bind(*[None] * (count + takes_self))
    except TypeError:
        return False
    return True


def lazy_module(path: str) -> Any:
    """For a model whose methods call a module that needs the model."""
    return SimpleLazyObject(partial(import_module, path))
