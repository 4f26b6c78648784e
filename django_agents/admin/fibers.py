"""The admin pages of fibers."""

from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_agents.admin import filters, jobs
from django_agents.admin.controls import Control
from django_agents.admin.jobs import JobAdmin, expired
from django_agents.fibers import api as fibers
from django_agents.models import Fiber
from django_agents.operations import actions
from django_agents.pages import display, search, stored

RETRY = Control(
    "retry",
    _("Retry"),
    _("Retried"),
    Fiber.retry,
    lambda fiber: fiber.status == "errored" and fibers.holder_of_key(fiber) is None,
)
CANCEL = Control(
    "cancel",
    _("Cancel"),
    _("Cancelled"),
    actions.cancel_fiber,
    lambda fiber: not fiber.is_finished,
    _("A running fiber stops at its next stash. A cancelled one cannot be started again."),
    is_destructive=True,
)
DELETE = jobs.delete_control(
    actions.delete_fiber,
    lambda fiber: fiber.is_finished and not fibers.with_hooks_to_run([fiber.pk]),
    _("A finished fiber is deleted with its snapshot and its result."),
)


class FiberAdmin(JobAdmin):
    controls = [jobs.run_now_control(fibers.run_now), RETRY, CANCEL, DELETE]
    bulky = [*JobAdmin.bulky, "encoded_snapshot"]
    excerpted = [*JobAdmin.excerpted, "encoded_snapshot"]
    list_filter = [
        filters.StatusFilter,
        filters.ErrorFilter,
        filters.FailureFilter,
        filters.DateFilter,
        filters.AgentFilter,
        filters.InstanceFilter,
    ]
    search_fields = ["key"]
    search_help_text = _("An id, a key or an agent. A method or an error finds only recent fibers.")

    def matching(self, rows: QuerySet[Any], term: str) -> Q:
        recent = search.newest_contain(rows, term, ["callback", "key", "agent_name"])
        recent |= self.with_error(term)
        return search.has_id(term) | Q(key=term) | search.of_agent(term) | recent

    def prepare_rows(self, rows: list[Any]) -> None:
        super().prepare_rows(rows)
        for row in rows:
            if row.status == "expired":
                row.status_detail = expired(row.expires_at)

    def own_values(self, row: Any) -> list[tuple[object, object]]:
        return [(gettext("Snapshot"), stored.value(row.encoded_snapshot_excerpt))]

    def own_facts(self, request: HttpRequest, row: Any) -> list[tuple[object, object]]:
        return [
            (gettext("Key"), display.text(row.key or "")),
            (gettext("Expires"), "" if row.is_finished else display.moment(row.expires_at)),
            (gettext("Recoveries"), row.recoveries),
        ]

    @admin.display(description=_("fiber"))
    def name(self, row: Fiber) -> str:
        return display.with_note(f"{display.text(row.callback)} #{row.pk}", row.address)
