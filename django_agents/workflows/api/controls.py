"""Pause, resume, terminate, retry and restart, and sending a run an event."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any

from django_agents.core import values
from django_agents.core.errors import InvalidArgument, InvalidTransition, LimitExceeded
from django_agents.core.names import check_name, quoted, suggest
from django_agents.database.clock import clock
from django_agents.database.querysets import chunks
from django_agents.live import frames
from django_agents.live.publishing import publish
from django_agents.queue import alarms
from django_agents.queue.fence import write
from django_agents.queue.models import Signal
from django_agents.workflows import records, slots, wakeups
from django_agents.workflows import store as run_store
from django_agents.workflows.approvals import store as approvals
from django_agents.workflows.models import (
    FINISHED,
    UNFINISHED,
    WHOLE,
    RunEvent,
    StepRecord,
    WorkflowRun,
)


def pause(run: WorkflowRun) -> None:
    def apply(row: WorkflowRun) -> None:
        run_store.move(row, status="paused")
        # Not CANCEL: a step that saw `stopping` might return early, and that would be recorded.
        wakeups.withdraw([row], Signal.PAUSE)

    _control(run, "pause", apply)


def resume(run: WorkflowRun) -> None:
    def apply(row: WorkflowRun) -> None:
        resumed = "running" if wakeups.unpause(row) else "queued"
        run_store.move(row, status=resumed, **(run_store.NOT_WAITING if row.admitted else {}))
        wakeups.set_going(row)

    _control(run, "resume", apply)


def terminate(run: WorkflowRun, undo: bool) -> None:
    _control(run, "terminate", lambda row: terminate_trees([row], undo=undo))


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


def retry(run: WorkflowRun) -> None:
    def apply(row: WorkflowRun) -> None:
        if _has_undone(row):
            raise InvalidTransition(
                f"The run {row} has undone its steps, so it cannot go on. Use restart()."
            )
        failed: WorkflowRun | None = row
        while failed is not None:
            child = _child_to_blame(failed)
            if failed.failed_step is not None:
                _forget_failure(failed, failed.failed_step)
            StepRecord.objects.filter(run_id=failed.pk, status="retrying").erase()
            _start_again(failed)
            failed = child

    _control(run, "retry", apply)


def _has_undone(run: WorkflowRun) -> bool:
    return StepRecord.objects.filter(run_id=run.pk, is_undo=True).exists()


def _child_to_blame(run: WorkflowRun) -> WorkflowRun | None:
    """The errored child, locked, whose wait failed `run`, if it can be retried too."""
    if run.failed_step is None:
        return None
    waits = StepRecord.objects.filter(run_id=run.pk, kind="wait_for_workflow", status="failed")
    names = [wait.facts.get("child") for wait in waits.filter(position=run.failed_step)]
    children = WorkflowRun.objects.filter(parent_id=run.pk, workflow_id__in=names)
    for child in run_store.lock_all(children.values_list("pk", flat=True)).values():
        if child.status == "errored" and not _has_undone(child):
            return child
    return None


def _forget_failure(run: WorkflowRun, position: int) -> None:
    steps = StepRecord.objects.filter(run_id=run.pk)
    failed = steps.filter(position=position, status="failed")
    # A `map` keeps its place, which its finished items share.
    failed.filter(kind="map", item=WHOLE).update(**records.REOPENED)
    failed.erase()
    approvals.forget(run, step_position=position)
    # These have no names, so what was said of the failure would stand in for what comes next.
    steps.filter(position__gt=position, kind__in=records.UNNAMED_KINDS).erase()


def restart(run: WorkflowRun, from_step: str | None) -> None:
    name = None if from_step is None else check_name(from_step, "from_step")

    def apply(row: WorkflowRun) -> None:
        position = 0 if name is None else _position_to_restart_from(row, name)
        StepRecord.objects.filter(run_id=row.pk, position__gte=position).erase()
        approvals.forget(row, step_position__gte=position)
        _start_again(row, salt=uuid.uuid4().hex, encoded_progress="null")
        publish(row.address, frames.progress(row, None))

    _control(run, "restart", apply)


def _position_to_restart_from(run: WorkflowRun, name: str) -> int:
    steps = StepRecord.objects.filter(run_id=run.pk).order_by("position")
    done = list(steps.values_list("name", "occurrence", "position", "is_undo"))
    positions = {(step, n): position for step, n, position, is_undo in done if not is_undo}
    if (name, 0) not in positions:
        hint = suggest(name, [step for step, _ in positions])
        raise InvalidArgument(f"The run {run} has recorded no step {quoted(name)}.{hint}")
    for step, occurrence, _, is_undo in reversed(done):
        if is_undo and positions[step, occurrence] < positions[name, 0]:
            raise InvalidTransition(
                f"The earlier step {quoted(step)} has been undone. Restart from there, or before."
            )
    return positions[name, 0]


def _start_again(run: WorkflowRun, **columns: Any) -> None:
    run_store.move(
        run,
        status="queued",
        encoded_result="null",
        error=None,
        traceback="",
        failed_step=None,
        finished_at=None,
        **slots.entering(run.workflow, run.concurrency_key),
        **columns,
    )
    wakeups.set_going(run)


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


def _control(run: WorkflowRun, control: str, apply: Callable[[WorkflowRun], None]) -> None:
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
        # Always, even if it is running: it may have looked already and be about to park.
        wakeups.nudge(row)
        return True

    return write(add)
