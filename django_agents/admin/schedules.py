"""The admin pages of schedules and pending hooks."""

from datetime import datetime, timedelta
from typing import Any

from django.contrib import admin
from django.db.models import OuterRef, Q, QuerySet, Subquery
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from django_agents.admin import failure_groups, filters, jobs, status_detail
from django_agents.admin.base import PageAdmin
from django_agents.admin.links import anchor
from django_agents.admin.schedule_controls import SCHEDULE_CONTROLS, is_declared, recurrence
from django_agents.core.durations import describe
from django_agents.database.clock import clock
from django_agents.execution.hooks import HOOK_TYPE
from django_agents.models import Schedule, TaskRecord
from django_agents.pages import display, search, stored
from django_agents.queue.models import IS_CLAIMED, State
from django_agents.schedules.models import ONE_TIME_TYPES
from django_agents.schedules.timing import has_ended_by, offset_of, until_of

STATUSES = {
    "pending": (_("Pending"), [State.SLEEPING, State.READY, State.BLOCKED, State.LIMITED]),
    "running": (_("Running"), [State.CLAIMED]),
    "paused": (_("Paused"), [State.PAUSED]),
    "failed": (_("Failed"), [State.FAILED]),
    "expired": (_("Expired"), [State.EXPIRED]),
}
OUTCOMES = {
    "done": _("Done"),
    "enqueued": _("Enqueued"),
    "retrying": _("Retrying"),
    "snoozed": _("Snoozed"),
    "failed": _("Failed"),
    "hung": _("Hung"),
    "expired": _("Expired"),
    "cancelled": _("Cancelled"),
}
OUTCOME_OF_TASK = {"complete": "done", "errored": "failed", "cancelled": "cancelled"}
AFTER_DOWNTIME = {
    "once": _("Runs once"),
    "skip": _("Waits for its next time"),
    "all": _("Catches up"),
}


class StateFilter(filters.Filter):
    title = _("status")
    parameter_name = "status"
    meanings = STATUSES

    def narrow(self, rows: Any, value: str) -> Any:
        if value == "running":  # In the index's order, or the planner would walk the table.
            return rows.filter(IS_CLAIMED).order_by("worker_id", "pk")
        if value == "failed":
            return rows.failing()
        states = STATUSES[value][1]
        # SQLite matches a narrow index to `=`, but not to an IN of one.
        return rows.filter(state=states[0]) if len(states) == 1 else rows.filter(state__in=states)


class KindFilter(filters.Filter):
    title = _("kind")
    parameter_name = "kind"
    meanings = {
        "cron": (_("Cron"), ["cron"]),
        "interval": (_("Interval"), ["interval"]),
        "once": (_("Once"), ONE_TIME_TYPES),
        "hook": (_("Hook"), [HOOK_TYPE]),
    }

    def narrow(self, rows: Any, value: str) -> Any:
        return rows.filter(type__in=self.meanings[value][1])


class DueFilter(filters.DateFilter):
    title = _("due date")
    field = "due_at"
    looks_ahead = True
    meanings = {
        "now": (_("Due already"), timedelta()),
        "hour": (_("Within an hour"), display.HOUR),
        "day": (_("Within a day"), display.DAY),
    }

    def narrow(self, rows: Any, value: str) -> Any:
        if value == "now":
            return rows.filter(state__in=STATUSES["pending"][1], due_at__lte=clock.now())
        # Only sleeping alarms are indexed by time. The rest are due already.
        return super().narrow(rows.filter(state=State.SLEEPING), value)


class ScheduleAdmin(PageAdmin):
    body = "schedule"
    controls = SCHEDULE_CONTROLS
    bulky = ["encoded_payload"]
    excerpted = ["encoded_payload"]
    list_display = ["name", "timing", "current_status", "due"]
    sortable_by = ["due"]
    gone_words = _("This schedule is over. One is removed when it has succeeded, or is cancelled.")
    list_filter = [
        StateFilter,
        filters.ErrorFilter,
        filters.FailureFilter,
        KindFilter,
        DueFilter,
        filters.AgentFilter,
        filters.InstanceFilter,
    ]
    search_fields = ["callback"]
    search_help_text = _("An id, or a part of a callback, a key, an agent or an error.")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Schedule]:
        return Schedule.with_hooks.all()

    def matching(self, rows: QuerySet[Any], term: str) -> Q:
        """This table holds no history, so all of it is read."""
        parts = search.contains(term, ["callback", "key", "agent_label", "agent_name"])
        parts |= failure_groups.with_error(Schedule, term)
        return search.has_id(term) | search.of_agent(term) | parts

    def prepare_rows(self, rows: list[Any]) -> None:
        status_detail.annotate(rows)
        _note_last_tasks([row for row in rows if row.address is None])
        for row in rows:
            if row.state == State.EXPIRED:
                row.status_detail = jobs.expired(row.due_at)

    def badge(self, row: Any) -> str:
        if row.is_failing and row.status == "pending":
            return display.badge("failed", gettext("Failing"))
        tone = "scheduled" if row.status == "pending" and not row.put_off_because else row.status
        return display.badge(tone, STATUSES[row.status][0])

    def in_brief(self, row: Any) -> str:
        error = display.error(text) if row.is_failing and (text := _last(row).get("error")) else ""
        if error and row.state == State.FAILED:
            return error
        return format_html("{} {}", row.status_detail, error)

    def describe(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        record, last = _record(row), _last(row)
        options = display.unless_damaged(lambda: dict(row.options)) or {}
        counted = [
            (gettext("Skipped, as it was still running"), record.get("skipped", 0)),
            (gettext("Missed, as no worker ran it"), record.get("missed", 0)),
            (gettext("Expired before it could begin"), record.get("expired")),
            (gettext("After downtime"), AFTER_DOWNTIME.get(str(options.get("missed", "once")))),
            *(display.unless_damaged(lambda: _bounds(options)) or []),
        ]
        timeout, links, tasks = options.get("timeout"), self.links(request), ""
        # A tick of a task only enqueues it, so its failures show there.
        if row.address is None and links.may_view(TaskRecord):
            tasks = anchor(links.url(TaskRecord, q=row.callback), gettext("How they ended"))
        payload = stored.value(row.encoded_payload_excerpt)
        return {
            "timing": _timing(row),
            "next_times": display.unless_damaged(lambda: [*map(display.moment, _next_times(row))]),
            "is_declared": is_declared(row),
            "last": _outcome(row),
            "failed_runs": _failed_runs(row.failed_runs, last),
            "error": display.lines(str(last.get("error", ""))),
            "traceback": display.lines(str(last.get("traceback", ""))),
            "values": display.facts((gettext("Payload"), payload)),
            "facts": display.facts(
                (gettext("Agent"), links.to_agent(row.address)),
                (gettext("Tasks"), tasks),
                (gettext("Key"), display.text(row.key or "")),
                *(counted if row.is_recurring else []),
                (gettext("Expires"), "" if row.is_recurring else display.moment(row.expires_at)),
                (gettext("Timeout"), timeout and gettext("%(num)s s") % {"num": timeout}),
                (gettext("Created"), display.moment(row.created_at)),
                (gettext("Queue"), display.text(row.queue)),
                (gettext("Priority"), row.priority or None),
            ),
        }

    @admin.display(description=_("callback"))
    def name(self, row: Schedule) -> str:
        return display.with_note(display.text(row.callback), row.address or "")

    @admin.display(description=_("timing, last outcome"))
    def timing(self, row: Schedule) -> str:
        return display.with_note(_timing(row), _outcome(row) if row.is_recurring else "")

    @admin.display(description=_("status"))
    def current_status(self, row: Any) -> str:
        return display.with_note(self.badge(row), self.in_brief(row))

    @admin.display(description=_("due"), ordering="due_at", empty_value="")
    def due(self, row: Schedule) -> str:
        return display.relative(row.next_run_at)


def _note_last_tasks(schedules: list[Any]) -> None:
    """A tick only enqueues a task, so how that ended is the outcome."""
    enqueued = {one.pk: one for one in schedules if _last(one).get("outcome") == "enqueued"}
    ticks = TaskRecord.objects.filter(path=OuterRef("callback"), schedule_id=OuterRef("pk"))
    newest = Subquery(ticks.order_by("-pk").values("pk")[:1])
    ids = list(Schedule.objects.filter(pk__in=enqueued).values_list(newest, flat=True))
    tasks = TaskRecord.objects.filter(pk__in=ids, finished_at__isnull=False)
    for task in tasks.only("schedule_id", "status", "error", "finished_at"):
        enqueued[task.schedule_id].last = {
            "outcome": OUTCOME_OF_TASK.get(task.status),
            "at": str(task.finished_at),
            "error": task.error or "",
        }


def _failed_runs(count: int, last: dict[str, Any]) -> str:
    if count <= (last.get("outcome") in ("failed", "hung")):  # The outcome says it all.
        return ""
    words = ngettext("Its last run failed.", "Its last %(num)d runs failed.", count)
    return words % {"num": count}


def _timing(row: Schedule) -> str:
    if row.is_recurring:
        timing = recurrence(row)
        return gettext("Its timing cannot be read.") if timing is None else timing.describe()
    return gettext("Once, as a hook") if row.type == HOOK_TYPE else gettext("Once")


def _bounds(options: dict[str, Any]) -> list[tuple[str, str]]:
    expires, offset = timedelta(seconds=options.get("expires", 0)), offset_of(options)
    return [
        (gettext("A tick expires after"), describe(expires) if expires else ""),
        (gettext("Later by its jitter"), display.took(offset) if offset else ""),
        (gettext("Until"), display.moment(until_of(options))),
    ]


def _outcome(row: Schedule) -> str:
    last = _last(row)
    if (outcome := str(last.get("outcome"))) not in OUTCOMES:
        return ""
    at = display.unless_damaged(lambda: display.relative(datetime.fromisoformat(last["at"])))
    return format_html("{} {}", display.badge(outcome, OUTCOMES[outcome]), at or "")


def _record(schedule: Schedule) -> dict[str, Any]:
    return display.unless_damaged(lambda: dict(schedule.record)) or {}


def _last(schedule: Schedule) -> dict[str, Any]:
    recorded = display.unless_damaged(lambda: dict(_record(schedule)["last"]))
    return getattr(schedule, "last", recorded or {})


def _next_times(schedule: Schedule) -> list[datetime]:
    if schedule.next_run_at is None:
        return []
    times = [] if schedule.state == State.CLAIMED else [schedule.next_run_at]
    timing = recurrence(schedule)
    while timing is not None and len(times) < 3:
        times.append(timing.next_after(max([clock.now(), *times])))
    return [time for time in times if not has_ended_by(schedule.options, time)]
