"""Restart and fork: the controls that go on from a chosen step."""

import re
import secrets
from typing import Any

from django import forms
from django.http import QueryDict
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_agents.admin.controls import ControlForm, Made
from django_agents.admin.outline import Outline
from django_agents.core.errors import InvalidTransition
from django_agents.core.names import MAX_NAME_LENGTH
from django_agents.models import StepRecord, WorkflowRun
from django_agents.pages import display
from django_agents.workflows.api import reruns
from django_agents.workflows.models import WHOLE

MOST_STEP_CHOICES = 1_000
WHERE_IT_STOPPED = "stopped"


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


def _steps_by_position(run: WorkflowRun) -> dict[str, str]:
    """The full name of each step that can be named, in the order of the timeline."""
    firsts = StepRecord.objects.filter(run_id=run.pk, occurrence=0, item=WHOLE, is_undo=False)
    steps = {pk: (str(at), name) for pk, at, name in firsts.values_list("pk", "position", "name")}
    return dict(steps[pk] for pk in Outline(run.pk).ids if pk in steps)


class RestartForm(FromStepForm):
    def __init__(self, data: Any, row: Any, user: Any) -> None:
        self._may_go_on = row is None or (
            row.status == "terminated"
            and not StepRecord.objects.filter(run_id=row.pk, is_undo=True).exists()
        )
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
        return {"from_step": self.from_step(), "goes_on": goes_on}

    def summary(self) -> str:
        if self.cleaned_data["step"] == WHERE_IT_STOPPED:
            return gettext("where it stopped")
        return self.from_step() or ""


def restart(run: WorkflowRun, from_step: str | None, goes_on: bool) -> None:
    if not goes_on:
        run.restart(from_step)
    elif run.status == "terminated":
        reruns.go_on(run)
    else:
        raise InvalidTransition(gettext("Only a terminated run can go on from where it stopped."))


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
