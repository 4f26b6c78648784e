"""The attempts at a run's steps that are under way, or were cut off."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from django_agents.core.errors import WorkerCrashedError, WorkTimeoutError
from django_agents.database.querysets import chunks
from django_agents.models import Alarm, OpenAttempt, StepRecord, Worker, WorkflowRun
from django_agents.pages import display
from django_agents.queue.models import IS_CLAIMED
from django_agents.workflows.models import WHOLE

MOST_READ = 2_000
# By the error on a step's record, for an attempt that has no row of its own.
ENDINGS = {WorkTimeoutError.__name__: "timeout", WorkerCrashedError.__name__: ""}


class Unsettled(NamedTuple):
    """The attempt at a step that is under way, or the latest of those that were cut off."""

    id: int
    step: StepRecord  # Only its name and its place.
    number: int
    started_at: datetime
    ended_at: datetime | None
    ending: str
    is_running: bool = False
    times: int = 1

    @property
    def how(self) -> str:
        if self.is_running:
            return _("Under way")
        words = {"timeout": _("Timed out"), "stopped": _("Cut off")}
        return words.get(self.ending) or _("Cut off with its worker")


def of_runs(ids: Sequence[int]) -> list[Unsettled]:
    latest: dict[Any, Unsettled] = {}
    for some in chunks(ids):
        for row, is_running in _read(some):
            times = row.started_at, row.ended_at
            one = Unsettled(row.pk, row.step, row.number, *times, row.ending, is_running)
            earlier = latest.get(key := (row.run_id, one.step.key, is_running))
            latest[key] = one._replace(times=earlier.times + 1) if earlier else one
    return list(latest.values())


def _read(ids: Sequence[int]) -> Iterator[tuple[OpenAttempt, bool]]:
    newest = OpenAttempt.objects.filter(run_id__in=ids).order_by("-started_at")[:MOST_READ]
    rows = list(newest)[::-1]
    held: set[int | None] = set()
    if lanes := {WorkflowRun(pk=row.run_id).lane for row in rows if not row.ending}:
        claims = Alarm.objects.filter(IS_CLAIMED, lane__in=lanes)
        alive = Worker.objects.alive().values("pk")
        held = set(claims.filter(worker_id__in=alive).values_list("token", flat=True))
        # A step may have been recorded, and its claim ended, since its row was read.
        still_there = set(newest.values_list("pk", flat=True))
        rows = [row for row in rows if row.pk in still_there]
    return ((row, not row.ending and row.token in held) for row in rows)


def in_doubt(ids: Sequence[int], known: list[Unsettled] | None = None) -> list[Unsettled]:
    """The steps of these runs that may have had their effect, and have not completed since."""
    found = [one for one in (of_runs(ids) if known is None else known) if may_have_effect(one.step)]
    doubts = {(one.step.run_id, one.step.key): one for one in found}
    for some in chunks(ids):
        records = StepRecord.objects.filter(run_id__in=some).defer("encoded_result", "traceback")
        for step in records.filter(error_type__in=ENDINGS).exclude(status="complete")[:MOST_READ]:
            if ended_badly(step):
                times = step.started_at, step.finished_at
                one = Unsettled(step.pk, step, step.attempts, *times, ENDINGS[step.error_type])
                doubts.setdefault((step.run_id, step.key), one)
    for some_found in chunks(found, 100):
        alike = {
            f"{name}__in": {getattr(one.step, name) for one in some_found}
            for name in ("run_id", "name", "occurrence", "item")
        }
        complete = StepRecord.objects.filter(status="complete", **alike)
        for step in complete.defer("encoded_result", "traceback"):
            doubt = doubts.get((step.run_id, step.key))
            if doubt is not None and (step.finished_at or doubt.started_at) >= doubt.started_at:
                del doubts[step.run_id, step.key]
    return list(doubts.values())


def may_have_effect(step: StepRecord) -> bool:
    """What `step.atomic` did is rolled back, and a map only sums up its items."""
    return step.kind in ("do", "undo") or (step.kind == "map" and step.item != WHOLE)


def ended_badly(step: StepRecord) -> bool:
    """Whether its record says that its last attempt timed out or crashed."""
    return step.error_type in ENDINGS and step.status != "complete" and may_have_effect(step)


def warning(one: Unsettled, run: WorkflowRun | None = None) -> str:
    name = f"“{display.text(one.step)}”" + ("" if run is None else f" ({display.text(run)})")
    if one.is_running:
        words = _("The step %(name)s is still running, and may take effect.")
    elif one.ending == "timeout":
        words = _("The step %(name)s timed out, and may have taken effect.")
    else:
        words = _("The step %(name)s was cut off, and may have taken effect.")
    return words % {"name": name}
