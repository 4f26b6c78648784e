"""Steps under a `Limit`. One that is refused leaves a wake-up of its run in the limit's queue."""

from collections.abc import Iterable, Sequence
from typing import Self

from django_agents.core.limits import Share
from django_agents.core.names import digest, quoted
from django_agents.database.querysets import chunks
from django_agents.queue.limits import permits
from django_agents.queue.limits.permits import Permit
from django_agents.queue.models import FORMAT
from django_agents.workflows import records, wakeups
from django_agents.workflows.models import StepRecord, WorkflowRun
from django_agents.workflows.replay import Replay
from django_agents.workflows.waits import Moment, Wait


def _lookup(record: StepRecord) -> str:
    return f"step:{digest(record.run_id, *record.key)}"


def acquire(replay: Replay, record: StepRecord, share: Share) -> Permit | None:
    """None if the step must wait, which is then on its record."""
    stand_in = wakeups.wake_up(replay.run)
    stand_in.due_at = record.wakes_at or record.started_at
    stand_in.lookup, stand_in.format = _lookup(record), FORMAT
    permit = Permit(replay.claim, [share])
    with replay.bookkeeping():
        if permit.acquire(stand_in) is None:
            return permit
    if not record.status or record.facts.get("limit") != str(share):
        replay.save(records.limited(record, str(share)), is_progress=False)
    return None


def withdraw(unwanted: Iterable[StepRecord]) -> None:
    for lookups in chunks([_lookup(one) for one in unwanted if "limit" in one.facts]):
        permits.withdraw(lookups)


def still_waiting(steps: Iterable[StepRecord]) -> list[StepRecord]:
    """A record keeps the name of its limit, also while the attempt that it waited for runs."""
    by_lookup = {_lookup(one): one for one in steps}
    return [by_lookup[one] for some in chunks([*by_lookup]) for one in permits.still_waiting(some)]


class LimitWait(Wait):
    """It is over when its wake-up has left the limit's queue. The step then asks again."""

    needs_lock = False

    def __init__(self, record: StepRecord, share: Share) -> None:
        super().__init__(record, f"the limit {share}, for the step {quoted(str(record))}")
        self._is_over = False

    @classmethod
    def arrivals(cls, run: WorkflowRun, waits: Sequence[Self]) -> dict[Self, Moment]:
        held = {record.key for record in still_waiting(one.record for one in waits)}
        return {one: (one.record.started_at, 0) for one in waits if one.record.key not in held}

    def poll(self, run: WorkflowRun) -> StepRecord:
        self._is_over = True  # It is polled only once it has arrived.
        return self.record

    @property
    def is_over(self) -> bool:
        return self._is_over

    @property
    def wakes_at(self) -> None:
        return None
