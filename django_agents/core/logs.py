"""Says on a log record what work it is about. `LOGGING` loads this before any model exists."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from django_agents.core.names import printable
from django_agents.core.work import Work

logger = logging.getLogger("django_agents")

# What `current()` gives.
execution: ContextVar[Any] = ContextVar("django_agents.execution", default=None)
# For the lines that the app writes about work after it has run, often on another thread.
subject: ContextVar[Callable[[], Work] | None] = ContextVar("django_agents.subject", default=None)

# Set for the lines of a group commit, after which the handlers are flushed.
is_batched: ContextVar[bool] = ContextVar("django_agents.is_batched", default=False)

NO_WORK = {"agent": "", "run": "", "step": "", "task": ""}


class LogFilter(logging.Filter):
    """Gives each record `agent`, `run`, `step` and `task`, which are empty outside such work."""

    def filter(self, record: logging.LogRecord) -> bool:
        attributes = vars(record)
        for name, text in _fields().items():
            attributes.setdefault(name, text)
        return True


def _fields() -> dict[str, str]:
    running = execution.get()
    identify = subject.get() or (running and running.work)
    if identify is not None:
        with suppress(Exception):  # A damaged row must not take the line about it along.
            work = identify()
            agent = work.agent_label and f"{work.agent_label}/{work.agent_name}"
            return {
                "agent": agent and printable(agent),
                "run": work.workflow_id and printable(work.workflow_id),
                "step": work.step and printable(work.step),
                "task": work.id if work.kind == "task" else "",
            }
    return NO_WORK


@contextmanager
def about(identify: Callable[[], Work] | None) -> Iterator[None]:
    token = subject.set(identify)
    try:
        yield
    finally:
        subject.reset(token)
