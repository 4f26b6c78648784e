"""Retry, restart and fork: their forms, and what to know before confirming them."""

import re
import secrets
from collections.abc import Iterable
from typing import Any

from django import forms
from django.db.models import QuerySet
from django.http import QueryDict
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from django_agents.admin import attempts
from django_agents.admin.controls import ControlForm, Made
from django_agents.admin.outline import Outline
from django_agents.core.names import MAX_NAME_LENGTH
from django_agents.database.querysets import chunks
from django_agents.models import StepRecord, WorkflowRun
from django_agents.operations import actions
from django_agents.pages import display
from django_agents.workflows.api import reruns, search
from django_agents.workflows.models import WHOLE

MOST_STEP_CHOICES = 1_000
WHERE_IT_STOPPED = "stopped"
MOST_CAUTIONS = 10


class RerunForm(ControlForm):
    """Of a single run, only a page that has told of the rejection may reopen it."""

    reopens = forms.BooleanField(
        label=_("Also ask again for what people have rejected"),
        required=False,
        help_text=_("Otherwise a run is left as it is if this would reopen a rejected request."),
    )

    def __init__(self, data: Any, row: Any, user: Any) -> None:
        super().__init__(data, row, user)
        if row is not None:
            self.fields["reopens"].widget = forms.HiddenInput()
            self.initial["reopens"] = bool(actions.rejections_in(row))

    def arguments(self) -> dict[str, Any]:
        return {"reopens": self.cleaned_data["reopens"]}

    def summary(self) -> str:
        return gettext("also what was rejected") if self.cleaned_data["reopens"] else ""


class FromStepForm(ControlForm):
    """A step is chosen by its position, as browsers alter some names in forms."""

    step = forms.ChoiceField(label=_("From"), required=False)
    # After a restart or a new round, the same position may be another step's.
    seen = forms.CharField(required=False, widget=forms.HiddenInput)

    def __init__(self, data: Any, row: Any, user: Any) -> None:
        super().__init__(data, row, user)
        self.names = {} if row is None else _steps_by_position(row)
        self._offer(list(self.names)[:MOST_STEP_CHOICES])
        self.initial["seen"] = "" if row is None else f"{row.round}.{row.revision}"

    def other_choices(self) -> list[tuple[str, str]]:
        return [("", gettext("The beginning"))]

    def follow_link(self, query: QueryDict) -> None:
        """A step past the end of the list is added, or the browser would choose the beginning."""
        if (position := query.get("step", "")) in self.names:
            self._offer(list(dict.fromkeys([*list(self.names)[:MOST_STEP_CHOICES], position])))
            self.initial["step"] = position

    def _offer(self, positions: list[str]) -> None:
        steps = [(position, display.text(self.names[position])) for position in positions]
        self.fields["step"].choices = [*self.other_choices(), *steps]  # type: ignore[attr-defined]

    def is_stale(self) -> bool:
        return bool(self.data.get("seen")) and self.data["seen"] != self.initial["seen"]

    def from_step(self) -> str | None:
        return self.names.get(self.cleaned_data["step"])


def starting_points(run: WorkflowRun, steps: Iterable[StepRecord]) -> list[StepRecord]:
    return display.unless_damaged(lambda: reruns.starting_points(run, steps)) or []


def _steps_by_position(run: WorkflowRun) -> dict[str, str]:
    """The full name of each step that can be named, in the order of the timeline."""
    firsts = StepRecord.objects.filter(run_id=run.pk, occurrence=0, item=WHOLE, is_undo=False)
    usable = starting_points(run, firsts.defer("encoded_result", "traceback"))
    steps = {step.pk: (str(step.position), step.name) for step in usable}
    return dict(steps[pk] for pk in Outline(run.pk).ids if pk in steps)


class RestartForm(FromStepForm, RerunForm):
    field_order = ["step"]

    def __init__(self, data: Any, row: Any, user: Any) -> None:
        self._may_go_on = row is None or (row.status == "terminated" and not reruns.has_undone(row))
        super().__init__(data, row, user)
        if self._may_go_on:
            self.fields["step"].help_text = _(
                "From where it stopped, a terminated run keeps every step that has finished, and "
                "asks again for the approvals that were pending."
            )
        if self._may_go_on and row is not None:
            self.initial["step"] = WHERE_IT_STOPPED  # It is the choice that loses nothing.

    def other_choices(self) -> list[tuple[str, str]]:
        stopped = [(WHERE_IT_STOPPED, gettext("Where it stopped"))] if self._may_go_on else []
        return [*super().other_choices(), *stopped]

    def arguments(self) -> dict[str, Any]:
        goes_on = self.cleaned_data["step"] == WHERE_IT_STOPPED
        return {"from_step": self.from_step(), "goes_on": goes_on, **super().arguments()}

    def summary(self) -> str:
        if self.cleaned_data["step"] == WHERE_IT_STOPPED:
            return gettext("where it stopped")
        return self.from_step() or super().summary()


class ForkForm(FromStepForm):
    """The id is drawn when the form is shown, so that sending it twice makes one fork."""

    workflow_id = forms.CharField(
        label=_("Id of the new run"),
        max_length=MAX_NAME_LENGTH,
        widget=forms.TextInput({"spellcheck": "false", "autocomplete": "off"}),
    )

    def __init__(self, data: Any, row: Any, user: Any) -> None:
        super().__init__(data, row, user)
        going_on = WorkflowRun.objects.filter(pk=row.continued_as_id)
        known_as = going_on.values_list("workflow_id", flat=True).first() or row.workflow_id
        stem = re.sub(r"-fork-[0-9a-f]{8}$", "", display.text(known_as))[:150].strip()
        self.initial["workflow_id"] = f"{stem}-fork-{secrets.token_hex(4)}"

    def arguments(self) -> dict[str, Any]:
        return {"from_step": self.from_step(), "workflow_id": self.cleaned_data["workflow_id"]}

    def summary(self) -> str:
        terms = self.arguments()
        if terms["from_step"] is None:
            return str(terms["workflow_id"])
        return gettext("%(workflow_id)s, from %(from_step)s") % terms


def fork(run: WorkflowRun, from_step: str | None, workflow_id: str) -> Made:
    same = WorkflowRun.objects.filter(workflow_id=workflow_id, forked_from_id=run.pk)
    if (earlier := same.only("workflow", "workflow_id").first()) is not None:
        return Made(earlier, is_new=False)
    return Made(run.fork(from_step, workflow_id), is_new=True)


def of_cut_off_steps(run: WorkflowRun) -> list[str]:
    """Those of its descendants too, which a restart may start anew."""
    found = attempts.in_doubt(search.with_descendants([run.pk]))
    children = WorkflowRun.objects.only("workflow", "workflow_id").exclude(pk=run.pk)
    owners = children.in_bulk({one.step.run_id for one in found[:MOST_CAUTIONS]})
    lines = [attempts.warning(one, owners.get(one.step.run_id)) for one in found[:MOST_CAUTIONS]]
    if (more := len(found) - MOST_CAUTIONS) > 0:
        lines.append(gettext("Further steps like these: %(num)d.") % {"num": more})
    return [*lines, _check_first()] if lines else []


def of_rejection(run: WorkflowRun) -> list[str]:
    if run.status != "errored" or not actions.rejections_in(run):
        return []
    return [gettext("A person has rejected a request. If that ended the run, it is asked again.")]


def of_retrying_all(ids: list[int]) -> list[str]:
    undos = StepRecord.objects.filter(is_undo=True)
    lines = []
    if count := _count_runs(undos, ids):
        words = ngettext(
            "%(num)d of these has undone its steps, and so can only be restarted.",
            "%(num)d of these have undone their steps, and so can only be restarted.",
            count,
        )
        lines.append(words % {"num": count})
    if count := _count_runs(actions.rejected_steps(), ids):
        words = ngettext(
            "In %(num)d of these a person has rejected a request.",
            "In %(num)d of these people have rejected a request.",
            count,
        )
        lines.append(words % {"num": count})
    return lines


def of_restarting_all(ids: list[int]) -> list[str]:
    runs = {one.step.run_id for one in attempts.in_doubt(search.with_descendants(ids))}
    words = ngettext(
        "%(num)d run here has a step that was cut off, and may have taken effect.",
        "%(num)d runs here have a step that was cut off, and may have taken effect.",
        len(runs),
    )
    return [words % {"num": len(runs)}, _check_first()] if runs else []


def descendants_among(ids: list[int]) -> set[int]:
    children = WorkflowRun.objects.values_list("pk", flat=True)
    first = [pk for some in chunks(ids) for pk in children.filter(parent_id__in=some)]
    return set(search.with_descendants(first)).intersection(ids)


def _check_first() -> str:
    return gettext(
        "Find out before you go on: a step that runs again with a new idempotency key can take "
        "effect twice. Only Retry and “Where it stopped” keep the key."
    )


def _count_runs(rows: QuerySet[Any], ids: list[int]) -> int:
    runs = rows.order_by().values("run_id").distinct()
    return sum(runs.filter(run_id__in=some).count() for some in chunks(ids))
