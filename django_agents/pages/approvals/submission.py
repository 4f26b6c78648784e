"""Carries out what the decision page has sent."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest
from django.utils.translation import gettext as _

from django_agents.core.errors import (
    AgentsError,
    ApprovalChanged,
    ApprovalNotPending,
    InvalidArgument,
    InvalidDecision,
    NotAnApprover,
)
from django_agents.models import Approval
from django_agents.pages import display, drafts
from django_agents.pages.approvals import summary, wording
from django_agents.pages.approvals.forms import CommentForm, DelegationForm, ReasonForm
from django_agents.workflows.approvals import api, forms, votes

DECIDING = ("_approve", "_reject", "_outcome")
BUTTONS = (*DECIDING, "_delegate", "_comment")
VERSION = "decision-version"


def with_files(typed: Any, request: HttpRequest) -> Any:
    data = typed.copy()
    data.update(request.FILES)
    return data


@dataclass
class Submission:
    """Its private methods return whether they recorded anything, or None if they refused."""

    request: HttpRequest
    approval: Approval
    warnings: list[str]
    log: Callable[[str], None]
    check_reaches: Callable[[Any], None]

    @property
    def user(self) -> Any:
        return self.request.user

    def carry_out(self, button: str) -> bool:
        """Whether it is done. If not, the warnings or the forms' errors say why."""
        comment = CommentForm(self.request.POST)
        if not comment.is_valid():
            return False
        text = comment.cleaned_data["comment"]
        try:
            if button == "_comment":
                api.comment(self.approval, self.user, text)
                drafts.keep(self.request, without=[comment.add_prefix("comment")])
                return True
            is_new = self._delegate() if button == "_delegate" else self._decide(button)
            if is_new is not None and text:
                api.comment(self.approval, self.user, text)
            return is_new is not None
        except (InvalidDecision, ApprovalChanged):
            pass  # The page finds the same.
        except (ApprovalNotPending, NotAnApprover):
            self.warnings.append(_("What you sent was not recorded."))
        except AgentsError as error:
            words = _("Nothing was recorded. %(why)s")
            self.warnings.append(words % {"why": display.text(error, 1000)})
        return False

    def _decide(self, button: str) -> bool | None:
        approval, data = self.approval, self.request.POST
        if not (form := ReasonForm(data)).is_valid():
            return None
        reason, version = form.cleaned_data["reason"], data.get(VERSION, 1)
        is_new: bool | None
        if button == "_reject":
            is_new = api.reject(approval, self.user, reason, version)
        elif button == "_outcome":
            self._check_not_lost(reason, version)
            is_new = api.decide(approval, data[button], self.user, reason, version)
        elif (is_new := self._approve(reason, version)) is None:
            return None
        if is_new:
            self.log(_("Approved") if button == "_approve" else summary.outcome_label(approval))
        return is_new

    def _approve(self, reason: str, version: Any) -> bool | None:
        metadata = with_files(self.request.POST, self.request) if self.approval.form_name else None
        try:
            is_new = api.approve(self.approval, self.user, reason, metadata, version)
        except AgentsError:
            raise
        except Exception as error:  # The form's own code, or the storage of its files.
            raise AgentsError(wording.trouble(self.approval, error)) from error
        own = wording.last_decision(self.approval, self.user)
        if is_new or (own is not None and own.reason == reason):
            return is_new
        self.warnings.append(_("You have approved this already. Add a comment to say more."))
        return None

    def _check_not_lost(self, reason: str, version: Any) -> None:
        """Someone who edits the form to ask for changes would otherwise ask for nothing."""
        approval = self.approval
        if reason or not approval.form_name or str(version) != str(approval.version):
            return
        is_edited = False
        with suppress(Exception), forms.savepoint():  # A broken form stops no outcome.
            ballot = votes.Ballot(approval, with_files(self.request.POST, self.request))
            is_edited = ballot.differs_from(ballot.shown)
        if is_edited:
            raise InvalidArgument(
                _("Only Approve sends the form. Give your changes as the reason.")
            )

    def _delegate(self) -> bool | None:
        if not (form := DelegationForm(self.request.POST)).is_valid():
            return None
        to = form.cleaned_data["to"]
        self.check_reaches(to)
        if is_new := api.delegate(self.approval, self.user, to, form.cleaned_data["reason"]):
            self.log(_("Delegated to %(name)s") % {"name": display.text(to.get_username())})
        return is_new
