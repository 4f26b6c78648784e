"""Approving, rejecting and deleting. The run's lock puts rival decisions in order."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from django.contrib.auth import get_user_model
from django.contrib.auth.models import AnonymousUser
from django.utils.functional import Promise

from django_agents.core import errors, values
from django_agents.core.failures import storable
from django_agents.core.names import quoted, type_name
from django_agents.core.options import check_id
from django_agents.database.clock import clock
from django_agents.database.models import Rows
from django_agents.execution.hooks import HOOK_TYPE
from django_agents.queue.fence import write
from django_agents.queue.models import Alarm
from django_agents.workflows import store as run_store
from django_agents.workflows import wakeups
from django_agents.workflows.approvals import eligibility, forms, store
from django_agents.workflows.approvals.models import Approval, ApprovalEntry, Approver
from django_agents.workflows.approvals.terms import SYSTEM
from django_agents.workflows.models import WorkflowRun


def approval_of(run: WorkflowRun, approval: Approval | int | str | None) -> Approval:
    """The run's first approval unless one is named, so a repeated call passes no later one."""
    approvals: Rows[Approval] = Approval.objects.filter(run_id=run.pk).order_by("id")
    if approval is None:
        if run.round > 1:
            raise errors.ApprovalNotPending(
                f"The run {run} has continued as new. Say which approval is meant, with approval=."
            )
        if (found := approvals.first()) is None:
            raise errors.ApprovalNotPending(f"The run {run} has not asked for an approval.")
        return found
    pk = approval.pk if isinstance(approval, Approval) else check_id(approval, "approval")
    if (found := approvals.filter(pk=pk).first()) is None:
        raise errors.InvalidArgument(f"The run {run} has no approval with the id {pk}.")
    return found


def approve(approval: Approval, by: Any, reason: str, metadata: Any) -> None:
    reason = _check_reason(reason)

    def vote(row: Approval, user: Any) -> None:
        earlier = store.votes_for(row)
        # With no values of its own, a vote backs those of the last, and not the initial ones.
        cleaned = None if earlier and metadata is None else forms.clean(row, metadata)
        encoded = values.encode(cleaned, "metadata")
        if user is not None and any(entry.user_pk == user.pk for entry in earlier):
            return
        store.note(row, "approved", user, reason, encoded)
        if user is None or len(earlier) + 1 >= row.quorum:
            # The last word on each counts.
            reasons = [entry.reason for entry in earlier] + [reason]
            given = [entry.encoded_metadata for entry in earlier] + [encoded]
            store.settle(
                row,
                "approved",
                next((text for text in reversed(reasons) if text), ""),
                next((text for text in reversed(given) if text != "null"), "null"),
            )

    _decide(approval, by, vote)


def reject(approval: Approval, by: Any, reason: str) -> None:
    reason = _check_reason(reason)

    def veto(row: Approval, user: Any) -> None:
        store.note(row, "rejected", user, reason)
        store.settle(row, "rejected", reason)

    _decide(approval, by, veto)


def why_not_pending(approval: Approval) -> str | None:
    """What to tell someone who comes too late, or None if they do not."""
    name = quoted(str(approval))
    if approval.status in ("approved", "rejected"):
        entries = ApprovalEntry.objects.filter(approval_id=approval.pk, action=approval.status)
        who = ", ".join(entry.user_name or "the system" for entry in entries)
        return f"{name} was already {approval.status} by {who}."
    if approval.status == "cancelled":
        return f"{name} was cancelled. {approval.reason}"
    is_overdue = approval.expires_at is not None and approval.expires_at <= clock.now()
    return f"{name} has expired." if approval.status == "expired" or is_overdue else None


def _decide(approval: Approval, by: Any, decide: Callable[[Approval, Any], None]) -> None:
    is_user = isinstance(by, get_user_model() | AnonymousUser)
    if not is_user and by is not None and by is not SYSTEM:
        raise errors.InvalidType(f"by must be a user or SYSTEM, not {type_name(by)}.")

    def apply() -> Approval:
        run = run_store.lock_all([approval.run_id]).get(approval.run_id or 0)
        row = Approval.objects.filter(pk=approval.pk).locked().first()
        if row is None:
            raise errors.ApprovalNotPending(f"{quoted(str(approval))} has been deleted.")
        _check_right(row, by)
        if (refusal := why_not_pending(row)) is not None:
            raise errors.ApprovalNotPending(refusal)
        decide(row, by if is_user else None)
        if run is not None and row.status != "pending":
            wakeups.nudge(run)
        return row

    vars(approval).update(vars(write(apply)))


def _check_right(approval: Approval, by: Any) -> None:
    name = quoted(str(approval))
    if by is None:
        if approval.names_approvers or approval.quorum > 1:
            raise errors.NotAnApprover(
                f"{name} names its approvers or a quorum, so say who decides: by=user, "
                "or by=SYSTEM for the program's own decision."
            )
    elif by is not SYSTEM and not eligibility.may_decide(approval, by):
        raise errors.NotAnApprover(f"{quoted(str(by))} may not decide {name}.")


def _check_reason(reason: object) -> str:
    if not isinstance(reason, str | Promise):
        raise errors.InvalidType(f"reason must be text, not {type_name(reason)}.")
    text = str(reason)
    if len(text) > store.MAX_REASON_LENGTH:
        raise errors.LimitExceeded(
            f"A reason can have {store.MAX_REASON_LENGTH:,} characters, not {len(text):,}."
        )
    return storable(text, 6 * store.MAX_REASON_LENGTH)


def delete(approval: Approval) -> int:
    row = Approval.objects.filter(pk=approval.pk)
    if row.exclude(run=None).exists():
        raise errors.InvalidTransition(
            f"{quoted(str(approval))} is needed by its run. Delete that first."
        )
    return delete_unneeded(row)


def delete_unneeded(approvals: Rows[Approval]) -> int:
    """Delete those whose run is gone, in small transactions."""
    return sum(write(partial(delete_page, ids)) for ids in approvals.filter(run=None).id_pages())


def delete_page(ids: Collection[int]) -> int:
    """Delete these, whose run is gone. An approval stays until its hooks have run."""
    owners = list(Approval.objects.filter(pk__in=ids).only("agent_label", "agent_name"))
    hooks = Alarm.objects.filter(
        lane__in={owner.address.lane for owner in owners if owner.address},
        type=HOOK_TYPE,
        callback__in=["on_approval_requested", "on_approval_escalated"],
        subject_id__in=ids,
    )
    unwanted = {owner.pk for owner in owners}.difference(hooks.values_list("subject_id", flat=True))
    for model in (ApprovalEntry, Approver):
        model.objects.filter(approval_id__in=unwanted).erase()
    Approval.objects.erase_ids(unwanted)
    return len(unwanted)
