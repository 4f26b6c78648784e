"""The Python context that users' code starts in: the project's defaults, and no other work's state.

Django keeps the language, the time zone and the URLconf in context variables, as many libraries do.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from typing import Any

from django.conf import settings
from django.core.cache import caches
from django.core.exceptions import ImproperlyConfigured
from django.urls import get_script_prefix, get_urlconf, set_script_prefix, set_urlconf
from django.utils import timezone, translation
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
    """Wrap a new thread's `function`, so that it sees what the caller has set."""
    context = fork()
    # Django's own state shows only on the thread that set it.
    prefix, urlconf = get_script_prefix(), get_urlconf()
    language, zone = translation.get_language(), timezone.get_current_timezone()

    def with_state() -> None:
        set_script_prefix(prefix)
        set_urlconf(urlconf)
        with translation.override(language), timezone.override(zone):
            function()

    def run() -> None:
        _lend_clients(context)
        context.run(with_state)

    return run


def _lend_clients(context: Context) -> None:
    for registry in client_registries:
        for alias in registry:
            with suppress(ImproperlyConfigured):  # Code that uses it is told so.
                context.run(registry.__setitem__, alias, registry[alias])


def _sentry() -> Any:
    sentry = sys.modules.get("sentry_sdk")
    return sentry if hasattr(sentry, "get_isolation_scope") else None


def _copy_inside(manager: Callable[[], Any]) -> Context:
    with manager():
        return copy_context()
