"""A run's steps as bars on one scale of time, each under the heading of its branch."""

import json
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from django.core.paginator import Paginator
from django.utils.translation import gettext as _

from django_agents.admin import attempts, rerun_controls, step_words
from django_agents.admin.attempts import Unsettled
from django_agents.admin.outline import Branch, Outline
from django_agents.database.clock import clock
from django_agents.models import StepRecord, WorkflowRun
from django_agents.pages import display, stored
from django_agents.workflows.models import WHOLE, StepKey
from django_agents.workflows.records import GROUPS, WAITS

STEPS_PER_PAGE = 100
LONGEST_RESULT = 4_000
THINNEST_PERCENT = 0.8
MOST_NAMED = 10
DEEPEST = 5  # The style sheet indents no further.

Row = dict[str, Any]


class Timeline:
    """One page of steps: the last, unless another is asked for."""

    def __init__(self, run: WorkflowRun, page: str | None) -> None:
        self._run = run
        self._steps = StepRecord.objects.filter(run_id=run.pk)
        self._blamed = _blamed(run)
        self._now = clock.now()
        unsettled = attempts.of_runs([run.pk])
        self._attempts = self._rows_of(unsettled)
        self._cut_off = {one.step.key for one in unsettled if not one.is_running}
        steps = {pk: one.step for pk, one in self._attempts.items() if pk < 0}
        outline = Outline(run.pk, list(steps.values()))
        self._branch_of = outline.branch_of
        paginator: Paginator[int] = Paginator(outline.ids, STEPS_PER_PAGE, orphans=20)
        self.page = paginator.get_page(page or paginator.num_pages)
        ids = list(self.page)
        self._continued = self._branches_begun_before(ids[0]) if ids else []
        wanted = self._steps.filter(pk__in=[*ids, *(one.group_id for one in self._continued)])
        wanted = stored.with_excerpts(wanted, ["encoded_result"], LONGEST_RESULT)
        self._records = {step.pk: step for step in wanted} | steps
        # A restart or a new round may have taken some away since they were listed.
        records = [self._records[pk] for pk in ids if pk in self._records]
        running = [one.step for one in unsettled if one.is_running]
        step_words.note_limits(records)
        step_words.note_maps(records, running)
        firsts = list(filter(_is_first_of_its_name, records))
        self._starting_points = {step.pk for step in rerun_controls.starting_points(run, firsts)}
        spans = [self._span_of(step) for step in records]
        self._start = min((start for start, _end in spans), default=run.started_at or self._now)
        self._length = max((end for _start, end in spans), default=self._start) - self._start
        self.rows = list(self._rows(records))
        self.start = display.on_the_clock(self._start)
        self.length = display.took(self._length)
        self.has_running = bool(running)
        # These may lie on any page.
        self.under_way = _names(running) if self.page.has_other_pages() else ""
        has_stopped_short = run.is_finished and run.status != "complete"
        doubts = attempts.in_doubt([run.pk], unsettled) if has_stopped_short else []
        self.in_doubt = _names([one.step for one in doubts])

    def _rows_of(self, unsettled: list[Unsettled]) -> dict[int, Unsettled]:
        """By the id of its row: a further attempt runs in that of its step's record."""
        open_ids = {}
        if any(one.is_running for one in unsettled):
            rows = self._steps.filter(finished_at=None).values_list("pk", *StepKey._fields)
            open_ids = {StepKey(*key): pk for pk, *key in rows}
        for one in unsettled:
            one.step.pk = (one.is_running and open_ids.get(one.step.key)) or -one.id
        return {one.step.pk: one for one in unsettled}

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
            row = self._row(step, own) if step.pk > 0 else {}
            if (one := self._attempts.get(step.pk)) is not None:
                row |= self._attempt_row(one, own)
            yield row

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

    def _span_of(self, step: StepRecord) -> tuple[datetime, datetime]:
        if (one := self._attempts.get(step.pk)) is not None:
            return one.started_at, self._now if one.is_running else one.ended_at or one.started_at
        is_over = self._run.finished_at is not None and not (self._run.undoing and step.is_undo)
        end = step.finished_at or (is_over and self._run.finished_at) or self._now
        return step.started_at, max(step.started_at, end)

    def _row(self, step: Any, branch: Branch | None) -> Row:
        run = self._run
        is_blamed = step.status == "failed" and step.position in self._blamed
        was_cut_off = attempts.ended_badly(step) and step.key not in self._cut_off
        return {
            "id": step.pk,
            "name": step_words.short_name(step, branch),
            "tone": "bad" if is_blamed else step_words.state(step, run).tone,
            "note": step_words.note(step, run, was_cut_off=was_cut_off),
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
            "start_from": str(step.position) if step.pk in self._starting_points else "",
            **self._bar(*self._span_of(step)),
            **({"took": ""} if step.kind == "patch" else {}),
        }

    def _attempt_row(self, one: Unsettled, branch: Branch | None) -> Row:
        has_known_end = one.is_running or one.ended_at is not None
        return {
            "id": one.step.pk,
            "name": step_words.short_name(one.step, branch),
            "tone": "busy" if one.is_running else "held",
            "note": step_words.attempt_note(one, self._run),
            "depth": min(branch.depth, DEEPEST) if branch else 0,
            "is_part": one.step.item != WHOLE,
            "when": _("Began on %(at)s") % {"at": display.on_the_clock(one.started_at)},
            "wakes": "",
            "is_error_past": True,
            **self._bar(*self._span_of(one.step)),
            **({} if has_known_end else {"took": ""}),
        }

    def _bar(self, start: datetime, end: datetime) -> dict[str, str]:
        scale = self._length or timedelta.resolution
        width = min(100, max(THINNEST_PERCENT, 100 * ((end - start) / scale)))
        left = min(100 - width, 100 * ((start - self._start) / scale))
        return {"x": f"{left:.2f}%", "width": f"{width:.2f}%", "took": display.took(end - start)}


def _is_first_of_its_name(step: StepRecord) -> bool:
    return step.pk > 0 and step.key == StepKey(step.name, 0)


def _names(steps: list[StepRecord]) -> str:
    names = [f"“{display.text(step, 100)}”" for step in steps[:MOST_NAMED]]
    return ", ".join([*names, *["…"] * (len(steps) > MOST_NAMED)])


def _blamed(run: WorkflowRun) -> set[int | None]:
    """The positions of the steps whose failure ended the run."""
    others = display.unless_damaged(lambda: set(json.loads(run.encoded_failures or "[]")))
    return {run.failed_step, *(others or ())}
