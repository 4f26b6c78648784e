"""What people and programs can do to a schedule that exists."""

import json
from collections.abc import Callable
from typing import Any

from django_agents.basics.address import Address
from django_agents.basics.errors import InvalidArgument, InvalidTransition
from django_agents.database.clock import clock
from django_agents.engine import alarms, waking
from django_agents.engine.writing import write
from django_agents.models import AgentInstance, Schedule
from django_agents.models.alarm import Alarm, Signal, Stage
from django_agents.models.base import Rows
from django_agents.schedules.creating import lookup_for
from django_agents.schedules.timing import Once, Recurrence, recurrence_of

ALLOWED = {
    "pause": ("pending", "running"),
    "resume": ("paused",),
    "run_now": ("pending",),
    "retime": ("pending", "paused"),
    "retry": ("failed",),
}

FRESH_ATTEMPTS = {"failures": 0, "losses": 0, "outages": 0, "put_off_because": ""}


def is_allowed(schedule: Schedule, control: str) -> bool:
    if control == "resume" and schedule.signal == Signal.PAUSE:
        return True
    if control == "retime" and schedule.status in ("running", "failed"):
        return schedule.is_recurring
    return schedule.status in ALLOWED[control]


def cancel(schedules: Rows[Any]) -> int:
    """A callback that is running finishes, sees `current().stopping`, and does not come back."""
    return write(lambda: alarms.withdraw(schedules, Signal.CANCEL))


def cancel_by_key(address: Address, key: str) -> int:
    holder = Schedule.objects.of(address).filter(key=key)

    def apply() -> int:
        if not holder.exists():
            return 0
        AgentInstance.objects.lock(address)  # Or a replacement could slip past.
        return alarms.withdraw(holder, Signal.CANCEL)

    return write(apply)


def pause(schedule: Schedule) -> None:
    def changes(row: Schedule) -> dict[str, Any]:
        if row.stage == Stage.CLAIMED:
            waking.signal_after_commit([row.pk], Signal.PAUSE)
            return {"signal": Signal.PAUSE}
        return {"stage": Stage.PAUSED}

    _control(schedule, "pause", changes)


def resume(schedule: Schedule) -> None:
    """Ticks that passed during the pause are not made up for."""

    def changes(row: Schedule) -> dict[str, Any]:
        if row.stage == Stage.CLAIMED:
            return {"signal": Signal.NONE}
        if row.is_recurring:
            return _start_at(row, recurrence_of(row.options))
        return alarms.due(row.due_at)

    _control(schedule, "resume", changes)


def run_now(schedule: Schedule) -> None:
    """A recurring schedule then goes on with its usual times."""

    def changes(row: Schedule) -> dict[str, Any]:
        if row.stage != Stage.SLEEPING:
            return {}
        due = alarms.due()
        return due | {"scheduled_for": min(row.scheduled_for, due["due_at"])}

    _control(schedule, "run_now", changes)


def retry(schedule: Schedule) -> None:
    def changes(row: Schedule) -> dict[str, Any]:
        lookup = _lookup(row, recurrence_of(row.options)) if row.is_recurring else {}
        if lookup and Schedule.objects.filter(**lookup).exists():
            raise InvalidTransition(f"{row} has been scheduled again since. Cancel this one.")
        return alarms.due() | FRESH_ATTEMPTS | lookup

    _control(schedule, "retry", changes)


def retime(schedule: Schedule, timing: Once | Recurrence) -> None:
    def changes(row: Schedule) -> dict[str, Any]:
        if row.is_recurring == isinstance(timing, Once):
            wanted = "a cron or an interval" if row.is_recurring else "a date or a delay"
            raise InvalidArgument(f"The timing of this schedule must be {wanted}.")
        columns: dict[str, Any] = {"type": timing.type}
        if isinstance(timing, Recurrence):
            columns["encoded_options"] = json.dumps(row.options | {"timing": timing.to_json()})
            columns |= _lookup(row, timing)
        if row.stage != Stage.CLAIMED:  # Or its outcome will work out the next time.
            columns |= _start_at(row, timing)
        if row.stage == Stage.PAUSED:
            columns["stage"] = Stage.PAUSED
        return columns

    _control(schedule, "retime", changes)


def _lookup(row: Schedule, timing: Recurrence) -> dict[str, Any]:
    address = Address(row.agent_label, row.agent_name)
    return {"lookup": lookup_for(address, timing, row.callback, row.encoded_payload)}


def _start_at(row: Schedule, timing: Once | Recurrence) -> dict[str, Any]:
    at = timing.at if isinstance(timing, Once) else timing.next_after(clock.now())
    record = {name: value for name, value in row.record.items() if name != "tick"}
    return alarms.due(at) | {
        "scheduled_for": at,
        "failures": 0,
        "put_off_because": "",
        "encoded_record": json.dumps(record),
    }


def _control(
    schedule: Schedule, control: str, changes: Callable[[Schedule], dict[str, Any]]
) -> None:
    def apply() -> Schedule:
        row = Schedule.with_hooks.filter(pk=schedule.pk).select_for_update().first()
        if row is None:
            raise InvalidTransition(f"{schedule} has already finished or been cancelled.")
        if not is_allowed(row, control):
            verb = control.replace("_", " ")
            raise InvalidTransition(f'{row} is {row.status}, so "{verb}" does not apply.')
        columns = changes(row)
        Alarm.objects.filter(pk=row.pk).update(**columns)
        vars(row).update(columns)
        waking.wake_after_commit()
        return row

    vars(schedule).update(vars(write(apply)))
