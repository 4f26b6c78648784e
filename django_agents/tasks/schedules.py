"""`@cron` and `@every` on tasks: a schedule with no agent, whose ticks enqueue the task."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from django_agents.core.errors import UnknownWork
from django_agents.database.clock import clock
from django_agents.queue.claim import Claim
from django_agents.queue.fence import write
from django_agents.queue.models import WAKE_UP, Alarm
from django_agents.queue.writes import Outcome
from django_agents.schedules import declarations, decorators
from django_agents.schedules.outcomes import NextTick, last_outcome
from django_agents.schedules.ticks import Tick
from django_agents.schedules.timing import expiry_of
from django_agents.tasks import api, discovery, results, signals
from django_agents.tasks.backend import backend_named
from django_agents.tasks.discovery import AnyTask
from django_agents.tasks.models import lane_of_ticks


@dataclass(frozen=True)
class NoAgent:
    queue_name: str
    priority: int
    concurrency: None = None
    _label: str = ""


class TaskSchedules(declarations.Ownerless):
    def wanted(self) -> Iterator[declarations.Wanted]:
        for path in list(decorators.on_functions):
            if (task := discovery.loaded_task(path)) is not None:
                with suppress(UnknownWork):  # A system check says so.
                    backend_named(task.backend)
                    owner = NoAgent(task.queue_name, task.priority)
                    for number, one in enumerate(decorators.declared_on(task.func), 1):
                        yield declarations.Wanted(owner, path, number, one)

    def tick(self, claim: Claim) -> Outcome:
        alarm = claim.alarm
        options, record = json.loads(alarm.encoded_options), json.loads(alarm.encoded_record)
        task = discovery.loaded_task(alarm.callback)
        if task is None or options["declared"] > len(decorators.declared_on(task.func)):
            raise UnknownWork("This worker's code does not declare the schedule.")
        notes = record.get("tick", {})
        tick = Tick(alarm, options, notes, clock.now())
        was_enqueued = record.pop("enqueued", None) == alarm.scheduled_for.isoformat()
        if not was_enqueued and (instead := tick.instead_of_running()) is not None:
            return NextTick(claim, record, instead)
        move = tick.after_running(clock.now())
        if not was_enqueued:
            is_catching_up = bool(notes) or move.catching_up_until is not None
            earlier = Alarm.objects.filter(lane=lane_of_ticks(alarm.pk)).exclude(type=WAKE_UP)
            if (not is_catching_up and earlier.exists()) or not _enqueue(claim, task, tick):
                return NextTick(claim, record, move._replace(skipped=move.skipped + 1))
        return NextTick(claim, record | last_outcome("enqueued"), move)


def _enqueue(claim: Claim, task: AnyTask, tick: Tick) -> bool:
    """False if the task is unique, and another call of it is unfinished."""
    alarm = claim.alarm
    options, record = json.loads(alarm.encoded_options), json.loads(alarm.encoded_record)
    backend = backend_named(task.backend)
    row = results.build(backend, task, (), {}, tick.scheduled_for)
    row.schedule_id, row.priority = alarm.pk, alarm.priority
    row.expires_at = expiry_of(options, tick.scheduled_for) or row.expires_at
    given = {name: options[name] for name in ("retry", "timeout") if name in options}
    if alarm.encoded_limit is not None:
        given["limit"] = alarm.encoded_limit
    row.encoded_options = json.dumps(json.loads(row.encoded_options) | given)
    # Marked in the same commit, so that a crash before the tick's outcome enqueues no second one.
    marked = json.dumps(record | {"enqueued": alarm.scheduled_for.isoformat()})

    def add() -> bool:
        if api.add(row) is not row:
            return False
        Alarm.objects.filter(pk=alarm.pk).update(encoded_record=marked)
        return True

    if is_added := write(add, claim):
        signals.send("task_enqueued", backend, results.of(row, task))
    return is_added


declarations.ownerless = TaskSchedules()
