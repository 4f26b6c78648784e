"""The queries of tasks, and what a task's claim commits at its beginning and its end."""

import json
import re
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import CancelledError
from datetime import datetime
from typing import Any, Self

from django.db.models import F, QuerySet
from django.utils.crypto import constant_time_compare

from django_agents.core.failures import Failure
from django_agents.database.clock import clock
from django_agents.database.compiled import statements
from django_agents.database.compiled.queries import Prepared
from django_agents.database.pipeline import Future
from django_agents.execution import progress
from django_agents.execution.attempt import Failed
from django_agents.queue.claim import Claim
from django_agents.queue.models import Alarm, Signal
from django_agents.queue.writes import Outcome, Write
from django_agents.tasks.api import error_columns, is_retry
from django_agents.tasks.models import TaskRecord

RESULT_ID = re.compile(r"([0-9]{1,18})-([0-9a-f]{32})")


@Prepared
def _by_pk(pk: int) -> QuerySet[TaskRecord]:
    return TaskRecord.objects.filter(pk__in=[pk])


def by_result_id(text: str) -> TaskRecord | None:
    if parts := RESULT_ID.fullmatch(text.strip().lower()):
        for row in _by_pk(int(parts[1])):
            if constant_time_compare(row.salt, parts[2]):
                return row
    return None


@Prepared
def _lock_whole(ids: list[int]) -> QuerySet[TaskRecord]:
    return TaskRecord.objects.filter(pk__in=ids).order_by("pk").locked()


@Prepared
def _lock_lean(ids: list[int]) -> QuerySet[TaskRecord]:
    rows = TaskRecord.objects.filter(pk__in=ids).order_by("pk").locked()
    return rows.only("status", "schedule_id", "encoded_errors", "encoded_worker_ids")


class TaskWrite(Write):
    """`task` ends up None if it was cancelled or deleted."""

    task: TaskRecord | None = None
    lock_rows = _lock_lean
    _locked: Future[list[TaskRecord]]
    # Worked out once, so that being applied twice adds nothing twice.
    columns: dict[str, Any] | None = None

    def columns_for(self, task: TaskRecord, now: datetime) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def lock(cls, writes: Sequence[Self]) -> None:
        ids = [write.claim.alarm.subject_id or 0 for write in writes]
        locked = cls.lock_rows.ask(ids)
        for write in writes:
            write._locked = locked

    @classmethod
    def apply(cls, writes: Sequence[Self]) -> None:
        now, changes = clock.now(), []
        tasks = {task.pk: task for task in writes[0]._locked.get()}
        for write in writes:
            task = write.task = tasks.get(write.claim.alarm.subject_id or 0)
            if task is None or task.status == "cancelled" or write.signal == Signal.CANCEL:
                write.task = None
            elif task.status in ("queued", "running"):
                if write.columns is None:
                    write.columns = write.columns_for(task, now)
                vars(task).update(write.columns)
                changes.append((task.pk, write.columns))
                if task.schedule_id is not None:
                    _tell_schedule(task.schedule_id, task.status, write.claim)
        statements.update_each(TaskRecord, changes)


def _tell_schedule(schedule_id: int, status: str, claim: Claim) -> None:
    """A tick only enqueues the task, so it is the task that fails or succeeds."""
    schedule = Alarm.objects.filter(pk=schedule_id)
    if status == "errored" and not is_retry(claim.alarm):  # That run is counted already.
        schedule.update(failed_runs=F("failed_runs") + 1)
    elif status == "complete":
        schedule.exclude(failed_runs=0).update(failed_runs=0)


class Begin(TaskWrite):
    """Loads the task, and unless it has finished, counts an attempt."""

    lock_rows = _lock_whole

    def columns_for(self, task: TaskRecord, now: datetime) -> dict[str, Any]:
        if self.claim.alarm.encoded_verdict and task.status == "running":
            return {}  # This claim only records how that attempt ended.
        return {
            "status": "running",
            "started_at": task.started_at or now,
            "attempted_at": now,
            "encoded_worker_ids": json.dumps([*task.worker_ids, str(self.claim.alarm.worker_id)]),
        }


class ReportProgress(TaskWrite):
    order = -1  # Before the task's end in the same commit, after which nothing is written.

    def __init__(self, claim: Claim, value: Any) -> None:
        super().__init__(claim)
        self.columns = {"encoded_progress": progress.encode(value)}

    @property
    def slot(self) -> Hashable:
        return self.claim, "progress"


class End(TaskWrite):
    """Records what an attempt returned or raised. With neither, it was cut short."""

    def __init__(
        self, claim: Claim, *, encoded_result: str | None = None, failed: Failed | None = None
    ) -> None:
        super().__init__(claim)
        self.encoded_result = encoded_result
        self.failed = failed

    def columns_for(self, task: TaskRecord, now: datetime) -> dict[str, Any]:
        if self.encoded_result is not None:
            result = {"encoded_result": self.encoded_result, "error": None}
            return {"status": "complete", "finished_at": now, **result}
        if self.failed is None or self.failed.is_snooze:
            return {"status": "queued"}
        columns = error_columns(task, self.failed.error, self.failed.failure)
        if self.failed.retry_at is not None:
            return {"status": "queued", **columns}
        return {"status": "errored", "finished_at": now, **columns}


class Concluded(End, Outcome):
    """An `End` that is also the claim's last write."""

    def __init__(
        self,
        claim: Claim,
        changes: dict[str, Any] | None = None,
        *,
        encoded_result: str | None = None,
        failed: Failed | None = None,
        log: Callable[["Concluded"], None] | None = None,
    ) -> None:
        super().__init__(claim, encoded_result=encoded_result, failed=failed)
        self.changes = changes
        self._log = log

    def log(self) -> None:
        if self._log is not None:
            self._log(self)


class NotBegun(Concluded):
    """Middleware has kept the task from running, so `Begin` is taken back."""

    def columns_for(self, task: TaskRecord, now: datetime) -> dict[str, Any]:
        earlier = task.worker_ids[:-1]
        never: dict[str, Any] = {} if earlier else {"started_at": None, "attempted_at": None}
        return {"status": "queued", "encoded_worker_ids": json.dumps(earlier), **never}


class Expired(Concluded):
    def columns_for(self, task: TaskRecord, now: datetime) -> dict[str, Any]:
        error = CancelledError("It expired before it could begin.")
        ending = {"status": "cancelled", "has_expired": True, "finished_at": now}
        return error_columns(task, error, Failure.of(error)) | ending


class GivenUp(Concluded):
    """The task fails with no thread at hand for `task_finished`, so it is claimed once more."""

    @classmethod
    def apply(cls, writes: Sequence[Self]) -> None:
        super().apply(writes)
        for write in writes:
            if write.columns is None:  # It had finished, and it is the signal that cannot be sent.
                write.changes = None
