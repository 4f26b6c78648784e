"""The admin pages of tasks."""

from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_agents.admin import filters, jobs
from django_agents.admin.controls import Control
from django_agents.database.clock import clock
from django_agents.models import Schedule, TaskRecord
from django_agents.pages import display, search, stored
from django_agents.tasks import api as tasks
from django_agents.tasks.models import BULKY


def _allows(control: str) -> Callable[[TaskRecord], bool]:
    return lambda task: task.status in tasks.ALLOWED[control]


RETRY = Control(
    "retry",
    _("Retry"),
    _("Retried"),
    tasks.retry,
    lambda task: _allows("retry")(task) and tasks.holder_of_key(task) is None,
)
CANCEL = Control(
    "cancel",
    _("Cancel"),
    _("Cancelled"),
    tasks.cancel,
    _allows("cancel"),
    _(
        "A cancelled task cannot be retried, and its result reads as failed. If it is running, "
        "async code is cancelled and an isolated process is killed. Plain code is told to stop, "
        "but may run to its end and have its effect."
    ),
    is_destructive=True,
)
DELETE = jobs.delete_control(
    tasks.delete, _allows("delete"), _("A finished task is deleted with its result.")
)


class StatusFilter(filters.StatusFilter):
    """An expired task is stored as a cancelled one."""

    def options(self, model: Any) -> filters.Choices:
        return [*super().options(model), ("expired", _("Expired"))]

    def narrow(self, rows: Any, value: str) -> Any:
        if value in ("cancelled", "expired"):
            return rows.filter(status="cancelled", has_expired=value == "expired")
        return super().narrow(rows, value)


class TaskAdmin(jobs.WorkAdmin):
    controls = [jobs.run_now_control(tasks.run_now), RETRY, CANCEL, DELETE]
    bulky = [*BULKY]
    excerpted = ["encoded_payload", "encoded_result", "encoded_progress"]
    list_filter = [StatusFilter, filters.ErrorFilter, filters.FailureFilter, filters.DateFilter]
    search_fields = ["path"]
    search_help_text = _(
        "A result's id or a dotted path. A part of one, or an error, finds only recent tasks."
    )

    def matching(self, rows: QuerySet[Any], term: str) -> Q:
        number = term.partition("-")[0]
        recent = search.newest_contain(rows, term, ["path"]) | self.with_error(term)
        return search.has_id(number) | Q(path=term) | recent

    def for_list(self, rows: QuerySet[Any]) -> Any:
        rows = super().for_list(rows)
        return stored.with_excerpts(rows, ["encoded_progress"], jobs.LONGEST_LISTED_PROGRESS)

    def prepare_rows(self, rows: list[Any]) -> None:
        super().prepare_rows(rows)
        for row in rows:
            if row.has_expired:
                row.status_detail = jobs.expired(row.expires_at)

    def badge(self, row: Any) -> str:
        return display.badge("expired", _("Expired")) if row.has_expired else super().badge(row)

    def describe(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        traceback = display.unless_damaged(lambda: str(row.errors[-1]["traceback"]))
        links, id = self.links(request), row.schedule_id
        progress = row.encoded_progress_excerpt or "null"
        bar, may_expire = stored.progress_bar(progress), not (row.started_at or row.is_finished)
        return {
            "progress_bar": "" if row.status == "complete" else bar,
            "error": "" if row.has_expired else display.lines(row.error or ""),
            "traceback": display.lines(traceback or ""),
            "values": display.facts(
                (gettext("Result"), stored.value(row.encoded_result_excerpt)),
                (gettext("Arguments"), stored.value(row.encoded_payload_excerpt)),
                (gettext("Progress"), None if bar else stored.plain(progress)),
            ),
            "facts": display.facts(
                (gettext("Result id"), display.text(row.result_id)),
                (gettext("Schedule"), id and links.to(Schedule, id, f"#{id}")),
                (gettext("Attempts"), len(row.worker_ids)),
                (gettext("Created"), display.moment(row.created_at)),
                (gettext("Run after"), display.moment(row.run_after)),
                (gettext("Expires"), display.moment(row.expires_at) if may_expire else ""),
                (gettext("Started"), display.moment(row.started_at)),
                (gettext("Finished"), display.moment(row.finished_at)),
                (gettext("Backend"), display.text(row.backend)),
                (gettext("Queue"), display.text(row.queue)),
                (gettext("Priority"), row.priority or None),
            ),
        }

    @admin.display(description=_("task"))
    def name(self, row: TaskRecord) -> str:
        module, _dot, function = row.path.rpartition(".")
        return display.with_note(f"{display.text(function)} #{row.pk}", display.text(module))

    @admin.display(description=_("details"))
    def in_brief(self, row: Any) -> str:
        if not row.is_finished:
            last_error = display.error(row.error) if row.error else ""
            bar = stored.progress_bar(row.encoded_progress_excerpt or "null")
            return format_html("{}{} {}", bar, row.status_detail, last_error)
        if row.has_expired:
            return str(row.status_detail)
        if row.error:
            return display.error(row.error)
        span = (row.finished_at or clock.now()) - (row.attempted_at or row.created_at)
        return gettext("Took %(span)s.") % {"span": display.took(span)}
