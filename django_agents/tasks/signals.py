"""Sends the signals of Django's tasks. On Django 6, a project may still use the backport's."""

import sys
from types import ModuleType
from typing import Any

from django_agents.tasks import framework

BACKPORT = "django_tasks.signals"


def send(name: str, backend: object, result: Any, *, robust: bool = True) -> None:
    for module in _modules():
        # The backport's own receiver alone would only log each line a second time.
        if module is framework.signals or _is_heard(module, name):
            signal = getattr(module, name)
            (signal.send_robust if robust else signal.send)(type(backend), task_result=result)


def is_finish_awaited() -> bool:
    return any(_is_heard(module, "task_finished") for module in _modules())


def _modules() -> list[ModuleType]:
    own, backport = framework.signals, sys.modules.get(BACKPORT)
    if (
        backport is None
        or getattr(backport, "task_finished", own.task_finished) is own.task_finished
    ):
        return [own]
    return [own, backport]


def _is_heard(module: ModuleType, name: str) -> bool:
    """Whether the signal has any receiver but the one that writes Django's log."""
    logs = id(getattr(module, f"log_{name}", None))
    signal = getattr(module, name, None)  # An old backport lacks some.
    return signal is not None and any(key[0] != logs for key, *_ in signal.receivers)
