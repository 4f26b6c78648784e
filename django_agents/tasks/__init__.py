"""A backend for Django's own tasks.

Only `Backend` needs `django.tasks` or its backport, so this package imports without either.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from django_agents.tasks.policy import options

if TYPE_CHECKING:
    from django_agents.tasks.backend import Backend
    from django_agents.tasks.cancelling import acancel, cancel
else:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


_LAZY = {"Backend": "backend", "acancel": "cancelling", "cancel": "cancelling"}

__all__ = ["Backend", "acancel", "cancel", "options"]
