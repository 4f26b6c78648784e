"""Which approvals a user sees, and which of them wait for that user."""

from datetime import timedelta
from typing import Any

from django.db.models import Exists, F, OuterRef, QuerySet
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.translation import gettext, gettext_lazy

from django_agents.admin.filters import Choices, Filter
from django_agents.core import values
from django_agents.database.clock import clock
from django_agents.models import Approval, ApprovalEntry, WorkflowRun
from django_agents.pages import display, search
from django_agents.workflows.approvals.models import ApprovalRows

MOST_URGENT_FIRST = (F("expires_at").asc(nulls_last=True), "pk")
URGENT = timedelta(hours=4)
BULKY = ("encoded_details", "encoded_initial", "encoded_metadata")


def sees_all(request: HttpRequest) -> bool:
    return request.user.has_perm("django_agents.view_approval")


def is_approver(request: HttpRequest) -> bool:
    """Of any approval. Every admin page checks this several times, for its menu."""
    notes = vars(request)
    if "_is_approver" not in notes:
        notes["_is_approver"] = (
            request.user.has_perm("django_agents.decide_approval")
            or Approval.objects.for_user(request.user).exists()
        )
    return bool(notes["_is_approver"])


def visible(request: HttpRequest) -> ApprovalRows:
    return Approval.objects.all() if sees_all(request) else Approval.objects.for_user(request.user)


def votes_by(user: Any, approval: Any) -> QuerySet[ApprovalEntry]:
    key = values.encode(user.pk)
    return ApprovalEntry.objects.filter(approval=approval, action="approved", encoded_user_pk=key)


def waiting_for(user: Any, rows: ApprovalRows | None = None) -> ApprovalRows:
    has_voted = Exists(votes_by(user, OuterRef("pk")))
    rows = Approval.objects.all() if rows is None else rows
    return rows.pending().for_user(user).filter(~has_voted).order_by(*MOST_URGENT_FIRST)


def pending_under(run: WorkflowRun, rows: ApprovalRows) -> ApprovalRows:
    """Those of `rows` that the run or one of its descendants waits for."""
    return rows.filter(pk__in=run.pending_approvals.order_by().values("pk"))


def badge(approval: Approval) -> str:
    """Shows a timeout at once, before a worker has updated the status."""
    if approval.status == "pending" and not is_open(approval):
        return display.badge("expired", Approval.Status.EXPIRED.label)
    return display.status_badge(approval)


def is_open(approval: Approval) -> bool:
    in_time = approval.expires_at is None or approval.expires_at > clock.now()
    return approval.status == "pending" and in_time


def time_left(approval: Approval) -> str:
    if not is_open(approval):
        return ""
    if approval.expires_at is None:
        return gettext("No deadline")
    left = approval.expires_at - clock.now()
    return format_html(
        '<time class="{}" title="{}">{}</time>',
        "ag-urgent" if left < URGENT else "",
        display.on_the_clock(approval.expires_at),
        gettext("%(span)s left") % {"span": display.roughly(left)},
    )


class InboxFilter(Filter):
    """With no choice made, the list is the user's inbox."""

    title = gettext_lazy("status")
    parameter_name = "status"

    def options(self, model: Any) -> Choices:
        return [*Approval.Status.choices, ("all", gettext("All"))]

    def choices(self, changelist: Any) -> Any:
        inbox, *others = super().choices(changelist)
        return [inbox | {"display": gettext("Waiting for me")}, *others]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        status = self.value()
        if not status:
            return waiting_for(request.user, queryset)
        if status == "pending":
            return queryset.pending().order_by(*MOST_URGENT_FIRST)
        return queryset if status == "all" else queryset.filter(status=status)


class RunFilter(Filter):
    """Shown only once a link from a run's page has set it."""

    title = gettext_lazy("run that waits")
    parameter_name = "run"

    def name_of(self, value: str) -> str | None:
        return None if (pk := search.id_in(value)) is None else f"#{pk}"

    def narrow(self, rows: Any, value: str) -> Any:
        run = WorkflowRun.objects.filter(pk=search.id_in(value) or 0).only("pk").first()
        return rows.none() if run is None else pending_under(run, rows)
