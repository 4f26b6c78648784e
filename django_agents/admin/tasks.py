"""The admin pages of tasks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_agents.admin import display, filters, jobs, lists, stored
from django_agents.admin.controls import Control
from django_agents.database.clock import clock
from django_agents.models import Schedule, TaskRecord
from django_agents.tasks import api as tasks
from django_agents.tasks.models import BULKY


def _allows(control: str) -> Callable[[TaskRecord], bool]:
    return lambda task: task.status in tasks.ALLOWED[control]


RETRY = Control("retry", _("Retry"), _("Retried"), tasks.retry, _allows("retry"))
CANCEL = Control(
    "cancel",
    _("Cancel"),
    _("Cancelled"),
    tasks.cancel,
    _allows("cancel"),
    _("Its result will say that it failed. Code that is already running goes on to its end."),
    is_destructive=True,
)
DELETE = replace(
    jobs.DELETE,
    apply=tasks.delete,
    applies=_allows("delete"),
    explanation=_("A finished task is deleted with its result."),
)


class TaskAdmin(jobs.WorkAdmin):
    controls = [RETRY, CANCEL, DELETE]
    bulky = [*BULKY]
    excerpted = ["encoded_payload", "encoded_result"]
    list_filter = [filters.StatusFilter, filters.DateFilter]
    search_fields = ["path"]
    search_help_text = _("A result's id or a dotted path. A part of one finds only recent tasks.")

    def matching(self, rows: QuerySet[Any], term: str) -> Q:
        number = term.partition("-")[0]
        return lists.has_id(number) | Q(path=term) | lists.newest_contain(rows, term, ["path"])

    def describe(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        traceback = display.unless_damaged(lambda: str(row.errors[-1]["traceback"]))
        links, id = self.links(request), row.schedule_id
        return {
            "error": display.lines(row.error or ""),
            "traceback": display.lines(traceback or ""),
            "values": display.facts(
                (gettext("Result"), stored.value(row.encoded_result_excerpt)),
                (gettext("Arguments"), stored.value(row.encoded_payload_excerpt)),
            ),
            "facts": display.facts(
                (gettext("Result id"), display.text(row.result_id)),
                (gettext("Schedule"), id and links.to(Schedule, id, f"#{id}")),
                (gettext("Attempts"), len(row.worker_ids)),
                (gettext("Created"), display.moment(row.created_at)),
                (gettext("Run after"), display.moment(row.run_after)),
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
            return format_html("{} {}", row.status_detail, last_error)
        if row.error:
            return display.error(row.error)
        span = (row.finished_at or clock.now()) - (row.attempted_at or row.created_at)
        return gettext("Took %(span)s.") % {"span": display.took(span)}
