"""Which calls of a unique task count as the same."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from django_agents.core import values
from django_agents.core.conf import conf
from django_agents.core.names import check_name, digest
from django_agents.tasks.calls import to_json
from django_agents.tasks.discovery import AnyTask
from django_agents.tasks.policy import UNIQUE, call_with, signature_of


def key_of_call(task: AnyTask, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
    given = getattr(task.func, UNIQUE, False)
    if given is False:
        return None
    if given is True:
        parts = [_canonical(_arguments(task, args, kwargs))]
    elif (key := call_with(given, task, args, kwargs)) is None:
        return None
    else:
        parts = [_as_text(part) for part in (key if isinstance(key, tuple | list) else [key])]
    key = digest(task.backend, task.module_path, *parts)
    return digest(key, tenant) if (tenant := conf.tenancy.current()) else key


def _arguments(task: AnyTask, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """By name and without defaults, so that it makes no difference how they were passed."""
    signature = signature_of(task)
    return {
        name: value
        for name, value in signature.bind(*args, **kwargs).arguments.items()
        if not _is_default(value, signature.parameters[name])
    }


def _is_default(value: Any, parameter: inspect.Parameter) -> bool:
    with suppress(TypeError, ValueError):  # It has no default, or one that no call could pass.
        return _canonical(parameter.default) == _canonical(value)
    return False


def _canonical(value: Any) -> str:
    return values.canonical(values.encode(to_json(value), "arguments"))


def _as_text(part: object) -> str:
    """It is hashed, so text may have any length."""
    plain = to_json(part) if isinstance(part, str | int) else part
    return (
        plain if isinstance(plain, str) else check_name(plain, "What the unique function returns")
    )
