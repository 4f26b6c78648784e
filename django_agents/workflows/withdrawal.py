"""Ends the waits that a run no longer wants, and returns the events that it will not act on."""

from collections.abc import Callable, Iterable

from django_agents.queue.fence import check_claim_early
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

    def apply() -> list[StepRecord]:
        unwanted = _unless_settled(replay.run, list(which()))
        return [*(_withdrawn(replay.run, one, because) for one in unwanted), *also]

    replay.transact(apply)


def _unless_settled(run: WorkflowRun, unwanted: list[StepRecord]) -> list[StepRecord]:
    """An attempt that is under way records its end without the run's lock, and that stands."""
    attempted = [one.whole for one in unwanted if one.kind in records.ATTEMPTED]
    if not attempted:
        return unwanted
    check_claim_early()  # Every record is written under the fence's lock.
    settled = {row.key for row in store.steps_named(run.pk, attempted) if row.is_settled}
    return [one for one in unwanted if one.key not in settled]


def _withdrawn(run: WorkflowRun, record: StepRecord, because: str) -> StepRecord:
    if record.kind == "wait_for_approval":
        return approvals.withdraw(run, record, because)
    limiting.withdraw([record])
    if is_an_event(record):
        store.give_back(run, record.facts.get("event", 0))
    return records.withdrawn(record)
