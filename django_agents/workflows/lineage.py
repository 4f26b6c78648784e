"""Tells apart the tasks of an async run that use the same names for their steps.

Those steps are numbered in the order in which they are reached, and a deploy that adds a step can
change which task gets there first. So a record also notes what its task had done last.
"""

from collections import Counter, deque

from django_agents.core.names import digest

# A deploy can add this many steps in a row, and the one after them still finds its record.
MOST_MARKS = 16


def _mark(*parts: str | int) -> str:
    return digest(*parts)[:16]


class Trail:
    """What one task has done: first its own start, and then a mark for each step."""

    def __init__(self, start: str = "") -> None:
        self._start = start
        self._children: Counter[str] = Counter()
        self.marks = deque([start], maxlen=MOST_MARKS)

    def child(self, function: str) -> "Trail":
        self._children[function] += 1
        return Trail(_mark(self._start, function, self._children[function]))

    def add(self, name: str, occurrence: int) -> None:
        self.marks.append(_mark(name, occurrence))
