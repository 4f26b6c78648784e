"""The admin pages of workflow runs."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from django.contrib import admin
from django.contrib.admin.views.main import SEARCH_VAR
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.urls import URLPattern, path
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_agents.admin import cleanup, failures, filters, inbox, overview
from django_agents.admin.jobs import JobAdmin
from django_agents.admin.links import MOST_SHOWN, Line, Links, Related, related
from django_agents.admin.run_controls import CONTROLS, FORK, RESTART
from django_agents.admin.timeline import Timeline
from django_agents.models import Approval, RunEvent, WorkflowRun
from django_agents.pages import display, search, stored
from django_agents.workflows import workflow_classes


class ParentFilter(filters.Filter):
    """Shown only once a link from a run's page has set it."""

    title = _("parent")
    parameter_name = "parent"

    def name_of(self, value: str) -> str | None:
        return None if search.id_in(value) is None else f"#{value}"

    def narrow(self, rows: Any, value: str) -> Any:
        return rows.filter(parent_id=search.id_in(value))


class RoundFilter(filters.Filter):
    """An earlier round is a part of its run's past, so it is listed only when asked for."""

    title = _("round")
    parameter_name = "rounds"
    meanings = {"earlier": (_("Earlier rounds"), None)}

    def name_of(self, value: str) -> str | None:
        if (pk := search.id_in(value)) is None:
            return None
        return gettext("Earlier rounds of #%(id)d") % {"id": pk}

    def narrow(self, rows: Any, value: str) -> Any:
        if value in self.meanings:
            return rows.filter(continued_as__isnull=False)
        return rows.filter(continued_as_id=search.id_in(value))

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> Any:
        if self.value():
            return super().queryset(request, queryset)
        if term := request.GET.get(SEARCH_VAR, "").strip().replace("\0", ""):
            return queryset.filter(Q(continued_as=None) | Q(workflow_id=term))
        return queryset.filter(continued_as=None)

    def choices(self, changelist: Any) -> Iterator[Any]:
        default, *others = super().choices(changelist)
        yield from [{**default, "display": _("Latest")}, *others]


class RunAdmin(JobAdmin):
    body = "run"
    controls = CONTROLS
    bulky = [*JobAdmin.bulky, "encoded_metadata"]
    excerpted = [*JobAdmin.excerpted, "encoded_metadata"]
    list_filter = [
        filters.StatusFilter,
        filters.ErrorFilter,
        filters.FailureFilter,
        filters.DateFilter,
        filters.WorkflowFilter,
        filters.InstanceFilter,
        ParentFilter,
        RoundFilter,
    ]
    search_fields = ["workflow_id"]
    search_help_text = _(
        "An id, a workflow or an agent. A part of an id, or an error, finds only recent runs."
    )

    def get_urls(self) -> list[URLPattern]:
        """The pages that belong to no one model live here."""
        urls = [
            path(
                f"{name}/",
                self.admin_site.admin_view(partial(view, self)),
                name=f"django_agents_{prefix}{name}",
            )
            for prefix, name, view in [
                ("workflowrun_", "cleanup", cleanup.page),
                ("workflowrun_", "overview", overview.fragment),
                ("", "failures", failures.page),
            ]
        ]
        return [*urls, *super().get_urls()]

    def matching(self, rows: QuerySet[Any], term: str) -> Q:
        return (
            Q(workflow_id=term)
            | Q(workflow__in=search.labels_like(term, workflow_classes))
            | search.of_agent(term)
            | search.newest_contain(rows, term, ["workflow_id", "workflow", "agent_name"])
            | self.with_error(term)
        )

    def describe(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        context = super().describe(request, row)
        if row.continued_as_id is not None:
            context["status_detail"] = format_html(
                gettext("This is an earlier round of {run}."),
                run=self._link_to(request, row.continued_as_id),
            )
        timeline = Timeline(row, request.GET.get("steps"))
        if timeline.has_running or row.undoing:  # Though it has finished, it is not over.
            context["refresh_seconds"] = 2
        return context | {
            "timeline": timeline,
            **{
                f"{control.name}_url": self.url(request, control.name, row.pk)
                for control in (RESTART, FORK)
                if control.applies(row) and control.is_permitted(self, request, row)
            },
            "related": self._related(request, row),
        }

    def badge(self, row: Any) -> str:
        if row.continued_as_id is not None:
            return display.badge("continued", gettext("Continued"))
        return super().badge(row)

    def own_values(self, row: Any) -> list[tuple[object, object]]:
        metadata = row.encoded_metadata_excerpt
        return [(gettext("Metadata"), None if metadata == "{}" else stored.plain(metadata))]

    def own_facts(self, request: HttpRequest, row: Any) -> list[tuple[object, object]]:
        workflow = display.text(gettext("%(workflow)s, version %(version)d") % vars(row))
        if workflow_classes.find(row.workflow) is None:
            workflow = display.with_note(workflow, gettext("Not in this code."))
        has_rounds = row.round > 1 or row.continued_as_id is not None
        starts_at = None if row.is_finished else row.starts_at
        wakes_at = None if row.wakes_at in (starts_at, row.deadline) else row.wakes_at
        return [
            (gettext("Workflow"), workflow),
            (gettext("Round"), row.round if has_rounds else None),
            (gettext("Parent"), self._link_to(request, row.parent_id)),
            (gettext("Forked from"), self._link_to(request, row.forked_from_id)),
            (gettext("Starts"), display.moment(starts_at)),
            (gettext("Wakes"), display.moment(wakes_at)),
            (gettext("Deadline"), display.moment(row.deadline)),
            (gettext("Concurrency key"), display.text(row.concurrency_key or "")),
        ]

    def _link_to(self, request: HttpRequest, pk: int | None) -> str:
        if pk is None:
            return ""
        run = WorkflowRun.objects.filter(pk=pk).only("workflow", "workflow_id").first()
        return self.links(request).to_row(run) or gettext("a run that has been deleted")

    def _related(self, request: HttpRequest, run: WorkflowRun) -> list[Related]:
        links = self.links(request)
        closed = inbox.visible(request).filter(run_id=run.pk).exclude(status="pending")
        going_on = run.continued_as_id or run.pk
        rounds = WorkflowRun.objects.filter(continued_as_id=going_on).order_by("-pk")
        if run.continued_as_id is not None:
            rounds = rounds.filter(pk__lt=run.pk)
        if run.round == 1:
            rounds = rounds.none()
        children = WorkflowRun.objects.filter(parent_id=run.pk).order_by("-pk")
        holders = WorkflowRun.objects.filter(slot_group=run.slot_group, admitted__in=[True])
        if run.admitted or run.slot_group is None:
            holders = holders.none()
        return [
            related(links, gettext("Holding the slots"), holders),
            _pending_approvals(links, run),
            related(links, gettext("Earlier approvals"), closed.order_by("-pk")),
            related(links, gettext("Children"), children, parent=str(run.pk)),
            _unread_events(run),
            related(links, gettext("Earlier rounds"), rounds, rounds=str(going_on)),
        ]

    @admin.display(description=_("run"))
    def name(self, row: WorkflowRun) -> str:
        owner = "" if row.address is None else f" · {row.address}"
        note = display.text(row.workflow_id)
        if row.round > 1 and row.continued_as_id is None:
            note = gettext("%(id)s · round %(num)d") % {"id": note, "num": row.round}
        return display.with_note(display.text(row.workflow + owner), note)


def _pending_approvals(links: Links, run: WorkflowRun) -> Related:
    def note(approval: Approval, in_brief: str) -> str:
        if approval.run_id == run.pk:
            return in_brief
        child = display.text(f"{approval.workflow} {approval.workflow_id}")
        return format_html("{} · {}", gettext("Asked by %(run)s") % {"run": child}, in_brief)

    pending = inbox.pending_under(run, inbox.visible(links.request)).order_by("pk")
    title = gettext("Pending approvals (%(num)d)") % {"num": pending.count()}
    return related(links, title, pending, note, status="pending", run=str(run.pk))


def _unread_events(run: WorkflowRun) -> Related:
    """Shows why a run still waits after an event of the wrong type was sent."""
    events = RunEvent.objects.filter(run_id=run.pk, consumed__in=[False]).order_by("id")
    unread = events.values_list("type", "created_at")[:MOST_SHOWN] if run.unread_events else []
    lines = [Line("", display.text(type), display.relative(at)) for type, at in unread]
    return Related(gettext("Unread events (%(num)d)") % {"num": run.unread_events}, lines)
