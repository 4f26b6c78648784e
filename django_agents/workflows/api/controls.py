"""Pause, resume and terminate, and sending a run an event."""

from collections.abc import Callable, Sequence
from typing import Any

from django_agents.core import values
from django_agents.core.errors import LimitExceeded
from django_agents.core.names import check_name
from django_agents.database.clock import clock
from django_agents.database.querysets import chunks
from django_agents.queue import alarms
from django_agents.queue.fence import write
from django_agents.queue.models import Signal
from django_agents.workflows import slots, wakeups
from django_agents.workflows import store as run_store
from django_agents.workflows.approvals import store as approvals
from django_agents.workflows.models import (
    FINISHED,
    UNFINISHED,
    RunEvent,
    WorkflowRun,
)


def pause(run: WorkflowRun) -> None:
    def apply(row: WorkflowRun) -> None:
        run_store.move(row, status="paused")
        # Not CANCEL: a step that saw `stopping` might return early, and that would be recorded.
        wakeups.withdraw([row], Signal.PAUSE)

    control_run(run, "pause", apply)


def resume(run: WorkflowRun) -> None:
    def apply(row: WorkflowRun) -> None:
        resumed = "running" if wakeups.unpause(row) else "queued"
        run_store.move(row, status=resumed, **(run_store.NOT_WAITING if row.admitted else {}))
        wakeups.set_going(row)

    control_run(run, "resume", apply)


def terminate(run: WorkflowRun, undo: bool) -> None:
    control_run(run, "terminate", lambda row: terminate_trees([row], undo=undo))


def terminate_trees(locked: Sequence[WorkflowRun], *, undo: bool) -> None:
    """End these runs and all their descendants."""
    runs = [run for run in _with_descendants(locked) if run.status in UNFINISHED]
    undoing = [run for run in runs if undo and run.started_at is not None]
    ended = [run for run in runs if not (undo and run.started_at is not None)]
    columns = {"status": "terminated", "finished_at": clock.now(), **run_store.NOT_WAITING}
    for chunk in chunks(runs):
        approvals.cancel_pending(chunk, "The run was terminated.")
        wakeups.after_ending(chunk)
    for chunk in chunks(ended):
        run_store.move_all([(run, columns | slots.LEAVING | {"undoing": False}) for run in chunk])
        wakeups.withdraw(chunk, Signal.REVOKE)
    for chunk in chunks(undoing):
        # A step under way may still be recorded, so that it is undone too. The slot is kept.
        run_store.move_all([(run, columns | {"undoing": True}) for run in chunk])
        wakeups.withdraw(chunk, Signal.CANCEL)
        alarms.add_all([wakeups.wake_up(run) for run in chunk])


def _with_descendants(locked: Sequence[WorkflowRun]) -> list[WorkflowRun]:
    """Lock the whole tree. A child is made under its parent's lock, so none can slip in."""
    tree = {run.pk: run for run in locked}
    generation = list(tree)
    while generation:
        children: dict[int, WorkflowRun] = {}
        for parents in chunks(generation):
            for ids in WorkflowRun.objects.filter(parent_id__in=parents).id_pages():
                children |= run_store.lock_all(pk for pk in ids if pk not in tree)
        tree |= children
        generation = list(children)
    return list(tree.values())


def control_run(run: WorkflowRun, control: str, apply: Callable[[WorkflowRun], None]) -> None:
    def transact() -> WorkflowRun:
        row = run_store.lock_for(run, control)
        apply(row)
        return row

    vars(run).update(vars(write(transact)))


MOST_UNREAD = 25_000


def deliver(run: WorkflowRun, type: str, payload: Any, key: str | None) -> bool:
    event = RunEvent(
        run_id=run.pk,
        type=check_name(type, "type"),
        key=None if key is None else check_name(key, "key"),
        encoded_payload=values.encode(payload, "payload"),
    )

    def add() -> bool:
        locked = run_store.ask_to_lock([run.pk])
        cancellable = approvals.cancellable(run.pk)
        row = next(iter(locked.get()), None)
        if row is None or row.status in FINISHED:
            return False
        if key is not None and RunEvent.objects.filter(run_id=run.pk, key=event.key).exists():
            return False
        if row.unread_events >= MOST_UNREAD:
            raise LimitExceeded(
                f"The run {row} has {MOST_UNREAD:,} unread events, which is the limit. "
                "Let it catch up before sending more."
            )
        event.created_at = clock.now()
        event.consumed = approvals.withdraw_on(cancellable, event.type)
        RunEvent.objects.insert_all([event])
        run_store.move(row, unread_events=row.unread_events + (not event.consumed))
        if values.is_typed(event.encoded_payload):
            wakeups.keep_from_older(row)
        if event.consumed:
            wakeups.nudge(row)
        else:
            wakeups.nudge_for_event(row, event.type)
        return True

    return write(add)
