"""The admin pages of approvals: the list, the decision page, and their controls."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.auth import get_user_model
from django.core.exceptions import PermissionDenied
from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_agents.admin import inbox
from django_agents.admin.base import PageAdmin
from django_agents.admin.controls import Control, ControlForm
from django_agents.admin.filters import DateFilter, WorkflowFilter
from django_agents.core.errors import AgentsError, ApprovalNotPending, InvalidDecision
from django_agents.models import Approval, ApprovalEntry, Approver, WorkflowRun
from django_agents.pages import display, search
from django_agents.pages.stored import readable
from django_agents.workflows.approvals import eligibility
from django_agents.workflows.approvals import store as approval_store
from django_agents.workflows.approvals.api import why_not_pending
from django_agents.workflows.approvals.forms import form_class_of, proposed

MOST_ENTRIES = 200


class ReasonForm(ControlForm):
    prefix = "decision"  # The workflow's own form may have a "reason" too.
    reason = forms.CharField(
        label=_("Reason (optional)"),
        required=False,
        max_length=approval_store.MAX_REASON_LENGTH,
        widget=forms.Textarea({"rows": 2}),
    )

    def arguments(self) -> dict[str, Any]:
        return {"by": self.user, "reason": self.cleaned_data["reason"]}

    def summary(self) -> str:
        return str(self.cleaned_data["reason"])


def approve(approval: Approval, *, by: Any, reason: str, metadata: Any = None) -> None:
    if inbox.is_open(approval) and inbox.votes_by(by, approval.pk).exists():
        raise ApprovalNotPending(gettext("You have already approved this."))
    approval.approve(by=by, reason=reason, metadata=metadata)


def _short_of_quorum(approval: Approval) -> str:
    return gettext("Your vote counts, and it needs more.") if approval.status == "pending" else ""


APPROVE = Control(
    "approve",
    _("Approve"),
    _("Approved"),
    approve,
    inbox.is_open,
    _("A request that has a form is approved with the values that it proposes."),
    form=ReasonForm,
    permission="decide",
    remark=_short_of_quorum,
)
REJECT = Control(
    "reject",
    _("Reject"),
    _("Rejected"),
    Approval.reject,
    inbox.is_open,
    _("One rejection settles a request, and cannot be taken back."),
    form=ReasonForm,
    permission="decide",
    is_destructive=True,
)


class DecisionPage:
    def __init__(self, pages: PageAdmin, request: HttpRequest, approval: Approval) -> None:
        self.pages, self.request, self.approval = pages, request, approval
        self.may_decide = eligibility.may_decide(approval, request.user)
        self.reason_form = ReasonForm(request.POST or None, approval, request.user)
        self.form: forms.BaseForm | None = None
        self.form_trouble = ""
        self.is_asked = self.may_decide and inbox.is_open(approval)
        try:
            if self.is_asked and (form_class := form_class_of(approval)) is not None:
                data = request.POST if "_approve" in request.POST else None
                self.form = form_class(data=data, initial=proposed(approval))
        except AgentsError as error:
            self.form_trouble = display.text(error)

    def respond(self) -> HttpResponse:
        if self.request.method == "POST":
            if not self.may_decide:
                raise PermissionDenied
            if self.reason_form.is_valid() and (response := self._decide()) is not None:
                return response
        return self.pages.render(self.request, "decision", self._context())

    def _decide(self) -> HttpResponse | None:
        request, approval = self.request, self.approval
        arguments = self.reason_form.arguments()
        if ("_approve" in request.POST) == ("_reject" in request.POST):
            return None
        control = APPROVE if "_approve" in request.POST else REJECT
        if control is APPROVE and approval.form_name:
            arguments["metadata"] = request.POST
        try:
            control.apply(approval, **arguments)
        except InvalidDecision:
            return None  # The bound form shows the same errors, each beside its field.
        except ApprovalNotPending as error:
            too_late = gettext("Your decision was not recorded. %(why)s")
            messages.warning(request, too_late % {"why": display.text(error, 1000)})
            return HttpResponseRedirect(request.path)
        except AgentsError as error:
            self.reason_form.add_error(None, display.text(error, 1000))
            return None
        self.pages.log_change(request, approval, str(control.done))
        words = f"{control.done}: {display.text(approval)}"
        if approval.status == "pending":
            words = gettext("Your approval of “%(title)s” is recorded. It needs more.")
            words %= {"title": display.text(approval)}
        messages.success(request, words)
        return HttpResponseRedirect(self._next_url() or self.pages.url(request))

    def _next_url(self) -> str:
        others = inbox.waiting_for(self.request.user).exclude(pk=self.approval.pk)
        pk = others.values_list("pk", flat=True).first()
        return "" if pk is None else self.pages.url(self.request, "change", pk)

    def _context(self) -> dict[str, Any]:
        approval, user = self.approval, self.request.user
        entries = ApprovalEntry.objects.filter(approval_id=approval.pk)
        return {
            "title": display.text(approval, 1000),
            "badge": inbox.badge(approval),
            "time_left": inbox.time_left(approval),
            "too_late": display.text(why_not_pending(approval) or "", 1000),
            "is_asked": self.is_asked,
            "has_voted": inbox.votes_by(user, approval.pk).exists(),
            "votes": entries.filter(action="approved").count(),
            "quorum": approval.quorum,
            "subject": self._subject(),
            "details": readable(approval.encoded_details),
            "form": self.form,
            "form_trouble": self.form_trouble,
            "reason_form": self.reason_form,
            "entries": [_line(entry) for entry in entries.order_by("-id")[:MOST_ENTRIES]][::-1],
            "facts": self._facts(),
            "next_url": self._next_url(),
        }

    def _subject(self) -> str:
        if not self.approval.subject_model:
            return ""
        if (subject := self.approval.subject) is None:
            return gettext("Something that has since been deleted")
        return self.pages.links(self.request).to_subject(subject)

    def _facts(self) -> list[tuple[object, object]]:
        approval, links = self.approval, self.pages.links(self.request)
        run = f"{approval.workflow} {approval.workflow_id}"
        has_run = approval.run_id is not None and links.may_view(WorkflowRun)
        return display.facts(
            (gettext("Requested"), display.moment(approval.created_at)),
            (gettext("Deadline"), display.moment(approval.expires_at)),
            (gettext("Settled"), display.moment(approval.decided_at)),
            (gettext("Approvers"), _approvers(approval)),
            (gettext("Run"), links.to(WorkflowRun, approval.run_id, run) if has_run else ""),
        )


def _line(entry: ApprovalEntry) -> dict[str, Any]:
    is_decision = entry.action in ("approved", "rejected")
    return {
        "badge": display.badge(entry.action, entry.get_action_display()),
        "who": display.text(entry.user_name) or (gettext("the system") if is_decision else ""),
        "when": display.on_the_clock(entry.created_at),
        "reason": display.lines(entry.reason),
        "metadata": readable(entry.encoded_metadata),
    }


def _approvers(approval: Approval) -> str:
    rules = list(Approver.objects.filter(approval_id=approval.pk).values_list("kind", "value"))
    named = [value for kind, value in rules if kind == Approver.Kind.USER]
    users = get_user_model()._default_manager.filter(pk__in=named)
    names = [user.get_username() for user in users[:20]]
    for kind, value in dict.fromkeys(rules):
        if kind == Approver.Kind.GROUP:
            names.append(gettext("the group %(name)s") % {"name": value})
        elif kind == Approver.Kind.PERMISSION:
            names.append(gettext("anyone with the permission %(name)s") % {"name": value})
    return display.text(", ".join(names), 500)


class ApprovalAdmin(PageAdmin):
    controls = [APPROVE, REJECT]
    bulky = inbox.BULKY
    list_display = ["asked", "standing", "requested"]
    list_filter = [inbox.InboxFilter, WorkflowFilter, DateFilter, inbox.RunFilter]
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
        sees_all = inbox.sees_all(request)
        return [one for one in self.list_filter if sees_all or one is not WorkflowFilter]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Approval]:
        return inbox.visible(request)

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        """Finds other users' approvals too, so that they give 403 and not "no longer exists"."""
        return Approval.objects.filter(pk=self.pk_in(object_id)).first()

    def matching(self, rows: QuerySet[Any], term: str) -> Q:
        fields = ["title", "workflow", "workflow_id", "step_name"]
        run = WorkflowRun.objects.filter(workflow_id=term).values_list("pk", flat=True)
        return (
            search.has_id(term)
            | Q(run_id__in=list(run))
            | search.newest_contain(rows, term, fields)
            | Q(search.contains(term, fields), status="pending")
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

    def prepare_rows(self, rows: list[Any]) -> None:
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
