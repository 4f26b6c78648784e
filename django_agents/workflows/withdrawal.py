"""Ends the waits that a run no longer wants, and returns the events that it will not act on."""

from collections.abc import Callable, Iterable

from django_agents.workflows import limiting, records, store
from django_agents.workflows.approvals import wait as approvals
from django_agents.workflows.models import StepRecord, WorkflowRun
from django_agents.workflows.replay import Replay


def is_an_event(record: StepRecord) -> bool:
    return (record.kind, record.status) == ("wait_for_event", "complete")


def withdraw(
    replay: Replay, which: Callable[[], Iterable[StepRecord]], because: str, *also: StepRecord
) -> None:
    """`which` is asked under the run's lock. `also` is recorded in the same transaction."""
    replay.transact(lambda: [*(_withdrawn(replay.run, one, because) for one in which()), *also])


def _withdrawn(run: WorkflowRun, record: StepRecord, because: str) -> StepRecord:
    if record.kind == "wait_for_approval":
        return approvals.withdraw(run, record, because)
    limiting.withdraw([record])
    if is_an_event(record):
        store.give_back(run, record.facts.get("event", 0))
    return records.withdrawn(record)
