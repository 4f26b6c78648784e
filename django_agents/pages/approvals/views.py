"""The pages for approvers who are not staff."""

from typing import Any

from django.contrib.auth.decorators import login_required
from django.db.models import Q
from django.http import HttpRequest, HttpResponseBase
from django.urls import reverse
from django.utils.html import format_html
from django.utils.http import urlencode
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache

from django_agents.models import Approval, ApprovalEntry
from django_agents.pages import display, drafts, search
from django_agents.pages.approvals import summary
from django_agents.pages.approvals.decision import DecisionPage
from django_agents.pages.approvals.export import ExportForm
from django_agents.pages.responses import AnyTextResponse
from django_agents.workflows.approvals import eligibility, inbox
from django_agents.workflows.approvals.terms import user_key

PER_PAGE = 50
LISTS = {"waiting": inbox.waiting_for, "mine": inbox.requested_by, "all": inbox.visible_to}


def _page(view: drafts.View) -> drafts.View:
    return never_cache(
        drafts.kept_across_login(login_required(view), lambda r: r.user.is_authenticated)
    )


def _render(request: HttpRequest, name: str, context: dict[str, Any], status: int = 200) -> Any:
    frame = {
        "body": f"django_agents/approvals/{name}.html",
        "inbox_url": reverse("django_agents:inbox"),
        "approver": display.text(request.user.get_username()),
    }
    return AnyTextResponse(
        request, "django_agents/approvals/page.html", frame | context, None, status
    )


class SitePage(DecisionPage):
    def render(self, name: str, context: dict[str, Any], status: int = 200) -> Any:
        return _render(self.request, name, context, status)

    def url(self, pk: int, file: str = "") -> str:
        if file:
            return reverse("django_agents:approval_file", args=[pk, file])
        return reverse("django_agents:approval", args=[pk])

    def link_to(self, subject: Any) -> str:
        if not hasattr(subject, "get_absolute_url"):
            return display.text(subject)
        return format_html('<a href="{}">{}</a>', subject.get_absolute_url(), display.text(subject))


@_page
def approval(request: HttpRequest, id: int, token: str = "") -> HttpResponseBase:
    if (row := Approval.objects.filter(pk=id).first()) is None:
        context = {"title": _("There is no such request"), "was_sent": request.method == "POST"}
        why = _("It may have been deleted since the link was made.")
        response: HttpResponseBase = _render(request, "refused", context | {"why": why}, 404)
        return response
    page = SitePage(request, row)
    return page.serve(token) if token else page.respond()


@_page
def listing(request: HttpRequest) -> Any:
    show = request.GET.get("show", "")
    if show not in LISTS:
        is_auditor = eligibility.sees_all(request.user) and not inbox.is_approver(request.user)
        show = "all" if is_auditor else "waiting"
    term = request.GET.get("q", "").replace("\0", "").strip()
    after = Approval.objects.filter(search.has_id(request.GET.get("after", "")))
    last = after.only("expires_at").first()
    if term:
        ids = _found(request.user, show, term, last)
    else:
        ids = LISTS[show](request.user, PER_PAGE + 1, last)
    found = summary.for_list(Approval.objects.all()).in_bulk(ids[:PER_PAGE])
    rows = [found[pk] for pk in ids if pk in found]
    summary.count_votes(rows)
    requests = ApprovalEntry.objects.filter(approval__in=rows, action="requested")
    requesters = dict(requests.values_list("approval_id", "user_name"))
    query = {"show": show, **({"q": term} if term else {})}
    tabs = {"waiting": _("Waiting for me"), "mine": _("Requested by me"), "all": _("All")}
    context = {
        "title": _("Approvals"),
        "tabs": tabs.items(),
        "show": show,
        "term": term,
        "rows": [_line(row, display.text(requesters.get(row.pk, ""))) for row in rows],
        "first_page": f"?{urlencode(query)}" if last else "",
        "next_page": f"?{urlencode({**query, 'after': str(ids[-2])})}"
        if len(ids) > PER_PAGE
        else "",
    }
    return _render(request, "inbox", context)


def _found(user: Any, show: str, term: str, after: Approval | None) -> list[int]:
    """Newest first."""
    rows = Approval.objects.filter(Q(pk__lt=after.pk) if after else Q())
    if show == "waiting":
        rows = rows.for_user(user).pending()
    elif show == "mine":
        rows = rows.filter(requester_pk=user_key(user))
    else:
        rows = rows.filter(eligibility.is_visible_to(user))
    ids = rows.filter(summary.matching(term)).order_by("-pk").values_list("pk", flat=True)
    return list(ids[: PER_PAGE + 1])


def _line(row: Approval, requester: str) -> dict[str, Any]:
    return {
        "id": str(row.pk),
        "title": display.text(row, 160),
        "changes": summary.changes(row),
        "badge": summary.badge(row),
        "time_left": summary.time_left(row),
        "requester": requester,
        "votes": summary.votes_so_far(row),
        "requested": display.relative(row.created_at),
    }


@_page
def export(request: HttpRequest) -> Any:
    form = ExportForm(request.GET, request.user)
    if form.is_valid():
        return form.download()
    return _render(request, "export", {"title": _("Export the record"), "form": form})
