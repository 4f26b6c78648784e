"""Builds the row of a schedule, and keeps keyed and recurring ones unique."""

import json
from datetime import datetime, timedelta
from typing import Any

from django_agents.core import values
from django_agents.core.address import Address, lane_for
from django_agents.core.conf import conf
from django_agents.core.errors import InvalidArgument, UnknownValue
from django_agents.core.moments import after
from django_agents.core.names import digest
from django_agents.core.options import end_from
from django_agents.database.clock import clock
from django_agents.execution.handler import stored_limits
from django_agents.execution.hooks import Owner, placement
from django_agents.execution.middleware import tenant_in
from django_agents.queue import alarms, notify
from django_agents.queue.models import Alarm, KeyLock, Signal, State, stored_type
from django_agents.schedules.models import Schedule
from django_agents.schedules.options import Options
from django_agents.schedules.timing import Once, Recurrence, expiry_of, has_ended_by, offset_of


def lookup_for(address: Address, timing: Recurrence, callback: str, encoded_payload: str) -> str:
    return digest(*address, timing.identity(), callback, values.canonical(encoded_payload))


def build(
    cls: Owner,
    address: Address,
    timing: Once | Recurrence,
    callback: str,
    encoded_payload: str,
    options: Options,
) -> Schedule:
    stored, lookup = options.stored, None
    if isinstance(timing, Once):
        at: datetime = timing.at
    else:
        stored = stored | {"timing": timing.to_json()}
        lookup = lookup_for(address, timing, callback, encoded_payload)
        if "jitter" in stored:
            stored["offset"] = _draw(stored["jitter"], lookup, options.key or "")
        at = after(timing.next_after(clock.now()), offset_of(stored))
    schedule = Schedule.unsaved(
        type=timing.type,
        callback=callback,
        key=options.key,
        lookup=lookup,
        encoded_payload=encoded_payload,
        encoded_options=json.dumps(stored),
        encoded_limit=options.limit and options.limit.encode(),
        expires_at=end_from(at, options.expires),
        format=options.format,
        **placement(cls, address),
        **alarms.new(at),
    )
    if options.priority is not None:
        schedule.sort_priority = -options.priority
    return schedule


def _draw(jitter: float, *identity: str) -> float:
    """Seconds below `jitter`, the same in every process."""
    return lane_for("jitter", *identity) % max(int(jitter * 1000), 1) / 1000


def lock_key(address: Address, key: str) -> None:
    KeyLock.objects.lock("schedule", *address, key)


def lock_identity(address: Address, schedule: Schedule) -> None:
    """Lock what makes a schedule unique: its key, or else its timing, callback and payload."""
    if schedule.key is None:
        KeyLock.objects.lock("lookup", schedule.lookup or "")
    else:
        lock_key(address, schedule.key)


def add_unless_there(address: Address, schedule: Schedule, options: Options) -> Schedule:
    """Add a recurring or keyed schedule."""
    lock_identity(address, schedule)
    same, replaced = None, []
    for holder in _lock_holders(address, schedule):
        if options.if_exists == "keep" and _is_pending(holder):
            return holder
        if same is None and holder.is_recurring and _is_same(holder, schedule):
            same = holder
        else:
            replaced.append(holder)
    if same is None and schedule.is_recurring:
        same = _lock_twin(schedule, "lookup") or _lock_twin(schedule, "former_lookup")
    if options.max_wait is not None:
        _bound_the_wait(schedule, replaced, options.max_wait, options.expires)
    for holder in replaced:
        _give_up_key(holder)
    if same is None:
        _check_has_a_tick(schedule)
        if any(map(_is_paused, replaced)):  # Only a person lifts a pause.
            schedule.state = State.PAUSED
            schedule.expires_at = None if schedule.is_recurring else schedule.expires_at
        return add(schedule)
    if "declared" in same.options and "declared" not in schedule.options:
        return same  # Its options are the code's.
    return renew(same, schedule)


def _lock_holders(address: Address, schedule: Schedule) -> list[Schedule]:
    """There is one at most, unless this raced with the first release, which locks the instance."""
    if schedule.key is None:
        return []
    ids = Schedule.objects.of(address).filter(key=schedule.key).values_list("pk", flat=True)
    return [holder for holder in _lock(list(ids)) if holder.key == schedule.key]


def _is_same(existing: Schedule, asked: Schedule) -> bool:
    lookups = existing.lookup, existing.former_lookup
    is_alike = existing.lookup is not None and asked.is_recurring and asked.lookup in lookups
    if is_alike and conf.has_tenants:
        is_alike = tenant_in(existing.encoded_headers) == tenant_in(asked.encoded_headers)
    if not is_alike or not values.has_secret(asked.encoded_payload):
        return is_alike
    try:
        return values.same(existing.encoded_payload, asked.encoded_payload)
    except UnknownValue:  # Its key is gone, so giving the secret again replaces it.
        return False


def _is_paused(schedule: Schedule) -> bool:
    is_pausing = schedule.signal == Signal.PAUSE and schedule.is_recurring
    return schedule.state == State.PAUSED or is_pausing


def _lock_twin(schedule: Schedule, by: str) -> Schedule | None:
    """Two keys name two schedules, however alike they are. So one of the twins has no key."""
    alike = Schedule.objects.filter(**{by: schedule.lookup})
    if schedule.key is not None:
        alike = alike.filter(key=None)
    ids = sorted(alike.values_list("pk", "key"))
    for pk, _ in ids:
        for twin in _lock([pk]):
            if _is_same(twin, schedule) and None in (twin.key, schedule.key):
                # A race, or the first release, which cannot see newer rows, may have added more.
                later = _lock([n for n, key in ids if twin.key is None and key is None and n > pk])
                if more := [one.pk for one in later if _is_same(one, schedule)]:
                    alarms.withdraw(Alarm.objects.filter(pk__in=more), Signal.CANCEL)
                return twin
    return None


def _lock(ids: list[int]) -> list[Schedule]:
    return (
        list(Schedule.objects.filter(pk__in=ids).order_by("pk").select_for_update()) if ids else []
    )


def _is_pending(holder: Schedule) -> bool:
    return holder.is_recurring or not (holder.state == State.CLAIMED or holder.is_overdue)


def _bound_the_wait(
    schedule: Schedule,
    replaced: list[Schedule],
    max_wait: timedelta,
    expires: timedelta | datetime | None,
) -> None:
    """Each schedule of a debounce hands the time of the first call to the next, until one runs."""
    now = clock.now()
    firsts = [
        datetime.fromisoformat(one.options["since"]) if "since" in one.options else one.created_at
        for one in replaced
        if _is_pending(one) and not one.is_recurring and "last" not in one.record
    ]
    since = min([now, *firsts])
    schedule.encoded_options = json.dumps(schedule.options | {"since": since.isoformat()})
    if (latest := after(since, max_wait)) < schedule.due_at:
        vars(schedule).update(alarms.new(latest), expires_at=end_from(max(latest, now), expires))


def _give_up_key(holder: Schedule) -> None:
    row = Alarm.objects.filter(pk=holder.pk)
    if _is_pending(holder):
        alarms.withdraw(row, Signal.CANCEL)
    else:
        row.update(key=None)  # It has begun and keeps its attempts, or is about to expire.


def _check_has_a_tick(schedule: Schedule) -> None:
    if schedule.is_recurring and has_ended_by(options := schedule.options, schedule.due_at):
        raise InvalidArgument(
            f"until ({options['until']}) comes before the first run "
            f"({schedule.due_at.isoformat()}), so the schedule would never run."
        )


def renew(existing: Schedule, asked: Schedule) -> Schedule:
    """Keep the clock of `existing`, and take the other options from `asked`."""
    before = existing.options
    options = asked.options | {"timing": before["timing"]}
    if "offset" in before and options.get("jitter") == before.get("jitter"):
        options["offset"] = before["offset"]
    changes: dict[str, Any] = {
        "encoded_options": json.dumps(options),
        "key": asked.key or existing.key,
        "queue": asked.queue,
        "sort_priority": asked.sort_priority,
        "encoded_limit": asked.encoded_limit,
        "format": max(asked.format, existing.format),
    }
    if values.has_secret(asked.encoded_payload):
        changes["encoded_payload"] = asked.encoded_payload  # Under today's key.
    if asked.lookup == existing.lookup:  # The code has caught up with a change of its timing.
        changes["former_lookup"] = None
    # In a lane, it counts by the width that it came with.
    if existing.state in (State.SLEEPING, State.PAUSED):
        changes["lane_width"] = asked.lane_width
    if existing.bucket is not None and _bucket_of(asked) != _bucket_of(existing):
        changes["bucket"] = None
        if existing.state == State.LIMITED:
            changes["state"] = State.READY
            notify.wake_after_commit()
    if _awaits_a_tick(existing):
        tick = existing.scheduled_for + offset_of(options) - offset_of(before)
        if has_ended_by(options, tick):
            alarms.withdraw(Alarm.objects.filter(pk=existing.pk), Signal.CANCEL)
            return existing
        changes["expires_at"] = expiry_of(options, tick)
        if tick != existing.scheduled_for or existing.due_at < tick:
            state = State.PAUSED if existing.state == State.PAUSED else State.SLEEPING
            changes |= {"scheduled_for": tick, "due_at": tick, "state": state}
            notify.wake_after_commit()
    if any(getattr(existing, column) != value for column, value in changes.items()):
        type = stored_type(existing.type, changes["format"])
        Alarm.objects.filter(pk=existing.pk).update(**changes, type=type)
        if existing.state == State.BLOCKED:
            alarms.wake_other_queues([(existing.lane, existing.queue)])
        vars(existing).update(changes)
    return existing


def _bucket_of(schedule: Schedule) -> list[int]:
    return [share.bucket for share in stored_limits(schedule)]


def _awaits_a_tick(schedule: Schedule) -> bool:
    """Otherwise one has begun, and its outcome will follow the new options."""
    is_under_way = schedule.state == State.CLAIMED or schedule.crash_count
    return not is_under_way and "began" not in schedule.record.get("tick", {})


def add(schedule: Schedule) -> Schedule:
    alarms.add(schedule)
    return schedule
