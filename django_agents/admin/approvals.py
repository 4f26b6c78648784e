"""The approver's inbox, and the record of every approval."""

from typing import Any

from django.contrib import admin
from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_agents.admin import display, inbox, lists
from django_agents.admin.base import PageAdmin
from django_agents.admin.deciding import APPROVE, REJECT, DecisionPage
from django_agents.admin.filters import DateFilter, WorkflowFilter
from django_agents.models import Approval, ApprovalEntry, WorkflowRun
from django_agents.workflows.approvals import eligibility


class ApprovalAdmin(PageAdmin):
    controls = [APPROVE, REJECT]
    bulky = inbox.BULKY
    list_display = ["asked", "standing", "requested"]
    list_filter = [inbox.InboxFilter, WorkflowFilter, DateFilter]
    search_fields = ["title"]
    search_help_text = _("A word of the title, a workflow or a run's id.")

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return inbox.sees_all(request) or self.has_decide_permission(request, obj)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_decide_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        if obj is None:
            return inbox.is_approver(request)
        return eligibility.may_decide(obj, request.user)

    def get_list_filter(self, request: HttpRequest) -> Any:
        """The names of the project's workflows mean nothing to someone who only decides."""
        return self.list_filter if inbox.sees_all(request) else [inbox.InboxFilter, DateFilter]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Approval]:
        return inbox.visible(request)

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        """Finds other users' approvals too, so that they give 403 and not "no longer exists"."""
        return Approval.objects.filter(pk=self.pk_in(object_id)).first()

    def matching(self, rows: QuerySet[Any], term: str) -> Q:
        fields = ["title", "workflow", "workflow_id", "step_name"]
        run = WorkflowRun.objects.filter(workflow_id=term).values_list("pk", flat=True)
        return (
            lists.has_id(term)
            | Q(run_id__in=list(run))
            | lists.newest_contain(rows, term, fields)
            | Q(lists.contains(term, fields), status="pending")
        )

    def respond(self, request: HttpRequest, row: Any, object_id: str) -> HttpResponse:
        return DecisionPage(self, request, row).respond()

    def tools(self, request: HttpRequest) -> list[tuple[str, str]]:
        if request.GET.get("status"):
            return [(gettext("Waiting for me"), self.url(request))]
        return [(gettext("All approvals"), self.links(request).url(Approval, status="all"))]

    def notices(self, request: HttpRequest) -> dict[str, Any]:
        # Someone who only decides cannot start a worker.
        is_operator = request.user.has_perm("django_agents.view_worker")
        notices = super().notices(request) if is_operator else {}
        if request.GET.get("status"):
            return notices
        empty = "" if request.GET else gettext("Nothing is waiting for your decision.")
        return notices | {"title": gettext("Waiting for your decision"), "empty_text": empty}

    def prepare_rows(self, request: HttpRequest, rows: list[Any]) -> None:
        votes = ApprovalEntry.objects.filter(approval__in=rows, action="approved")
        counts = dict(votes.order_by().values_list("approval_id").annotate(Count("pk")))
        for row in rows:
            row.votes = counts.get(row.pk, 0)

    def badge(self, row: Any) -> str:
        return inbox.badge(row)

    def in_brief(self, row: Any) -> str:
        return inbox.time_left(row) or display.relative(row.decided_at)

    @admin.display(description=_("request"))
    def asked(self, row: Approval) -> str:
        return display.with_note(display.text(row, 160), display.text(row.workflow))

    @admin.display(description=_("status"))
    def standing(self, row: Any) -> str:
        if not inbox.is_open(row):
            return display.with_note(self.badge(row), display.relative(row.decided_at))
        votes = gettext("%(votes)d of %(quorum)d approvals") % vars(row) if row.quorum > 1 else ""
        return display.with_note(inbox.time_left(row), votes)

    @admin.display(description=_("requested"))
    def requested(self, row: Approval) -> str:
        return display.relative(row.created_at)
