"""How a step's record changes."""

import json
from datetime import datetime
from typing import Any

from django_agents.database.clock import clock
from django_agents.execution.attempt import Failed
from django_agents.workflows.models import StepRecord

# The steps that tell the agent something. They are matched by their kind and its occurrence.
UNNAMED_KINDS = [
    "report_complete",
    "report_error",
    "send_event",
    "update_agent_state",
    "merge_agent_state",
    "reset_agent_state",
]
REOPENED = {
    "status": "waiting",
    "attempts": 0,
    "error_type": "",
    "error_message": "",
    "finished_at": None,
}


# Each of these gives a copy. The original stands until the copy is committed.


def _changed(record: StepRecord, facts: dict[str, Any], **columns: Any) -> StepRecord:
    changed = StepRecord.__new__(StepRecord)  # `copy.copy` of a model is slow.
    vars(changed).update(vars(record))
    if facts:
        columns["encoded_facts"] = json.dumps(record.facts | facts)
    vars(changed).update(columns)
    return changed


def waiting(record: StepRecord, until: datetime | None, **facts: Any) -> StepRecord:
    return _changed(record, facts, status="waiting", wakes_at=until)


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


def after_failure(record: StepRecord, result: Failed) -> StepRecord:
    failure = result.failure
    record = failed(record, failure.type, failure.message, failure.traceback)
    if result.retry_at is None:
        return record
    return _changed(record, {}, status="retrying", wakes_at=result.retry_at, finished_at=None)
