"""What the pages of runs, fibers and tasks share."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_agents.admin import cleanup, failure_groups, status_detail
from django_agents.admin.base import PageAdmin
from django_agents.admin.controls import Control
from django_agents.database.clock import clock
from django_agents.database.models import BULKY, Job
from django_agents.models import Alarm
from django_agents.pages import display, search, stored
from django_agents.queue.models import State

LONGEST_LISTED_PROGRESS = 2_000


def waits_for_its_time(job: Any) -> bool:
    own = Alarm.objects.filter(lane=job.lane, subject_id=job.pk)
    return job.status == "queued" and State.SLEEPING in own.values_list("state", flat=True)


def run_now_control(apply: Callable[[Any], None]) -> Control:
    return Control("run_now", _("Run now"), _("Due now"), apply, waits_for_its_time)


def delete_control(
    apply: Callable[[Any], None], applies: Callable[[Any], bool], explanation: Any
) -> Control:
    return Control(
        "delete",
        _("Delete"),
        _("Deleted"),
        apply,
        applies,
        explanation,
        permission="delete",
        is_destructive=True,
        removes=True,
    )


def expired(at: datetime | None) -> str:
    when = display.from_now(at or clock.now())
    return gettext("It expired %(when)s, before it could begin.") % {"when": when}


class WorkAdmin(PageAdmin):
    """The list of work that finishes and is kept for a while."""

    body = "job"
    list_display = ["name", "state", "in_brief", "created", "finished"]
    sortable_by = ["created", "finished"]

    def with_error(self, term: str) -> Q:
        """Among the newest that have errored. The error filter reads them all."""
        newest = self.model.objects.filter(status="errored").order_by("-pk")
        oldest = newest.values_list("pk", flat=True)[search.MOST_SCANNED - 1 : search.MOST_SCANNED]
        recent = Q(status="errored", pk__gte=next(iter(oldest), 0))
        return recent & failure_groups.with_error(self.model, term)

    def prepare_rows(self, rows: list[Any]) -> None:
        status_detail.annotate(rows)

    def tools(self, request: HttpRequest) -> list[tuple[str, str]]:
        return [*cleanup.tools(self.links(request)), *super().tools(request)]

    @admin.display(description=_("status"))
    def state(self, row: Any) -> str:
        return self.badge(row)

    @admin.display(description=_("created"), ordering="created_at")
    def created(self, row: Any) -> str:
        return display.relative(row.created_at)

    @admin.display(description=_("finished"), ordering="finished_at", empty_value="")
    def finished(self, row: Any) -> str:
        return display.relative(row.finished_at)


class JobAdmin(WorkAdmin):
    """Runs and fibers, which also have progress and an agent."""

    bulky = [*BULKY]
    excerpted = ["encoded_payload", "encoded_result", "encoded_progress"]

    def for_list(self, rows: QuerySet[Any]) -> Any:
        rows = super().for_list(rows)
        return stored.with_excerpts(rows, ["encoded_progress"], LONGEST_LISTED_PROGRESS)

    def describe(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        bar = stored.progress_bar(row.encoded_progress_excerpt)
        return {
            "progress_bar": "" if row.status == "complete" else bar,
            "error": display.lines(row.error or ""),
            "traceback": display.lines(row.traceback),
            "values": display.facts(
                (gettext("Result"), stored.value(row.encoded_result_excerpt)),
                *self.own_values(row),
                (gettext("Payload"), stored.value(row.encoded_payload_excerpt)),
                (gettext("Progress"), None if bar else stored.plain(row.encoded_progress_excerpt)),
            ),
            "facts": display.facts(
                (gettext("Agent"), self.links(request).to_agent(row.address)),
                *self.own_facts(request, row),
                (gettext("Created"), display.moment(row.created_at)),
                (gettext("Finished"), display.moment(row.finished_at)),
                (gettext("Took") if row.is_finished else gettext("Age"), _took(row)),
                (gettext("Queue"), display.text(row.queue)),
                (gettext("Priority"), row.priority or None),
            ),
        }

    def own_values(self, row: Any) -> list[tuple[object, object]]:
        raise NotImplementedError

    def own_facts(self, request: HttpRequest, row: Any) -> list[tuple[object, object]]:
        raise NotImplementedError

    @admin.display(description=_("details"))
    def in_brief(self, row: Any) -> str:
        if not row.is_finished:
            bar = stored.progress_bar(row.encoded_progress_excerpt)
            return format_html("{}{}", bar, row.status_detail)
        if row.error:
            return display.error(row.error)
        return str(row.status_detail or gettext("Took %(span)s.") % {"span": _took(row)})


def _took(job: Job) -> str:
    return display.took((job.finished_at or clock.now()) - job.created_at)
