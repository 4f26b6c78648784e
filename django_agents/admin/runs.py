"""The admin pages of workflow runs."""

from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.urls import URLPattern, path
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_agents.admin import cleanup, display, filters, inbox, lists, overview, stored
from django_agents.admin.jobs import DELETE, JobAdmin
from django_agents.admin.links import MOST_SHOWN, Line, Related, related
from django_agents.admin.run_controls import RUN_CONTROLS
from django_agents.admin.timeline import Timeline
from django_agents.models import RunEvent, WorkflowRun
from django_agents.workflows import workflow_classes


class ParentFilter(filters.Filter):
    """Shown only once a link from a run's page has set it."""

    title = _("parent")
    parameter_name = "parent"

    def options(self, model: Any) -> filters.Choices:
        return []

    def name_of(self, value: str) -> str | None:
        return None if lists.id_in(value) is None else f"#{value}"

    def narrow(self, rows: Any, value: str) -> Any:
        return rows.filter(parent_id=lists.id_in(value))


class RunAdmin(JobAdmin):
    body = "run"
    controls = [*RUN_CONTROLS, DELETE]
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
        guarded = self.admin_site.admin_view
        return [
            path(
                "cleanup/",
                guarded(cleanup.Page(self).respond),
                name="django_agents_workflowrun_cleanup",
            ),
            path("overview/", guarded(self._overview), name="django_agents_workflowrun_overview"),
            *super().get_urls(),
        ]

    def _overview(self, request: HttpRequest) -> Any:
        return overview.fragment(self.links(request))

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
        workflow = gettext("%(workflow)s, version %(version)d") % vars(row)
        if workflow_classes.find(row.workflow) is None:
            workflow = display.with_note(display.text(workflow), gettext("Not in this code."))
        else:
            workflow = display.text(workflow)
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
        is_kept_out = not run.admitted and run.slot_group is not None
        return [
            related(
                links, gettext("Holding the slots"), holders if is_kept_out else holders.none()
            ),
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
