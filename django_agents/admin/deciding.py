"""The decision page, and the controls that approve and reject."""

from typing import TYPE_CHECKING, Any

from django import forms
from django.contrib import messages
from django.contrib.auth import get_user_model
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext, gettext_lazy

from django_agents.admin import display, inbox
from django_agents.admin.controls import Control, ControlForm
from django_agents.admin.readable import readable
from django_agents.core.errors import AgentsError, ApprovalNotPending, InvalidDecision
from django_agents.models import Approval, ApprovalEntry, Approver, WorkflowRun
from django_agents.workflows.approvals import eligibility
from django_agents.workflows.approvals import store as approval_store
from django_agents.workflows.approvals.api import why_not_pending
from django_agents.workflows.approvals.forms import form_class_of, proposed

if TYPE_CHECKING:
    from django_agents.admin.base import PageAdmin

MOST_ENTRIES = 200


class ReasonForm(ControlForm):
    prefix = "decision"  # The workflow's own form may have a "reason" too.
    reason = forms.CharField(
        label=gettext_lazy("Reason (optional)"),
        required=False,
        max_length=approval_store.MAX_REASON_LENGTH,
        widget=forms.Textarea({"rows": 2}),
    )

    def arguments(self) -> dict[str, Any]:
        return {"by": self.user, "reason": self.cleaned_data["reason"]}

    def summary(self) -> str:
        return str(self.cleaned_data["reason"])


def approve(approval: Approval, *, by: Any, reason: str, metadata: Any = None) -> None:
    if inbox.is_open(approval) and inbox.votes_by(by).filter(approval_id=approval.pk).exists():
        raise ApprovalNotPending(gettext("You have already approved this."))
    approval.approve(by=by, reason=reason, metadata=metadata)


def _short_of_quorum(approval: Approval) -> str:
    is_short = approval.status == "pending"
    return gettext("Your vote counts, and it needs more.") if is_short else ""


APPROVE = Control(
    "approve",
    gettext_lazy("Approve"),
    gettext_lazy("Approved"),
    approve,
    inbox.is_open,
    gettext_lazy("A request that has a form is approved with the values that it proposes."),
    form=ReasonForm,
    permission="decide",
    remark=_short_of_quorum,
)
REJECT = Control(
    "reject",
    gettext_lazy("Reject"),
    gettext_lazy("Rejected"),
    Approval.reject,
    inbox.is_open,
    gettext_lazy("One rejection settles a request, and cannot be taken back."),
    form=ReasonForm,
    permission="decide",
    is_destructive=True,
)


class DecisionPage:
    def __init__(self, pages: "PageAdmin", request: HttpRequest, approval: Approval) -> None:
        self.pages, self.request, self.approval = pages, request, approval
        self.may_decide = eligibility.may_decide(approval, request.user)
        self.reason_form = ReasonForm(request.POST or None, approval, request.user)
        self.form: forms.BaseForm | None = None
        self.form_trouble = ""
        if self.may_decide and inbox.is_open(approval):
            self._build_form()

    def respond(self) -> HttpResponse:
        if self.request.method == "POST":
            if not self.may_decide:
                raise PermissionDenied
            if self.reason_form.is_valid() and (response := self._decide()) is not None:
                return response
        return self.pages.render(self.request, "decision", self._context())

    def _build_form(self) -> None:
        data = self.request.POST if "_approve" in self.request.POST else None
        try:
            if (form_class := form_class_of(self.approval)) is not None:
                self.form = form_class(data=data, initial=proposed(self.approval))
        except AgentsError as error:
            self.form_trouble = display.text(error)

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
        has_voted = inbox.votes_by(user).filter(approval_id=approval.pk).exists()
        return {
            "title": display.text(approval, 1000),
            "badge": inbox.badge(approval),
            "time_left": inbox.time_left(approval),
            "too_late": display.text(why_not_pending(approval) or "", 1000),
            "is_asked": self.may_decide and inbox.is_open(approval),
            "has_voted": has_voted,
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
        subject = self.approval.subject
        if subject is None:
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
