"""Every change of an approval goes through here, and adds an entry to its history."""

from collections.abc import Iterable, Mapping
from typing import Any

from django.db.models import QuerySet

from django_agents.core import plain_json, values
from django_agents.core.failures import storable
from django_agents.core.names import quoted
from django_agents.database.clock import clock
from django_agents.database.compiled.queries import Prepared
from django_agents.database.querysets import chunks
from django_agents.live.publishing import publish
from django_agents.workflows.approvals.models import Approval, ApprovalEntry, Approver
from django_agents.workflows.models import WorkflowRun

MAX_REASON_LENGTH = 10_000


def note(
    approval: Approval,
    action: str,
    user: Any = None,
    reason: str = "",
    metadata: str = "null",
    **facts: Any,
) -> ApprovalEntry:
    entry: ApprovalEntry = ApprovalEntry.all_tenants.create(
        approval_id=approval.pk,
        action=action,
        encoded_user_pk=encoded_pk(user),
        user_name="" if user is None else name_of(user),
        reason=reason,
        encoded_metadata=metadata,
        encoded_facts=values.encode(facts, "The form's values") if facts else None,
        created_at=clock.now(),
    )
    return entry


def encoded_pk(user: Any) -> str:
    return values.encode(user and user.pk, "The user's primary key")


def name_of(user: Any) -> str:
    return storable(str(user.get_username()), 255)


def update(approval: Approval, **columns: Any) -> None:
    Approval.all_tenants.filter(pk=approval.pk).update(**columns)
    vars(approval).update(columns)


def settle(approval: Approval, status: str, reason: str = "", **columns: Any) -> None:
    """End a pending approval, whose run is locked."""
    update(approval, status=status, reason=reason, decided_at=clock.now(), **columns)
    Approver.objects.filter(approval_id=approval.pk).update(inbox_order=None)
    publish(approval.address, approval.status_frame())


def close(approval: Approval, status: str, reason: str = "") -> None:
    """End it as "expired" or "cancelled", which nobody decides."""
    note(approval, status, reason=reason)
    settle(approval, status, reason)


def withdraw(approval: Approval, event_type: str) -> None:
    close(approval, "cancelled", f"The event {quoted(event_type)} withdrew it.")


@Prepared
def cancellable(run_id: int) -> QuerySet[Approval, int]:
    requests = Approval.all_tenants.filter(run_id=run_id).exclude(encoded_cancel_on="[]")
    return requests.values_list("pk", flat=True)


def withdraw_on(ids: list[int], event_type: str) -> bool:
    """Withdraw the requests that an event cancels, at once: no later decision may overtake it."""
    pending = Approval.all_tenants.filter(pk__in=ids).pending() if ids else ()
    cancelled = [one for one in pending if event_type in plain_json.decode(one.encoded_cancel_on)]
    for approval in cancelled:
        withdraw(approval, event_type)
    return bool(cancelled)


def cancel_pending(runs: Iterable[WorkflowRun], reason: str, **which: Any) -> None:
    approvals = Approval.all_tenants.filter(run_id__in=[run.pk for run in runs], **which)
    for approval in approvals.filter(status="pending"):
        close(approval, "cancelled", reason)


def forget(run: WorkflowRun, positions: list[int]) -> None:
    """Detach approvals from steps that the run is going to take again. They stay on record."""
    for some in chunks(positions):
        cancel_pending([run], "The run was started again.", step_position__in=some)
        Approval.all_tenants.filter(run_id=run.pk, step_position__in=some).update(
            step_position=None
        )


def move_steps(run_id: int, positions: Mapping[int, int]) -> None:
    """`positions` has the new one for each old one."""
    asked = Approval.all_tenants.filter(run_id=run_id).values_list("pk", "step_position")
    # All are read first, since one may take the place that another leaves.
    rows = [row for some in chunks(list(positions)) for row in asked.filter(step_position__in=some)]
    for pk, position in rows:
        Approval.all_tenants.filter(pk=pk).update(step_position=positions[position or 0])


def entries_of(approval: Approval, **which: Any) -> QuerySet[ApprovalEntry]:
    entries: QuerySet[ApprovalEntry] = ApprovalEntry.all_tenants.filter(approval_id=approval.pk)
    return entries.filter(**which)


def votes_for(approval: Approval) -> list[ApprovalEntry]:
    """Those that count."""
    return list(entries_of(approval, action="approved"))


def deciders_of(approval: Approval) -> list[ApprovalEntry]:
    """The entries that settled it."""
    return list(entries_of(approval, action=approval.status))
