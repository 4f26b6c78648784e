"""The app's own page in the admin. Each part is there only for those who may view its model."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from django.core.cache.backends.locmem import LocMemCache
from django.core.exceptions import PermissionDenied
from django.db.models import Count, QuerySet
from django.db.models.functions import TruncHour
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils import timezone
from django.utils.translation import gettext as _

from django_agents import health
from django_agents.admin import cleanup, inbox, lists, queues
from django_agents.admin.base import PageAdmin, template, wants_fragment
from django_agents.admin.links import MOST_SHOWN, Links, Related, related
from django_agents.core.conf import conf
from django_agents.database.clock import clock
from django_agents.database.querysets import bounded_count
from django_agents.execution.models import AgentInstance
from django_agents.health.schedules import LAST_RUN_FAILED, STOPPED
from django_agents.models import (
    Approval,
    Fiber,
    LimitRecord,
    Queue,
    Schedule,
    TaskRecord,
    Worker,
    WorkflowRun,
)
from django_agents.pages import display
from django_agents.pages.display import HOUR
from django_agents.workflows.approvals import inbox as approvals

WORK = (WorkflowRun, Schedule, Fiber, TaskRecord)
OPERATED = (*WORK, AgentInstance, Worker, LimitRecord, Queue)
MOST_FAILURES = MOST_INSTANCES = 5
# Callbacks wait for each other all the time, and the page would flicker with them.
NOTICEABLE = timedelta(seconds=10)

# The chart.
HOURS = 24
STATUSES = ["complete", "errored"]
THINNEST_PERCENT = 1.5

# With more runs than this in a status, the day is counted only after the page has loaded.
BUSY = 2_000
MOST_IN_AN_HOUR = 100_000
# An open overview asks every few seconds, so a busy day's past hours are remembered.
SETTLED_AFTER = timedelta(minutes=1)
memory = LocMemCache(__name__, {"TIMEOUT": 300})


def fragment(pages: PageAdmin, request: HttpRequest) -> HttpResponse:
    links = pages.links(request)
    if not any(map(links.may_view, (*OPERATED, Approval))):
        raise PermissionDenied
    return TemplateResponse(request, template("overview"), context(links))


def context(links: Links) -> dict[str, Any]:
    is_operator = any(map(links.may_view, OPERATED))
    shared = {"related": [_approvals(links), *_failures(links)], "is_operator": is_operator}
    if not is_operator:
        return shared
    snapshot = health.snapshot()
    sees_all_work = all(map(links.may_view, WORK))
    return shared | {
        "has_no_worker": not snapshot.workers,
        "tiles": list(_tiles(links, snapshot)),
        "chart": links.may_view(WorkflowRun) and chart(may_take_long=wants_fragment(links.request)),
        "queues": [queues.line(links, queue) for queue in snapshot.queues],
        "paused_queues": [queues.line(links, queue) for queue in snapshot.paused_queues],
        "queues_url": links.may_view(Queue) and links.url(Queue),
        "instances": links.may_view(AgentInstance) and list(_instances(links, snapshot)),
        "put_off": [
            {
                "because": display.text(work.because),
                "count": lists.bounded_in_words(work.count),
                "example": display.text(work.example) if sees_all_work else "",
            }
            for work in snapshot.put_off
        ],
    }


def whole(links: Links) -> dict[str, Any]:
    """With what surrounds the part that updates itself."""
    is_served = links.site.is_registered(WorkflowRun) and not conf.tenancy.current()
    url = links.url(WorkflowRun, "overview") if is_served else ""
    return {"tools": cleanup.tools(links), "fragment_url": url, **context(links)}


def _tiles(links: Links, now: health.Snapshot) -> Iterator[dict[str, str]]:
    orphaned = _("Left by dead workers")
    # Like the list behind it, the tile leaves out the tenants' approvals.
    pending = (
        bounded_count(Approval.objects.pending()) if conf.has_tenants else now.pending_approvals
    )
    # The model, the status to filter its list by, the count, its label and its tone.
    figures: list[tuple[Any, str, int, str, str]] = [
        (Worker, "", len(now.workers), _("Live workers"), "good"),
        (Worker, "", now.running, _("Running now"), "busy"),
        (Worker, "", now.orphaned, orphaned, "bad"),
        (LimitRecord, "", now.waiting_for_limits, _("Waiting for limits"), "held"),
        (Approval, "pending", pending, _("Pending approvals"), "held"),
        (WorkflowRun, "errored", now.errored_runs, _("Errored runs (24h)"), "bad"),
        (Fiber, "errored", now.errored_fibers, _("Errored fibers (24h)"), "bad"),
        (TaskRecord, "errored", now.errored_tasks, _("Errored tasks (24h)"), "bad"),
        (Schedule, "failed", now.failing_schedules, _("Failed schedules"), "bad"),
    ]
    for model, status, count, label, tone in figures:
        if not links.may_view(model) or (model is Approval and not inbox.sees_all(links.request)):
            continue
        if not count:
            tone = "bad" if tone == "good" else "quiet"
        # Many projects have no tasks and no limits, and workers seldom die.
        if count or not (model in (TaskRecord, LimitRecord) or label is orphaned):
            url = links.url(model, status=status) if status else links.url(model)
            figure = lists.bounded_in_words(count)
            yield {"figure": figure, "label": label, "tone": tone, "url": url}


def _instances(links: Links, now: health.Snapshot) -> Iterator[dict[str, Any]]:
    for instance in now.instances[:MOST_INSTANCES]:
        if instance.lateness >= NOTICEABLE:
            yield {
                "link": links.to_agent(instance.address),
                "due": lists.bounded_in_words(instance.count_waiting()),
                "lateness": display.took(instance.lateness),
                "is_overdue": instance.is_overdue,
            }


def _approvals(links: Links) -> Related:
    if inbox.sees_all(links.request):
        pending = inbox.most_urgent(approvals.pending(MOST_SHOWN))
        return related(links, _("Waiting for people"), pending, status="pending")
    mine = inbox.most_urgent(approvals.waiting_for(links.request.user, MOST_SHOWN))
    return related(links, _("Waiting for your decision"), mine, status="")


def _failures(links: Links) -> list[Related]:
    runs, fibers, tasks = (
        model.objects.filter(status="errored").order_by("-finished_at")[:MOST_FAILURES]
        for model in (WorkflowRun, Fiber, TaskRecord)
    )
    parts = LAST_RUN_FAILED.order_by("-failed_runs"), STOPPED.order_by("-due_at")
    ids = [pk for part in parts for pk in part.values_list("pk", flat=True)[:MOST_FAILURES]]
    schedules = Schedule.with_hooks.filter(pk__in=ids).order_by("-failed_runs", "-due_at")
    return [
        related(links, _("Errored runs"), runs, status="errored"),
        related(links, _("Failed schedules and hooks"), schedules, status="failed"),
        related(links, _("Errored fibers"), fibers, status="errored"),
        related(links, _("Errored tasks"), tasks, status="errored"),
    ]


class Hour(NamedTuple):
    start: datetime
    complete: int = 0
    errored: int = 0


def chart(*, may_take_long: bool) -> dict[str, Any]:
    """The completed and errored runs in each of the last 24 hours."""
    now = clock.now()
    first = now.astimezone(UTC).replace(minute=0, second=0, microsecond=0) - (HOURS - 1) * HOUR
    starts = [first + index * HOUR for index in range(HOURS)]
    counts = (_count(one, BUSY + 1, finished_at__gte=first) for one in STATUSES)
    labels = [_label(start) for start in starts[::4]]
    if all(count <= BUSY for count in counts):
        hours = _quiet_day(starts)
    elif may_take_long:
        hours = [_busy_hour(start, now) for start in starts]
    else:
        return {"is_pending": True, "labels": labels}
    tallest = max(hours, key=lambda hour: hour.complete + hour.errored)
    return {
        "complete": _sum_in_words(*(hour.complete for hour in hours)),
        "errored": _sum_in_words(*(hour.errored for hour in hours)),
        "tallest": _sum_in_words(tallest.complete, tallest.errored),
        "bars": [_bar(index, hour, tallest) for index, hour in enumerate(hours)],
        "labels": labels,
    }


def _runs() -> QuerySet[WorkflowRun]:
    """An earlier round is stored as complete, but its run has gone on."""
    return WorkflowRun.objects.filter(continued_as=None)


def _count(status: str, most: int, **within: datetime) -> int:
    """Ordered, or the database may read all the older rows on its way to the limit."""
    runs = _runs().filter(status=status, **within).order_by("finished_at")
    return runs.values("finished_at")[:most].count()


def _quiet_day(starts: list[datetime]) -> list[Hour]:
    runs = _runs().filter(status__in=STATUSES, finished_at__gte=starts[0])
    groups = runs.values_list(TruncHour("finished_at", tzinfo=UTC), "status").annotate(n=Count("*"))
    counts = Counter({(start, status): count for start, status, count in groups})
    return [Hour(start, *(counts[start, status] for status in STATUSES)) for start in starts]


def _busy_hour(start: datetime, now: datetime) -> Hour:
    hour: Hour | None = memory.get(start.isoformat())
    if hour is None:
        within = {"finished_at__gte": start, "finished_at__lt": start + HOUR}
        counts = (_count(one, MOST_IN_AN_HOUR + 1, **within) for one in STATUSES)
        hour = Hour(start, *counts)
        if start + HOUR + SETTLED_AFTER <= now:
            memory.set(start.isoformat(), hour)
    return hour


def _bar(index: int, hour: Hour, tallest: Hour) -> dict[str, str]:
    red, green = (
        max(THINNEST_PERCENT, 100 * count / (tallest.complete + tallest.errored)) if count else 0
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


def _label(start: datetime) -> str:
    return f"{timezone.localtime(start):%H:%M}"


def _sum_in_words(*counts: int) -> str:
    """With a "+" if any of them stopped at its limit."""
    return lists.count_in_words(sum(counts), sum(min(count, MOST_IN_AN_HOUR) for count in counts))
