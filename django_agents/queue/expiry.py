"""Finds the alarms whose work has not begun in time, wherever they wait."""

from collections.abc import Sequence
from datetime import datetime
from typing import Self

from django.db.models import QuerySet

from django_agents.database.clock import clock
from django_agents.database.compiled import statements
from django_agents.database.compiled.queries import Prepared
from django_agents.database.transactions import worker_transaction
from django_agents.queue.alarms import rules
from django_agents.queue.models import FORMAT, Alarm, State
from django_agents.queue.ready import new_claim
from django_agents.queue.writes import Write

AT_ONCE = 250


@Prepared
def _expiring(by: datetime) -> QuerySet[Alarm, tuple[int, datetime | None]]:
    """Only in negations, so that no index but `agents_alarm_by_expiry` can serve it."""
    rows = Alarm.objects.filter(expires_at__lte=by).exclude(format__gt=FORMAT)
    rows = rows.exclude(state=State.CLAIMED).exclude(state=State.PAUSED, lookup__isnull=False)
    return rows.order_by("expires_at").values_list("pk", "expires_at")


@Prepared
def _lock(ids: list[int]) -> QuerySet[Alarm]:
    return Alarm.objects.filter(pk__in=ids).locked(skip=True).defer("encoded_payload")


def first_by(moment: datetime) -> datetime | None:
    return next((at for _, at in _expiring(moment, limit=1)), None)


def claim_overdue(worker_id: int) -> list[Alarm]:
    """Of any queue, and past lanes and limits: none of their code will run."""
    if not (ids := [pk for pk, _ in _expiring(clock.now(), limit=AT_ONCE)]):
        return []
    claim = new_claim(worker_id)
    with worker_transaction():
        alarms = [alarm for alarm in _lock(ids) if _may_expire(alarm)]
        statements.update(Alarm, [alarm.pk for alarm in alarms], claim)
    for alarm in alarms:
        vars(alarm).update(claim)
    return alarms


def _may_expire(alarm: Alarm) -> bool:
    has_no_tick = alarm.state == State.PAUSED and alarm.lookup is not None  # It is recurring.
    is_free = alarm.state != State.CLAIMED and not has_no_tick
    return is_free and alarm.is_overdue and alarm.type in rules


class Begun(Write):
    """Stored before the code is called, so that not even a crash lets begun work expire."""

    @classmethod
    def apply(cls, writes: Sequence[Self]) -> None:
        statements.update(Alarm, [write.claim.alarm.pk for write in writes], {"expires_at": None})
