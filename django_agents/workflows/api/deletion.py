"""Deletes runs, with their steps, events, tags and rounds. Their approvals stay on record."""

from collections.abc import Collection
from functools import partial

from django.db.models import Q

from django_agents.core.errors import InvalidTransition
from django_agents.database.models import Rows, lock_ids
from django_agents.database.querysets import chunks
from django_agents.queue.fence import write
from django_agents.queue.models import Alarm, Signal
from django_agents.workflows import models, reports, wakeups
from django_agents.workflows import store as run_store
from django_agents.workflows.api import controls
from django_agents.workflows.approvals import store as approvals
from django_agents.workflows.approvals.models import Approval

# An errored parent may be retried, and then ask for its child's result.
NEEDS_CHILDREN = [*models.UNFINISHED, "errored"]


def deletable(runs: Rows[models.WorkflowRun]) -> Rows[models.WorkflowRun]:
    """Those of `runs` that have finished, and whose parent has no more use for them."""
    is_needed = Q(parent__status__in=NEEDS_CHILDREN)
    return runs.filter(status__in=models.FINISHED, undoing=False).exclude(is_needed)


def delete(run: models.WorkflowRun) -> int:
    def apply() -> int:
        row = run_store.lock_for(run, "delete")
        if not deletable(models.WorkflowRun.objects.filter(pk=row.pk)).exists():
            raise InvalidTransition(f"The run {row} is still needed by its parent, {row.parent}.")
        return _erase([row.pk])

    return write(apply)


def delete_finished(runs: Rows[models.WorkflowRun]) -> int:
    """Delete what can be, in small transactions."""
    return sum(write(partial(delete_page, ids)) for ids in deletable(runs).id_pages())


def delete_page(ids: Collection[int], *, await_hooks: bool = False) -> int:
    """Delete those that are still deletable once they are locked."""
    page = models.WorkflowRun.objects.filter(pk__in=ids)
    lock_ids(page)
    unwanted = set(deletable(page).values_list("pk", flat=True))
    return _erase(unwanted - with_hooks_to_run(unwanted) if await_hooks else unwanted)


def with_hooks_to_run(ids: Collection[int]) -> set[int]:
    """One that has failed counts, since it can be retried."""
    lookups = {reports.hook_lookup(pk): pk for pk in ids}
    hooks = Alarm.objects.filter(lookup__in=list(lookups))
    return {lookups[lookup or ""] for lookup in hooks.values_list("lookup", flat=True)}


def destroy(runs: Rows[models.WorkflowRun]) -> None:
    """End and delete `runs`, in the caller's transaction."""
    for ids in runs.id_pages():
        page = list(run_store.lock_all(ids).values())
        controls.terminate_trees(page, undo=False)
        undoing = [run for run in page if run.undoing]
        wakeups.after_ending(undoing)
        wakeups.withdraw(undoing, Signal.REVOKE)
        _erase(ids)


def _erase(ids: Collection[int]) -> int:
    if not ids:
        return 0
    for rounds in models.WorkflowRun.objects.filter(continued_as_id__in=ids).id_pages():
        _erase([pk for pk in rounds if pk not in ids])
    runs = models.WorkflowRun.objects.filter(pk__in=ids)
    approvals.cancel_pending(runs.only("pk"), "The run was deleted.")
    Approval.all_tenants.filter(run_id__in=ids).update(run=None)
    models.WorkflowRun.objects.filter(parent_id__in=ids).update(parent=None)
    for pk, run_id in runs.exclude(continued_as=None).values_list("pk", "continued_as"):
        _forget_keys(pk, run_id)
    for model in (models.StepRecord, models.OpenAttempt, models.RunEvent, models.RunTag):
        model.objects.filter(run_id__in=ids).erase()
    models.WorkflowRun.objects.erase_ids(ids)
    return len(ids)


def _forget_keys(round_id: int, run_id: int) -> None:
    """The keyed events that a round read have stayed with the run, which checks new ones."""
    waits = models.StepRecord.objects.filter(run_id=round_id, kind="wait_for_event")
    read = [one.facts.get("event") for one in waits.filter(status="complete").only("encoded_facts")]
    for ids in chunks([pk for pk in read if pk is not None]):
        models.RunEvent.objects.filter(pk__in=ids, run_id=run_id).erase()
