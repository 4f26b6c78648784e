"""Imports each app's `agents.py` or `tasks.py`. Celery and LLM libraries use those names too."""

from importlib import import_module
from pathlib import Path

from django.apps import AppConfig, apps
from django.utils.module_loading import module_has_submodule

from django_agents.core.failures import Failure

LIBRARY_FOLDERS = ("site-packages", "dist-packages")

# Why each module was left out, for a system check.
skipped: dict[str, str] = {}


def import_from_each_app(name: str) -> None:
    """An error stops Django, unless it is in a library that has nothing to do with this app."""
    for app in apps.get_app_configs():
        if module_has_submodule(app.module, name):
            try:
                import_module(f"{app.name}.{name}")
            except Exception as error:
                if not _is_unrelated_library(app):
                    raise
                skipped[f"{app.name}.{name}"] = Failure.of(error).text


def _is_unrelated_library(app: AppConfig) -> bool:
    """The project's own apps are never that: one may reach this app through any other module."""
    folders = [Path(app.path), *Path(app.path).parents]
    package = next((one for one in folders if one.parent.name in LIBRARY_FOLDERS), None)
    return package is not None and not any(map(names_this_app, package.rglob("*.py")))


def names_this_app(source: Path) -> bool:
    return source.is_file() and b"django_agents" in source.read_bytes()
