"""Retention rules: each finds expired rows of one table, and deletes them in batches."""

from abc import ABC, abstractmethod
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from django.db import Error
from django.db.models import BigIntegerField, BooleanField, ExpressionWrapper, F, Q, QuerySet
from django.db.models.functions import Cast, Substr
from django.utils.translation import gettext_lazy as _

from django_agents.database.models import Rows, Table
from django_agents.database.querysets import Pinned, bounded_count
from django_agents.database.transactions import is_contention, worker_transaction
from django_agents.execution.models import AgentInstance
from django_agents.fibers import api as fibers
from django_agents.fibers.models import Fiber
from django_agents.live import pruning
from django_agents.operations.models import Operation, Receipt
from django_agents.queue import rescue
from django_agents.queue.fence import write
from django_agents.queue.models import Alarm, KeyLock, State, Worker
from django_agents.tasks.models import TaskRecord
from django_agents.workflows.api import deletion
from django_agents.workflows.approvals import deletion as approvals
from django_agents.workflows.approvals.models import Approval
from django_agents.workflows.models import UNFINISHED, RunEvent, StepRecord, WorkflowRun

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

BATCH = 500
# A transaction takes fewer runs when they have more steps or events than this between them.
MOST_DEPENDENTS = 5_000


class Batch(NamedTuple):
    deleted: int
    skipped: int
    # Where the next batch begins, as plain JSON; None after the last one.
    cursor: list[Any] | None


class Rule(ABC):
    name: str  # The same on every worker.
    noun: ClassVar["StrOrPromise"]

    @abstractmethod
    def is_due(self) -> bool:
        """A cheap check for expired rows. It may give false positives."""

    @abstractmethod
    def count(self, most: int) -> int: ...

    @abstractmethod
    def prune(self, cursor: list[Any] | None) -> Batch:
        """Delete one batch. Continuing from `cursor` avoids reading skipped rows again."""


class Expiry(Rule):
    """The rows that match `columns` and are older than `cutoff`: one range of an index."""

    model: ClassVar[type[Table]]
    # The column that a period counts from. An index serves `rows` in this order.
    since: ClassVar[str] = "finished_at"
    # The columns before `since` in that index, if other indexes begin with them too.
    pinned: ClassVar[tuple[str, ...]] = ()

    def __init__(self, cutoff: datetime, **columns: Any) -> None:
        self.name = repr([self.model.__name__, *columns.values()])
        pins = [Pinned(F(name), columns.pop(name)) for name in self.pinned]
        self.condition = Q(*pins, **columns, **{f"{self.since}__lte": cutoff})
        self.table: Rows[Any] = Rows(self.model)
        self.rows = self.table.filter(self.condition)

    def is_due(self) -> bool:
        return bool(self.rows.order_by(*self.pinned, self.since).values_list("pk")[:1])

    def count(self, most: int) -> int:
        return bounded_count(self.rows, most)

    def prune(self, cursor: list[Any] | None) -> Batch:
        ages = dict(self.after(cursor).values_list("pk", self.since)[:BATCH])
        ids = self.trim(list(ages))
        deletable = self.deletable(ids) if ids else []
        deleted = write(lambda: self._lock_and_delete(deletable)) if deletable else 0
        is_last = len(ids) == len(ages) < BATCH
        following = None if is_last else [ages[ids[-1]].isoformat(), ids[-1]]
        return Batch(deleted, len(ids) - deleted, following)

    def after(self, cursor: list[Any] | None) -> Rows[Any]:
        rows = self.rows.order_by(*self.pinned, self.since, "pk")
        if cursor is None:
            return rows
        moment, pk = datetime.fromisoformat(cursor[0]), cursor[1]
        is_later = Q(**{f"{self.since}__gt": moment}) | Q(pk__gt=pk)
        return rows.filter(is_later, **{f"{self.since}__gte": moment})

    def trim(self, ids: list[Any]) -> list[Any]:
        """As much of the front of a batch as one small transaction can delete."""
        return ids

    def deletable(self, ids: list[Any]) -> list[Any]:
        """The rows that nothing needs. Checked before locking, so that the rest are not locked."""
        return ids

    def erase(self, ids: list[Any]) -> int:
        """Delete these locked rows, and whatever goes with them."""
        self.table.erase_ids(ids)
        return len(ids)

    def _lock_and_delete(self, ids: list[Any]) -> int:
        # Locked by primary key alone: on MySQL, a search locks the rows that it merely passes.
        # A row that someone else holds is in use, and waits for the next sweep.
        free = self.table.filter(pk__in=ids).order_by("pk").locked(skip=True)
        locked = list(free.values_list("pk", flat=True))
        # Checked again under the lock, since it may have been retried or restarted meanwhile.
        # As a column and not as a filter, so that the planner keeps to the primary key.
        matches = ExpressionWrapper(self.condition, BooleanField())
        checked = self.table.filter(pk__in=locked).values_list("pk", matches)
        due = [pk for pk, is_due in checked if is_due]
        return self.erase(due) if due else 0


class WithHooks(Expiry):
    """Work that stays while it has a hook to run, also one that has failed and can be retried."""

    prefix: ClassVar[str]  # Of those hooks' `lookup`.

    def __init__(self, cutoff: datetime, staying_hooks: Q, **columns: Any) -> None:
        super().__init__(cutoff, **columns)
        hooks = Alarm.objects.filter(state=State.FAILED, lookup__startswith=self.prefix)
        subject = Cast(Substr("lookup", len(self.prefix) + 1), BigIntegerField())
        self.unheld = self.rows.exclude(pk__in=hooks.filter(staying_hooks).values_list(subject))

    def count(self, most: int) -> int:
        return bounded_count(self.unheld, most)


class Runs(WithHooks):
    """The runs of one class and status, with their steps, events and tags."""

    model = WorkflowRun
    noun = _("workflow runs")
    pinned = ("status", "workflow")
    prefix = "run:"

    def __init__(
        self, cutoff: datetime, staying_hooks: Q, leaving_parents: Q, **columns: Any
    ) -> None:
        super().__init__(cutoff, staying_hooks, **columns)
        self.holds_children = columns["status"] in deletion.NEEDS_CHILDREN
        self._leaving_parents = leaving_parents

    def count(self, most: int) -> int:
        # An errored parent holds its children only until it goes itself.
        is_held = Q(parent__status__in=UNFINISHED) | (
            Q(parent__status="errored") & ~self._leaving_parents
        )
        return bounded_count(self.unheld.filter(undoing=False).exclude(is_held), most)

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


class Fibers(WithHooks):
    model = Fiber
    prefix = "fiber:"
    noun = _("fibers")

    def erase(self, ids: list[int]) -> int:
        unwanted = set(ids) - fibers.with_hooks_to_run(ids)
        return Fiber.objects.filter(pk__in=unwanted).delete()[0]


class Tasks(Expiry):
    model = TaskRecord
    noun = _("tasks")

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


class ExpiredAlarms(FailedAlarms):
    noun = _("expired schedules")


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


class KeyLocks(Expiry):
    model = KeyLock
    noun = _("key locks")
    since = "used_at"

    def count(self, most: int) -> int:
        return 0  # They are not job history, so a preview leaves them out.


class Operations(Expiry):
    """Bulk actions that have ended, or were never confirmed."""

    model = Operation
    noun = _("bulk actions")
    since = "changed_at"

    def __init__(self, cutoff: datetime) -> None:
        super().__init__(cutoff)
        self.condition &= Q(started_at=None) | Q(finished_at__isnull=False)
        self.rows = self.table.filter(self.condition)


class Receipts(KeyLocks):
    model = Receipt  # type: ignore[assignment]
    noun = _("receipts of forms")
    since = "created_at"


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
