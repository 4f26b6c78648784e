"""Adding, retrying, cancelling and deleting stored tasks. None of it needs their code."""

import json
import sys
from concurrent.futures import CancelledError
from typing import Any

from django_agents.core import errors
from django_agents.core.errors import InvalidTransition
from django_agents.core.failures import Failure
from django_agents.core.retry import is_of_first_format
from django_agents.database.clock import clock
from django_agents.queue import alarms
from django_agents.queue.fence import write
from django_agents.queue.models import FORMAT, Alarm, KeyLock, Signal
from django_agents.tasks import signatures
from django_agents.tasks.models import TaskRecord

TASK_TYPE = "task"
MOST_ERRORS = 25

ALLOWED = {
    "retry": ("errored",),
    "cancel": ("queued", "running"),
    "delete": ("complete", "errored", "cancelled"),
}


def add(task: TaskRecord) -> TaskRecord:
    """Returns `task`, or if it is unique, the unfinished one that was there already."""
    if (holder := _lock_holder(task)) is not None:
        return holder
    TaskRecord.objects.insert(task)
    _wake(task)
    return task


def _lock_holder(task: TaskRecord) -> TaskRecord | None:
    """The key's lock keeps the answer true."""
    if task.unique_key is not None:
        KeyLock.objects.lock("task", task.unique_key)
    return holder_of_key(task)


def holder_of_key(task: TaskRecord) -> TaskRecord | None:
    if task.unique_key is None:
        return None
    for holder in TaskRecord.objects.filter(unique_key=task.unique_key, finished_at=None):
        # One that is about to expire would swallow the call, and never run.
        if holder.started_at or holder.expires_at is None or holder.expires_at > clock.now():
            return holder
    return None


def retry(task: TaskRecord) -> None:
    """With fresh attempts. The earlier errors stay on its result."""

    def apply() -> None:
        holder = _lock_holder(task)
        row = _lock_for(task, "retry", Signal.REVOKE)
        if holder is not None:
            raise InvalidTransition(f"The task {task} is unique, and {holder} is unfinished.")
        row.expires_at = None
        again = {"status": "queued", "finished_at": None, "expires_at": None}
        TaskRecord.objects.filter(pk=row.pk).update(**again)
        _wake(row, retried=True)

    write(apply)


def run_now(task: TaskRecord) -> None:
    """End its wait for `run_after`, for a retry or after a snooze."""
    own = Alarm.objects.filter(lane=task.lane, subject_id=task.pk)
    if not write(lambda: alarms.wake_now(own)):
        raise InvalidTransition(f"The task {task} is not waiting for a later time.")


def cancel(task: TaskRecord) -> None:
    """Code that is running sees `current().stopping`, and what it returns is dropped."""

    def apply() -> None:
        row = _lock_for(task, "cancel", Signal.CANCEL)
        error = CancelledError("It was cancelled.")
        columns = error_columns(row, error, Failure.of(error))
        ending = {"status": "cancelled", "finished_at": clock.now()}
        TaskRecord.objects.filter(pk=row.pk).update(**columns, **ending)

    write(apply)


def delete(task: TaskRecord) -> None:
    write(lambda: TaskRecord.objects.erase_ids([_lock_for(task, "delete", Signal.CANCEL).pk]))


def error_columns(task: TaskRecord, error: BaseException, failure: Failure) -> dict[str, Any]:
    """The columns of `task` with one more error."""
    # The nearest class that can be imported, for `TaskError.exception_class`.
    cls = next(filter(_is_importable, type(error).__mro__))
    path = path_of(cls)
    entry = {
        "path": path,
        "seal": signatures.sign(signatures.EXCEPTION, path),
        "message": failure.message,
        "traceback": failure.traceback,
    }
    history = [*task.errors, entry][-MOST_ERRORS:]
    return {"error": failure.text, "encoded_errors": json.dumps(history)}


def path_of(cls: type) -> str:
    """This app's errors keep the path by which every release can import them."""
    module = "django_agents.basics.errors" if cls.__module__ == errors.__name__ else cls.__module__
    return f"{module}.{cls.__qualname__}"


def _is_importable(cls: type) -> bool:
    """A nested class is not, nor one that a library makes as it runs."""
    return getattr(sys.modules.get(cls.__module__), "__dict__", {}).get(cls.__qualname__) is cls


def is_retry(alarm: Alarm) -> bool:
    """Whether the task had ended, and `retry` began it again. It copes with damaged options."""
    return '"retried": true' in alarm.encoded_options


def _wake(task: TaskRecord, **notes: bool) -> None:
    is_deferred = task.run_after is not None and task.run_after > clock.now()
    options = json.loads(task.encoded_options)
    alarms.add(
        Alarm.unsaved(
            type=TASK_TYPE,
            subject_id=task.pk,
            callback=task.path,
            lane=task.lane,
            lane_width=None if task.schedule_id is None else 1,
            queue=task.queue,
            sort_priority=-task.priority,
            encoded_limit=options.get("limit"),
            expires_at=task.expires_at,
            format=1 if is_of_first_format(options.get("retry")) else FORMAT,
            # Enough to tell, with no query, whether a worker can run it.
            encoded_options=json.dumps(
                {"id": task.result_id, "backend": task.backend, "seal": task.signature, **notes}
            ),
            **alarms.new(task.run_after if is_deferred else None),
        )
    )


def _lock_for(task: TaskRecord, control: str, signal: Signal) -> TaskRecord:
    """Lock the task, and withdraw its alarm."""
    rows = TaskRecord.objects.filter(pk=task.pk).locked()
    row = rows.defer("encoded_payload", "encoded_result").first()
    if row is None or row.status not in ALLOWED[control]:
        state = "deleted" if row is None else row.status
        raise InvalidTransition(f'The task {task} is {state}, so "{control}" does not apply.')
    alarms.withdraw(Alarm.objects.filter(lane=row.lane, subject_id=row.pk), signal)
    return row
