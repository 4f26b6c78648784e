"""Retry, restart and fork: each keeps a part of a run's record, and goes on from there."""

import json
import re
import uuid
from collections.abc import Callable, Collection, Iterable
from difflib import get_close_matches
from itertools import pairwise, starmap
from typing import Any

from django_agents.core import values
from django_agents.core.errors import InvalidArgument, InvalidTransition
from django_agents.core.names import check_name, quoted, suggest
from django_agents.database.clock import clock
from django_agents.database.models import owned_by
from django_agents.database.querysets import chunks
from django_agents.live import frames
from django_agents.live.publishing import publish
from django_agents.queue.fence import write
from django_agents.workflows import lineage, records, slots, store, timers, tree, wakeups
from django_agents.workflows.api import controls, start
from django_agents.workflows.approvals import store as approvals
from django_agents.workflows.models import StepKey, StepRecord, WorkflowRun

Steps = dict[StepKey, StepRecord]

COPIED_TO_A_FORK = [
    "format",
    "workflow",
    "version",
    "queue",
    "priority",
    "concurrency_key",
    "encoded_payload",
    "encoded_metadata",
    "encoded_headers",
]


def retry(run: WorkflowRun) -> None:
    def apply(row: WorkflowRun) -> None:
        if has_undone(row):
            raise InvalidTransition(
                f"The run {row} has undone its steps, so it cannot go on. Use restart()."
            )
        _down_the_tree([row], _retry)

    controls.control_run(run, "retry", apply)


def _retry(run: WorkflowRun) -> list[WorkflowRun]:
    """Returns its errored children, but for those whose error it has dealt with."""
    steps = _steps_of(run)
    positions = {run.failed_step, *json.loads(run.encoded_failures or "[]")}
    forgotten = [one for one in steps.values() if one.status == "retrying"]
    reopened = []
    for record in [one for one in steps.values() if one.position in positions]:
        # A map or a group keeps its place, which what has finished inside it needs.
        if record.is_step and record.kind in ("map", *records.GROUPS):
            reopened.append(record)
        elif record.status == "failed" or record.kind == "timer":
            forgotten.append(record)
        if record.is_step:
            # These have no names, so what was said of the failure would stand in for what is next.
            later = [one for one in tree.after(steps, record) if one.order > record.order]
            said = [one for one in later if one.kind in records.UNNAMED_KINDS]
            forgotten += [one for one in said if lineage.may_know_of(one, record)]
    awaited = {one.facts.get("child") for one in forgotten if one.kind == "wait_for_workflow"}
    _forget(run, steps, forgotten, reopened)
    _start_again(run)
    return _children(run, _unheard(steps) | awaited, status="errored")


def restart(run: WorkflowRun, from_step: str | None) -> None:
    name = None if from_step is None else check_name(from_step, "from_step")

    def apply(row: WorkflowRun) -> None:
        steps = _steps_of(row)
        forgotten, reopened = _cut(row, steps, name)
        controls.terminate_trees(_children(row, _started(forgotten)), undo=False)
        _forget(row, steps, forgotten, reopened)
        # With nothing forgotten, a step that was cut off must keep its idempotency key.
        afresh = {"salt": uuid.uuid4().hex, "encoded_progress": "null"}
        if forgotten or name is None:
            store.move(row, **afresh)
            publish(row.address, frames.progress(row, None))
        _down_the_tree([row], _go_on)

    controls.control_run(run, "restart", apply)


def go_on(run: WorkflowRun) -> None:
    """Restart a terminated run from where it stopped."""

    def apply(row: WorkflowRun) -> None:
        steps = _steps_of(row)
        _check_not_undone(steps, steps.values())
        _down_the_tree([row], _go_on)

    controls.control_run(run, "restart", apply)


def _go_on(run: WorkflowRun) -> list[WorkflowRun]:
    """Returns the children that were terminated along with it, and that it still counts on."""
    steps, ended_at = _steps_of(run), run.finished_at
    unfinished = [one for one in steps.values() if one.is_open]
    cut_off = [one for one in unfinished if one.status == "retrying" or "approval" in one.facts]
    _forget(run, steps, cut_off, [])
    _start_again(run)
    return _children(run, _unheard(steps), status="terminated", finished_at=ended_at, undoing=False)


def fork(run: WorkflowRun, from_step: str | None, workflow_id: str | None) -> WorkflowRun:
    name = None if from_step is None else check_name(from_step, "from_step")
    new_id = str(uuid.uuid4()) if workflow_id is None else check_name(workflow_id, "workflow_id")

    def apply() -> WorkflowRun:
        row = store.lock(run)
        steps = _steps_of(row)
        forgotten, reopened = _cut(row, steps, name)
        for record in forgotten:
            del steps[record.key]
        steps |= {record.key: records.cleared(record) for record in reopened}
        wholes = ("map", *records.GROUPS)
        kept = [
            one for one in steps.values() if one.is_settled or (one.is_step and one.kind in wholes)
        ]
        for child in _children(row, _unheard(steps), finished_at=None):
            raise InvalidTransition(
                f"The child {child} is still running, and it belongs to {row}. Wait for its end, "
                "or fork from the step that started it."
            )
        new = WorkflowRun(
            workflow_id=new_id,
            forked_from_id=row.pk,
            forked_from_step=name,
            salt=uuid.uuid4().hex,
            created_at=clock.now(),
            started_at=clock.now() if kept else None,
            **{column: getattr(row, column) for column in COPIED_TO_A_FORK},
            **slots.entering(row.workflow, row.concurrency_key),
            **owned_by(row.address),
        )
        if (added := start.add_unless_there(new)) is new:
            _copy(kept, {record.key for record in reopened}, new)
        return added

    return write(apply)


def _copy(steps: list[StepRecord], reopened: Collection[StepKey], to: WorkflowRun) -> None:
    for some in chunks([record.pk for record in steps]):
        rows = list(StepRecord.objects.filter(pk__in=some))
        copies = [records.cleared(row) if row.key in reopened else row for row in rows]
        for copy in copies:
            copy.run_id = to.pk
        StepRecord.objects.insert_all(copies)


def _cut(
    run: WorkflowRun, steps: Steps, name: str | None
) -> tuple[list[StepRecord], list[StepRecord]]:
    """The records from this step on, and the groups around it, which are then undecided."""
    if name is None:
        return list(steps.values()), []
    first = _find(run, steps, name)
    if first is not None:
        _check_not_lost(steps, first)
    later = {one.key for one in (first, *tree.after(steps, first))} if first else set()
    for timer, cut_off in timers.timeouts(steps):
        if any(one.key in later for one in cut_off):  # Or it would cut them off again at once.
            later.add(timer.key)
    _check_not_undone(steps, (one for one in steps.values() if one.whole not in later))
    forgotten = [one for one in steps.values() if one.whole in later]
    return forgotten, list(tree.around(steps, first)) if first else []


def starting_points(run: WorkflowRun, candidates: Iterable[StepRecord]) -> list[StepRecord]:
    """Those from which a restart or a fork can go. It reads only groups and undone steps."""
    rows = StepRecord.objects.filter(run_id=run.pk).defer("encoded_result", "traceback")
    undone = set(rows.filter(is_undo=True).values_list("name", "occurrence"))
    steps = {one.key: one for one in rows.filter(kind__in=records.GROUPS, is_undo=False)}
    done = [one for one in store.steps_named(run.pk, starmap(StepKey, undone)) if one.is_step]
    # Whatever comes before the first in each branch comes before the others too.
    firsts = {one.branch: one for one in sorted(done, key=lambda one: -one.position)}
    steps |= {one.key: one for one in firsts.values()}

    def is_possible(step: StepRecord) -> bool:
        try:
            _check_not_lost(steps, step)
        except InvalidArgument:
            return False
        if not firsts:
            return True
        later = {step.key, *(one.key for one in tree.after(steps, steps.get(step.key, step)))}
        return all(one.key in later for one in firsts.values())

    return list(filter(is_possible, candidates))


def _check_not_lost(steps: Steps, step: StepRecord) -> None:
    """The winner of a race would keep its steps, and win again at once."""
    path = [step, *tree.around(steps, step)]
    for inner, group in reversed(list(pairwise(path))):
        label = tree.branch_key(inner.branch or "").label
        if group.kind == "race" and group.is_settled and group.facts.get("first") != label:
            raise InvalidArgument(
                f"The step {quoted(step.name)} is in a branch that lost a race. Go from "
                f"{quoted(group.name)}, to run the race again."
            )


def _check_not_undone(steps: Steps, kept: Iterable[StepRecord]) -> None:
    if undone := [steps.get(record.whole, record) for record in kept if record.is_undo]:
        outermost = [[one, *tree.around(steps, one)][-1] for one in undone]
        earliest = min(outermost, key=lambda record: record.position)
        raise InvalidTransition(
            f"The earlier step {quoted(earliest.name)} has been undone. Restart from there, or "
            "before."
        )


def _find(run: WorkflowRun, steps: Steps, name: str) -> StepRecord | None:
    """None for a step that a run which was stopped on its way has yet to reach."""
    if StepKey(name, 0) in steps:
        return steps[StepKey(name, 0)]
    firsts = [one for one in steps.values() if one.is_step and one.occurrence == 0]
    in_branches = [one for one in firsts if name in records.names_of(one)]
    if len(in_branches) == 1:
        return in_branches[0]
    if in_branches:
        choices = " or ".join(quoted(one.name) for one in in_branches[:3])
        raise InvalidArgument(f"Several branches have a step {quoted(name)}. Say {choices}.")
    if repeat := next((one for one in steps.values() if one.is_step and str(one) == name), None):
        raise InvalidArgument(
            f"A repeated step can only be chosen at its first use, {quoted(repeat.name)}. That "
            "takes all its uses again."
        )
    names = [one for record in firsts for one in records.names_of(record)]
    if run.status == "terminated" and not _is_misspelt(name, names):
        return None
    raise InvalidArgument(
        f"The run {run} has recorded no step {quoted(name)}.{suggest(name, names)}"
    )


def _is_misspelt(name: str, names: list[str]) -> bool:
    """The step after "part 1" may well be "part 2"."""
    pattern = re.sub(r"\d+", "", name)
    others = [one.casefold() for one in names if re.sub(r"\d+", "", one) != pattern]
    return bool(get_close_matches(name.strip().casefold(), others, cutoff=0.85))


def _steps_of(run: WorkflowRun) -> Steps:
    rows = StepRecord.objects.filter(run_id=run.pk).defer("encoded_result", "traceback")
    return {record.key: record for record in rows.order_by("position")}


def has_undone(run: WorkflowRun) -> bool:
    return StepRecord.objects.filter(run_id=run.pk, is_undo=True).exists()


def _started(steps: Iterable[StepRecord]) -> set[Any]:
    """The ids of the children that these steps have started."""
    ids = [record.pk for record in steps if record.kind == "start_workflow"]
    results = StepRecord.objects.values_list("encoded_result", flat=True)
    return {values.decode(text) for some in chunks(ids) for text in results.filter(pk__in=some)}


def _unheard(steps: Steps) -> set[Any]:
    """The children that were started, and for which no wait has ended or been given up."""
    effects = [
        (one.started_at, one.order)
        for one in steps.values()
        if one.is_step
        and one.is_settled
        and one.kind not in (*records.PASSIVE_KINDS, *records.GROUPS)
    ]
    last_effect = max(effects, default=None)

    def has_ended(wait: StepRecord) -> bool:
        if wait.is_settled or wait.finished_at is None:
            return wait.is_settled
        went_on = last_effect is not None and last_effect > (wait.finished_at, wait.order)
        return went_on or any(group.is_settled for group in tree.around(steps, wait))

    waits = [one for one in steps.values() if one.kind == "wait_for_workflow" and has_ended(one)]
    return _started(steps.values()) - {one.facts.get("child") for one in waits}


def _children(run: WorkflowRun, names: set[Any], **which: Any) -> list[WorkflowRun]:
    """Locked, and still matching then."""
    rows = WorkflowRun.objects.filter(parent_id=run.pk, **which).values_list("pk", "workflow_id")
    ids = sorted(pk for pk, name in rows if name in names) if names else []
    locked = [child for some in chunks(ids) for child in store.lock_all(some).values()]
    return [one for one in locked if all(getattr(one, k) == v for k, v in which.items())]


def _down_the_tree(
    runs: list[WorkflowRun], act: Callable[[WorkflowRun], list[WorkflowRun]]
) -> None:
    for run in runs:
        runs += [child for child in act(run) if not has_undone(child)]


def _forget(
    run: WorkflowRun, steps: Steps, forgotten: list[StepRecord], reopened: list[StepRecord]
) -> None:
    for ids in chunks([record.pk for record in reopened]):
        StepRecord.objects.filter(pk__in=ids).update(**records.REOPENED)
    for ids in chunks([record.pk for record in forgotten]):
        StepRecord.objects.erase_ids(ids)
    approvals.forget(run, [one.position for one in forgotten if one.kind == "wait_for_approval"])
    steps |= {record.key: records.cleared(record) for record in reopened}
    for record in forgotten:
        steps.pop(record.key, None)


def _start_again(run: WorkflowRun) -> None:
    has_passed = run.deadline is not None and run.deadline <= clock.now()
    store.move(
        run,
        status="queued",
        encoded_result="null",
        error=None,
        traceback="",
        failed_step=None,
        encoded_failures=None,
        finished_at=None,
        starts_at=None,
        deadline=None if has_passed else run.deadline,
        revision=run.revision + 1,
        **slots.entering(run.workflow, run.concurrency_key),
    )
    wakeups.set_going(run)
