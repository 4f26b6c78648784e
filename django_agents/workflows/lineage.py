"""Tells apart the tasks of an async run that use the same names for their steps.

Those steps are numbered in the order in which they are reached, and a deploy that adds a step can
change which task gets there first. So a record also notes what its task had done last.

Code that knows what its steps belong to, such as one call of a tool, says so with a scope.
"""

from collections import Counter, deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from django_agents.core.names import digest
from django_agents.workflows.models import StepRecord

# A deploy can add this many steps in a row, and the one after them still finds its record.
MOST_MARKS = 16
MOST_ANCESTORS = 8

T = TypeVar("T")

# Facts for the record of each step that is reached here, among them its "scope".
scope_facts: ContextVar[dict[str, Any] | None] = ContextVar("django_agents.scope", default=None)


def scoped(scope: str, **facts: Any) -> AbstractContextManager[None]:
    """The steps inside get only the records of this scope, and no other step gets those."""
    return setting(scope_facts, {"scope": scope, **facts})


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        with suppress(ValueError):  # The code of an unloaded run is closed in another context.
            variable.reset(token)


def _mark(*parts: str | int) -> str:
    return digest(*parts)[:16]


class Trail:
    """What one task has done: first its own start, and then a mark for each step."""

    def __init__(self, starts: tuple[str, ...] = ("",), born: int = 0) -> None:
        self._starts = starts  # Those of its ancestors, and then its own.
        self._born = born
        self._children: Counter[str] = Counter()
        self.marks = deque(starts[-1:], maxlen=MOST_MARKS)

    def child(self, function: str, born: int) -> "Trail":
        """`born` is the sequence of the latest result that the code has been given."""
        self._children[function] += 1
        start = _mark(self._starts[-1], function, self._children[function])
        return Trail((*self._starts[-MOST_ANCESTORS:], start), born)

    def add(self, name: str, occurrence: int) -> None:
        self.marks.append(_mark(name, occurrence))

    def facts(self) -> dict[str, Any]:
        """For the record of its next step."""
        return {"task": self.marks[-1], "tasks": self._starts, "born": self._born}


def may_know_of(record: StepRecord, failed: StepRecord) -> bool:
    """Whether its task is the failed step's, or above that, or was started after the failure."""
    if (tasks := record.facts.get("tasks")) is None:
        return True
    return tasks[-1] in failed.facts.get("tasks", ()) or record.facts["born"] >= failed.order
