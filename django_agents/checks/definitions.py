"""Checks of the project's agents, workflows and tasks."""

import inspect
from collections import defaultdict
from typing import Any

from django.apps import apps
from django.core import checks

from django_agents.checks.project import Messages
from django_agents.core import autodiscovery, limits, registry
from django_agents.core.errors import UnknownWork
from django_agents.core.methods import accepts
from django_agents.core.names import kebab, quoted
from django_agents.tasks import startup
from django_agents.workflows import workflow_classes


def check_labels(**_: Any) -> Messages:
    found: Messages = []
    for classes in (registry.agents, workflow_classes):
        for label, paths in classes.clashes().items():
            message = f"The {classes.noun}s {' and '.join(paths)} share the label {quoted(label)}."
            hint = 'Work is stored by label. Rename one, or add label="..." after its base class.'
            found.append(checks.Error(message, hint, id="django_agents.E201"))
    by_url = defaultdict(list)
    for cls in registry.agents:
        by_url[kebab(cls._label)].append(quoted(cls._label))
    for segment, labels in by_url.items():
        if len(labels) > 1:
            message = f"The agents {' and '.join(labels)} share the address /agents/{segment}/."
            hint = "Give one a label that differs in more than letter case and punctuation."
            found.append(checks.Error(message, hint, id="django_agents.E202"))
    return found


def check_declared_schedules(**_: Any) -> Messages:
    """A method that needs two arguments is refused when its class is defined."""
    return [
        checks.Warning(
            "@cron and @every have no payload to give, so this method's argument is always None.",
            "Remove the argument, or pass a payload with schedule() or schedule_every().",
            f"{cls.__module__}.{cls.__qualname__}.{name}",
            id="django_agents.W203",
        )
        for cls in registry.agents
        for name in cls._declarations
        if not accepts(cls, name, 0)
    ]


def check_limits(**_: Any) -> Messages:
    """It sees the limits that are made on import, and not those inside a function."""
    return [
        checks.Warning(
            f"The limit {quoted(name)} is declared with {_in_words(one)}, "
            f"and also with {_in_words(other)}.",
            "A name is one limit, so the numbers that were used last apply to all its jobs. "
            "Define the Limit once and import it, or give each its own name.",
            id="django_agents.W208",
        )
        for name, (one, other) in limits.clashes.items()
    ]


def _in_words(figures: limits.Figures) -> str:
    rate = f"a rate of {figures.rate}" if figures.rate else ""
    concurrency = f"a concurrency of {figures.concurrency}" if figures.concurrency else ""
    return " and ".join(filter(None, [rate, concurrency])) or "no numbers"


def check_framework(**_: Any) -> Messages:
    if startup.BACKEND not in startup.backend_paths() or startup.has_framework():
        return []
    message = f"TASKS names {startup.BACKEND}, which on Django 5.2 needs the backport of tasks."
    return [checks.Error(message, startup.why_no_framework(), id="django_agents.E008")]


def check_skipped_modules(**_: Any) -> Messages:
    hint = "Its package never names django_agents. If it has no work for runagents, silence this."
    return [
        checks.Info(f"It could not be imported: {cause}", hint, module, id="django_agents.I207")
        for module, cause in autodiscovery.skipped.items()
    ]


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
