"""What a run can wait for: a time, a retry, an event or a child. Waiting holds no thread."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple, NoReturn, Self, TypeAlias

from django_agents.core import errors, values
from django_agents.core.durations import Duration
from django_agents.core.moments import LATEST, after
from django_agents.core.names import check_name, quoted, type_name
from django_agents.core.options import check_time
from django_agents.database.clock import clock
from django_agents.database.querysets import chunks
from django_agents.workflows import records, store, wakeups, writes
from django_agents.workflows.models import RunEvent, StepRecord, WorkflowRun
from django_agents.workflows.replay import Replay
from django_agents.workflows.unwinding import Park

Until: TypeAlias = Duration | datetime | None
# When something came, and a number that orders what came at the same time.
Moment: TypeAlias = tuple[datetime, float]


class Event(NamedTuple):
    """What `wait_for_event` returns.

    Attributes:
        type: Which of the awaited types came.
        payload: The value that was sent with it.
    """

    type: str
    payload: Any


def check_types(types: str | Sequence[str], what: str) -> list[str]:
    if isinstance(types, str):
        types = [types]
    if not isinstance(types, list | tuple | set | frozenset):
        raise errors.InvalidType(
            f"{what} must be a name or a list of names, not {type_name(types)}."
        )
    if not types:
        raise errors.InvalidArgument(f"{what} must name at least one type of event.")
    return sorted(check_name(one, what) for one in types)


def end_of(record: StepRecord, given: Until) -> datetime | None:
    """When a wait ends. That is fixed when it is first reached.

    A replay does not look at `given`: by then, `due - now()` may well be negative.
    """
    if record.status:
        return record.wakes_at
    limit = check_time(given)
    end = after(record.started_at, limit) if isinstance(limit, timedelta) else limit
    # What came before the wait began counts, even if its time is already up.
    return end and max(end, record.started_at)


def timed_out(record: StepRecord, waiting_for: str) -> StepRecord:
    message = f"The step {quoted(record.name)} timed out waiting for {waiting_for}."
    return records.failed(record, errors.WorkflowTimeoutError.__name__, message, timed_out=True)


class Wait(ABC):
    """Something that a run waits for. Polling it gives its step's record as that now stands."""

    # Whether it reads what others write. Then it is polled under the run's lock, which they take.
    needs_lock = True
    is_durable = True  # Whether the run can give up its claim meanwhile.
    event_types: Sequence[str] = ()

    def __init__(self, record: StepRecord, what: str) -> None:
        self.record = record
        self.what = what

    def begin(self, run: WorkflowRun) -> StepRecord:
        """As `poll`, for a new one of several: it takes nothing, since another may be first."""
        return self.poll(run)

    @classmethod
    def arrivals(cls, run: WorkflowRun, waits: Sequence[Self]) -> dict[Self, Moment]:
        """Those that a poll would end before they are due. This takes no lock."""
        return {}

    @abstractmethod
    def poll(self, run: WorkflowRun) -> StepRecord:
        """It is repeated if its transaction is, so it may change nothing but rows."""

    @property
    def is_over(self) -> bool:
        return self.record.is_settled

    @property
    def wakes_at(self) -> datetime | None:
        """When to poll again, if nothing wakes the run before."""
        return self.record.wakes_at


def wait(replay: Replay, waits: Sequence[Wait]) -> None:
    """Return once any of `waits` is over. Until then the run is suspended."""
    if any(one.is_over for one in waits):
        return
    replay.go_live(waits[0].record)
    if not replay.polls:
        park(replay, waits)

    def poll_all() -> list[StepRecord]:
        return [one.poll(replay.run) for one in waits]

    if any(one.needs_lock for one in waits):
        polled = replay.transact(poll_all)
    else:
        polled = poll_all()
        if changed := [
            new for one, new in zip(waits, polled, strict=True) if new is not one.record
        ]:
            replay.save(*changed)
    for one, record in zip(waits, polled, strict=True):
        one.record = record
    if not any(one.is_over for one in waits):
        park(replay, waits)


def park(replay: Replay, waits: Sequence[Wait]) -> NoReturn:
    """Suspend the run until the first of `waits` is due, or there is news."""
    replay.unwind(Park(waits))


class Delay(Wait):
    """A pause before a step is tried again. It changes no record."""

    needs_lock = False

    def __init__(self, record: StepRecord, what: str, until: datetime | None) -> None:
        super().__init__(record, what)
        self._until = until

    def poll(self, run: WorkflowRun) -> StepRecord:
        return self.record

    @property
    def is_over(self) -> bool:
        return self._until is None or self._until <= clock.now()

    @property
    def wakes_at(self) -> datetime | None:
        return self._until


def backoff(record: StepRecord) -> Delay:
    what = f"attempt {record.attempts + 1} of the step {quoted(str(record))}"
    return Delay(record, what, record.wakes_at)


class Sleep(Wait):
    needs_lock = False

    def __init__(self, record: StepRecord, limit: Until) -> None:
        super().__init__(record, f"the end of the sleep {quoted(record.name)}")
        self._end = end_of(record, limit)

    def begin(self, run: WorkflowRun) -> StepRecord:
        return self.record if self.record.status else records.waiting(self.record, self._end)

    def poll(self, run: WorkflowRun) -> StepRecord:
        if self._end is not None and self._end <= clock.now():
            return records.complete(self.record)
        return self.begin(run)


class ShortTimer(Wait):
    """One of asyncio's, too short to be worth giving up the claim. Only its end is recorded."""

    needs_lock = is_durable = False

    def __init__(self, record: StepRecord, seconds: float) -> None:
        super().__init__(record, "a timer")
        self._ends_at = time.monotonic() + seconds  # It also runs under the kit's still clock.

    def begin(self, run: WorkflowRun) -> StepRecord:
        return self.record

    def poll(self, run: WorkflowRun) -> StepRecord:
        return self.record if time.monotonic() < self._ends_at else records.complete(self.record)

    @property
    def wakes_at(self) -> datetime:
        return clock.now() + timedelta(seconds=self._ends_at - time.monotonic())


class Arrival(Wait):
    """Its one record settles it, as what it waited for or as a timeout, never both."""

    def __init__(self, record: StepRecord, what: str, limit: Until, **facts: Any) -> None:
        super().__init__(record, what)
        self.end = end_of(record, limit)
        self.facts = facts

    @abstractmethod
    def look(self, run: WorkflowRun) -> StepRecord | None:
        """The settled record, if what is awaited came in time."""

    def poll(self, run: WorkflowRun) -> StepRecord:
        is_late = self.end is not None and self.end <= clock.now()
        if (found := self.look(run)) is not None:
            return found
        if is_late:
            return timed_out(self.record, self.what)
        return records.waiting(self.record, self.end, **self.facts)

    def begin(self, run: WorkflowRun) -> StepRecord:
        return records.waiting(self.record, self.end, **self.facts)

    def result(self, replay: Replay) -> Any:
        wait(replay, [self])
        record = self.record
        if record.facts.get("timed_out"):
            replay.fail(record, errors.WorkflowTimeoutError(record.error_message))
        if record.status == "failed":
            replay.fail(
                record, errors.StepError(record.name, record.error_type, record.error_message)
            )
        return replay.result_of(record)


class EventWait(Arrival):
    def __init__(self, record: StepRecord, types: list[str], limit: Until) -> None:
        super().__init__(record, f"the event {' or '.join(map(quoted, types))}", limit, types=types)
        self.event_types = types

    @classmethod
    def arrivals(cls, run: WorkflowRun, waits: Sequence[Self]) -> dict[Self, Moment]:
        oldest = {type: (at, first) for type, at, first in store.oldest_unread_by_type(run.pk)}
        found = {one: [oldest[t] for t in one.event_types if t in oldest] for one in waits}
        return {one: min(moments) for one, moments in found.items() if moments}

    def look(self, run: WorkflowRun) -> StepRecord | None:
        if (event := store.consume(run, self.facts["types"], self.end)) is None:
            return None
        return self._with(event)

    def _with(self, event: RunEvent) -> StepRecord:
        return records.complete(self.record, event.encoded_payload, type=event.type, event=event.pk)

    def result(self, replay: Replay) -> Any:
        """With the event that it woke for, a run goes on while the group commit records that."""
        for event in replay.loaded.events_at_hand if replay.polls and not self.is_over else ():
            if event.type in self.facts["types"] and event.created_at <= (self.end or LATEST):
                replay.go_live(self.record)
                replay.loaded.events_at_hand = []
                self.record = self._with(event)
                replay.stamp(self.record)
                with replay.bookkeeping():
                    replay.claim.submit(writes.TakeEvent(replay.claim, self.record, event.pk))
                replay.saved(self.record)
        return super().result(replay)


class ChildWait(Arrival):
    def __init__(self, record: StepRecord, child_id: str, limit: Until) -> None:
        super().__init__(record, f"the child run {quoted(child_id)}", limit, child=child_id)

    def begin(self, run: WorkflowRun) -> StepRecord:
        return self.poll(run) if self._watch(run) is None else super().begin(run)

    @classmethod
    def arrivals(cls, run: WorkflowRun, waits: Sequence[Self]) -> dict[Self, Moment]:
        unfinished = set(store.unfinished_children(run.pk))
        ids = chunks([one.facts["child"] for one in waits if one.facts["child"] not in unfinished])
        ends = dict(row for some in ids for row in store.ends_of(some) if row[1] is not None)
        return {one: (ends[one.facts["child"]], 0) for one in waits if one.facts["child"] in ends}

    def _watch(self, run: WorkflowRun) -> WorkflowRun | None:
        wakeups.note_claim(run)
        # Locked, so that a child which is ending just now is either seen, or sees its parent.
        child = next(iter(store.lock_child(self.facts["child"], run.pk)), None)
        if child is None and run.forked_from_id is not None:
            started = StepRecord.objects.filter(run_id=run.pk, kind="start_workflow")
            if started.filter(encoded_result=values.encode(self.facts["child"])).exists():
                named = WorkflowRun.objects.filter(workflow_id=self.facts["child"])
                return named.exclude(finished_at=None).first()  # The original's.
        if child is not None and child.finished_at is None and not child.is_awaited:
            store.move(child, is_awaited=True)
        return child

    def look(self, run: WorkflowRun) -> StepRecord | None:
        record, child_id = self.record, self.facts["child"]
        if (child := self._watch(run)) is None:
            message = f"{quoted(child_id)} is not a child of this run."
            return records.failed(record, errors.WorkflowNotFound.__name__, message)
        if child.finished_at is None or (self.end is not None and child.finished_at > self.end):
            return None
        if child.status == "complete":
            return records.complete(record, child.encoded_result, child=child_id)
        if child.status == "terminated":
            return records.failed(record, "Terminated", f"{child} was terminated.", child=child_id)
        error_type, _, message = (child.error or "").partition(": ")
        return records.failed(record, error_type, message, child=child_id)
