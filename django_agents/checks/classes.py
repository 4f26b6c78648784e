"""Checks of the project's agents and workflows."""

from collections import defaultdict
from typing import Any

from django.core import checks

from django_agents.checks.project import Messages
from django_agents.core import registry
from django_agents.core.methods import accepts
from django_agents.core.names import kebab, quoted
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
