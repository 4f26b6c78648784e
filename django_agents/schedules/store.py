"""Builds the row of a schedule, and keeps keyed and recurring ones unique."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django_agents.core import values
from django_agents.core.address import Address
from django_agents.core.limits import Limit, Share, check_limit
from django_agents.core.names import check_name, digest
from django_agents.core.options import (
    INHERIT,
    Timeout,
    check_choice,
    check_priority,
    check_retry,
    check_timeout,
)
from django_agents.core.retry import Retry, is_of_first_format
from django_agents.database.clock import clock
from django_agents.execution.hooks import Owner, placement
from django_agents.execution.models import AgentInstance
from django_agents.queue import alarms
from django_agents.queue.models import FORMAT, Alarm, Signal, State, stored_type
from django_agents.schedules.models import Schedule
from django_agents.schedules.timing import Once, Recurrence

MISSED_POLICIES = ["once", "skip", "all"]


@dataclass(frozen=True)
class Options:
    """The checked options of a schedule."""

    key: str | None
    priority: int | None
    stored: dict[str, Any]
    limit: Share | None

    @property
    def format(self) -> int:
        return 1 if self.limit is None and is_of_first_format(self.stored.get("retry")) else FORMAT

    @classmethod
    def check(
        cls,
        missed: str,
        key: str | None,
        retry: Retry | None,
        timeout: Timeout,
        priority: int | None,
        limit: Limit | None,
    ) -> "Options":
        # Only what the caller gave is stored, so that a change to the class reaches old rows.
        stored: dict[str, Any] = {}
        if (missed := check_choice(missed, MISSED_POLICIES, "missed")) != "once":
            stored["missed"] = missed
        if retry is not None:
            stored["retry"] = check_retry(retry).to_json()
        if timeout is not INHERIT:
            stored["timeout"] = check_timeout(timeout)
        return cls(
            None if key is None else check_name(key, "key"),
            None if priority is None else check_priority(priority),
            stored,
            check_limit(limit),
        )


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
        at = timing.next_after(clock.now())
        stored = stored | {"timing": timing.to_json()}
        lookup = lookup_for(address, timing, callback, encoded_payload)
    schedule = Schedule.unsaved(
        type=timing.type,
        callback=callback,
        key=options.key,
        lookup=lookup,
        encoded_payload=encoded_payload,
        encoded_options=json.dumps(stored),
        encoded_limit=options.limit and options.limit.encode(),
        format=options.format,
        **placement(cls, address),
        **alarms.new(at),
    )
    if options.priority is not None:
        schedule.sort_priority = -options.priority
    return schedule


def add_unless_there(address: Address, schedule: Schedule) -> Schedule:
    """Add a recurring or keyed schedule. The instance's lock makes it unique."""
    AgentInstance.objects.lock(address)
    same = None
    for rival in _lock_rivals(address, schedule):
        has_the_key = schedule.key is not None and rival.key == schedule.key
        if rival.is_recurring and rival.lookup == schedule.lookup:
            # Two keys name two schedules, however alike they are.
            if has_the_key or (same is None and None in (rival.key, schedule.key)):
                same = rival
        elif has_the_key:
            _give_up_key(rival)
    if same is None:
        return _add(schedule)
    if "declared" in same.options and "declared" not in schedule.options:
        return same  # Its options are the code's.
    return renew(same, schedule)


def _lock_rivals(address: Address, schedule: Schedule) -> list[Schedule]:
    own = Schedule.objects.of(address).values_list("pk", flat=True)
    marks = {"key": schedule.key, "lookup": schedule.lookup}
    # A query for each, since an OR would be served by neither index.
    ids = [pk for column, mark in marks.items() if mark for pk in own.filter(**{column: mark})]
    return list(Schedule.objects.filter(pk__in=ids).order_by("pk").select_for_update())


def _give_up_key(holder: Schedule) -> None:
    row = Alarm.objects.filter(pk=holder.pk)
    if holder.state == State.CLAIMED and not holder.is_recurring:
        row.update(key=None)  # It has begun, so it is not the pending one. It keeps its attempts.
    else:
        alarms.withdraw(row, Signal.CANCEL)


def renew(existing: Schedule, asked: Schedule) -> Schedule:
    """Keep the clock of `existing`, and take the other options from `asked`."""
    options = json.dumps(asked.options | {"timing": existing.options["timing"]})
    changes: dict[str, Any] = {
        "encoded_options": options,
        "key": asked.key or existing.key,
        "queue": asked.queue,
        "sort_priority": asked.sort_priority,
        "encoded_limit": asked.encoded_limit,
        "format": max(asked.format, existing.format),
    }
    # In a lane, it counts by the width that it came with.
    if existing.state in (State.SLEEPING, State.PAUSED):
        changes["lane_width"] = asked.lane_width
    if any(getattr(existing, column) != value for column, value in changes.items()):
        type = stored_type(existing.type, changes["format"])
        Alarm.objects.filter(pk=existing.pk).update(**changes, type=type)
        vars(existing).update(changes)
    return existing


def _add(schedule: Schedule) -> Schedule:
    alarms.add(schedule)
    return schedule
