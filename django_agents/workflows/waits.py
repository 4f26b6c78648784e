"""Steps that wait: for a time, an event or a child. Waiting holds no thread."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeAlias

from django_agents.core.durations import Duration, to_timedelta
from django_agents.core.errors import (
    InvalidArgument,
    InvalidType,
    StepError,
    WorkflowNotFound,
    WorkflowTimeoutError,
)
from django_agents.core.moments import after, parse_moment, to_utc
from django_agents.core.names import check_name, quoted, type_name
from django_agents.database.clock import clock
from django_agents.workflows import records, store, writes
from django_agents.workflows.models import StepRecord, WorkflowRun
from django_agents.workflows.replay import Park, Replay

Limit: TypeAlias = Duration | datetime | None


class Event(NamedTuple):
    """What `wait_for_event` returns.

    Attributes:
        type: Which of the awaited types came.
        payload: The value that was sent with it.
    """

    type: str
    payload: Any


def check_limit(limit: Limit, what: str = "timeout") -> timedelta | datetime | None:
    if isinstance(limit, str):
        limit = parse_moment(limit) or limit
    if limit is None:
        return None
    return to_utc(limit) if isinstance(limit, datetime) else to_timedelta(limit, what)


def check_types(types: str | Sequence[str], what: str) -> list[str]:
    if isinstance(types, str):
        types = [types]
    if not isinstance(types, list | tuple | set | frozenset):
        raise InvalidType(f"{what} must be a name or a list of names, not {type_name(types)}.")
    if not types:
        raise InvalidArgument(f"{what} must name at least one type of event.")
    return sorted(check_name(one, what) for one in types)


def end_of(record: StepRecord, given: Limit) -> datetime | None:
    """When a wait ends. That is fixed when it is first reached.

    A replay does not look at `given`: by then, `due - now()` may well be negative.
    """
    if record.status:
        return record.wakes_at
    limit = check_limit(given)
    end = after(record.started_at, limit) if isinstance(limit, timedelta) else limit
    # What came before the wait began counts, even if its time is already up.
    return end and max(end, record.started_at)


def timed_out(record: StepRecord, waiting_for: str) -> StepRecord:
    message = f"The step {quoted(record.name)} timed out waiting for {waiting_for}."
    return records.failed(record, WorkflowTimeoutError.__name__, message, timed_out=True)


def sleep(replay: Replay, record: StepRecord, limit: Limit) -> None:
    if record.is_settled:
        return
    replay.go_live(record)
    end = end_of(record, limit)
    if end is not None and end <= clock.now():
        replay.save(records.complete(record))
        return
    if not record.status:
        replay.save(records.waiting(record, end))
    replay.unwind(Park(f"the end of the sleep {quoted(record.name)}", end))


def wait_for_event(replay: Replay, record: StepRecord, types: list[str], limit: Limit) -> Event:
    def look(end: datetime | None) -> StepRecord | None:
        event = store.consume(replay.run, types, end)
        if event is None:
            return None
        return records.complete(record, event.encoded_payload, type=event.type)

    if not record.is_settled:
        record = _take_event_at_hand(replay, record, types, end_of(record, limit))
    waiting_for = f"the event {' or '.join(map(quoted, types))}"
    settled = _wait(replay, record, limit, waiting_for, look, types=types)
    return Event(settled.facts["type"], replay.result_of(settled))


def _take_event_at_hand(
    replay: Replay, record: StepRecord, types: list[str], end: datetime | None
) -> StepRecord:
    """Go on at once with the event that the run woke for, if this wait is for it."""
    replay.go_live(record)
    if (earlier := replay.last_taking) is not None:
        with replay.engine_work():
            replay.claim.wait_for(earlier)  # Or this wait could find the same event unread.
    event, replay.event_at_hand = replay.event_at_hand, None
    if event is None or event.type not in types or (end is not None and event.created_at > end):
        return record
    record = records.complete(record, event.encoded_payload, type=event.type)
    replay.last_taking = writes.TakeEvent(replay.claim, record, event)
    with replay.engine_work():
        replay.claim.submit(replay.last_taking)
    return replay.saved(record)


def wait_for_child(replay: Replay, record: StepRecord, child_id: str, limit: Limit) -> Any:
    def look(end: datetime | None) -> StepRecord | None:
        # Locked, so that a child which is ending just now is either seen, or sees its parent.
        children = WorkflowRun.objects.filter(workflow_id=child_id, parent_id=replay.run.pk)
        child = children.locked().first()
        if child is None:
            message = f"{quoted(child_id)} is not a child of this run."
            return records.failed(record, WorkflowNotFound.__name__, message)
        if child.finished_at is None or (end is not None and child.finished_at > end):
            return None
        if child.status == "complete":
            return records.complete(record, child.encoded_result, child=child_id)
        if child.status == "terminated":
            return records.failed(record, "Terminated", f"{child} was terminated.", child=child_id)
        error_type, _, message = (child.error or "").partition(": ")
        return records.failed(record, error_type, message, child=child_id)

    waiting_for = f"the child run {quoted(child_id)}"
    return replay.result_of(_wait(replay, record, limit, waiting_for, look, child=child_id))


def _wait(
    replay: Replay,
    record: StepRecord,
    limit: Limit,
    waiting_for: str,
    look: Callable[[datetime | None], StepRecord | None],
    **facts: Any,
) -> StepRecord:
    """The one record of a wait settles it, as what it waited for or as a timeout, never both."""
    end = end_of(record, limit)

    def settle() -> StepRecord:
        is_late = end is not None and end <= clock.now()
        if (found := look(end)) is not None:
            return found
        return timed_out(record, waiting_for) if is_late else records.waiting(record, end, **facts)

    if not record.is_settled:
        replay.go_live(record)
        record = replay.transact(settle)
    if not record.is_settled:
        replay.unwind(Park(waiting_for, end))
    if record.facts.get("timed_out"):
        replay.fail(record, WorkflowTimeoutError(record.error_message))
    if record.status == "failed":
        replay.fail(record, StepError(record.name, record.error_type, record.error_message))
    return record
