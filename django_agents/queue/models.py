"""The tables of alarms, locks and workers."""

import enum
import json
from datetime import datetime
from functools import cached_property
from typing import Any

from django.db import models
from django.db.models import Q
from django.db.models.lookups import In
from django.utils.translation import gettext_lazy as _

from django_agents.core import values
from django_agents.core.address import lane_for
from django_agents.core.names import printable
from django_agents.database.clock import clock
from django_agents.database.fields import CharField, ExactTextField, NamesField, NarrowIndex
from django_agents.database.models import AgentsWork, Rows, Table


class State(models.IntegerChoices):
    SLEEPING = 1, _("Due later")
    READY = 2, _("Due")
    BLOCKED = 3, _("Waiting for its turn")
    CLAIMED = 4, _("Running")
    PAUSED = 5, _("Paused")
    FAILED = 6, _("Failed")
    LIMITED = 7, _("Waiting for a limit")
    EXPIRED = 8, _("Expired")


class Signal(models.IntegerChoices):
    """A message to whoever holds the claim. Only a worker removes a claimed alarm."""

    NONE = 0
    PAUSE = 1  # Finish, then stay paused.
    CANCEL = 2  # Finish what is under way, and do not come back.
    REVOKE = 3  # Write nothing more.


class RunsOn(enum.IntEnum):
    """Which executor an alarm's work needs. Each has a ready queue, so none starves another."""

    THREAD = 0
    LOOP = 1
    PROCESS = 2


# That of the stored work which this code understands. See `Alarm.format`.
FORMAT = 2
NEWER = "+"
# The type of a lane's wake-up. See `lanes`.
WAKE_UP = "turn"


class TypeField(CharField):
    """The first release knows no `format`, and leaves alone only work of an unknown type.

    So newer work has a mark after its type, which this field hides from all other code.
    """

    def from_db_value(self, text: str | None, *_: object) -> str | None:
        return text and text.removesuffix(NEWER)

    def deconstruct(self) -> Any:
        name, _, args, kwargs = super().deconstruct()
        return name, "django.db.models.CharField", args, kwargs


@TypeField.register_lookup
class TypeIn(In):
    def __init__(self, column: Any, types: Any) -> None:
        super().__init__(column, [one + mark for one in types for mark in ("", NEWER)])


@TypeField.register_lookup
class TypeIs(TypeIn):
    lookup_name = "exact"

    def __init__(self, column: Any, type: Any) -> None:
        super().__init__(column, [type])


def format_of(*encoded_values: str) -> int:
    return FORMAT if any(map(values.is_typed, encoded_values)) else 1


def stored_type(type: str, format: int) -> str:
    return type + NEWER if format > 1 else type


class Alarm(AgentsWork):
    """The next wake-up of a schedule, hook, run or fiber: the only table that workers poll."""

    # Its place in the ready queue.
    state = models.SmallIntegerField(choices=State, db_column="stage")
    due_at = models.DateTimeField()
    # Minus the priority, so that the index ascends throughout.
    sort_priority = models.SmallIntegerField(default=0, db_column="rank")
    queue = ExactTextField(max_length=200, default="default")
    long_lived = models.BooleanField(default=False)
    # By the code that set the alarm. A worker whose code says otherwise corrects it.
    runs_on = models.SmallIntegerField(default=0, db_default=0)
    lane = models.BigIntegerField()
    lane_width = models.IntegerField(null=True)  # How many of the lane run at once; NULL for all.
    # The lane of its agent, or 0. Workers take turns among these. The first release leaves it NULL.
    owner = models.BigIntegerField(null=True)
    encoded_limit = models.TextField(null=True)  # A `Share`.
    bucket = models.BigIntegerField(null=True)  # The one that it is waiting for, or will ask first.
    expires_at = models.DateTimeField(null=True)  # NULL once its work has begun.

    # Its claim.
    worker_id = models.BigIntegerField(null=True)
    token = models.BigIntegerField(null=True)
    claimed_at = models.DateTimeField(null=True)  # Or when a limit woke it.
    signal = models.SmallIntegerField(choices=Signal, default=Signal.NONE)

    # What has gone wrong. Progress resets the counts of crashes and disconnects.
    failures = models.IntegerField(default=0)
    crash_count = models.SmallIntegerField(default=0, db_column="losses")
    disconnect_count = models.SmallIntegerField(default=0, db_column="outages")
    put_off_because = models.TextField(default="")
    # Of a recurring schedule: how many of its runs in a row have failed for good.
    failed_runs = models.IntegerField(default=0, db_default=0)
    # The token of the claim under which it has begun to run as a suspect, in a process of its own.
    suspect_token = models.BigIntegerField(null=True)
    # How an attempt ended whose process did not live to record it. The next claim does that.
    encoded_verdict = models.TextField(null=True)

    # What it carries, which only the handler of its type reads.
    type = TypeField(max_length=20)
    # The oldest that has all its options. An older worker puts it off.
    format = models.SmallIntegerField(default=1, db_default=1)
    subject_id = models.BigIntegerField(null=True)
    callback = ExactTextField(max_length=200, default="")
    key = ExactTextField(max_length=200, null=True)
    lookup = models.CharField(max_length=40, null=True)
    # The one that a schedule had before a person changed its timing, which the code still asks by.
    former_lookup = models.CharField(max_length=40, null=True)
    encoded_payload = models.TextField(default="null")
    encoded_options = models.TextField(default="{}")
    encoded_record = models.TextField(default="{}")
    encoded_headers = models.TextField(default="")
    scheduled_for = models.DateTimeField()
    created_at = models.DateTimeField()

    class Meta(AgentsWork.Meta):
        # Each is as narrow as its query. A change of state then writes few entries, and a planner
        # whose statistics are out of date, as a queue's always are, has no wrong one to choose.
        indexes = [
            NarrowIndex(
                name="agents_alarm_ready",
                fields=["state", "runs_on", "long_lived", "sort_priority", "due_at", "id"],
                where=Q(state=State.READY.value),
            ),
            NarrowIndex(
                name="agents_alarm_ready_of_queue",
                fields=["state", "queue", "runs_on", "long_lived", "sort_priority", "due_at", "id"],
                where=Q(state=State.READY.value),
            ),
            # These two serve polls, and the claims of workers that know no `runs_on`.
            NarrowIndex(
                name="agents_alarm_line",
                fields=["state", "long_lived", "sort_priority", "due_at", "id"],
                where=Q(state=State.READY.value),
            ),
            NarrowIndex(
                name="agents_alarm_line_of_queue",
                fields=["state", "queue", "long_lived", "sort_priority", "due_at", "id"],
                # No row has the state 0. But a read that takes no locks loses any condition that
                # the index implies, and without one on `state` PostgreSQL cannot seek to a queue.
                where=Q(state=State.READY.value) | Q(state=0),
            ),
            NarrowIndex(
                name="agents_alarm_of_owner",
                fields=["state", "runs_on", "long_lived", "sort_priority", "owner", "due_at", "id"],
                where=Q(state=State.READY.value, owner__isnull=False),
            ),
            NarrowIndex(
                name="agents_alarm_of_bucket",
                fields=["bucket", "state", "queue", "sort_priority", "due_at", "id"],
                where=Q(bucket__isnull=False),
            ),
            NarrowIndex(
                name="agents_alarm_next_due",
                fields=["state", "due_at"],
                where=Q(state=State.SLEEPING.value)
                | Q(state=State.PAUSED.value)
                | Q(state=State.FAILED.value)
                | Q(state=State.EXPIRED.value),
            ),
            NarrowIndex(
                name="agents_alarm_by_expiry",
                fields=["expires_at"],
                where=Q(expires_at__isnull=False),
            ),
            NarrowIndex(
                name="agents_alarm_claims", fields=["worker_id"], where=Q(worker_id__isnull=False)
            ),
            models.Index(
                name="agents_alarm_lane", fields=["lane", "state", "sort_priority", "due_at", "id"]
            ),
            NarrowIndex(
                name="agents_alarm_by_key", fields=["key", "lane"], where=Q(key__isnull=False)
            ),
            NarrowIndex(
                name="agents_alarm_by_lookup",
                fields=["lookup", "key"],
                where=Q(lookup__isnull=False),
            ),
            NarrowIndex(
                name="agents_alarm_retimed",
                fields=["former_lookup"],
                where=Q(former_lookup__isnull=False),
            ),
            NarrowIndex(
                name="agents_alarm_failing", fields=["failed_runs"], where=Q(failed_runs__gt=0)
            ),
        ]

    def __str__(self) -> str:
        return f"{self.type} {self.pk}"

    @property
    def priority(self) -> int:
        return -self.sort_priority

    @property
    def is_overdue(self) -> bool:
        """Whether it is too late for its work to begin."""
        return self.expires_at is not None and self.expires_at <= clock.now()

    @property
    def place(self) -> tuple[int, datetime, int]:
        """Sorts as `READY_ORDER` does."""
        return self.sort_priority, self.due_at, self.id

    @property
    def locator(self) -> dict[str, Any]:
        """Finds a ready or claimed alarm quickly by any index that a plan could choose.

        It names both states, since READY alone would let in the indexes of the whole ready queue.
        """
        return {"id": self.pk, "lane": self.lane, "state": (State.READY, State.CLAIMED)}


READY_ORDER = ("sort_priority", "due_at", "id")
# The same as the state CLAIMED, put so that `agents_alarm_claims` serves it.
IS_CLAIMED = Q(worker_id__isnull=False)


class LaneLock(Table):
    """One of a fixed number of rows that workers lock to change a lane. It holds no data."""

    id = models.SmallIntegerField(primary_key=True)


class KeyLockRows(Rows["KeyLock"]):
    def lock(self, *key: str) -> None:
        """Wait for the transactions that use this key, and for no others."""
        row = self.model.unsaved(id=lane_for(*key), used_at=clock.now())
        self.upsert([row], unique=["id"], update=["used_at"])


class KeyLock(Table):
    """Locked before looking for a key's holder, which may have no row to lock. It holds no data.

    Keys come first in the lock order. Retention deletes the rows, and the next use makes one anew.
    """

    id = models.BigIntegerField(primary_key=True)
    used_at = models.DateTimeField()

    objects = KeyLockRows.as_manager()  # type: ignore[misc]

    class Meta(Table.Meta):
        indexes = [models.Index(name="agents_keylock_to_prune", fields=["used_at", "id"])]


class QueueRows(Rows["Queue"]):
    def paused(self) -> "QueueRows":
        return self.filter(paused_at__isnull=False)


class Queue(Table):
    """A queue has a row only once it has been paused."""

    name = ExactTextField(_("name"), max_length=200)
    paused_at = models.DateTimeField(_("paused"), null=True)  # NULL once it is resumed.
    # The latest pauses that are over, as pairs of timestamps. They make no work late.
    encoded_pauses = models.TextField(default="[]")

    objects = QueueRows.as_manager()  # type: ignore[misc]

    class Meta(Table.Meta):
        verbose_name = _("queue")
        verbose_name_plural = _("queues")
        default_permissions = ("view", "change")
        constraints = [models.UniqueConstraint(name="agents_queue_name", fields=["name"])]

    def __str__(self) -> str:
        return printable(self.name)

    @cached_property
    def pauses(self) -> list[tuple[float, float]]:
        try:
            return [(float(start), float(end)) for start, end in json.loads(self.encoded_pauses)]
        except (ValueError, TypeError):  # A damaged row must not keep a queue paused.
            return []


class WorkerRows(Rows["Worker"]):
    def alive(self, at: datetime | None = None) -> "WorkerRows":
        return self.filter(expires_at__gt=at or clock.now())


class Worker(Table):
    """The heartbeat of one process. Its id is random, since hosts and pids repeat."""

    id = models.BigIntegerField(primary_key=True)
    host = models.CharField(_("host"), max_length=255)
    pid = models.IntegerField(_("process id"))
    threads = models.IntegerField(_("threads"))
    queues = NamesField(_("queues"), default=list)  # Empty for all of them.
    # It was started for one alarm that is suspected of crashing workers.
    is_isolated = models.BooleanField(default=False, db_column="runs_apart")
    declares = NamesField(default=list)
    started_at = models.DateTimeField(_("started"))
    beat_at = models.DateTimeField(_("last heartbeat"))
    expires_at = models.DateTimeField()
    stopped_at = models.DateTimeField(_("stopped"), null=True)

    objects = WorkerRows.as_manager()  # type: ignore[misc]

    class Meta(Table.Meta):
        verbose_name = _("worker")
        verbose_name_plural = _("workers")
        default_permissions = ("view",)

    def __str__(self) -> str:
        return f"{self.host}:{self.pid}"

    @property
    def is_alive(self) -> bool:
        return self.expires_at > clock.now()
