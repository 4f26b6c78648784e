"""The calls that a model makes to tools. Each has records of its own."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

from django_agents.core.names import digest
from django_agents.workflows import lineage
from django_agents.workflows.async_run import AsyncRun
from django_agents.workflows.async_step import AsyncStep

is_in_a_tool: ContextVar[bool] = ContextVar("django_agents.is_in_a_tool", default=False)


class CallId(NamedTuple):
    response: str  # The key of the model's step. Some servers use the same ids in each response.
    call: str

    def scope(self, part: str = "") -> str:
        """For its steps. These are stored."""
        return digest(*self, part)


@dataclass
class Calls:
    """Those of one workflow run, since its code last started from the top."""

    begun: set[CallId] = field(default_factory=set)
    under_way: dict[asyncio.Future[None], CallId] = field(default_factory=dict)


_calls: WeakKeyDictionary[AsyncRun, Calls] = WeakKeyDictionary()


def calls_of(step: AsyncStep) -> Calls:
    return _calls.setdefault(step._run, Calls())


@asynccontextmanager
async def calling(
    step: AsyncStep, id: CallId, scope: str, *, handled: tuple[type[Exception], ...] = ()
) -> AsyncIterator[None]:
    """Around a tool. Its error, unless `handled`, waits for the other calls of the response.

    The library would cancel them, and what they had done would not be on record.
    """
    calls, ended = calls_of(step), asyncio.get_running_loop().create_future()
    calls.begun.add(id)
    calls.under_way[ended] = id
    try:
        try:
            with lineage.scoped(scope), lineage.setting(is_in_a_tool, True):
                yield
        finally:
            del calls.under_way[ended]
            if not ended.get_loop().is_closed():
                ended.set_result(None)
    except handled:
        raise
    except Exception:
        while others := [
            end for end, one in calls.under_way.items() if one.response == id.response
        ]:
            await asyncio.wait(others)
        raise
