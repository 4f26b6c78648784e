"""Checks of the project's tasks."""

import inspect
from typing import Any

from django.apps import apps
from django.core import checks

from django_agents.checks.project import Messages
from django_agents.core.errors import UnknownWork
from django_agents.tasks import startup


def check_framework(**_: Any) -> Messages:
    if startup.BACKEND not in startup.backend_paths() or startup.has_framework():
        return []
    message = f"TASKS names {startup.BACKEND}, but this Django has no django.tasks."
    return [checks.Error(message, startup.HOW_TO_INSTALL, id="django_agents.E008")]


def check_declared_tasks(**_: Any) -> Messages:
    """Below `@task`, a decorator cannot know whether a task will follow."""
    if not apps.is_installed("django.contrib.auth"):
        return []
    from django_agents.schedules.decorators import on_functions

    return [problem for path in sorted(on_functions) if (problem := _problem_with(path))]


def _problem_with(path: str) -> checks.CheckMessage | None:
    if startup.has_framework():
        from django_agents.tasks.backend import backend_named
        from django_agents.tasks.discovery import loaded_task

        if (task := loaded_task(path)) is not None:
            try:
                backend_named(task.backend)
            except UnknownWork as error:
                message = f"Its @cron or @every will not run. {error}"
                return checks.Warning(message, obj=path, id="django_agents.W205")
            if _needs_arguments(task):
                message = "@cron and @every have no arguments to give, and this task needs some."
                return checks.Error(message, "Give them defaults.", path, id="django_agents.E206")
            return None
    message = "@cron and @every go on a method of an Agent or on a task, and this is neither."
    return checks.Error(message, "Add @task.", path, id="django_agents.E204")


def _needs_arguments(task: Any) -> bool:
    try:
        inspect.signature(task.func, follow_wrapped=False).bind(*[None] * task.takes_context)
    except TypeError:
        return True
    return False
