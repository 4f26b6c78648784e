"""An agent instance's address (label and name), and the ids of lanes."""

from functools import lru_cache
from typing import NamedTuple

from django_agents.core.names import digest, printable


def lane_for(*parts: str | int) -> int:
    """Name a lane by a number that fits a signed 64-bit column."""
    return int(digest(*parts)[:16], 16) >> 1


@lru_cache(maxsize=1024)
def _lane_of_agent(label: str, name: str) -> int:
    return lane_for("agent", label, name)


class Address(NamedTuple):
    """An agent's label and the name of one of its instances."""

    label: str
    name: str

    @property
    def id(self) -> str:
        return digest("agent", self.label, self.name)

    @property
    def lane(self) -> int:
        return _lane_of_agent(*self)

    def __str__(self) -> str:
        return printable(f"{self.label}/{self.name}")
