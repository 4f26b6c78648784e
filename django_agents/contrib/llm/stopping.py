"""How the agents and tools of a run learn that their user has stopped it."""

from contextvars import ContextVar
from typing import Protocol

EVENT = "stop"  # It withdraws the requests for approval.
MESSAGE = "The user stopped the answer, so this call did not finish."


class Stopped(Exception):
    """Raised in place of an attempt that is no longer wanted."""


class Switch(Protocol):
    async def is_stopped(self) -> bool:
        """Called inside a step."""

    async def announce_requests(self, count: int) -> bool:
        """Whether to make them. From here on, a stop sends an event for each."""


# A chat sets it for its run.
switch: ContextVar[Switch | None] = ContextVar("django_agents.switch", default=None)
