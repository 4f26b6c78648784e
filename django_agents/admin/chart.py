"""The runs that completed and that errored in each of the last 24 hours."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import Any

from django.core.cache.backends.locmem import LocMemCache
from django.db.models import Count
from django.db.models.functions import TruncHour
from django.utils import formats, timezone
from django.utils.translation import gettext as _

from django_agents.admin.display import HOUR
from django_agents.database.clock import clock
from django_agents.models import WorkflowRun

HOURS = 24
STATUSES = ["complete", "errored"]
THINNEST_PERCENT = 1.5

# Counting reads every run of the day, and an open overview asks every few seconds. So on a
# busy day, what is long past is counted only now and then.
BUSY = 2_000
SETTLED_AFTER = timedelta(minutes=1)
memory = LocMemCache("django_agents.admin.chart", {"TIMEOUT": 300})

Counts = Counter[tuple[datetime, str]]


def chart() -> dict[str, Any]:
    now = clock.now()
    first = now.astimezone(UTC).replace(minute=0, second=0, microsecond=0) - (HOURS - 1) * HOUR
    hours = [first + index * HOUR for index in range(HOURS)]
    counts = _counts(first, now)
    pairs = [(counts[hour, "complete"], counts[hour, "errored"]) for hour in hours]
    tallest = max(map(sum, pairs))
    return {
        "complete": _grouped(sum(complete for complete, _errored in pairs)),
        "errored": _grouped(sum(errored for _complete, errored in pairs)),
        "tallest": _grouped(tallest),
        "bars": [_bar(index, hours[index], *pairs[index], tallest) for index in range(HOURS)],
        "labels": [_label(hour) for hour in hours[::4]],
    }


def _counts(first: datetime, now: datetime) -> Counts:
    since, past = memory.get("past") or (first, Counter())
    settled = max(since, now - SETTLED_AFTER)
    counts: Counts = past + _count(finished_at__gte=since, finished_at__lt=settled)
    if not past and counts.total() > BUSY:
        memory.set("past", (settled, counts))
    return counts + _count(finished_at__gte=settled)


def _count(**within: datetime) -> Counts:
    runs = WorkflowRun.objects.filter(status__in=STATUSES, **within)
    groups = runs.values_list(TruncHour("finished_at", tzinfo=UTC), "status").annotate(n=Count("*"))
    return Counter({(hour, status): count for hour, status, count in groups})


def _bar(index: int, hour: datetime, complete: int, errored: int, tallest: int) -> dict[str, str]:
    red, green = (max(THINNEST_PERCENT, 100 * n / tallest) if n else 0 for n in (errored, complete))
    terms = {"hour": _label(hour), "complete": _grouped(complete), "errored": _grouped(errored)}
    return {
        "x": f"{100 * (index + 0.1) / HOURS:.2f}%",
        "red_y": f"{100 - red:.2f}%",
        "red": f"{red:.2f}%",
        "green_y": f"{100 - red - green:.2f}%",
        "green": f"{green:.2f}%",
        "title": _("From %(hour)s: %(complete)s complete, %(errored)s errored") % terms,
    }


def _label(hour: datetime) -> str:
    return f"{timezone.localtime(hour):%H:%M}"


def _grouped(number: int) -> str:
    return formats.number_format(number, force_grouping=True)
