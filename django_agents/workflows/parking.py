"""What a run notes on its row when it parks: what may wake it, and how far its record had come."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from django_agents.core.moments import LATEST
from django_agents.core.names import digest
from django_agents.workflows import workflow_classes
from django_agents.workflows.models import WorkflowRun

if TYPE_CHECKING:
    from django_agents.workflows.waits import Wait

MOST_NAMED = 3


class Parking(NamedTuple):
    event_types: list[str]
    sequence: int

    @classmethod
    def of(cls, run: WorkflowRun) -> "Parking | None":
        """None if the run is not parked, or may have come to wait for something else."""
        if run.status != "waiting" or run.encoded_parking is None:
            return None
        try:
            signature, event_types, sequence = json.loads(run.encoded_parking)
            parking = cls(list(event_types), sequence)
        except (ValueError, TypeError, RecursionError):
            return None  # It only ever saves work.
        return parking if signature == _signature(run, run.waiting_for) else None


def _signature(run: WorkflowRun, waiting_for: str) -> str:
    """It changes with the workflow's code, and when the first release parks the run."""
    cls = workflow_classes.find(run.workflow)
    return digest(waiting_for, "" if cls is None else cls._source_digest)


def wakes_at(run: WorkflowRun, waits: Sequence["Wait"]) -> datetime | None:
    moments = [one.wakes_at for one in waits] + [None if run.undoing else run.deadline]
    return min(filter(None, moments), default=None)


def columns(run: WorkflowRun, waits: Sequence["Wait"], sequence: int) -> dict[str, Any]:
    soonest = sorted(waits, key=lambda one: (one.wakes_at or LATEST, one.record.position))
    waiting_for = ", ".join(one.what for one in soonest[:MOST_NAMED])
    if len(waits) > MOST_NAMED:
        waiting_for += f", and {len(waits) - MOST_NAMED:,} more"
    event_types = sorted({type for one in waits for type in one.event_types})
    return {
        "waiting_for": waiting_for,
        "wakes_at": wakes_at(run, waits),
        "encoded_parking": json.dumps([_signature(run, waiting_for), event_types, sequence]),
    }
