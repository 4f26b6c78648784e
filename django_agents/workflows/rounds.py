"""`step.continue_as_new`. The run keeps its row, and its record moves to a new, finished one."""

import uuid
from collections.abc import Sequence
from typing import Any, Self

from django_agents.core.logs import logger
from django_agents.database.clock import clock
from django_agents.database.models import owned_by
from django_agents.database.querysets import chunks
from django_agents.queue import alarms
from django_agents.queue.claim import Claim
from django_agents.queue.writes import Outcome
from django_agents.workflows import store, writes
from django_agents.workflows.approvals import store as approvals
from django_agents.workflows.approvals.models import Approval
from django_agents.workflows.models import FINISHED, OpenAttempt, RunEvent, StepRecord, WorkflowRun

KEPT_WITH_THE_ROUND = [
    "workflow",
    "version",
    "round",
    "salt",
    "queue",
    "priority",
    "encoded_payload",
    "encoded_progress",
    "encoded_metadata",
    "encoded_headers",
    "started_at",
]


class Continued(writes.RunWrite, Outcome):
    needs_whole_row = True

    def __init__(self, claim: Claim, encoded_payload: str, version: int) -> None:
        super().__init__(claim, alarms.new() | alarms.NO_TROUBLE)
        self._columns = {"encoded_payload": encoded_payload, "version": version}

    @classmethod
    def apply(cls, writes: Sequence[Self]) -> None:
        for write, run in cls.current(writes):
            approvals.cancel_pending([run], "The run continued as new.")
            _hand_over(run, _add_round(run), str(write._columns["encoded_payload"]))
            afresh = {"status": "queued", "salt": uuid.uuid4().hex, "started_at": None}
            store.move(run, round=run.round + 1, **afresh, **write._columns)

    def log(self) -> None:
        subject = writes.describe(self.claim.alarm)
        if self.run is None:
            logger.info("%s stopped, as it was paused or ended", subject)
        else:
            logger.info("%s continues as new, with round %d", subject, self.run.round)


def _add_round(run: WorkflowRun) -> WorkflowRun:
    earlier = WorkflowRun(
        workflow_id=f"{run.workflow_id[:150]} (round {run.round}, {run.salt[:8]})",
        continued_as_id=run.pk,
        status="complete",
        created_at=run.started_at or run.created_at,
        finished_at=clock.now(),
        **{name: getattr(run, name) for name in KEPT_WITH_THE_ROUND},
        **owned_by(run.address),
    )
    WorkflowRun.objects.insert(earlier)
    return earlier


def _hand_over(run: WorkflowRun, earlier: WorkflowRun, encoded_payload: str) -> None:
    """Give the earlier round all that the next cannot need, so that retention can take it."""
    for rows in (StepRecord.objects, OpenAttempt.objects, Approval.all_tenants):
        rows.filter(run_id=run.pk).update(run_id=earlier.pk)
    read = RunEvent.objects.filter(run_id=run.pk, consumed__in=[True], key=None)
    read.update(run_id=earlier.pk)
    # The next round may wait for a child that its payload names.
    finished = WorkflowRun.objects.filter(parent_id=run.pk, status__in=FINISHED)
    children = finished.values_list("pk", "workflow_id")
    spare = {pk for pk, workflow_id in children if workflow_id not in encoded_payload}
    for ids in chunks(sorted(spare - _with_live_descendants(spare))):
        WorkflowRun.objects.filter(pk__in=ids).update(parent_id=earlier.pk)


def _with_live_descendants(ids: set[int]) -> set[int]:
    """Through these, `terminate()` and `pending_approvals` must still reach the descendants."""
    found: set[int] = set()
    ancestors: dict[Any, int] = {pk: pk for pk in ids}
    while ancestors:
        parents, ancestors = ancestors, {}
        for some in chunks(list(parents)):
            rows = WorkflowRun.objects.filter(parent_id__in=some)
            for pk, parent_id, status in rows.values_list("pk", "parent_id", "status"):
                if status in FINISHED:
                    ancestors[pk] = parents[parent_id]
                else:
                    found.add(parents[parent_id])
    return found
