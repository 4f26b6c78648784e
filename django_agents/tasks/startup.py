"""What the app does about tasks when Django starts."""

from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import django
from django.apps import apps
from django.conf import settings
from django.utils.module_loading import autodiscover_modules, import_string, module_has_submodule

BACKEND = "django_agents.tasks.Backend"
HOW_TO_INSTALL = 'On Django 5.2, tasks need a backport. Install "django-durable-agents[tasks]".'


def has_framework() -> bool:
    return django.VERSION >= (6, 0) or find_spec("django_tasks") is not None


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
        autodiscover_modules("tasks")  # For their `@cron` and `@every`.
    else:
        _import_tasks_that_use_this_app()


def _import_tasks_that_use_this_app() -> None:
    """So that a check finds schedules that cannot run. A module that never names us is left."""
    for config in apps.get_app_configs():
        if config.name != "django_agents" and module_has_submodule(config.module, "tasks"):
            spec = find_spec(f"{config.name}.tasks")
            source = Path(spec.origin) if spec and spec.origin else Path()
            if source.is_file() and b"django_agents" in source.read_bytes():
                import_module(f"{config.name}.tasks")


def _is_ours(path: str) -> bool:
    with suppress(ImportError, TypeError):  # Django's own check reports it.
        return issubclass(import_string(path), import_string(BACKEND))
    return False
