"""Finds the method that a schedule or fiber names: when it is made, and again when it runs."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from django_agents import registry
from django_agents.basics.errors import InvalidArgument, InvalidType, UnknownWork
from django_agents.basics.names import check_name, quoted, suggest, type_name
from django_agents.models.base import AgentsWork

if TYPE_CHECKING:
    from django_agents.agent import Agent


def name_of(agent: "Agent", callback: object) -> str:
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


def accepts(method: Callable[..., Any], count: int) -> bool:
    """Whether `method` can be called with this many arguments."""
    function = getattr(method, "__func__", None)
    return _accepts(method, count) if function is None else _accepts(function, count + 1)


def agent_for(work: AgentsWork) -> "Agent":
    return registry.agents.get(work.agent_label)(work.agent_name)


def method_for(agent: "Agent", name: str) -> Callable[..., Any]:
    if not _is_method(type(agent), name):
        raise UnknownWork(f"{type(agent).__name__} has no method {quoted(name)}.")
    method: Callable[..., Any] = getattr(agent, name)
    return method


def _is_method(cls: type, name: str) -> bool:
    attribute = getattr(cls, name, None) if name.isidentifier() else None
    return callable(attribute) and not isinstance(attribute, type) and not name.startswith("__")


def _is_this(agent: "Agent", name: str, callback: object) -> bool:
    if not _is_method(type(agent), name):
        return False
    if getattr(callback, "__self__", None) == agent:  # Perhaps through another handle.
        callback = callback.__func__  # type: ignore[attr-defined]
    return bool(getattr(type(agent), name) == callback)


@lru_cache(maxsize=4096)
def _accepts(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    return True
