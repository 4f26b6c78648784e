"""What the app does about tasks when Django starts."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import django
from django.apps import apps
from django.conf import settings
from django.utils.module_loading import import_string, module_has_submodule

from django_agents.core.autodiscovery import import_from_each_app, names_this_app

BACKEND = "django_agents.tasks.Backend"


@cache
def why_no_framework() -> str | None:
    """Another package, such as Wagtail, may have brought a backport that this app cannot use."""
    try:
        import_module("django_agents.tasks.framework")
    except ImportError as error:
        return str(error)
    return None


def has_framework() -> bool:
    return why_no_framework() is None


def backend_paths() -> list[str]:
    configured = getattr(settings, "TASKS", None)
    entries = configured.values() if isinstance(configured, Mapping) else ()
    return [str(entry.get("BACKEND")) for entry in entries if isinstance(entry, Mapping)]


def queue_names() -> set[str]:
    """Those of the loaded tasks that use this app."""
    if not has_framework():
        return set()
    return {task.queue_name for task in import_module("django_agents.tasks.discovery").known()}


def start() -> None:
    if not has_framework():
        return
    import_module("django_agents.tasks.handler")
    import_module("django_agents.tasks.schedules")
    if any(map(_is_ours, backend_paths())):
        if django.VERSION < (6, 0):
            import_module("django_tasks.checks")  # Registers them, if INSTALLED_APPS has not.
        import_from_each_app("tasks")  # For their `@cron` and `@every`.
    else:
        _import_tasks_that_use_this_app()


def _import_tasks_that_use_this_app() -> None:
    """So that a check finds schedules that cannot run. A module that never names us is left."""
    for config in apps.get_app_configs():
        if config.name != "django_agents" and module_has_submodule(config.module, "tasks"):
            spec = find_spec(f"{config.name}.tasks")
            if spec and spec.origin and names_this_app(Path(spec.origin)):
                import_module(f"{config.name}.tasks")


def _is_ours(path: str) -> bool:
    with suppress(ImportError, TypeError):  # Django's own check reports it.
        return issubclass(import_string(path), import_string(BACKEND))
    return False
