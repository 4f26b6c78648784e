"""Concurrency keys: how many runs of one class and key are admitted at once.

Slots are given out by an alarm in the key's own lane. So one decision is made at a time, in the
order of starting, and no caller's transaction ever waits for a key.
"""

from datetime import datetime
from typing import Any

from django_agents.core.address import lane_for
from django_agents.core.names import printable
from django_agents.database.models import Rows
from django_agents.database.querysets import CHUNK
from django_agents.execution.handler import Handler, handles
from django_agents.queue import alarms
from django_agents.queue.fence import write
from django_agents.queue.models import Alarm
from django_agents.queue.writes import Outcome, PutOff, Release
from django_agents.workflows import store, wakeups, workflow_classes
from django_agents.workflows.models import WorkflowRun

LEAVING = {"slot_group": None}
WAITING_FOR = "a free slot of its concurrency key"


def entering(label: str, key: str | None) -> dict[str, Any]:
    """The columns of a run that starts, or starts again. Runs without a key share their slots."""
    cls = workflow_classes.find(label)
    if cls is None or cls.concurrency is None:
        return {"slot_group": None, "admitted": True, "waiting_for": ""}
    group = lane_for("slots", label, key or "")
    return {"slot_group": group, "admitted": False, "waiting_for": WAITING_FOR}


def before_start(starts_at: datetime) -> dict[str, Any]:
    """The columns of a run whose time has not come. It neither has nor wants a slot yet."""
    waiting = {"status": "queued", "waiting_for": "its start time", "wakes_at": starts_at}
    return {"starts_at": starts_at, "slot_group": None, "admitted": False, **waiting}


@handles(wakeups.ADMISSION_TYPE)
class AdmissionHandler(Handler):
    merges = True

    def begin(self) -> Outcome:
        claim, alarm = self.claim, self.alarm
        if not _waiting(alarm.lane).exists():
            return Outcome(claim)  # Also if the class is gone, or this would be put off for ever.
        limit = workflow_classes.get(alarm.callback).concurrency
        admitted = write(lambda: _admit(alarm.lane, limit), claim)
        return Release(claim) if admitted == CHUNK else Outcome(claim)

    def give_up(self, error: Exception) -> Outcome:
        # Runs depend on it, and it calls no user's code, so it is never dropped.
        outcome = PutOff(self.claim, self.describe(self.alarm), repr(error))
        outcome.changes = (outcome.changes or {}) | {"crash_count": 0}
        return outcome

    @staticmethod
    def describe(alarm: Alarm) -> str:
        return f"The admission of {printable(alarm.callback)} runs"


def _waiting(group: int) -> Rows[WorkflowRun]:
    rivals = WorkflowRun.objects.filter(slot_group=group)
    return rivals.filter(admitted__in=[False], status="queued").order_by("id")


def _admit(group: int, limit: int | None) -> int:
    rivals = WorkflowRun.objects.filter(slot_group=group)
    free = CHUNK
    if limit is not None:
        free = min(free, limit - rivals.filter(admitted__in=[True]).count())
    waiting = _waiting(group)
    count = 0
    # One that is paused or ended just now drops out of `waiting`, and the next takes its place.
    while count < free and (ids := list(waiting.values_list("pk", flat=True)[: free - count])):
        runs = [run for run in store.lock_all(ids).values() if run.status == "queued"]
        store.move_all([(run, {"admitted": True, "waiting_for": ""}) for run in runs])
        alarms.add_all([wakeups.wake_up(run) for run in runs])
        count += len(runs)
    return count
