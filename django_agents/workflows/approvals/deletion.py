"""Deletes approvals, with their record and their files."""

from collections.abc import Collection
from functools import partial

from django_agents.core import errors
from django_agents.core.names import quoted
from django_agents.database.models import Rows
from django_agents.execution.hooks import HOOK_TYPE
from django_agents.queue.fence import write
from django_agents.queue.models import Alarm
from django_agents.workflows.approvals import files, notices
from django_agents.workflows.approvals.models import Approval, ApprovalEntry, Approver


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
    # Locked against a late comment.
    rows = Approval.all_tenants.filter(pk__in=ids).order_by("pk").locked()
    owners = list(rows.only("agent_label", "agent_name", "tenant"))
    hooks = Alarm.objects.filter(
        lane__in={owner.address.lane for owner in owners if owner.address},
        type=HOOK_TYPE,
        callback__in=notices.HOOKS,
        subject_id__in=ids,
    )
    unwanted = {owner.pk for owner in owners}.difference(hooks.values_list("subject_id", flat=True))
    for tenant in {owner.tenant for owner in owners}:
        own = unwanted.intersection(owner.pk for owner in owners if owner.tenant == tenant)
        files.delete_after_commit(own, tenant or "")
    for parts in (ApprovalEntry.all_tenants, Approver.objects):
        parts.filter(approval_id__in=unwanted).erase()
    Approval.objects.erase_ids(unwanted)
    return len(unwanted)
