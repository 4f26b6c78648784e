"""Schedules, which are alarms, and the rows that tie `@cron` and `@every` to them."""

import json
from datetime import datetime
from typing import TYPE_CHECKING, Any

from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from django_agents.core import values
from django_agents.core.address import Address
from django_agents.core.methods import lazy_module
from django_agents.core.names import printable
from django_agents.database.fields import NamesField
from django_agents.database.models import Table, WorkRows, control, owned_by
from django_agents.execution.hooks import HOOK_TYPE
from django_agents.queue.models import Alarm, Signal, State

if TYPE_CHECKING:
    from django_agents.schedules import api
else:
    api = lazy_module("django_agents.schedules.api")
ONE_TIME_TYPES = ["scheduled", "delayed"]
RECURRING_TYPES = ["cron", "interval"]
SCHEDULE_TYPES = ONE_TIME_TYPES + RECURRING_TYPES

STATUSES = {
    State.CLAIMED: "running",
    State.PAUSED: "paused",
    State.FAILED: "failed",
    State.EXPIRED: "expired",
}

IS_FAILING = Q(state=State.FAILED) | Q(failed_runs__gt=0)


class ScheduleRows(WorkRows["Schedule"]):
    """A queryset of schedules. Its `delete()` cancels them."""

    def of(self, address: Address) -> "ScheduleRows":
        return self.filter(lane=address.lane, **owned_by(address))  # Only the lane has an index.

    def failing(self) -> "ScheduleRows":
        """Those that have failed, and the recurring ones whose last run has."""
        return self.filter(IS_FAILING)

    def _remove(self) -> int:
        return api.cancel(self)


class ScheduleManager(models.Manager["Schedule"]):
    def __init__(self, types: list[str]) -> None:
        super().__init__()
        self.types = types

    def get_queryset(self) -> ScheduleRows:
        return ScheduleRows(self.model).filter(type__in=self.types, signal__lt=Signal.CANCEL)

    def of(self, address: Address) -> ScheduleRows:
        return self.get_queryset().of(address)

    def failing(self) -> ScheduleRows:
        return self.get_queryset().failing()


class Schedule(Alarm):
    """A callback and when it runs. It is one row of the queue: one insert and one delete.

    Attributes:
        id: For `get_schedule` and `cancel_schedule`.
        type: scheduled, delayed, cron or interval.
        callback: The name of the method.
        payload: What the method is given.
        key: Its name within the instance, or None.
        next_run_at: When it is due, or None if it is paused, has failed or has expired.
        status: pending, running, paused, failed or expired.
    """

    objects = ScheduleManager(SCHEDULE_TYPES)  # type: ignore[misc]
    with_hooks = ScheduleManager([*SCHEDULE_TYPES, HOOK_TYPE])

    class Meta:
        proxy = True
        base_manager_name = "with_hooks"
        verbose_name = _("schedule")
        verbose_name_plural = _("schedules")
        default_permissions = ("view", "change", "delete")

    def __str__(self) -> str:
        owner = f"{self.address}." if self.agent_label else ""  # A task's has no agent.
        return owner + printable(self.callback)

    @control
    def delete(self, *args: Any, **kwargs: Any) -> tuple[int, dict[str, int]]:
        """Cancel this schedule."""
        return Schedule.with_hooks.filter(pk=self.pk).delete()

    @property
    def payload(self) -> Any:
        return values.decode(self.encoded_payload)

    @property
    def next_run_at(self) -> datetime | None:
        """When it is due, or None if it is paused, has failed or has expired."""
        return None if self.state in (State.PAUSED, State.FAILED, State.EXPIRED) else self.due_at

    @property
    def status(self) -> str:
        """`"pending"`, `"running"`, `"paused"`, `"failed"` or `"expired"`."""
        return STATUSES.get(State(self.state), "pending")

    @property
    def is_recurring(self) -> bool:
        return self.type in RECURRING_TYPES

    @property
    def is_failing(self) -> bool:
        """Whether it has failed, or is recurring and its last run has."""
        return self.state == State.FAILED or self.failed_runs > 0

    @property
    def options(self) -> dict[str, Any]:
        """What the caller asked for: the timing, and any `retry` or `timeout` of its own."""
        return _as_far_as_readable(self.encoded_options)

    @property
    def record(self) -> dict[str, Any]:
        """What has happened: the `last` outcome, and counts of the ticks that did not run."""
        return _as_far_as_readable(self.encoded_record)


def _as_far_as_readable(text: str) -> dict[str, Any]:
    """A broken row can still be listed and mended. The worker that meets it flags it."""
    try:
        return dict(json.loads(text))
    except (TypeError, ValueError, RecursionError):
        return {}


class Declaration(Table):
    """Ties an `@cron` or `@every` in the code to the schedule that it made."""

    id = models.CharField(primary_key=True, max_length=32)
    schedule_id = models.BigIntegerField(null=True)
    version = models.CharField(max_length=32, default="")
    # Earlier versions. A worker that still declares one of these runs old code.
    superseded = NamesField(default=list)
