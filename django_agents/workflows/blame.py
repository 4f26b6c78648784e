"""Which failed steps `retry()` is to try again, when a run has ended with an error."""

import json
from collections.abc import Iterator
from typing import Any

from django_agents.core.errors import StepError
from django_agents.workflows import records, timers, tree
from django_agents.workflows.branch import Branch
from django_agents.workflows.loaded import LoadedRun
from django_agents.workflows.models import StepRecord


def columns(root: Branch, error: BaseException) -> dict[str, Any]:
    """Those that caused `error`, and those for which no later step may have made up."""
    loaded, history = root.loaded, root.history
    loaded.raised += filter(None, (timers.as_failure(link) for link, _ in _chain(error)))
    last_effect: dict[str | None, int] = {}
    for one in history.values():
        if one.kind not in records.PASSIVE_KINDS and not one.is_undo:
            last_effect[one.branch] = max(last_effect.get(one.branch, -1), one.position)
    reached = {raised.record.key: raised.reached for raised in loaded.raised}

    def was_handled(record: StepRecord) -> bool:
        """A later step may have taken the place of this one, and then both must not take effect."""
        for one in (record, *tree.around(history, record)):
            if one is not record and one.key in causes:
                return False
            is_last = one.branch is None and one.position == root.position
            if last_effect.get(one.branch, -1) > reached.get(one.key, one.position) and not is_last:
                return True
        return False

    causes, linked = {}, set()
    for link, is_said_to_be_the_cause in _chain(error):
        for raised in loaded.raised:
            if raised.error is link:
                # Only now, since a replay could not show the workflow the original exception.
                link.__cause__ = link.__cause__ or loaded.causes.get(raised.record.key)
                linked.add(raised.record.key)
                if is_said_to_be_the_cause:
                    causes[raised.record.key] = history.latest(raised.record)
    failed = [one for one in history.values() if one.is_step and one.status == "failed"]
    failed += [history.latest(raised.record) for raised in loaded.raised]
    # An expected error is an outcome, and stands unless it led to this one.
    failed = [one for one in failed if one.key in linked or not one.facts.get("is_expected")]
    blamed = [*causes.values(), *(one for one in failed if not was_handled(one))]
    positions = list(dict.fromkeys(one.position for one in blamed))
    others = json.dumps(positions[1:]) if positions[1:] else None
    return {"failed_step": next(iter(positions), None), "encoded_failures": others}


def _chain(error: BaseException) -> Iterator[tuple[BaseException, bool]]:
    """Each error that led to this one, and whether the code said that it was the cause."""
    seen: set[int] = set()
    links = [(error, True)]
    for link, is_cause in links:
        if id(link) not in seen:
            seen.add(id(link))
            yield link, is_cause
            if isinstance(link, BaseExceptionGroup):
                links += [(one, is_cause) for one in link.exceptions]
            if earlier := link.__cause__ or link.__context__:
                links.append((earlier, is_cause and link.__cause__ is not None))


def is_a_failed_attempt(loaded: LoadedRun, error: BaseException | None) -> bool:
    """Whether `error` only repeats what a step's own function raised, which is logged already."""
    kinds = {raised.record.kind for raised in loaded.raised if raised.error is error}
    return isinstance(error, StepError) and bool(kinds - {"wait_for_workflow", *records.GROUPS})
