"""Keeps the stored schedules in step with the `@cron` and `@every` of the live workers' code."""

import inspect
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from itertools import chain

from django_agents.core import registry
from django_agents.core.address import Address
from django_agents.core.conf import conf
from django_agents.core.errors import UnknownWork
from django_agents.core.names import digest
from django_agents.core.registry import Agent
from django_agents.database.clock import clock
from django_agents.execution import hooks
from django_agents.queue import alarms
from django_agents.queue.claim import Claim
from django_agents.queue.fence import write
from django_agents.queue.models import Alarm, KeyLock, Signal, State, Worker
from django_agents.queue.writes import Outcome
from django_agents.schedules import api, store
from django_agents.schedules.decorators import Declared
from django_agents.schedules.models import Declaration, Schedule
from django_agents.schedules.timing import CronTiming, Interval, Recurrence, has_ended_by

VERSIONS_REMEMBERED = 20


@dataclass(frozen=True)
class Wanted:
    """One declaration in this process's code."""

    owner: hooks.Owner
    callback: str
    number: int  # A method can have several.
    declared: Declared

    @property
    def id(self) -> str:
        return digest(self.owner._label, self.callback, self.number)

    @property
    def timing(self) -> Recurrence:
        timing = self.declared.timing
        if isinstance(timing, timedelta):
            return Interval(timing, clock.now())
        return CronTiming(timing)

    @property
    def version(self) -> str:
        owner, options, timing = self.owner, self.declared.options, self.declared.timing
        when = str(timing) if isinstance(timing, timedelta) else CronTiming(timing).identity()
        placement = [owner.queue_name, owner.priority, owner.concurrency, options.priority]
        if (limit := options.limit) is not None:
            placement.append(limit.bucket)  # New figures reach it without a new version.
        return digest(json.dumps([when, options.key, options.stored, placement]))

    @property
    def address(self) -> Address:
        return Address(self.owner._label, "default")

    @property
    def has_ticks_left(self) -> bool:
        return not has_ended_by(self.declared.options.stored, self.schedule().due_at)

    def schedule(self) -> Schedule:
        options = self.declared.options
        options = replace(options, stored=options.stored | {"declared": self.number})
        return store.build(self.owner, self.address, self.timing, self.callback, "null", options)


class Ownerless:
    """The schedules that belong to no agent. The tasks package replaces this one."""

    def wanted(self) -> Iterator[Wanted]:
        return iter(())

    def tick(self, claim: Claim) -> Outcome:
        raise UnknownWork("This worker cannot run tasks.")


ownerless = Ownerless()


def in_this_code() -> dict[str, Wanted]:
    found = [
        Wanted(cls, name, number, declared)
        for cls in registry.agents
        if not inspect.isabstract(cls)
        for name, declarations in cls._declarations.items()
        for number, declared in enumerate(declarations, 1)
    ]
    return {wanted.id: wanted for wanted in (*found, *ownerless.wanted())}


def in_this_code_as_text() -> list[str]:
    return [f"{wanted.id}:{wanted.version}" for wanted in in_this_code().values()]


def check_still_declared(cls: type[Agent], callback: str, number: int) -> None:
    if number > len(cls._declarations.get(callback, ())):
        raise UnknownWork("This worker's code does not declare the schedule.")


def synchronise(*, is_starting: bool) -> None:
    wanted = in_this_code()
    stored = Declaration.objects.in_bulk()
    if not wanted and not stored:
        return
    # A worker that is restarting should not lose its schedules to an older one that is not.
    since = clock.now() - (timedelta() if is_starting else conf.worker_timeout)
    live = set(chain(*Worker.objects.alive(since).values_list("declares", flat=True)))
    schedules = Schedule.objects.filter(pk__in=[row.schedule_id or 0 for row in stored.values()])
    existing = schedules.only("state", "lane_width", "format").in_bulk()
    by_method = defaultdict(list)
    for one in wanted.values():
        row = stored.get(one.id) or Declaration()
        if _needs_putting(row, existing.get(row.schedule_id), one, live):
            by_method[one.address, one.callback].append(one)
    for of_one_method in by_method.values():
        write(partial(_put_all, of_one_method, live))
    for id in stored.keys() - wanted.keys() - {item.partition(":")[0] for item in live}:
        write(partial(_remove, id))


def _needs_putting(
    row: Declaration, current: Schedule | None, wanted: Wanted, live: set[str]
) -> bool:
    if current is None:
        return wanted.has_ticks_left
    if row.version == wanted.version:  # A new width has had to wait for it to leave its lane.
        return current.state == State.SLEEPING and current.lane_width != wanted.owner.concurrency
    if f"{row.id}:{row.version}" not in live:
        return True
    # The first release would not see it in a newer format, and would make it anew.
    is_too_new = wanted.declared.options.format > current.format
    return wanted.version not in row.superseded and not is_too_new


def _put_all(of_one_method: list[Wanted], live: set[str]) -> None:
    address = of_one_method[0].address
    KeyLock.objects.lock("declarations", *address)  # Methods can hand keys to each other.
    for one in of_one_method:
        store.lock_identity(address, one.schedule())
    behind = [one for one in of_one_method if _needs_putting(*_lock(one), one, live)]
    for one in behind:
        _follow_move(one)
    for one in behind:
        _put(one)


def _lock(wanted: Wanted) -> tuple[Declaration, Schedule | None]:
    row, _ = Declaration.objects.locked().get_or_create(id=wanted.id)
    return row, Schedule.objects.filter(pk=row.schedule_id or 0).select_for_update().first()


def _follow_move(wanted: Wanted) -> None:
    """A declaration that has only changed its place among a method's keeps its schedule."""
    row, displaced = _lock(wanted)
    lookup = wanted.schedule().lookup
    if displaced is not None and displaced.lookup == lookup:
        return
    alike = Schedule.objects.filter(lookup=lookup).values_list("pk", flat=True)
    holder = Declaration.objects.filter(schedule_id__in=list(alike)).locked().first()
    if holder is None:
        return
    if displaced is not None:  # It takes the other place, which the code may no longer have.
        number = Schedule.objects.get(pk=holder.schedule_id or 0).options.get("declared")
        options = json.dumps(displaced.options | {"declared": number})
        Alarm.objects.filter(pk=displaced.pk).update(encoded_options=options)
    row.schedule_id, holder.schedule_id = holder.schedule_id, row.schedule_id
    row.save()
    holder.save()


def _put(wanted: Wanted) -> None:
    row, current = _lock(wanted)
    asked = wanted.schedule()
    if current is None or current.state == State.FAILED:
        alarms.withdraw(Alarm.objects.filter(pk=row.schedule_id or 0), Signal.CANCEL)
        if has_ended_by(asked.options, asked.due_at):
            return
        if wanted.address.label:
            current = store.add_unless_there(wanted.address, asked, wanted.declared.options)
        else:  # Nothing but this declaration can make it.
            alarms.add(current := asked)
    else:
        if current.lookup != asked.lookup:
            api.retime(current, wanted.timing, by_code=True)
        if current.key != asked.key:
            _move_key(wanted.address, current, asked.key)
        store.renew(current, asked)
    earlier = [version for version in (*row.superseded, row.version) if version != wanted.version]
    row.superseded = earlier[-VERSIONS_REMEMBERED:]
    row.schedule_id, row.version = current.pk, wanted.version
    row.save()


def _move_key(address: Address, schedule: Schedule, key: str | None) -> None:
    if key is not None and address.label:
        Schedule.objects.of(address).filter(key=key).update(key=None)
    Alarm.objects.filter(pk=schedule.pk).update(key=key)
    schedule.key = key


def _remove(id: str) -> None:
    for row in Declaration.objects.filter(pk=id).locked():
        Declaration.objects.filter(pk=id).erase()
        # Two declarations that say the same share a schedule.
        if not Declaration.objects.filter(schedule_id=row.schedule_id).exists():
            alarms.withdraw(Alarm.objects.filter(pk=row.schedule_id or 0), Signal.CANCEL)
