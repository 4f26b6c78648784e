"""The overview's chart of completed and errored runs in each of the last 24 hours."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from django.core.cache.backends.locmem import LocMemCache
from django.db.models import Count
from django.db.models.functions import TruncHour
from django.utils import timezone
from django.utils.translation import gettext as _

from django_agents.admin.display import HOUR
from django_agents.admin.lists import count_in_words
from django_agents.database.clock import clock
from django_agents.health import count_ended
from django_agents.models import WorkflowRun

HOURS = 24
STATUSES = ["complete", "errored"]
THINNEST_PERCENT = 1.5

# With more runs than this in a status, the day is counted only after the page has loaded.
BUSY = 2_000
MOST_IN_AN_HOUR = 100_000
# An open overview asks every few seconds, so a busy day's past hours are remembered.
SETTLED_AFTER = timedelta(minutes=1)
memory = LocMemCache("django_agents.admin.chart", {"TIMEOUT": 300})


class Hour(NamedTuple):
    start: datetime
    complete: int = 0
    errored: int = 0

    @property
    def total(self) -> int:
        return self.complete + self.errored


def chart(*, may_take_long: bool) -> dict[str, Any]:
    now = clock.now()
    first = now.astimezone(UTC).replace(minute=0, second=0, microsecond=0) - (HOURS - 1) * HOUR
    starts = [first + index * HOUR for index in range(HOURS)]
    counts = (count_ended(WorkflowRun, one, BUSY + 1, finished_at__gte=first) for one in STATUSES)
    if all(count <= BUSY for count in counts):
        return _drawn(_quiet_day(starts))
    if may_take_long:
        return _drawn([_busy_hour(start, now) for start in starts])
    return {"is_pending": True, "labels": _labels(starts)}


def _quiet_day(starts: list[datetime]) -> list[Hour]:
    runs = WorkflowRun.objects.filter(status__in=STATUSES, finished_at__gte=starts[0])
    groups = runs.values_list(TruncHour("finished_at", tzinfo=UTC), "status").annotate(n=Count("*"))
    counts = Counter({(start, status): count for start, status, count in groups})
    return [Hour(start, *(counts[start, status] for status in STATUSES)) for start in starts]


def _busy_hour(start: datetime, now: datetime) -> Hour:
    hour: Hour | None = memory.get(start.isoformat())
    if hour is None:
        within = {"finished_at__gte": start, "finished_at__lt": start + HOUR}
        counts = (count_ended(WorkflowRun, one, MOST_IN_AN_HOUR + 1, **within) for one in STATUSES)
        hour = Hour(start, *counts)
        if start + HOUR + SETTLED_AFTER <= now:
            memory.set(start.isoformat(), hour)
    return hour


def _drawn(hours: list[Hour]) -> dict[str, Any]:
    tallest = max(hours, key=lambda hour: hour.total)
    return {
        "complete": _sum_in_words(*(hour.complete for hour in hours)),
        "errored": _sum_in_words(*(hour.errored for hour in hours)),
        "tallest": _sum_in_words(tallest.complete, tallest.errored),
        "bars": [_bar(index, hour, tallest.total) for index, hour in enumerate(hours)],
        "labels": _labels([hour.start for hour in hours]),
    }


def _bar(index: int, hour: Hour, tallest: int) -> dict[str, str]:
    red, green = (
        max(THINNEST_PERCENT, 100 * count / tallest) if count else 0
        for count in (hour.errored, hour.complete)
    )
    terms = {
        "hour": _label(hour.start),
        "complete": _sum_in_words(hour.complete),
        "errored": _sum_in_words(hour.errored),
    }
    return {
        "x": f"{100 * (index + 0.1) / HOURS:.2f}%",
        "red_y": f"{100 - red:.2f}%",
        "red": f"{red:.2f}%",
        "green_y": f"{100 - red - green:.2f}%",
        "green": f"{green:.2f}%",
        "title": _("From %(hour)s: %(complete)s complete, %(errored)s errored") % terms,
    }


def _labels(starts: list[datetime]) -> list[str]:
    return [_label(start) for start in starts[::4]]


def _label(start: datetime) -> str:
    return f"{timezone.localtime(start):%H:%M}"


def _sum_in_words(*counts: int) -> str:
    """With a "+" if any of them stopped at its limit."""
    return count_in_words(sum(counts), sum(min(count, MOST_IN_AN_HOUR) for count in counts))
