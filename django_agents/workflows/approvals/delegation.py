"""Handing a vote to someone else. It never adds a vote, and never lets the excluded in."""

import json
from typing import Any

from django.utils.translation import gettext as _

from django_agents.core.errors import InvalidArgument
from django_agents.core.names import printable
from django_agents.workflows.approvals import eligibility, notices, store
from django_agents.workflows.approvals.eligibility import Role
from django_agents.workflows.approvals.models import Approval
from django_agents.workflows.approvals.terms import user_key
from django_agents.workflows.models import WorkflowRun


def last_by(approval: Approval, giver: Any) -> Any:
    own = store.entries_of(approval, encoded_user_pk=store.encoded_pk(giver))
    return own.filter(action="delegated").last()


def is_repeated(approval: Approval, giver: Any, taker: Any) -> bool:
    if eligibility.role_of(approval, giver) is not Role.DELEGATOR:
        return False
    return bool(last_by(approval, giver).facts["to_pk"] == taker.pk)


def hand_over(
    approval: Approval, run: WorkflowRun | None, giver: Any, taker: Any, reason: str
) -> None:
    if refusal := _why_not(approval, giver, taker):
        names = {"giver": store.name_of(giver), "taker": store.name_of(taker)}
        raise InvalidArgument(printable(refusal % names))
    eligibility.hand_over(approval, giver, taker)
    to = [[eligibility.Kind.USER.value, store.name_of(taker)]]
    entry = store.note(approval, "delegated", giver, reason, to=to, to_pk=taker.pk)
    notices.updated(run, approval, entry, [taker.pk])


def _will_be_excluded(approval: Approval, user: Any) -> bool:
    rule = [eligibility.Kind.EXCLUDED.value, user_key(user)]
    return any(rule in one["rules"] for one in json.loads(approval.encoded_escalations))


def _why_not(approval: Approval, giver: Any, taker: Any) -> str:
    voted = {vote.user_pk for vote in store.votes_for(approval)}
    role = eligibility.role_of(approval, taker)
    if giver.pk in voted:
        return _("%(giver)s has already voted, and so has no vote to hand over.")
    if taker.pk == giver.pk:
        return _("The vote is with %(taker)s already.")
    if not eligibility.is_active(taker):
        return _("The account of %(taker)s is not active.")
    if role in (Role.EXCLUDED, Role.REQUESTER) or _will_be_excluded(approval, taker):
        return _("%(taker)s is excluded from deciding this request.")
    if taker.pk in voted:
        return _("%(taker)s has already voted, and nobody counts twice.")
    if role is Role.APPROVER and approval.quorum > 1:
        left = {user.pk for user in eligibility.named_users(approval)} - {giver.pk}
        if len(left | voted | {taker.pk}) < approval.quorum:
            return _(
                "%(taker)s is an approver already, and nobody counts twice. "
                "Too few would be left to approve this request."
            )
    return ""
