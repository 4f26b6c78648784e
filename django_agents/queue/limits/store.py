"""The queries of limits. Those of alarms are served by `agents_alarm_of_bucket`."""

from datetime import datetime
from typing import Any

from django.db.models import OuterRef, QuerySet, Subquery

from django_agents.database.compiled.queries import Prepared
from django_agents.queue.limits.models import Bucket, LimitRecord, PermitRecord
from django_agents.queue.models import READY_ORDER, Alarm, State

Tuples = QuerySet[Any, Any]


@Prepared
def records(names: list[str]) -> QuerySet[LimitRecord]:
    return LimitRecord.objects.filter(name__in=names)


@Prepared
def lock_buckets(ids: list[int]) -> QuerySet[Bucket]:
    return Bucket.objects.filter(pk__in=ids).order_by("pk").locked()


@Prepared
def come_due(now: datetime) -> QuerySet[Bucket]:
    return Bucket.objects.filter(wakes_at__lte=now).order_by("wakes_at").locked(skip=True)


@Prepared
def next_due() -> QuerySet[Bucket, datetime]:
    return Bucket.objects.order_by("wakes_at").values_list("wakes_at", flat=True)


@Prepared
def permits(buckets: list[int]) -> QuerySet[PermitRecord]:
    holder = Alarm.objects.filter(pk=OuterRef("alarm_id"))
    return PermitRecord.objects.filter(bucket__in=buckets).annotate(
        holders_token=Subquery(holder.values("token")),
        holders_state=Subquery(holder.values("state")),
    )


@Prepared
def first_waiting(bucket: int, after_queue: str) -> Tuples:
    """In the next queue that has any."""
    waiting = Alarm.objects.filter(bucket=bucket, state=State.LIMITED, queue__gt=after_queue)
    return waiting.order_by("queue", *READY_ORDER).values_list("bucket", "queue", *READY_ORDER)


@Prepared
def waiting(bucket: int, queue: str) -> QuerySet[Alarm, int]:
    # Given `queue = ...` and old statistics, MySQL reads the whole queue by another index.
    of_queue = Alarm.objects.filter(queue__gte=queue, queue__lte=queue)
    rows = of_queue.filter(bucket=bucket, state=State.LIMITED)
    return rows.order_by("queue", *READY_ORDER).values_list("pk", flat=True)


@Prepared
def ahead(bucket: int, states: list[int], queue: str, priority: int, due_at: datetime) -> Tuples:
    """Those up to this place that have yet to ask for a permit, and when each was last moved."""
    rows = Alarm.objects.filter(bucket=bucket, state__in=states, queue=queue)
    earlier = rows.filter(sort_priority__lte=priority, due_at__lte=due_at)
    return earlier.values_list("claimed_at", *READY_ORDER)


@Prepared
def ahead_in_lane(lane: int, priority: int, due_at: datetime) -> Tuples:
    rows = Alarm.objects.filter(lane=lane, state__in=[State.READY, State.BLOCKED])
    return rows.filter(sort_priority=priority, due_at__lte=due_at).values_list(
        "bucket", "queue", *READY_ORDER
    )


@Prepared
def lock_due_behind(bucket: int, queue: str, sort_priority: int, due_at: datetime) -> Tuples:
    rows = Alarm.objects.filter(bucket=bucket, state__in=[State.READY, State.BLOCKED], queue=queue)
    behind = rows.filter(sort_priority__gte=sort_priority, due_at__gte=due_at)
    return behind.locked(skip=True).values_list("type", *READY_ORDER)


@Prepared
def lock_states(ids: list[int]) -> Tuples:
    return Alarm.objects.filter(pk__in=ids).locked(skip=True).values_list("pk", "state")


@Prepared
def stand_ins(lookups: list[str]) -> Tuples:
    return Alarm.objects.filter(lookup__in=lookups).values_list("lookup", "pk", "state", "bucket")
