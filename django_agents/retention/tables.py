"""The retention rule of each table."""

from datetime import datetime
from typing import Any

from django.db import Error
from django.db.models import Q, QuerySet
from django.utils.translation import gettext_lazy as _

from django_agents.database.querysets import bounded_count
from django_agents.database.transactions import is_contention, worker_transaction
from django_agents.execution.models import AgentInstance
from django_agents.fibers.models import Fiber
from django_agents.live import pruning
from django_agents.queue import rescue
from django_agents.queue.models import Alarm, Worker
from django_agents.retention.rule import Batch, Expiry, Rule
from django_agents.tasks.models import TaskRecord
from django_agents.workflows.api import deletion
from django_agents.workflows.approvals import api as approvals
from django_agents.workflows.approvals.models import Approval
from django_agents.workflows.models import UNFINISHED, RunEvent, StepRecord, WorkflowRun

# A transaction takes fewer runs when they have more steps or events than this between them.
MOST_DEPENDENTS = 5_000


class Runs(Expiry):
    """The runs of one class and status, with their steps, events and tags."""

    model = WorkflowRun
    noun = _("workflow runs")
    since = "finished_at"
    pinned = ("status", "workflow")

    def __init__(self, cutoff: datetime, leaving_parents: Q, **columns: Any) -> None:
        super().__init__(cutoff, **columns)
        self.holds_children = columns["status"] in deletion.NEEDS_CHILDREN
        self._leaving_parents = leaving_parents

    def count(self, most: int) -> int:
        # An errored parent holds its children only until it goes itself.
        is_held = Q(parent__status__in=UNFINISHED) | (
            Q(parent__status="errored") & ~self._leaving_parents
        )
        return bounded_count(self.rows.filter(undoing=False).exclude(is_held), most)

    def trim(self, ids: list[int]) -> list[int]:
        for model in (StepRecord, RunEvent):
            while len(ids) > 1 and _is_heavy(model.objects.filter(run_id__in=ids)):
                ids = ids[: len(ids) // 2]
        return ids

    def deletable(self, ids: list[int]) -> list[int]:
        return list(deletion.deletable(self.table.filter(pk__in=ids)).values_list("pk", flat=True))

    def erase(self, ids: list[int]) -> int:
        return deletion.delete_page(ids, await_hooks=True)


def _is_heavy(dependents: QuerySet[Any]) -> bool:
    return bounded_count(dependents, MOST_DEPENDENTS + 1) > MOST_DEPENDENTS


class Fibers(Expiry):
    model = Fiber
    noun = _("fibers")
    since = "finished_at"

    def erase(self, ids: list[int]) -> int:
        return Fiber.objects.filter(pk__in=ids).delete()[0]  # It skips those with hooks to run.


class Tasks(Expiry):
    model = TaskRecord
    noun = _("tasks")
    since = "finished_at"

    def deletable(self, ids: list[int]) -> list[int]:
        # A finished task keeps its alarm until `task_finished` has been sent.
        lanes = {task.lane for task in TaskRecord.objects.filter(pk__in=ids).only("schedule_id")}
        awaited = Alarm.objects.filter(lane__in=lanes, subject_id__in=ids)
        return list(set(ids).difference(awaited.values_list("subject_id", flat=True)))


class FailedAlarms(Expiry):
    """Schedules and hooks that failed permanently. `due_at` is when they did."""

    model = Alarm
    noun = _("failed schedules")
    since = "due_at"


class Approvals(Expiry):
    """Settled approvals whose run is gone, with their record and their approvers."""

    model = Approval
    noun = _("approvals")
    since = "decided_at"

    def erase(self, ids: list[int]) -> int:
        return approvals.delete_page(ids)


class DeadWorkers(Expiry):
    model = Worker
    noun = _("dead workers")
    since = "expires_at"

    def deletable(self, ids: list[int]) -> list[int]:
        # A rescue reads the row, to learn whether the worker ran a suspected crash in isolation.
        return list(set(ids) - rescue.holders())


class UnusedInstances(Expiry):
    """Rows that only ever served as a lock. Taking the lock again makes a new one."""

    model = AgentInstance
    noun = _("unused agents")
    since = "used_at"


class LiveUpdates(Rule):
    name = "live"
    noun = _("live updates")

    def is_due(self) -> bool:
        """Finding out takes one batch, which is usually all there is."""
        try:
            with worker_transaction():  # The loop that asks must not wait for a lock.
                return self.prune(None).cursor is not None
        except Error as error:
            if is_contention(error):
                return True
            raise

    def count(self, most: int) -> int:
        return 0  # They are not job history, so a preview leaves them out.

    def prune(self, cursor: list[Any] | None) -> Batch:
        # On a busy site more expire every moment, so a batch that is not full is the last.
        deleted = pruning.prune()
        return Batch(deleted, 0, [] if deleted >= pruning.BATCH else None)
