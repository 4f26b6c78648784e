"""A run's steps as bars on one scale of time."""

from datetime import datetime, timedelta
from typing import Any

from django.core.paginator import Paginator
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_agents.admin import display, stored
from django_agents.database.clock import clock
from django_agents.models import StepRecord, WorkflowRun
from django_agents.workflows.models import WHOLE

STEPS_PER_PAGE = 100
LONGEST_RESULT = 4_000
THINNEST_PERCENT = 0.8
WAITS = ("sleep", "wait_for_event", "wait_for_approval", "wait_for_workflow")


class Timeline:
    """One page of steps: the last, unless another is asked for."""

    def __init__(self, run: WorkflowRun, page: str | None) -> None:
        self._run = run
        steps = StepRecord.objects.filter(run_id=run.pk).order_by("is_undo", "position", "item")
        steps = stored.with_excerpts(steps, ["encoded_result"], LONGEST_RESULT)
        paginator: Paginator[StepRecord] = Paginator(steps, STEPS_PER_PAGE, orphans=20)
        self.page = paginator.get_page(page or paginator.num_pages)
        records = list(self.page)
        self._now = clock.now()
        spans = [(step.started_at, self._end_of(step)) for step in records]
        self._start = min((start for start, _end in spans), default=run.started_at or self._now)
        last = max((end for _start, end in spans), default=self._start)
        is_under_way = run.status == "running" and not self.page.has_next()
        self._length = max((self._now if is_under_way else last) - self._start, timedelta())
        self.rows = [self._row(step) for step in records]
        if is_under_way:
            self.rows.append(self._under_way(last))
        self.start = display.on_the_clock(self._start)
        self.length = display.took(self._length)

    def _end_of(self, step: StepRecord) -> datetime:
        return step.finished_at or max(step.started_at, self._run.finished_at or self._now)

    def _row(self, step: Any) -> dict[str, Any]:
        end = self._end_of(step)
        is_cut_short = self._run.is_finished and not step.is_settled and not step.is_undo
        attempts = ngettext("%(num)d attempt", "%(num)d attempts", step.attempts)
        has_attempts_to_tell = step.attempts > 1 or step.status == "retrying"
        notes = [
            step.kind,
            _("Never finished") if is_cut_short else step.get_status_display(),
            attempts % {"num": step.attempts} if has_attempts_to_tell else "",
        ]
        is_first_of_its_name = step.key == (step.name, 0, WHOLE, False)
        return {
            "id": step.pk,
            "name": str(step),
            "tone": "quiet" if is_cut_short else display.TONE_OF[step.status],
            "note": " · ".join(filter(None, map(str, notes))),
            "is_wait": step.kind in WAITS,
            "is_part": step.item != WHOLE,
            "is_open": step.position == self._run.failed_step and step.status == "failed",
            "started": display.on_the_clock(step.started_at),
            "wakes": "" if is_cut_short else _wakes(step),
            "result": stored.value(step.encoded_result_excerpt, LONGEST_RESULT),
            "error": display.lines(": ".join(filter(None, [step.error_type, step.error_message]))),
            "is_error_past": step.status == "complete",
            "traceback": display.lines(step.traceback),
            "restart_from": str(step.position) if is_first_of_its_name else "",
            **self._bar(step.started_at, end),
        }

    def _under_way(self, since: datetime) -> dict[str, Any]:
        return {
            "id": "current",
            "name": _("Under way"),
            "tone": "busy",
            "note": _("A step is recorded when it ends."),
            "started": display.on_the_clock(since),
            **self._bar(since, self._now),
        }

    def _bar(self, start: datetime, end: datetime) -> dict[str, str]:
        scale = self._length or timedelta.resolution
        width = min(100, max(THINNEST_PERCENT, 100 * ((end - start) / scale)))
        left = min(100 - width, 100 * ((start - self._start) / scale))
        return {"x": f"{left:.2f}%", "width": f"{width:.2f}%", "took": display.took(end - start)}


def _wakes(step: StepRecord) -> str:
    if step.wakes_at is None:
        return ""
    phrase = _("Next attempt: %(at)s") if step.status == "retrying" else _("Waits until %(at)s")
    return phrase % {"at": display.on_the_clock(step.wakes_at)}
