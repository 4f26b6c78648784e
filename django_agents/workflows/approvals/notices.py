"""Who is told what about an approval: its agent through hooks, and people by e-mail."""

import json
from collections.abc import Iterable
from functools import partial
from typing import Any

from django.contrib.auth import get_user_model

from django_agents.database.routing import fresh
from django_agents.execution import hooks
from django_agents.execution.middleware import for_tenant
from django_agents.queue.models import Alarm
from django_agents.workflows import reports
from django_agents.workflows.approvals import eligibility, emails, store
from django_agents.workflows.approvals.models import Approval, ApprovalEntry
from django_agents.workflows.models import WorkflowRun

HOOKS = ("on_approval_requested", "on_approval_escalated", "on_approval_updated")
OCCASIONS = {"approved": "changed", "delegated": "delegated", "commented": "commented"}


def requested(run: WorkflowRun, approval: Approval) -> None:
    _call(run, approval, "on_approval_requested")
    emails.send_later(run, approval, "requested", partial(_yet_to_vote, approval))


def escalated(run: WorkflowRun, approval: Approval, action: str) -> None:
    _call(run, approval, "on_approval_escalated")
    emails.send_later(run, approval, action, partial(_yet_to_vote, approval))


def updated(
    run: WorkflowRun | None,
    approval: Approval,
    entry: ApprovalEntry,
    user_pks: Iterable[Any] | None = None,
) -> None:
    """Without `user_pks`, the mail goes to all who have taken part."""

    def recipients() -> list[Any]:
        pks = _in_the_record(approval) if user_pks is None else set(user_pks)
        users = fresh(get_user_model()._default_manager)
        return list(users.filter(pk__in=pks - {None, entry.user_pk}))

    _call(run, approval, "on_approval_updated", entry=entry.pk)
    emails.send_later(run, approval, OCCASIONS[entry.action], recipients, entry)


def settled(run: WorkflowRun | None, approval: Approval) -> None:
    """It has been decided, or has expired."""
    if approval.requester_pk is not None:
        requester = fresh(get_user_model()._default_manager).filter(pk=approval.requester_pk)
        emails.send_later(run, approval, "settled", requester.all)


def _in_the_record(approval: Approval) -> set[Any]:
    entries = store.entries_of(approval).only("encoded_user_pk")
    handed_to = {one.facts["to_pk"] for one in store.entries_of(approval, action="delegated")}
    return {one.user_pk for one in entries} | handed_to


def _yet_to_vote(approval: Approval) -> list[Any]:
    voted = {vote.user_pk for vote in store.votes_for(approval)}
    return [user for user in eligibility.named_users(approval) if user.pk not in voted]


def _call(run: WorkflowRun | None, approval: Approval, hook: str, **facts: Any) -> None:
    alarm = hooks.hook_alarm(
        approval.address,
        hook,
        for_tenant("" if run is None else run.encoded_headers, approval.tenant),
        subject_id=approval.pk,
        lookup=None if run is None else reports.hook_lookup(run.pk),  # Retention keeps the run.
        workflow_id=approval.workflow_id,
        **facts,
    )
    hooks.call_later([alarm])


@hooks.loads(*HOOKS)
def _load(alarm: Alarm) -> tuple[Any, ...] | None:
    if (approval := Approval.all_tenants.filter(pk=alarm.subject_id or 0).first()) is None:
        return None
    entry_id = json.loads(alarm.encoded_options).get("entry")
    return (
        (approval,) if entry_id is None else (approval, store.entries_of(approval).get(pk=entry_id))
    )
