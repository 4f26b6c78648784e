"""Selecting the rows of a bulk action, starting it and stopping it."""

import json
from datetime import datetime
from typing import Any

from django_agents.core import values
from django_agents.database.clock import clock
from django_agents.database.models import Rows
from django_agents.operations.models import Operation
from django_agents.queue import alarms
from django_agents.queue.fence import write
from django_agents.queue.models import Alarm, Signal

OPERATION_TYPE = "operation"
# The work that it retries joins the same queue, and must not hold up the rest of it.
PRIORITY = 100


def select(model: str, action: str, user: Any, ids: list[int], at: datetime) -> Operation:
    return Operation.objects.create(
        model=model,
        action=action,
        encoded_user_pk=_key_of(user),
        encoded_ids=Operation.encode_ids(ids),
        total=len(ids),
        created_at=at,
        changed_at=at,
    )


def selected_by(user: Any) -> Rows[Operation]:
    return Operation.objects.filter(encoded_user_pk=_key_of(user))


def _key_of(user: Any) -> str:
    return values.encode(user.pk, "The user's primary key")


def start(id: int, arguments: dict[str, Any], history_message: str, queue: str) -> bool:
    """False if it has been started before."""

    def apply() -> bool:
        now = clock.now()
        terms = {"encoded_arguments": json.dumps(arguments), "history_message": history_message}
        unstarted = Operation.objects.filter(pk=id, started_at=None)
        if not unstarted.update(**terms, started_at=now, changed_at=now):
            return False
        placed = {"lane": Operation(pk=id).lane, "queue": queue, "sort_priority": -PRIORITY}
        alarms.add(Alarm(type=OPERATION_TYPE, subject_id=id, **placed, **alarms.new()))
        return True

    return write(apply)


def finish(id: int, error: str = "") -> None:
    now = clock.now()
    unfinished = Operation.objects.filter(pk=id, finished_at=None)
    unfinished.update(finished_at=now, changed_at=now, error=error)


def stop(operation: Operation) -> None:
    """The rows that have had their turn stay as they are."""

    def apply() -> None:
        finish(operation.pk)
        alarms.withdraw(Alarm.objects.filter(lane=operation.lane), Signal.CANCEL)

    write(apply)
