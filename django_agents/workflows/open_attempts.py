"""Keeps track of the attempts at steps that have begun, and whose end is not on record.

A step is recorded when it ends, so a quick one costs one write. An attempt gets a row of its own
only when it turns out to be slow, or is cut off. The step's record takes that row away.
"""

import json
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, Self

from django_agents.core.address import lane_for
from django_agents.core.errors import MiddlewareFailed
from django_agents.database.clock import clock
from django_agents.database.dialects import dialect_of
from django_agents.database.routing import connection
from django_agents.execution.attempt import Interrupted, Result, TimedOut
from django_agents.execution.handler import SLOW_SECONDS
from django_agents.queue.claim import Claim
from django_agents.queue.writes import Write
from django_agents.workflows import records
from django_agents.workflows.models import OpenAttempt, StepRecord, WorkflowRun

Ending = OpenAttempt.Ending


class Begun:
    __slots__ = ("at", "has_ended", "is_noted", "record", "ticks")

    def __init__(self, record: StepRecord) -> None:
        self.record = record
        self.at, self.ticks = clock.now(), time.monotonic()
        self.has_ended = self.is_noted = False

    @property
    def is_slow(self) -> bool:
        return time.monotonic() - self.ticks >= SLOW_SECONDS

    @property
    def id(self) -> int:
        record = self.record
        return lane_for("attempt", record.run_id, *record.key, record.attempts, str(self.ticks))

    def is_running(self) -> bool:
        return not self.has_ended

    def encode(self) -> str:
        step = {name: getattr(self.record, name) for name in OpenAttempt.OF_ITS_STEP}
        own = {"id": self.id, "number": self.record.attempts + 1}
        return json.dumps(step | own | {"started_at": self.at.isoformat()})


def begin(claim: Claim, record: StepRecord) -> None:
    if record.kind in records.CALLS:
        begun = claim.open_attempts[record.key] = Begun(record)
        claim.on_end = _note_all_as_stopped
        if claim.host.is_isolated:
            claim.host.show_attempt(begun.encode(), begun.ticks)


def end(claim: Claim, record: StepRecord, result: Result) -> None:
    """An attempt that ended by itself stays open until its record is committed."""
    if (begun := claim.open_attempts.get(record.key)) is None:
        return
    begun.has_ended = True
    if claim.host.is_isolated:
        claim.host.show_attempt(begun.encode())
    if isinstance(result, TimedOut | Interrupted):
        forget(claim, record)
        if not isinstance(result.error, MiddlewareFailed):  # Then the code was never called.
            ending = Ending.TIMED_OUT if isinstance(result, TimedOut) else Ending.STOPPED
            note(claim, begun.encode(), ending=ending)


def row_closed_by(claim: Claim, record: StepRecord) -> int | None:
    """The id of the row that must go when this is recorded, if its attempt may have one."""
    begun = claim.open_attempts.get(record.key)
    return begun.id if begun is not None and begun.has_ended and begun.is_slow else None


def forget(claim: Claim, record: StepRecord) -> None:
    begun = claim.open_attempts.get(record.key)
    if begun is not None and begun.has_ended:
        claim.open_attempts.pop(record.key, None)
        if claim.host.is_isolated:
            claim.host.show_attempt("")


def note_slow(claim: Claim) -> None:
    for begun in claim.open_attempts.copy().values():
        if begun.has_ended and claim.is_void:  # Other steps may keep the claim for long.
            forget(claim, begun.record)
            note(claim, begun.encode(), ending=Ending.STOPPED)
        elif not begun.is_noted and begun.is_running() and begun.is_slow:
            begun.is_noted = True
            note(claim, begun.encode(), is_running=begun.is_running)


def _note_all_as_stopped(claim: Claim) -> None:
    for begun in claim.open_attempts.copy().values():
        begun.has_ended = True
        note(claim, begun.encode(), ending=Ending.STOPPED)


def note(
    claim: Claim, encoded: str, *, is_running: Callable[[], bool] = lambda: True, ending: str = ""
) -> None:
    """Give an attempt its row: one that is slow and `is_running`, or one that has this `ending`."""
    columns: dict[str, Any] = json.loads(encoded)
    if not ending and columns["kind"] == "atomic" and dialect_of(connection()).has_one_writer:
        return  # Its own transaction keeps every other writer out until it is over.
    row = OpenAttempt.unsaved(
        **columns | {"started_at": datetime.fromisoformat(columns["started_at"])},
        token=claim.alarm.token,
        ending=ending,
        ended_at=clock.now() if ending else None,
    )
    claim.host.submit(NoteAttempt(claim, row, is_running))


class NoteAttempt(Write):
    outlives_claim = True  # That the claim was revoked is the very thing to tell.

    def __init__(self, claim: Claim, row: OpenAttempt, is_wanted: Callable[[], bool]) -> None:
        super().__init__(claim)
        self._row = row
        self._is_wanted = is_wanted

    @classmethod
    def apply(cls, writes: Sequence[Self]) -> None:
        # Asked under the fence's lock, so the record of one that is still running comes later.
        rows = list({one._row.pk: one._row for one in writes if one._is_wanted()}.values())
        if any(write.claim.is_void for write in writes):  # Its run may have been deleted.
            runs = WorkflowRun.objects.filter(pk__in={row.run_id for row in rows})
            kept = set(runs.values_list("pk", flat=True))
            rows = [row for row in rows if row.run_id in kept]
        OpenAttempt.objects.upsert(rows, unique=["id"], update=["ending", "ended_at"])
