"""The Python context that users' code starts in: the project's defaults, and no other work's state.

Django keeps the language, the time zone and the URLconf in context variables, as many libraries do.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from typing import Any

from asgiref.sync import _restore_context
from django.conf import settings
from django.core.cache import caches
from django.urls import get_script_prefix, set_script_prefix
from django.utils.connection import BaseConnectionHandler

# These keep their clients by context too. Making new ones would cost each attempt a connection.
client_registries: "list[BaseConnectionHandler[Any]]" = [caches]


def script_prefix() -> str:
    prefix = get_script_prefix()
    return settings.FORCE_SCRIPT_NAME or prefix if prefix == "/" else prefix


def new_context(prefix: str) -> Context:
    """An empty context, but for the script prefix and the calling thread's clients."""
    context = Context()
    context.run(set_script_prefix, prefix)
    _lend_clients(context)
    if (sentry := _sentry()) is None:
        return context
    scope = sentry.get_isolation_scope().fork()  # It has the tags that were set at start-up.
    scope.clear_breadcrumbs()
    return context.run(_copy_inside, lambda: sentry.scope.use_isolation_scope(scope))


def fork() -> Context:
    """A copy of the caller's context, whose changes do not reach the original."""
    sentry = _sentry()  # It changes its scopes in place, so a plain copy would share them.
    return copy_context() if sentry is None else _copy_inside(sentry.isolation_scope)


def inheriting(function: Callable[[], None]) -> Callable[[], None]:
    """Wrap what another thread is to call, so that it sees what the caller has set."""
    context = fork()

    def run() -> None:
        context.run(arrive)
        _lend_clients(context)
        context.run(function)

    return run


def arrive() -> None:
    """Call in a context that has come from another thread. Django's state shows on only one."""
    _restore_context(copy_context())


def return_clients() -> None:
    """Call in a context that is leaving its thread. Like an ASGI request, it makes its own."""
    for registry in client_registries:
        for alias in registry:
            with suppress(AttributeError):
                del registry[alias]


def _lend_clients(context: Context) -> None:
    for registry in client_registries:
        for alias in registry:
            with suppress(Exception):  # Code that uses it is told so.
                context.run(registry.__setitem__, alias, registry[alias])


def _sentry() -> Any:
    sentry = sys.modules.get("sentry_sdk")
    return sentry if hasattr(sentry, "get_isolation_scope") else None


def _copy_inside(manager: Callable[[], Any]) -> Context:
    with manager():
        return copy_context()
