"""A run's steps as bars on one scale of time, each under the heading of its branch."""

import json
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from django.core.paginator import Paginator
from django.db.models import Max
from django.db.models.functions import Coalesce
from django.utils.translation import gettext as _

from django_agents.admin import step_words
from django_agents.admin.outline import Branch, Outline
from django_agents.database.clock import clock
from django_agents.models import StepRecord, WorkflowRun
from django_agents.pages import display, stored
from django_agents.workflows.models import WHOLE
from django_agents.workflows.records import GROUPS, WAITS

STEPS_PER_PAGE = 100
LONGEST_RESULT = 4_000
THINNEST_PERCENT = 0.8
DEEPEST = 5  # The style sheet indents no further.

Row = dict[str, Any]


class Timeline:
    """One page of steps: the last, unless another is asked for."""

    def __init__(self, run: WorkflowRun, page: str | None) -> None:
        self._run = run
        self._steps = StepRecord.objects.filter(run_id=run.pk)
        self._blamed = _blamed(run)
        outline = Outline(run.pk)
        self._branch_of = outline.branch_of
        paginator: Paginator[int] = Paginator(outline.ids, STEPS_PER_PAGE, orphans=20)
        self.page = paginator.get_page(page or paginator.num_pages)
        ids = list(self.page)
        self._continued = self._branches_begun_before(ids[0]) if ids else []
        wanted = self._steps.filter(pk__in=[*ids, *(one.group_id for one in self._continued)])
        wanted = stored.with_excerpts(wanted, ["encoded_result"], LONGEST_RESULT)
        self._records = {step.pk: step for step in wanted}
        # A restart or a new round may have taken some away since they were listed.
        records = [self._records[pk] for pk in ids if pk in self._records]
        step_words.note_limits(records)
        self._now = clock.now()
        spans = [(step.started_at, self._end_of(step)) for step in records]
        self._start = min((start for start, _end in spans), default=run.started_at or self._now)
        last = max((end for _start, end in spans), default=self._start)
        is_under_way = run.status == "running" and not self.page.has_next()
        self._length = max((self._now if is_under_way else last) - self._start, timedelta())
        self.rows = list(self._rows(records))
        if is_under_way:
            self.rows.append(self._under_way())
        self.start = display.on_the_clock(self._start)
        self.length = display.took(self._length)

    def _branches_begun_before(self, first: int) -> list[Branch]:
        """Those around the page's first step, outermost first."""
        around: list[Branch] = []
        branch = self._branch_of.get(first)
        while branch is not None and len(around) < DEEPEST:
            around.insert(0, branch)
            branch = branch.outer
        return around

    def _rows(self, records: list[StepRecord]) -> Iterator[Row]:
        for branch in self._continued if records else ():
            yield self._heading(branch, is_continued=branch.ids[0] != records[0].pk)
        headed = set(self._continued)
        for step in records:
            own = self._branch_of.get(step.pk)
            if own is not None and own not in headed:
                headed.add(own)
                yield self._heading(own, is_continued=own.ids[0] != step.pk)
            yield self._row(step, own)

    def _heading(self, branch: Branch, *, is_continued: bool) -> Row:
        group = self._records.get(branch.group_id)
        of = ""
        # Where the indent alone does not show what it is a branch of.
        if group is not None and (branch in self._continued or branch.depth > DEEPEST):
            name = step_words.short_name(group, self._branch_of.get(group.pk))
            of = _("of %(group)s") % {"group": name}
        return {
            "id": branch.ids[0],
            "is_heading": True,
            "name": display.text(branch.key.label),
            "note": " · ".join(filter(None, [of, _("continued") if is_continued else ""])),
            "state": group and step_words.branch_state(branch, group),
            "depth": min(branch.depth, DEEPEST),
        }

    def _end_of(self, step: StepRecord) -> datetime:
        return step.finished_at or max(step.started_at, self._run.finished_at or self._now)

    def _row(self, step: Any, branch: Branch | None) -> Row:
        run = self._run
        is_blamed = step.status == "failed" and step.position in self._blamed
        is_first_of_its_name = step.key == (step.name, 0, WHOLE, False)
        return {
            "id": step.pk,
            "name": step_words.short_name(step, branch),
            "tone": "bad" if is_blamed else step_words.state(step, run).tone,
            "note": step_words.note(step, run),
            "depth": min(branch.depth, DEEPEST) if branch else 0,
            "is_wait": step.kind in WAITS,
            "is_group": step.kind in GROUPS,
            "is_part": step.item != WHOLE,
            "is_open": is_blamed and step.kind not in GROUPS,  # A group repeats its branch's error.
            "when": _("Began on %(at)s") % {"at": display.on_the_clock(step.started_at)},
            "wakes": step_words.wakes(step, run),
            "result": stored.value(step.encoded_result_excerpt, LONGEST_RESULT),
            "error": display.lines(": ".join(filter(None, [step.error_type, step.error_message]))),
            "is_error_past": step.status == "complete" or step.is_withdrawn,
            "is_expected": step_words.is_expected(step),
            "traceback": display.lines(step.traceback),
            "start_from": str(step.position) if is_first_of_its_name else "",
            **self._bar(step.started_at, self._end_of(step)),
            **({"took": ""} if step.kind == "patch" else {}),
        }

    def _under_way(self) -> Row:
        """Steps that run side by side may have begun at any time, so this claims no start."""
        latest = self._steps.aggregate(at=Max(Coalesce("finished_at", "started_at")))["at"]
        since = max(latest or self._start, self._start)
        return {
            "id": "current",
            "name": _("Under way"),
            "tone": "busy",
            "note": _("Since the last recorded step"),
            "when": _("A step is recorded when it ends. Several may be under way."),
            **self._bar(since, self._now),
        }

    def _bar(self, start: datetime, end: datetime) -> dict[str, str]:
        scale = self._length or timedelta.resolution
        width = min(100, max(THINNEST_PERCENT, 100 * ((end - start) / scale)))
        left = min(100 - width, 100 * ((start - self._start) / scale))
        return {"x": f"{left:.2f}%", "width": f"{width:.2f}%", "took": display.took(end - start)}


def _blamed(run: WorkflowRun) -> set[int | None]:
    """The positions of the steps whose failure ended the run."""
    others = display.unless_damaged(lambda: set(json.loads(run.encoded_failures or "[]")))
    return {run.failed_step, *(others or ())}
