"""What middleware and log records are told about running work."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Kind: TypeAlias = Literal[
    "callback", "hook", "workflow", "step", "undo", "fiber", "task", "rpc", "email"
]


@dataclass(kw_only=True, slots=True)
class Work:
    """One execution, as middleware sees it. A text that does not apply is empty.

    Attributes:
        kind: callback, hook, workflow, step, undo, fiber, task, email or rpc.
        name: As in the code, and the same for every instance: "Shop.close_books".
        id: Of the schedule, the fiber or the task's result.
        agent_label: Of its agent's class.
        agent_name: Of its agent's instance.
        workflow_id: Of its run.
        step: The step's name.
        item: Its index in a `step.map`, or None.
        attempt: Counts from 1.
        recurring: Whether it is a tick of a cron or an interval.
        headers: What `Middleware.headers` gave where the work was started.
    """

    kind: Kind
    name: str
    id: str = ""
    agent_label: str = ""
    agent_name: str = ""
    workflow_id: str = ""
    step: str = ""
    item: int | None = None
    attempt: int = 1
    recurring: bool = False
    headers: Mapping[str, str] = field(default_factory=dict)


class Middleware:
    """The base of the classes in `DJANGO_AGENTS["MIDDLEWARE"]`. Threads share one instance."""

    def headers(self) -> Mapping[str, str]:
        """What to store with work that the calling code is starting."""
        return {}

    def around(self, work: Work) -> AbstractContextManager[object]:
        """A context manager that is held while `work` runs. It never runs on the event loop."""
        return nullcontext()
