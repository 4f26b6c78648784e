"""The name under which a step is counted. One that is made at run time may hold an id."""

import ast
import inspect
from contextlib import suppress
from functools import cache

from django_agents.execution.tally import OTHER
from django_agents.workflows.models import StepRecord
from django_agents.workflows.records import names_of


def label_of(cls: type, workflow: str, record: StepRecord) -> str:
    name = names_of(record)[-1]  # Without its branch, whose key may be an id too.
    return f"{workflow}.{name if name and name in _literals(cls) else OTHER}"


@cache
def _literals(cls: type) -> set[str]:
    """All the text that is spelled out in the modules of the class and its bases."""
    found: set[str] = set()
    for module in filter(None, {inspect.getmodule(base) for base in cls.__mro__}):
        with suppress(
            OSError, TypeError, SyntaxError
        ):  # It has no source, or that is being edited.
            nodes = ast.walk(ast.parse(inspect.getsource(module)))
            constants = (node.value for node in nodes if isinstance(node, ast.Constant))
            found.update(value for value in constants if isinstance(value, str))
    return found
