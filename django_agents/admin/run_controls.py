"""The controls of a run: pause, resume, retry, restart, terminate and send an event."""

import json
from collections.abc import Callable
from typing import Any

from django import forms
from django.http import QueryDict
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_agents.admin import display, lists
from django_agents.admin.controls import Control, ControlForm
from django_agents.core.errors import InvalidTransition
from django_agents.core.names import MAX_NAME_LENGTH
from django_agents.models import StepRecord, WorkflowRun
from django_agents.workflows.models import WHOLE
from django_agents.workflows.store import ALLOWED

MOST_STEP_CHOICES = 1_000


class TerminateForm(ControlForm):
    undo = forms.BooleanField(
        label=_("Undo its steps"),
        required=False,
        help_text=_("Runs the undo function of each finished step that has one, newest first."),
    )

    def summary(self) -> str:
        return gettext("with undo") if self.cleaned_data["undo"] else ""


class RestartForm(ControlForm):
    """A step is chosen by its position, as browsers alter some names in forms."""

    step = forms.TypedChoiceField(label=_("From"), required=False, coerce=int, empty_value=None)

    def __init__(self, data: Any, row: Any, user: Any) -> None:
        super().__init__(data, row, user)
        self.names: dict[int, str] = {}
        if row is None:
            del self.fields["step"]
            return
        self._offer(MOST_STEP_CHOICES)

    def follow_link(self, query: QueryDict) -> None:
        """A step past the end of the list is added, or the browser would choose the beginning."""
        if self.row is not None and (position := lists.id_in(query.get("step", ""))) is not None:
            self._offer(1, position=position)
            self.initial = {"step": position}

    def _offer(self, most: int, **which: int) -> None:
        steps = StepRecord.objects.filter(
            run_id=self.row.pk, occurrence=0, item=WHOLE, is_undo=False, **which
        )
        self.names |= dict(steps.order_by("position").values_list("position", "name")[:most])
        choices = [(position, display.text(name)) for position, name in self.names.items()]
        self.fields["step"].choices = [("", _("The beginning")), *choices]  # type: ignore[attr-defined]

    def arguments(self) -> dict[str, Any]:
        return {"from_step": self.names.get(self.cleaned_data.get("step", -1))}

    def summary(self) -> str:
        return self.arguments()["from_step"] or ""


class EventForm(ControlForm):
    type = forms.CharField(label=_("Type"), max_length=MAX_NAME_LENGTH)
    payload = forms.CharField(
        label=_("Payload (optional)"),
        required=False,
        widget=forms.Textarea({"rows": 4, "spellcheck": "false"}),
        help_text=_('JSON, such as {"amount": 12} or "some text".'),
    )
    key = forms.CharField(
        label=_("Key (optional)"),
        required=False,
        empty_value=None,
        max_length=MAX_NAME_LENGTH,
        help_text=_("A run takes only one event with the same key."),
    )

    def __init__(self, data: Any, row: Any, user: Any) -> None:
        super().__init__(data, row, user)
        waits = StepRecord.objects.filter(run_id=row.pk, kind="wait_for_event", status="waiting")
        awaited = display.unless_damaged(lambda: waits.only("encoded_facts")[0].facts["types"][0])
        self.initial["type"] = display.text(awaited or "")

    def clean_payload(self) -> Any:
        try:
            return json.loads(self.cleaned_data["payload"] or "null")
        except (ValueError, RecursionError) as error:
            refusal = gettext("This is not JSON: %(cause)s. Text needs double quotes.")
            raise forms.ValidationError(refusal % {"cause": error}) from None

    def summary(self) -> str:
        return str(self.cleaned_data["type"])


def _send(run: WorkflowRun, **event: Any) -> None:
    if not run.deliver_event(**event):
        refusal = gettext("Nothing was sent: the run has finished, or has already seen this key.")
        raise InvalidTransition(refusal)


def _allows(control: str) -> Callable[[WorkflowRun], bool]:
    return lambda run: run.status in ALLOWED[control] and not (run.undoing and run.is_finished)


RUN_CONTROLS = [
    Control(
        "pause",
        _("Pause"),
        _("Paused"),
        WorkflowRun.pause,
        lambda run: _allows("pause")(run) and run.status != "paused",
    ),
    Control("resume", _("Resume"), _("Resumed"), WorkflowRun.resume, _allows("resume")),
    Control("retry", _("Retry"), _("Retried"), WorkflowRun.retry, _allows("retry")),
    Control(
        "send_event",
        _("Send an event"),
        _("Event sent"),
        _send,
        lambda run: not run.is_finished,
        _("The run keeps an event until a step waits for its type. An event never approves."),
        form=EventForm,
        for_selection=False,
    ),
    Control(
        "restart",
        _("Restart"),
        _("Restarted"),
        WorkflowRun.restart,
        _allows("restart"),
        _("Steps from there on are forgotten and run again, with new idempotency keys."),
        form=RestartForm,
    ),
    Control(
        "terminate",
        _("Terminate"),
        _("Terminated"),
        WorkflowRun.terminate,
        _allows("terminate"),
        _("A run ends at once, with its children and its pending approval. No hook is called."),
        form=TerminateForm,
        is_destructive=True,
    ),
]
