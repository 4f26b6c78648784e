"""The admin pages of approvals."""

from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern, path
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_agents.admin import inbox
from django_agents.admin.approval_selection import MOST_SELECTED, Selection
from django_agents.admin.base import PageAdmin, wants_fragment
from django_agents.admin.filters import DateFilter, WorkflowFilter
from django_agents.core.conf import conf
from django_agents.core.errors import InvalidArgument
from django_agents.models import Approval, WorkflowRun
from django_agents.pages import display, search
from django_agents.pages.approvals import summary
from django_agents.pages.approvals.decision import DecisionPage
from django_agents.pages.approvals.export import ExportForm
from django_agents.workflows.approvals import eligibility, routes


class AdminPage(DecisionPage):
    def __init__(self, pages: "ApprovalAdmin", request: HttpRequest, approval: Approval) -> None:
        super().__init__(request, approval)
        self.pages, self.links = pages, pages.links(request)

    def render(self, name: str, context: dict[str, Any], status: int = 200) -> HttpResponse:
        response = self.pages.frame(self.request, name, context)
        response.status_code = status
        return response

    def url(self, pk: int, file: str = "") -> str:
        return self.links.url(Approval, *(("file", pk, file) if file else ("change", pk)))

    def link_to(self, subject: Any) -> str:
        return self.links.to_subject(subject)

    def more_facts(self) -> list[tuple[object, object]]:
        approval = self.approval
        if approval.run_id is None or not self.links.may_view(WorkflowRun):
            return []
        run = f"{approval.workflow} {approval.workflow_id}"
        return [(gettext("Run"), self.links.to(WorkflowRun, approval.run_id, run))]

    def log(self, words: str) -> None:
        self.pages.log_change(self.request, self.approval, words)

    def check_reaches(self, user: Any) -> None:
        if not routes.page_for(user, self.approval.pk) and not getattr(user, "is_staff", True):
            words = gettext("%(name)s cannot sign in to the admin, where requests are decided.")
            raise InvalidArgument(words % {"name": user.get_username()})


def _action(verb: str, label: Any) -> Any:
    @admin.action(description=label, permissions=["decide"])
    def action(pages: Any, request: HttpRequest, listed: QuerySet[Any]) -> HttpResponse:
        ticked = request.POST.getlist(ACTION_CHECKBOX_NAME)
        ids = [pk for pk in map(search.id_in, ticked) if pk is not None]
        if request.POST.get("select_across") == "1":
            ids = list(listed.values_list("pk", flat=True)[: MOST_SELECTED + 1])
        return Selection(pages, request, verb).begin(ids)

    action.__name__ = verb
    return action


class ApprovalAdmin(PageAdmin):
    is_for_operators = False
    list_display = ["asked", "standing", "requested"]
    list_filter = [inbox.InboxFilter, WorkflowFilter, DateFilter, inbox.RunFilter]
    list_per_page = inbox.PER_PAGE
    search_fields = ["title"]
    search_help_text = _("Words of the title, a workflow, a number or a run's whole id.")

    def __init__(self, model: Any, admin_site: admin.AdminSite) -> None:
        super().__init__(model, admin_site)
        decisions = [_action("approve", _("Approve")), _action("reject", _("Reject"))]
        self.actions = [*(self.actions or ()), *decisions]

    def get_urls(self) -> list[URLPattern]:
        def route(pattern: str, view: Any, name: str, **arguments: Any) -> URLPattern:
            guarded: Callable[..., HttpResponse] = self.admin_site.admin_view(view)
            return path(pattern, guarded, arguments, f"django_agents_approval_{name}")

        urls = [
            route("export/", self.export_view, "export"),
            route("<int:object_id>/files/<slug:token>/", self.page_view, "file"),
            route("<path:object_id>/change/", self.page_view, "change"),
        ]
        for verb in ("approve", "reject"):
            urls += [
                route(f"selection/{verb}/", self.selection_view, f"{verb}_selection", verb=verb),
                route(f"<int:pk>/{verb}/", self.selection_view, verb, verb=verb),
            ]
        return [*urls, *super().get_urls()]

    def page_view(self, request: HttpRequest, object_id: Any, token: str = "") -> Any:
        if (row := self.get_object(request, str(object_id))) is None:
            return self.gone(request)
        page = AdminPage(self, request, row)
        return page.serve(token) if token else page.respond()

    def selection_view(self, request: HttpRequest, verb: str, pk: int | None = None) -> Any:
        if pk is not None and not self.get_queryset(request).filter(pk=pk).exists():
            return self.page_view(request, pk)  # It says why.
        if not inbox.is_approver(request):
            return self._without_requests(request)
        return Selection(self, request, verb).respond(pk)

    def export_view(self, request: HttpRequest) -> Any:
        form = ExportForm(request.GET, request.user)
        if form.is_valid():
            return form.download()
        return self.frame(request, "export", {"title": gettext("Export the record"), "form": form})

    def frame(self, request: HttpRequest, name: str, context: dict[str, Any]) -> HttpResponse:
        """Around a template that the site's pages use too."""
        frame = {
            "body": f"django_agents/approvals/{name}.html",
            "inbox_url": self.url(request),
            "approver": display.text(request.user.get_username()),
        }
        return self.render(request, "approval", frame | context)

    def _without_requests(self, request: HttpRequest) -> HttpResponse:
        context = {
            "title": gettext("Nothing is waiting for your decision."),
            "why": gettext("A request appears here when you are one of its approvers."),
            "was_sent": request.method == "POST",
            "inbox_url": "",
        }
        response = self.frame(request, "refused", context)
        response.status_code = 403 if context["was_sent"] or wants_fragment(request) else 200
        return response

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        if not self.has_module_permission(request):
            return self._without_requests(request)
        if not inbox.is_approver(request) and not request.GET and request.method == "GET":
            return HttpResponseRedirect(self.links(request).url(Approval, status="all"))
        return super().changelist_view(request, extra_context)

    def get_paginator(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        paginator = super().get_paginator(request, *args, **kwargs)
        paginator.most = inbox.counted_to(request) or paginator.most
        return paginator

    def has_module_permission(self, request: HttpRequest) -> bool:
        return inbox.sees_any(request)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        if obj is None:
            return self.has_module_permission(request)
        return eligibility.may_see(obj, request.user)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_decide_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        if obj is None:
            return inbox.is_approver(request)
        return eligibility.may_decide(obj, request.user)

    def get_list_filter(self, request: HttpRequest) -> Any:
        """The names of the project's workflows mean nothing to someone who only decides."""
        sees_all = inbox.sees_all(request)
        return [one for one in self.list_filter if sees_all or one is not WorkflowFilter]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Approval]:
        return inbox.visible(request)

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        """Finds other users' approvals too, so that they give 403 and not "no longer exists"."""
        return Approval.objects.filter(pk=self.pk_in(object_id)).first()

    def matching(self, rows: QuerySet[Any], term: str) -> Q:
        run = WorkflowRun.objects.filter(workflow_id=term).values_list("pk", flat=True)
        # No index finds a part of a text, so what is settled is read only among the newest.
        is_read = search.among_the_newest(rows) | Q(status="pending")
        return search.has_id(term) | Q(run_id__in=list(run)) | (is_read & summary.matching(term))

    def for_list(self, rows: QuerySet[Any]) -> QuerySet[Any]:
        return summary.for_list(rows)

    def tools(self, request: HttpRequest) -> list[tuple[str, str]]:
        export = (gettext("Export"), self.url(request, "export"))
        if not request.GET.get("status"):
            everything = self.links(request).url(Approval, status="all")
            return [(gettext("All approvals"), everything), export]
        own = [(gettext("Waiting for me"), self.url(request))] * inbox.is_approver(request)
        return [*own, export]

    def notices(self, request: HttpRequest) -> dict[str, Any]:
        # Someone who only decides cannot start a worker.
        is_operator = request.user.has_perm("django_agents.view_worker")
        notices = super().notices(request) if is_operator and not conf.tenancy.current() else {}
        if request.GET.get("status"):
            return notices
        empty = "" if request.GET else gettext("Nothing is waiting for your decision.")
        return notices | {"title": gettext("Waiting for your decision"), "empty_text": empty}

    def prepare_rows(self, rows: list[Any]) -> None:
        summary.count_votes(rows)

    def badge(self, row: Any) -> str:
        return summary.badge(row)

    def in_brief(self, row: Any) -> str:
        when, changes = (
            summary.time_left(row) or display.relative(row.decided_at),
            summary.changes(row),
        )
        return format_html("{} · {}", changes, when) if changes else when

    @admin.display(description=_("request"))
    def asked(self, row: Approval) -> str:
        notes = [f"#{row.pk}", display.text(row.workflow), summary.changes(row)]
        return display.with_note(display.text(row, 160), " · ".join(filter(None, notes)))

    @admin.display(description=_("status"))
    def standing(self, row: Any) -> str:
        if not summary.is_open(row):
            return display.with_note(self.badge(row), display.relative(row.decided_at))
        return display.with_note(summary.time_left(row), summary.votes_so_far(row))

    @admin.display(description=_("requested"))
    def requested(self, row: Approval) -> str:
        return display.relative(row.created_at)
