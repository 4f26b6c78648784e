"""The sentence that says whether unfinished work is running, due, or waiting and for what."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Any

from django.db.models import Min
from django.utils.translation import gettext as _

from django_agents.database.clock import clock
from django_agents.execution.attempt import SNOOZED
from django_agents.models import (
    Alarm,
    Bucket,
    Fiber,
    LimitRecord,
    Queue,
    Schedule,
    TaskRecord,
    Worker,
    WorkflowRun,
)
from django_agents.pages import display
from django_agents.queue.limits.window import Window
from django_agents.queue.models import Signal, State

Job = WorkflowRun | Fiber | TaskRecord

LONGEST_WAITING_FOR = 800  # It names up to three waits, and then counts the rest.


class StatusDetails:
    """For a whole page of rows, in two queries, and a few more if any is due or limited."""

    def __init__(self, rows: Sequence[Job | Schedule]) -> None:
        jobs = [row for row in rows if not isinstance(row, Schedule)]
        self._workers = {worker.pk: worker for worker in Worker.objects.alive().defer("declares")}
        self._wake_ups: dict[int, list[Alarm]] = defaultdict(list)
        alarms = Alarm.objects.filter(
            lane__in=[_lane_of(job) for job in jobs if _has_work_left(job)],
            state__in=[State.SLEEPING, State.READY, State.CLAIMED, State.LIMITED],
        )
        columns = ("lane", "state", "queue", "worker_id", "put_off_because", "bucket")
        groups = alarms.values(*columns, "encoded_record")
        for group in groups.annotate(earliest=Min("due_at")):
            self._wake_ups[group["lane"]].append(Alarm.unsaved(due_at=group["earliest"], **group))
        every = [
            *(row for row in rows if isinstance(row, Schedule)),
            *chain(*self._wake_ups.values()),
        ]
        awaited = {one.bucket for one in every if one.state == State.LIMITED}
        self._buckets = Bucket.objects.in_bulk(awaited - {None})
        limits = LimitRecord.objects.filter(name__in={one.name for one in self._buckets.values()})
        self._figures = {limit.name: limit.figures for limit in limits}

    @cached_property
    def _paused_queues(self) -> set[str]:
        return set(Queue.objects.exclude(paused_at=None).values_list("name", flat=True))

    def of(self, row: Job | Schedule) -> str:
        if isinstance(row, Schedule):
            return self._of_schedule(row)
        if not _has_work_left(row):
            return ""
        first = self._first(row)
        if isinstance(row, WorkflowRun):
            return self._of_run(row, first)
        is_tick = isinstance(row, TaskRecord) and row.schedule_id
        if is_tick and row.status == "queued" and (first is None or first.state == State.CLAIMED):
            return _("Waiting for its turn among the ticks of its schedule.")
        return self._of_job(row, first)

    def _of_job(self, job: Job, first: Alarm | None) -> str:
        words = self.of_alarm(first, has_begun=job.status not in ("queued", "waiting"))
        if first is not None and (first.state, first.encoded_record) == (State.SLEEPING, SNOOZED):
            return " ".join([_("Snoozed."), words])
        return words

    def _first(self, job: Job) -> Alarm | None:
        return min(
            self._wake_ups[_lane_of(job)],
            key=lambda one: (one.state != State.CLAIMED, one.state == State.LIMITED, one.due_at),
            default=None,
        )

    def _of_run(self, run: WorkflowRun, first: Alarm | None) -> str:
        if run.status == "paused":
            if first is not None and first.state == State.CLAIMED and run.admitted:
                return _("Steps under way may still finish. Waiting for someone to resume it.")
            return _("Waiting for someone to resume it.")
        is_held_up = (
            first is not None
            and first.state != State.LIMITED
            and (first.put_off_because or first.due_at <= clock.now())
        )
        if run.waiting_for and not is_held_up:
            words = " ".join([_waiting(run), *self._room_for(run)])
        elif first is not None and not run.admitted and run.starts_at is None:
            words = f"{_waiting(run)} {self.of_alarm(first)}"
        else:
            words = self._of_job(run, first)
        return " ".join([_("Undoing its steps."), words]) if run.undoing else words

    def _of_schedule(self, schedule: Schedule) -> str:
        if schedule.state == State.FAILED:
            return _("Waiting for someone to retry or cancel it.")
        if schedule.state == State.PAUSED:
            return _("Waiting for someone to resume it.")
        if schedule.state == State.BLOCKED:
            return _("Waiting for earlier work of its agent.")
        words = self.of_alarm(schedule)
        last = display.unless_damaged(lambda: schedule.record["last"]["outcome"])
        if last == "snoozed" and schedule.state == State.SLEEPING:
            words = " ".join([_("Snoozed."), words])
        if schedule.signal == Signal.PAUSE:
            return " ".join([words, _("It pauses after this run.")])
        if schedule.failures:
            return " ".join([words, _("This is attempt %(num)d.") % {"num": schedule.failures + 1}])
        return words

    def of_alarm(self, alarm: Alarm | None, *, has_begun: bool = True) -> str:
        if alarm is None:  # The job changed between the two queries.
            return _("Waiting for its next wake-up.")
        if alarm.state == State.CLAIMED:
            if (worker := self._workers.get(alarm.worker_id or 0)) is None:
                return _("Its worker was lost. Waiting for another to take it over.")
            return _held_by(worker, has_begun)
        words = _("Due %(when)s.") % {"when": display.from_now(alarm.due_at)}
        if alarm.state == State.LIMITED:
            bucket = self._buckets.get(alarm.bucket)
            return " ".join(filter(None, [words, _waiting_for_limit(bucket), self._room(bucket)]))
        if alarm.put_off_because:
            words = " ".join([_("Put off:"), display.text(alarm.put_off_because), words])
        if alarm.due_at > clock.now():
            return words
        if alarm.queue in self._paused_queues:
            paused = _("Its queue “%(queue)s” is paused.")
            return f"{words} {paused % {'queue': display.text(alarm.queue)}}"
        ordinary = (worker for worker in self._workers.values() if not worker.is_isolated)
        if any(not worker.queues or alarm.queue in worker.queues for worker in ordinary):
            return " ".join([words, _("Waiting for a free worker.")])
        unserved = _("No live worker takes the queue “%(queue)s”.")
        return f"{words} {unserved % {'queue': display.text(alarm.queue)}}"

    def _room_for(self, run: WorkflowRun) -> list[str]:
        limited = [one for one in self._wake_ups[run.lane] if one.state == State.LIMITED]
        rooms = dict.fromkeys(self._room(self._buckets.get(one.bucket)) for one in limited)
        return list(filter(None, rooms))[:3]

    def _room(self, bucket: Bucket | None) -> str:
        """For whichever work is first in line. How far back this is would take counting."""
        if bucket is None or (figures := self._figures.get(bucket.name)) is None:
            return ""
        if (rate := figures.rate) is not None:
            window = display.unless_damaged(
                lambda: Window(rate, bucket.encoded_starts, clock.now())
            )
            if window is not None and window.free <= 0 and (at := window.opens_at(0)):
                return _("The next in line has room %(when)s.") % {"when": display.from_now(at)}
        if figures.concurrency is not None:
            return _("The next in line has room once a running attempt ends.")
        return ""


def of_lane(lane: int) -> str:
    return StatusDetails([]).of_alarm(Alarm.objects.filter(lane=lane).first())


def annotate(rows: Sequence[Any]) -> None:
    """Give each run, fiber, task or schedule its `status_detail`."""
    details = StatusDetails(rows)
    for row in rows:
        row.status_detail = details.of(row)


def _held_by(worker: Worker, has_begun: bool) -> str:
    words = (
        _("Running on %(worker)s.") if has_begun else _("Taken by %(worker)s, and yet to begin.")
    )
    silence = clock.now() - worker.beat_at
    if silence > (worker.expires_at - worker.beat_at) / 2:  # It has missed a heartbeat.
        words = _("Held by %(worker)s, which has been silent for %(span)s and may be lost.")
    return words % {"worker": display.text(worker), "span": display.roughly(silence)}


def _waiting(run: WorkflowRun) -> str:
    if run.starts_at is not None:
        return _("Starts %(when)s.") % {"when": display.from_now(run.starts_at)}
    what = display.text(run.waiting_for, LONGEST_WAITING_FOR)
    if run.wakes_at is None:
        return _("Waiting for %(what)s.") % {"what": what}
    terms = {"what": what, "when": display.from_now(run.wakes_at)}
    if run.wakes_at == run.deadline:
        return _("Waiting for %(what)s. Its deadline is %(when)s.") % terms
    return _("Waiting for %(what)s. It wakes %(when)s at the latest.") % terms


def _waiting_for_limit(bucket: Bucket | None) -> str:
    if bucket is None:
        return _("Waiting for a limit.")
    terms = {"name": display.text(bucket.name), "key": display.text(bucket.key)}
    if bucket.key is None:
        return _("Waiting for the limit “%(name)s”.") % terms
    return _("Waiting for the limit “%(name)s” for “%(key)s”.") % terms


def _has_work_left(job: Job) -> bool:
    return not job.is_finished or (isinstance(job, WorkflowRun) and job.undoing)


def _lane_of(job: Job) -> int:
    if isinstance(job, WorkflowRun) and not job.admitted and job.slot_group is not None:
        return job.slot_group  # The alarm that gives out the slots.
    return job.lane
