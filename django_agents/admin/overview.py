"""The app's own page in the admin. Each part is there only for those who may view its model."""

from typing import Any, NamedTuple

from django.core.exceptions import PermissionDenied
from django.http import HttpResponse
from django.template.response import TemplateResponse
from django.utils.translation import gettext as _

from django_agents import health
from django_agents.admin import cleanup, display, inbox, lists
from django_agents.admin.base import template, wants_fragment
from django_agents.admin.chart import chart
from django_agents.admin.links import Links, Related, related
from django_agents.models import (
    AgentInstance,
    Approval,
    Fiber,
    Schedule,
    TaskRecord,
    Worker,
    WorkflowRun,
)
from django_agents.queue.models import State

WORK = (WorkflowRun, Schedule, Fiber, TaskRecord)
OPERATED = (*WORK, AgentInstance, Worker)
MOST_FAILURES = 5


class Tile(NamedTuple):
    figure: str
    label: str
    tone: str
    url: str


def fragment(links: Links) -> HttpResponse:
    if not any(map(links.may_view, (*OPERATED, Approval))):
        raise PermissionDenied
    return TemplateResponse(links.request, template("overview"), context(links))


def context(links: Links) -> dict[str, Any]:
    is_operator = any(map(links.may_view, OPERATED))
    shared = {"related": [_approvals(links), *_failures(links)], "is_operator": is_operator}
    if not is_operator:
        return shared
    snapshot = health.snapshot()
    sees_all_work = all(map(links.may_view, WORK))
    return shared | {
        "has_no_worker": not snapshot.workers,
        "tiles": _tiles(links, snapshot),
        "chart": links.may_view(WorkflowRun) and chart(may_take_long=wants_fragment(links.request)),
        "queues": [_queue(queue) for queue in snapshot.queues],
        "put_off": [
            {
                "because": display.text(work.because),
                "count": lists.bounded_in_words(work.count),
                "example": display.text(work.example) if sees_all_work else "",
            }
            for work in snapshot.put_off
        ],
    }


def frame(links: Links) -> dict[str, Any]:
    """What surrounds the part that updates itself."""
    is_served = links.site.is_registered(WorkflowRun)
    return {
        "tools": cleanup.tools(links),
        "fragment_url": links.url(WorkflowRun, "overview") if is_served else "",
    }


def _tiles(links: Links, snapshot: health.Snapshot) -> list[Tile]:
    def tile(
        model: Any, count: int, label: str, tone: str, idle: str = "quiet", **query: str
    ) -> list[Tile]:
        if not links.may_view(model) or (model is Approval and not inbox.sees_all(links.request)):
            return []
        url = links.url(model, "changelist", **query)
        return [Tile(lists.bounded_in_words(count), label, tone if count else idle, url)]

    tasks = tile(
        TaskRecord, snapshot.errored_tasks, _("Errored tasks, 24\xa0h"), "bad", status="errored"
    )
    return [
        *tile(Worker, len(snapshot.workers), _("Live workers"), "good", "bad"),
        *tile(Worker, snapshot.running, _("Running now"), "busy"),
        *tile(
            Approval, snapshot.pending_approvals, _("Pending approvals"), "held", status="pending"
        ),
        *tile(
            WorkflowRun, snapshot.errored_runs, _("Errored runs, 24\xa0h"), "bad", status="errored"
        ),
        *tile(
            Fiber, snapshot.errored_fibers, _("Errored fibers, 24\xa0h"), "bad", status="errored"
        ),
        *(tasks if snapshot.errored_tasks else []),  # Many projects have no tasks.
        *tile(Schedule, snapshot.failed_schedules, _("Failed schedules"), "bad", status="failed"),
    ]


def _queue(queue: health.QueueHealth) -> dict[str, Any]:
    return {
        "name": display.text(queue.name),
        "due": lists.bounded_in_words(queue.due),
        "lateness": display.took(queue.lateness),
        "is_overdue": queue.is_overdue,
        "workers": queue.workers,
    }


def _approvals(links: Links) -> Related:
    if inbox.sees_all(links.request):
        pending = Approval.objects.pending().order_by(*inbox.MOST_URGENT_FIRST)
        return related(links, _("Waiting for people"), pending, status="pending")
    mine = inbox.waiting_for(links.request.user)
    return related(links, _("Waiting for your decision"), mine, status="")


def _failures(links: Links) -> list[Related]:
    runs, fibers, tasks = (
        model.objects.filter(status="errored").order_by("-finished_at")[:MOST_FAILURES]
        for model in (WorkflowRun, Fiber, TaskRecord)
    )
    schedules = Schedule.with_hooks.filter(state=State.FAILED).order_by("-due_at")[:MOST_FAILURES]
    return [
        related(links, _("Errored runs"), runs, status="errored"),
        related(links, _("Failed schedules and hooks"), schedules, status="failed"),
        related(links, _("Errored fibers"), fibers, status="errored"),
        related(links, _("Errored tasks"), tasks, status="errored"),
    ]
