"""The controls of a workflow run."""

import json
from collections.abc import Callable
from typing import Any

from django import forms
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_agents.admin import jobs, rerun_controls
from django_agents.admin.controls import Control, ControlForm
from django_agents.core.errors import InvalidTransition
from django_agents.core.names import MAX_NAME_LENGTH
from django_agents.models import StepRecord, WorkflowRun
from django_agents.operations import actions
from django_agents.pages import display
from django_agents.workflows.api import deletion, reruns
from django_agents.workflows.store import ALLOWED

MOST_AWAITED = 10


class TerminateForm(ControlForm):
    undo = forms.BooleanField(
        label=_("Undo its steps"),
        required=False,
        help_text=_(
            "Runs the undo function of each finished step that has one, in every branch, newest "
            "first. Steps under way that still finish are undone too."
        ),
    )

    def summary(self) -> str:
        return gettext("with undo") if self.cleaned_data["undo"] else ""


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
        awaited = [display.text(type) for type in _awaited_types(row)]
        self.initial["type"] = next(iter(awaited), "")
        if len(awaited) > 1:
            types = ", ".join(f"“{type}”" for type in awaited[:MOST_AWAITED])
            types += ", …" if len(awaited) > MOST_AWAITED else ""
            self.fields["type"].help_text = gettext("Awaited now: %(types)s") % {"types": types}

    def clean_payload(self) -> Any:
        try:
            return json.loads(self.cleaned_data["payload"] or "null")
        except (ValueError, RecursionError) as error:
            refusal = gettext("This is not JSON: %(cause)s. Text needs double quotes.")
            raise forms.ValidationError(refusal % {"cause": error}) from None

    def summary(self) -> str:
        return str(self.cleaned_data["type"])


def _awaited_types(run: WorkflowRun) -> list[str]:
    """A wait that was withdrawn keeps its status, but has an end."""
    waits = StepRecord.objects.filter(
        run_id=run.pk, kind="wait_for_event", status="waiting", finished_at=None
    )
    first = waits.order_by("position").only("encoded_facts")[: MOST_AWAITED + 1]
    types = display.unless_damaged(lambda: [str(t) for one in first for t in one.facts["types"]])
    return list(dict.fromkeys(types or ()))


def _send(run: WorkflowRun, **event: Any) -> None:
    if not run.deliver_event(**event):
        refusal = gettext("Nothing was sent: the run has finished, or has already seen this key.")
        raise InvalidTransition(refusal)


def _allows(control: str) -> Callable[[WorkflowRun], bool]:
    return lambda run: (
        run.status in ALLOWED[control]
        and run.continued_as_id is None
        and not (run.undoing and run.is_finished)
    )


def _is_deletable(run: WorkflowRun) -> bool:
    is_needed = not deletion.deletable(WorkflowRun.objects.filter(pk=run.pk)).exists()
    return not is_needed and not deletion.with_hooks_to_run([run.pk])


RESTART = Control(
    "restart",
    _("Restart"),
    _("Restarted"),
    actions.restart_run,
    _allows("restart"),
    _(
        "Steps from there on are forgotten and run again, with new idempotency keys. "
        "From a step in a branch, the branches beside it keep their steps."
    ),
    form=rerun_controls.RestartForm,
    cautions=rerun_controls.of_cut_off_steps,
    selection_cautions=rerun_controls.of_restarting_all,
    covered=rerun_controls.descendants_among,
)

FORK = Control(
    "fork",
    _("Fork"),
    _("Forked"),
    rerun_controls.fork,
    lambda run: True,
    _(
        "A new run starts with the same payload and a copy of the earlier steps. Those from the "
        "chosen step on run again, with new idempotency keys. This run stays as it is."
    ),
    form=rerun_controls.ForkForm,
    cautions=rerun_controls.of_cut_off_steps,
    for_selection=False,
)

CONTROLS = [
    Control(
        "pause",
        _("Pause"),
        _("Paused"),
        WorkflowRun.pause,
        lambda run: _allows("pause")(run) and run.status != "paused",
    ),
    Control("resume", _("Resume"), _("Resumed"), WorkflowRun.resume, _allows("resume")),
    Control(
        "retry",
        _("Retry"),
        _("Retried"),
        actions.retry_run,
        lambda run: _allows("retry")(run) and not reruns.has_undone(run),
        form=rerun_controls.RerunForm,
        cautions=rerun_controls.of_rejection,
        selection_cautions=rerun_controls.of_retrying_all,
    ),
    Control(
        "send_event",
        _("Send an event"),
        _("Event sent"),
        _send,
        lambda run: not run.is_finished and not run.undoing,
        _("The run keeps an event until a step waits for its type. An event never approves."),
        form=EventForm,
        for_selection=False,
    ),
    RESTART,
    FORK,
    Control(
        "terminate",
        _("Terminate"),
        _("Terminated"),
        WorkflowRun.terminate,
        _allows("terminate"),
        _(
            "A run ends at once, with its branches, its children and all their pending approvals. "
            "Steps under way are told to stop, but may still have their effect. No hook is called."
        ),
        form=TerminateForm,
        is_destructive=True,
    ),
    jobs.delete_control(
        actions.delete_run,
        _is_deletable,
        _("A finished run is deleted with its result and its steps. Approvals stay on record."),
    ),
]
