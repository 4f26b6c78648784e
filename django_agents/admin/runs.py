"""The admin pages of workflow runs, and their controls."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest, QueryDict
from django.urls import URLPattern, path
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_agents.admin import cleanup, display, filters, inbox, lists, overview, stored
from django_agents.admin.controls import Control, ControlForm
from django_agents.admin.jobs import DELETE, JobAdmin
from django_agents.admin.links import MOST_SHOWN, Line, Related, related
from django_agents.admin.timeline import Timeline
from django_agents.core.errors import InvalidTransition
from django_agents.core.names import MAX_NAME_LENGTH
from django_agents.models import RunEvent, StepRecord, WorkflowRun
from django_agents.workflows import workflow_classes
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
        else:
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


CONTROLS = [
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
    DELETE,
]


class ParentFilter(filters.Filter):
    """Shown only once a link from a run's page has set it."""

    title = _("parent")
    parameter_name = "parent"

    def name_of(self, value: str) -> str | None:
        return None if lists.id_in(value) is None else f"#{value}"

    def narrow(self, rows: Any, value: str) -> Any:
        return rows.filter(parent_id=lists.id_in(value))


class RunAdmin(JobAdmin):
    body = "run"
    controls = CONTROLS
    bulky = [*JobAdmin.bulky, "encoded_metadata"]
    excerpted = [*JobAdmin.excerpted, "encoded_metadata"]
    list_filter = [
        filters.StatusFilter,
        filters.DateFilter,
        filters.WorkflowFilter,
        filters.InstanceFilter,
        ParentFilter,
    ]
    search_fields = ["workflow_id"]
    search_help_text = _("An id, a workflow or an agent. A part of an id finds only recent runs.")

    def get_urls(self) -> list[URLPattern]:
        """The pages that belong to no one model live here."""
        urls = [
            path(
                f"{name}/",
                self.admin_site.admin_view(partial(view, self)),
                name=f"django_agents_workflowrun_{name}",
            )
            for name, view in [("cleanup", cleanup.page), ("overview", overview.fragment)]
        ]
        return [*urls, *super().get_urls()]

    def matching(self, rows: QuerySet[Any], term: str) -> Q:
        return (
            Q(workflow_id=term)
            | Q(workflow__in=lists.labels_like(term, workflow_classes))
            | lists.of_agent(term)
            | lists.newest_contain(rows, term, ["workflow_id", "workflow", "agent_name"])
        )

    def describe(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        context = super().describe(request, row)
        may_restart = self.has_change_permission(request, row) and row.is_finished
        return context | {
            "timeline": Timeline(row, request.GET.get("steps")),
            "restart_url": self.url(request, "restart", row.pk) if may_restart else "",
            "related": self._related(request, row),
        }

    def own_values(self, row: Any) -> list[tuple[object, object]]:
        metadata = row.encoded_metadata_excerpt
        return [(gettext("Metadata"), None if metadata == "{}" else stored.plain(metadata))]

    def own_facts(self, request: HttpRequest, row: Any) -> list[tuple[object, object]]:
        parents = WorkflowRun.objects.filter(pk=row.parent_id).only("workflow", "workflow_id")
        workflow = display.text(gettext("%(workflow)s, version %(version)d") % vars(row))
        if workflow_classes.find(row.workflow) is None:
            workflow = display.with_note(workflow, gettext("Not in this code."))
        return [
            (gettext("Workflow"), workflow),
            (gettext("Parent"), self.links(request).to_row(row.parent_id and parents.first())),
            (gettext("Wakes"), display.moment(row.wakes_at)),
            (gettext("Concurrency key"), display.text(row.concurrency_key or "")),
        ]

    def _related(self, request: HttpRequest, run: WorkflowRun) -> list[Related]:
        links = self.links(request)
        approvals = inbox.visible(request).filter(run_id=run.pk).order_by("-pk")
        children = WorkflowRun.objects.filter(parent_id=run.pk).order_by("-pk")
        holders = WorkflowRun.objects.filter(slot_group=run.slot_group, admitted__in=[True])
        if run.admitted or run.slot_group is None:
            holders = holders.none()
        return [
            related(links, gettext("Holding the slots"), holders),
            related(links, gettext("Approvals"), approvals),
            related(links, gettext("Children"), children, parent=str(run.pk)),
            _unread_events(run),
        ]

    @admin.display(description=_("run"))
    def name(self, row: WorkflowRun) -> str:
        owner = "" if row.address is None else f" · {row.address}"
        return display.with_note(display.text(row.workflow + owner), display.text(row.workflow_id))


def _unread_events(run: WorkflowRun) -> Related:
    """Shows why a run still waits after an event of the wrong type was sent."""
    events = RunEvent.objects.filter(run_id=run.pk, consumed__in=[False]).order_by("id")
    unread = events.values_list("type", "created_at")[:MOST_SHOWN] if run.unread_events else []
    lines = [Line("", display.text(type), display.relative(at)) for type, at in unread]
    return Related(gettext("Unread events (%(num)d)") % {"num": run.unread_events}, lines)
