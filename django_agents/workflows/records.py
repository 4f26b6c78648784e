"""How a step's record changes."""

import json
from datetime import datetime
from typing import Any

from django_agents.core.failures import Failure
from django_agents.database.clock import clock
from django_agents.execution.attempt import Failed
from django_agents.workflows.models import BranchKey, StepRecord

# The steps that tell the agent something. They are matched by their kind and its occurrence.
UNNAMED_KINDS = [
    "report_complete",
    "report_error",
    "send_event",
    "update_agent_state",
    "merge_agent_state",
    "reset_agent_state",
]
# None of these can make up for a step that has failed.
PASSIVE_KINDS = [*UNNAMED_KINDS, "patch", "timer", "wait_for_workflow"]
WAITS = frozenset(["sleep", "timer", "wait_for_event", "wait_for_approval", "wait_for_workflow"])
ATTEMPTED = ("do", "atomic", "map")
CALLS = (*ATTEMPTED, "undo")  # These call the project's code.
GROUPS = ("gather", "race")
REOPENED = {
    "status": "waiting",
    "attempts": 0,
    "error_type": "",
    "error_message": "",
    "finished_at": None,
}


def names_of(record: StepRecord) -> list[str]:
    """Its stored name and, in a branch, the one that the code gave it."""
    if record.branch is None:
        return [record.name]
    return [record.name, record.name.partition(BranchKey.decode(record.branch).prefix)[2]]


# Each of these gives a copy. The original stands until the copy is committed.


def _changed(record: StepRecord, facts: dict[str, Any], **columns: Any) -> StepRecord:
    changed = StepRecord.__new__(StepRecord)  # `copy.copy` of a model is slow.
    vars(changed).update(vars(record))
    vars(changed).pop("event_type", None)
    if facts:
        columns["encoded_facts"] = json.dumps(record.facts | facts)
    vars(changed).update(columns)
    return changed


def waiting(record: StepRecord, until: datetime | None, **facts: Any) -> StepRecord:
    return _changed(record, facts, status="waiting", wakes_at=until)


def limited(record: StepRecord, limit: str) -> StepRecord:
    return _changed(record, {"limit": limit}, status=record.status or "waiting")


def withdrawn(record: StepRecord) -> StepRecord:
    ended = {"wakes_at": None, "finished_at": clock.now(), "encoded_result": "null"}
    return _changed(record, {}, status="waiting", **ended)


def rejected(record: StepRecord, error: BaseException) -> StepRecord:
    """It raised before it could begin. Only its place is noted, and a replay calls it again."""
    failure = Failure.of(error)
    return _changed(withdrawn(record), {}, error_type=failure.type, error_message=failure.message)


def is_rejected(record: StepRecord) -> bool:
    return record.is_withdrawn and bool(record.error_type) and not record.attempts


def reopened(record: StepRecord) -> StepRecord:
    return _changed(cleared(record), {}, status="")


def cleared(record: StepRecord) -> StepRecord:
    return _changed(record, {}, **REOPENED, traceback="")


def marker(record: StepRecord, now: datetime, **facts: Any) -> StepRecord:
    return _changed(record, facts, status="complete", started_at=now, finished_at=now)


def complete(record: StepRecord, encoded_result: str = "null", **facts: Any) -> StepRecord:
    return _changed(
        record,
        facts,
        status="complete",
        attempts=record.attempts + 1,
        encoded_result=encoded_result,
        wakes_at=None,
        finished_at=clock.now(),
    )


def failed(
    record: StepRecord, error_type: str, message: str, traceback: str = "", **facts: Any
) -> StepRecord:
    return _changed(
        record,
        facts,
        status="failed",
        attempts=record.attempts + 1,
        error_type=error_type,
        error_message=message,
        traceback=traceback,
        wakes_at=None,
        finished_at=clock.now(),
    )


def after_expected(record: StepRecord, result: Failed, encoded_error: str) -> StepRecord:
    record = failed(record, result.failure.type, result.failure.message, is_expected=True)
    return _changed(record, {}, encoded_result=encoded_error)


def after_failure(record: StepRecord, result: Failed) -> StepRecord:
    failure = result.failure
    if result.is_snooze:
        return waiting(record, result.retry_at)
    record = failed(record, failure.type, failure.message, failure.traceback)
    if result.retry_at is None:
        return record
    return _changed(record, {}, status="retrying", wakes_at=result.retry_at, finished_at=None)
