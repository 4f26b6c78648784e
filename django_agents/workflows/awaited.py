"""One step of an async run, from when the code awaits it until the code has its result."""

import asyncio
from collections.abc import Callable
from typing import Any

from django_agents.workflows import records
from django_agents.workflows.branch import Branch
from django_agents.workflows.models import StepRecord
from django_agents.workflows.replay import Replay
from django_agents.workflows.scheduler import Scheduler, Strand

# Takes a step, or reads it from its record. It is called again after each wait.
Action = Callable[[Replay, StepRecord], Any]


class Awaited(Strand):
    may_detach = may_queue = True

    def __init__(
        self,
        scheduler: Scheduler,
        branch: Branch,
        record: StepRecord,
        action: Action,
        function: Callable[..., Any] | None,
        future: asyncio.Future[Any],
    ) -> None:
        super().__init__(scheduler, branch, lambda replay: action(replay, replay.latest(record)))
        self.key = record.key
        self.function = function  # What its attempts call, if it makes any.
        self.future = future
        self.failures: list[Callable[[], None]] = []
        self._as_reached = record

    @property
    def record(self) -> StepRecord | None:
        return self.branch.history.get(self.key)

    @property
    def is_settled(self) -> bool:
        return (record := self.record) is not None and record.is_settled

    @property
    def rejected_at(self) -> int | None:
        """When it raised before it could begin, as for a bad argument."""
        record = self.record
        return record.sequence if record is not None and records.is_rejected(record) else None

    def place_result(self) -> int:
        """Its place in the order in which the code gets results, now and on every replay."""
        history, record = self.branch.history, self.record
        if record is None and self.error is not None and not self.branch.loaded.run.undoing:
            history.mark(record := records.rejected(self._as_reached, self.error))
        if record is not None and (record.is_settled or records.is_rejected(record)):
            return record.order
        return history.sequence

    def note_failure(self, note: Callable[[], None]) -> None:
        self.failures.append(note)  # For when the code is told.
