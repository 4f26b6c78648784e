"""Creating, cancelling, pausing, resuming, retrying and retiming schedules."""

import json
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any

from django.apps import apps
from django.db import DatabaseError, OperationalError, ProgrammingError

from django_agents.core import methods, values
from django_agents.core.address import Address
from django_agents.core.conf import conf
from django_agents.core.errors import InvalidArgument, InvalidTransition, InvalidType, LimitExceeded
from django_agents.core.limits import Share
from django_agents.core.moments import after
from django_agents.core.names import type_name
from django_agents.core.options import end_from
from django_agents.core.registry import Agent
from django_agents.database.clock import clock
from django_agents.database.models import Rows
from django_agents.database.querysets import chunks
from django_agents.database.routing import connection
from django_agents.database.transactions import in_transaction, is_transient
from django_agents.execution.hooks import placement
from django_agents.execution.middleware import capture_headers
from django_agents.queue import alarms, notify
from django_agents.queue.fence import write, write_one_statement
from django_agents.queue.models import Alarm, Signal, State, stored_type
from django_agents.schedules.models import Schedule
from django_agents.schedules.options import Options
from django_agents.schedules.store import add, add_unless_there, build, lock_key, lookup_for
from django_agents.schedules.ticks import ASKED
from django_agents.schedules.timing import (
    Once,
    Recurrence,
    expiry_of,
    has_ended_by,
    offset_of,
    recurrence_of,
)

MOST_AT_ONCE = 1_000_000
MOST_BYTES_AT_ONCE = 256 * 1024 * 1024


def create(
    agent: Agent, timing: Once | Recurrence, callback: object, payload: Any, options: Options
) -> Schedule:
    name = check_callback(agent, callback)
    encoded = values.encode(payload, "payload")
    schedule = build(type(agent), agent._address, timing, name, encoded, options)
    schedule.encoded_headers = capture_headers()
    try:
        if schedule.key is None and schedule.lookup is None:
            return write_one_statement(lambda: add(schedule))
        return write(lambda: add_unless_there(agent._address, schedule, options))
    except (OperationalError, ProgrammingError) as error:
        _explain_missing_tables(error)
        raise


def _explain_missing_tables(error: DatabaseError) -> None:
    """The error keeps its class, since start-up code often catches that."""
    if is_transient(error):
        return
    if apps.ready and (
        in_transaction() or Alarm._meta.db_table in connection().introspection.table_names()
    ):
        return
    cause = str(error).partition("\n")[0]
    raise type(error)(
        f"The tables of django_agents are not migrated yet: {cause}. Code that runs on import or "
        "in AppConfig.ready() also runs before `migrate`, so it cannot schedule. Declare a "
        "recurring schedule with @cron or @every on its method instead."
    ) from error


def create_many(
    agent: Agent,
    callback: object,
    payloads: Iterable[Any],
    limit: Share | None,
    expires: timedelta | datetime | None,
) -> int:
    name = check_callback(agent, callback)
    if isinstance(payloads, str | bytes | Mapping) or not isinstance(payloads, Iterable):
        raise InvalidType(f"payloads must be a list of payloads, not {type_name(payloads)}.")
    encoded = _encode_all(payloads)
    columns = placement(type(agent), agent._address) | alarms.new()
    columns |= {"encoded_headers": capture_headers(), "encoded_limit": limit and limit.encode()}
    columns["expires_at"] = end_from(columns["due_at"], expires)

    def alarm_for(payload: str) -> Alarm:
        # Each has its own reading of the clock, so that a range on the index can end between them.
        columns["due_at"] = max(columns["due_at"], clock.now())
        return Alarm(type="delayed", callback=name, encoded_payload=payload, **columns)

    def add_all() -> None:
        for chunk in chunks(encoded):
            alarms.add_all([alarm_for(payload) for payload in chunk])

    try:
        write(add_all)
    except (OperationalError, ProgrammingError) as error:
        _explain_missing_tables(error)
        raise
    return len(encoded)


def _encode_all(payloads: Iterable[Any]) -> list[str]:
    """All are held at once, since a deadlock repeats the insert."""
    encoded: list[str] = []
    size = 0
    for index, payload in enumerate(payloads):
        encoded.append(values.encode(payload, f"payloads[{index}]"))
        size += len(encoded[-1])
        if index == MOST_AT_ONCE or size > max(MOST_BYTES_AT_ONCE, conf.max_value_bytes):
            raise LimitExceeded(
                f"payloads is over the limit of {MOST_AT_ONCE:,} items or "
                f"{MOST_BYTES_AT_ONCE >> 20} MiB. Call queue_many several times."
            )
    return encoded


def check_callback(agent: Agent, callback: object) -> str:
    name = methods.name_of(agent, callback)
    methods.check_callback(type(agent), name)
    return name


ALLOWED = {
    "pause": ("pending", "running"),
    "resume": ("paused",),
    "run_now": ("pending",),
    "retime": ("pending", "paused"),
    "retry": ("failed",),
}

FRESH_ATTEMPTS = {"failures": 0, "crash_count": 0, "disconnect_count": 0, "put_off_because": ""}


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
        lock_key(address, key)  # Or a replacement could slip past.
        return alarms.withdraw(holder, Signal.CANCEL)

    return write(apply)


def pause(schedule: Schedule) -> None:
    def changes(row: Schedule) -> dict[str, Any]:
        if row.state == State.CLAIMED:
            notify.signal_after_commit([row.pk], Signal.PAUSE)
            return {"signal": Signal.PAUSE}
        return {"state": State.PAUSED} | ({"expires_at": None} if row.is_recurring else {})

    _control(schedule, "pause", changes)


def resume(schedule: Schedule) -> None:
    """Ticks that passed during the pause are not made up for."""

    def changes(row: Schedule) -> dict[str, Any]:
        if row.state == State.CLAIMED:
            return {"signal": Signal.NONE}
        if row.is_recurring:
            return _start_at(row, recurrence_of(row.options).next_after(clock.now()))
        return alarms.due(row.due_at)

    _control(schedule, "resume", changes)


def run_now(schedule: Schedule) -> None:
    """A recurring schedule then goes on with its usual times."""

    def changes(row: Schedule) -> dict[str, Any]:
        now, columns = clock.now(), {}
        if row.state == State.SLEEPING:
            columns = alarms.due(now) | {"scheduled_for": min(row.scheduled_for, now)}
        if row.is_recurring:
            columns |= _asked_for(row)
            if row.expires_at is not None:
                columns["expires_at"] = expiry_of(row.options, now)
        return columns

    _control(schedule, "run_now", changes)


def retry(schedule: Schedule) -> None:
    def changes(row: Schedule) -> dict[str, Any]:
        lookup = _lookup(row, recurrence_of(row.options)) if row.is_recurring else {}
        if has_successor(row):
            raise InvalidTransition(f"{row} has been scheduled again since. Cancel this one.")
        return alarms.due() | FRESH_ATTEMPTS | lookup | (_asked_for(row) if lookup else {})

    _control(schedule, "retry", changes)


def has_successor(failed: Schedule) -> bool:
    if not failed.is_recurring:
        return False
    return Schedule.objects.filter(**_lookup(failed, recurrence_of(failed.options))).exists()


def retime(schedule: Schedule, timing: Once | Recurrence, *, by_code: bool = False) -> None:
    """Unless it is `by_code`, code that asks for the earlier timing still finds this schedule."""

    def changes(row: Schedule) -> dict[str, Any]:
        check_kind(row, timing)
        columns: dict[str, Any] = {"type": timing.type}
        if isinstance(timing, Recurrence):
            columns["encoded_options"] = json.dumps(row.options | {"timing": timing.to_json()})
            columns |= _lookup(row, timing)
            columns["former_lookup"] = None if by_code else row.former_lookup or row.lookup
        if row.state != State.CLAIMED:  # Or its outcome will work out the next time.
            first = timing.at if isinstance(timing, Once) else timing.next_after(clock.now())
            columns |= _start_at(row, after(first, offset_of(row.options)))
        if row.state == State.PAUSED:
            columns["state"] = State.PAUSED
        return columns

    _control(schedule, "retime", changes)


def check_kind(schedule: Schedule, timing: Once | Recurrence) -> None:
    if schedule.is_recurring == isinstance(timing, Once):
        wanted = "a cron or an interval" if schedule.is_recurring else "a date or a delay"
        raise InvalidArgument(f"The timing of this schedule must be {wanted}.")


def _asked_for(row: Schedule) -> dict[str, Any]:
    """So that `missed="skip"` does not take this run for a late tick."""
    notes = row.record.get("tick", {}) | {ASKED: clock.now().isoformat()}
    return {"encoded_record": json.dumps(row.record | {"tick": notes})}


def _lookup(row: Schedule, timing: Recurrence) -> dict[str, Any]:
    address = Address(row.agent_label, row.agent_name)
    return {"lookup": lookup_for(address, timing, row.callback, row.encoded_payload)}


def _start_at(row: Schedule, at: datetime) -> dict[str, Any]:
    record = {name: value for name, value in row.record.items() if name != "tick"}
    if asked := row.record.get("tick", {}).get(ASKED):  # That run is still owed.
        record["tick"], at = {ASKED: asked}, clock.now()
    expires_at = row.expires_at
    if row.is_recurring or (expires_at is not None and "expires" in row.options):
        expires_at = expiry_of(row.options, at)
    # With no tick left it is due at once, and a worker removes it.
    return alarms.due(None if has_ended_by(row.options, at) else at) | {
        "scheduled_for": at,
        "expires_at": expires_at,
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
        type = stored_type(str(columns.get("type", row.type)), row.format)
        Alarm.objects.filter(pk=row.pk).update(**columns | {"type": type})
        if row.state == State.BLOCKED:
            alarms.wake_other_queues([(row.lane, row.queue)])
        vars(row).update(columns)
        notify.wake_after_commit()
        return row

    vars(schedule).update(vars(write(apply)))
