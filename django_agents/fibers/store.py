"""Every change of a fiber's status goes through here."""

import json
from datetime import datetime
from typing import Any

from django_agents.core.errors import InvalidTransition
from django_agents.core.retry import is_of_first_format
from django_agents.database.clock import clock
from django_agents.database.models import owned_by
from django_agents.execution import hooks
from django_agents.fibers.models import Fiber
from django_agents.live import frames
from django_agents.live.publishing import publish
from django_agents.queue import alarms
from django_agents.queue.models import FORMAT, Alarm, format_of

FIBER_TYPE = "fiber"

MOVES = {
    "queued": {"running", "errored", "cancelled", "expired"},
    # It expires if its worker was lost just before calling it.
    "running": {"running", "queued", "complete", "errored", "cancelled", "expired"},
    "errored": {"queued"},
    "complete": set(),
    "cancelled": set(),
    "expired": set(),
}
ENDING_HOOKS = {
    "complete": "on_fiber_complete",
    "errored": "on_fiber_error",
    "cancelled": "on_fiber_cancelled",
    "expired": "on_fiber_cancelled",
}


def lock(fiber_id: int | None) -> Fiber | None:
    return Fiber.objects.filter(pk=fiber_id or 0).locked().first()


def move(fiber: Fiber, status: str, **changes: Any) -> None:
    """Move a locked fiber, and tell its clients and its agent."""
    if status not in MOVES[fiber.status]:
        raise InvalidTransition(
            f"The fiber {fiber} is {fiber.status}, so it cannot become {status}."
        )
    finished_at: datetime | None = clock.now() if status in ENDING_HOOKS else None
    changes |= {"status": status, "finished_at": finished_at}
    Fiber.objects.filter(pk=fiber.pk).update(**changes)
    vars(fiber).update(changes)
    publish(fiber.address, frames.status(fiber))
    if status in ENDING_HOOKS:
        call_hook_later(fiber, ENDING_HOOKS[status])


def wake(fiber: Fiber) -> None:
    alarms.add(
        Alarm(
            type=FIBER_TYPE,
            subject_id=fiber.pk,
            callback=fiber.callback,
            lane=fiber.lane,
            long_lived=True,
            queue=fiber.queue,
            sort_priority=-fiber.priority,
            encoded_headers=fiber.encoded_headers,
            encoded_limit=fiber.encoded_limit,
            expires_at=fiber.expires_at,
            format=_format(fiber)
            if is_of_first_format(json.loads(fiber.encoded_retry))
            else FORMAT,
            **owned_by(fiber.address),
            # The same after a retry, as the idempotency key is made from it.
            **alarms.new() | {"scheduled_for": fiber.created_at},
        )
    )


def _format(fiber: Fiber) -> int:
    """By the values that were read with it."""
    columns = ("encoded_payload", "encoded_snapshot", "encoded_result")
    return format_of(*(vars(fiber).get(column, "") for column in columns))


def hook_lookup(fiber_id: int) -> str:
    return f"fiber:{fiber_id}"


def call_hook_later(fiber: Fiber, hook: str) -> None:
    lookup = hook_lookup(fiber.pk)
    alarm = hooks.hook_alarm(
        fiber.address, hook, fiber.encoded_headers, subject_id=fiber.pk, lookup=lookup
    )
    if alarm is not None:
        alarm.format = _format(fiber)
    hooks.call_later([alarm])


@hooks.loads("on_fiber_recovered", *ENDING_HOOKS.values())
def _load_fiber(alarm: Alarm) -> tuple[Fiber] | None:
    fiber = Fiber.objects.filter(pk=alarm.subject_id or 0).first()
    return None if fiber is None else (fiber,)
