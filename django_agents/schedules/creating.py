"""Makes schedules."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from django_agents import methods
from django_agents.basics import values
from django_agents.basics.address import Address
from django_agents.basics.errors import InvalidType
from django_agents.basics.names import check_name, digest, type_name
from django_agents.basics.options import (
    INHERIT,
    Timeout,
    check_choice,
    check_priority,
    check_retry,
    check_timeout,
)
from django_agents.basics.retry import Retry
from django_agents.database.clock import clock
from django_agents.engine import alarms
from django_agents.engine.writing import write, write_one_statement
from django_agents.models import AgentInstance, Schedule
from django_agents.models.alarm import Alarm, Signal, Stage
from django_agents.models.base import owned_by
from django_agents.schedules.timing import Once, Recurrence

if TYPE_CHECKING:
    from django_agents.agent import Agent

MISSED_POLICIES = ["once", "skip", "all"]


@dataclass(frozen=True)
class Options:
    """The checked options of a schedule."""

    key: str | None
    priority: int | None
    stored: dict[str, Any]

    @classmethod
    def check(
        cls,
        missed: str,
        key: str | None,
        retry: Retry | None,
        timeout: Timeout,
        priority: int | None,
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
        )


def placement(cls: "type[Agent] | None", address: Address) -> dict[str, Any]:
    """The columns that put an alarm in an instance's lane, also for a class that is not known."""
    columns = {"lane": address.lane, "lane_width": 1, **owned_by(address)}
    if cls is not None:
        columns |= {"lane_width": cls.concurrency, "queue": cls.queue_name, "rank": -cls.priority}
    return columns


def lookup_for(address: Address, timing: Recurrence, callback: str, encoded_payload: str) -> str:
    return digest(*address, timing.identity(), callback, values.canonical(encoded_payload))


def build(
    agent: "Agent", timing: Once | Recurrence, callback: str, encoded_payload: str, options: Options
) -> Schedule:
    stored, lookup = options.stored, None
    if isinstance(timing, Once):
        at: datetime = timing.at
    else:
        at = timing.next_after(clock.now())
        stored = stored | {"timing": timing.to_json()}
        lookup = lookup_for(agent._address, timing, callback, encoded_payload)
    schedule = Schedule(
        type=timing.type,
        callback=callback,
        key=options.key,
        lookup=lookup,
        encoded_payload=encoded_payload,
        encoded_options=json.dumps(stored),
        **placement(type(agent), agent._address),
        **alarms.new(at),
    )
    if options.priority is not None:
        schedule.rank = -options.priority
    return schedule


def create(
    agent: "Agent", timing: Once | Recurrence, callback: object, payload: Any, options: Options
) -> Schedule:
    name = check_callback(agent, callback)
    schedule = build(agent, timing, name, values.encode(payload, "payload"), options)
    if schedule.key is None and schedule.lookup is None:
        return write_one_statement(lambda: _add(schedule))
    return write(lambda: add_unless_there(agent._address, schedule))


def create_many(agent: "Agent", callback: object, payloads: Iterable[Any]) -> int:
    name = check_callback(agent, callback)
    if isinstance(payloads, str | bytes | Mapping) or not isinstance(payloads, Iterable):
        raise InvalidType(f"payloads must be a list of payloads, not {type_name(payloads)}.")
    encoded = [values.encode(payload, f"payloads[{i}]") for i, payload in enumerate(payloads)]
    columns = placement(type(agent), agent._address) | alarms.new()
    start = columns.pop("due_at")

    def add_all() -> None:
        for offset in range(0, len(encoded), alarms.CHUNK):
            alarms.add_all(
                [
                    # A microsecond apart, so that a range on the index can end between them.
                    Alarm(
                        type="delayed",
                        callback=name,
                        encoded_payload=payload,
                        due_at=start + timedelta(microseconds=index),
                        **columns,
                    )
                    for index, payload in enumerate(encoded[offset : offset + alarms.CHUNK], offset)
                ]
            )

    write(add_all)
    return len(encoded)


def check_callback(agent: "Agent", callback: object) -> str:
    name = methods.name_of(agent, callback)
    method = getattr(agent, name)
    if not methods.accepts(method, 1) and not methods.accepts(method, 0):
        raise InvalidType(
            f"{type(agent).__name__}.{name} must take the payload or nothing. "
            "Put several arguments in one payload; start a fiber with spawn_fiber()."
        )
    return name


def add_unless_there(address: Address, schedule: Schedule) -> Schedule:
    """Add a recurring or keyed schedule. The instance's lock makes it unique."""
    AgentInstance.objects.lock(address)
    alike = {"lookup": schedule.lookup} if schedule.key is None else {"key": schedule.key}
    ids = list(Schedule.objects.of(address).filter(**alike).values_list("pk", flat=True))
    for rival in Schedule.objects.filter(pk__in=ids).order_by("pk").select_for_update():
        if rival.is_recurring and rival.lookup == schedule.lookup:
            return renew(rival, schedule)
        if rival.stage == Stage.CLAIMED and not rival.is_recurring:
            # It has begun, so it is no longer the pending one. It keeps its attempts.
            Alarm.objects.filter(pk=rival.pk).update(key=None)
        else:
            alarms.withdraw(Alarm.objects.filter(pk=rival.pk), Signal.CANCEL)
    return _add(schedule)


def renew(existing: Schedule, asked: Schedule) -> Schedule:
    """Keep the clock of `existing`, and take the other options from `asked`."""
    kept = {name: value for name, value in existing.options.items() if name == "declared"}
    options = json.dumps(kept | asked.options | {"timing": existing.options["timing"]})
    changes: dict[str, Any] = {
        "encoded_options": options,
        "key": asked.key or existing.key,
        "queue": asked.queue,
        "rank": asked.rank,
    }
    if existing.stage == Stage.SLEEPING:  # In a lane, it counts by the width that it came with.
        changes["lane_width"] = asked.lane_width
    if any(getattr(existing, column) != value for column, value in changes.items()):
        Alarm.objects.filter(pk=existing.pk).update(**changes)
        vars(existing).update(changes)
    return existing


def _add(schedule: Schedule) -> Schedule:
    alarms.add(schedule)
    return schedule
