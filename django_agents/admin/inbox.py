"""Which approvals a user sees in the admin, and the filters of their list."""

from typing import Any

from django.contrib.admin.views.main import PAGE_VAR
from django.db.models import F, Q
from django.http import HttpRequest
from django.utils.translation import gettext, gettext_lazy

from django_agents.admin.filters import Choices, Filter
from django_agents.database.clock import clock
from django_agents.models import Approval, WorkflowRun
from django_agents.pages import search
from django_agents.workflows.approvals import eligibility, inbox
from django_agents.workflows.approvals.models import ApprovalRows, has_errored_run

MOST_URGENT_FIRST = (F("expires_at").asc(nulls_last=True), "pk")
PER_PAGE = 50
# Later pages are found by sorting all that is pending.
MOST_PAGES = 100


def sees_all(request: HttpRequest) -> bool:
    return eligibility.sees_all(request.user)


def is_approver(request: HttpRequest) -> bool:
    """Every admin page checks this several times, for its menu."""
    notes = vars(request)
    if "_is_approver" not in notes:
        notes["_is_approver"] = inbox.is_approver(request.user)
    return bool(notes["_is_approver"])


def sees_any(request: HttpRequest) -> bool:
    return sees_all(request) or is_approver(request) or inbox.has_requested(request.user)


def visible(request: HttpRequest) -> ApprovalRows:
    return Approval.objects.filter(eligibility.is_visible_to(request.user))


def most_urgent(ids: list[int]) -> ApprovalRows:
    return Approval.objects.filter(pk__in=ids).order_by(*MOST_URGENT_FIRST)


def counted_to(request: HttpRequest) -> int | None:
    """How far an unfiltered list of what is pending is read: one page past the present one."""
    page = search.id_in(request.GET.get(PAGE_VAR, "1")) or 1
    is_whole = not any(request.GET.get(name) for name in request.GET.keys() - {PAGE_VAR, "status"})
    is_pending = request.GET.get("status") in (None, "", "pending")
    is_bounded = is_whole and is_pending and page <= MOST_PAGES and request.method != "POST"
    return (page + 1) * PER_PAGE if is_bounded else None


def pending_under(run: WorkflowRun, rows: ApprovalRows) -> ApprovalRows:
    """Those of `rows` that the run or one of its descendants waits for."""
    return rows.filter(pk__in=run.pending_approvals.order_by().values("pk"))


class InboxFilter(Filter):
    """With no choice made, the list is the user's inbox."""

    title = gettext_lazy("status")
    parameter_name = "status"

    def options(self, model: Any) -> Choices:
        return [*Approval.Status.choices, ("held", gettext("On hold")), ("all", gettext("All"))]

    def choices(self, changelist: Any) -> Any:
        own, *others = super().choices(changelist)
        return [own | {"display": gettext("Waiting for me")}, *others]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        status, most = self.value(), counted_to(request)
        if most is not None and not status:
            return most_urgent(inbox.waiting_for(request.user, most + 1))
        if most is not None and sees_all(request):
            return most_urgent(inbox.pending(most + 1))
        if status in (None, "", "pending"):
            rows = queryset if status else queryset.for_user(request.user)
            return rows.pending().order_by(*MOST_URGENT_FIRST)
        is_overdue = Q(status="pending", expires_at__lte=clock.now())
        which = {
            "all": Q(),
            "expired": Q(status="expired") | is_overdue,
            "held": Q(has_errored_run(), ~is_overdue, status="pending"),
        }
        return queryset.filter(which.get(status, Q(status=status)))


class RunFilter(Filter):
    """Shown only once a link from a run's page has set it."""

    title = gettext_lazy("run that waits")
    parameter_name = "run"

    def name_of(self, value: str) -> str | None:
        return None if (pk := search.id_in(value)) is None else f"#{pk}"

    def narrow(self, rows: Any, value: str) -> Any:
        run = WorkflowRun.objects.filter(pk=search.id_in(value) or 0).only("pk").first()
        return rows.none() if run is None else pending_under(run, rows)
