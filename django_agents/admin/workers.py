"""The admin pages of workers, with the claims that they hold."""

from typing import Any

from django.contrib import admin
from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_agents.admin import alarm_links
from django_agents.admin.base import PageAdmin
from django_agents.admin.links import Line, Links, Related
from django_agents.models import Alarm, Worker
from django_agents.pages import display, search
from django_agents.queue.models import IS_CLAIMED

MOST_CLAIMS_SHOWN = 100
CLAIMS = Alarm.objects.filter(IS_CLAIMED)


class WorkerAdmin(PageAdmin):
    body = "layout"
    bulky = ["declares"]
    ordering = ["-started_at", "pk"]
    list_display = ["name", "state", "in_brief", "beat"]
    sortable_by = ["beat"]
    search_fields = ["host"]
    search_help_text = _("A host or a process id.")

    def matching(self, rows: QuerySet[Any], term: str) -> Q:
        host, _colon, pid = term.rpartition(":")
        return Q(host__icontains=term) | Q(host__icontains=host, pid=search.id_in(pid) or -1)

    def prepare_rows(self, rows: list[Any]) -> None:
        counts = dict(CLAIMS.values_list("worker_id").annotate(Count("pk")))
        for row in rows:
            row.claims = counts.get(row.pk, 0)

    def badge(self, row: Any) -> str:
        if row.stopped_at is not None:
            return display.badge("stopped", gettext("Stopped"))
        if row.is_alive:
            return display.badge("alive", gettext("Alive"))
        return display.badge("lost", gettext("Lost"))

    def describe(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        claims = CLAIMS.filter(worker_id=row.pk).defer("encoded_payload", "encoded_record")
        links = self.links(request)
        lines = [_line(links, alarm) for alarm in claims.order_by("claimed_at")[:MOST_CLAIMS_SHOWN]]
        note = gettext("It runs one piece of work alone, to see if that is what crashes workers.")
        idle = [Line("", gettext("Nothing at the moment."), "")]
        return {
            "status_detail": note if row.is_isolated else self.in_brief(row),
            "related": [Related(gettext("What it holds"), lines or idle)],
            "facts": display.facts(
                (gettext("Queues"), _queues(row)),
                (gettext("Started"), display.moment(row.started_at)),
                (gettext("Last heartbeat"), display.moment(row.beat_at)),
                (gettext("Stopped"), display.moment(row.stopped_at)),
            ),
        }

    @admin.display(description=_("worker"))
    def name(self, row: Worker) -> str:
        return display.with_note(display.text(row), _queues(row))

    @admin.display(description=_("status"))
    def state(self, row: Worker) -> str:
        return self.badge(row)

    @admin.display(description=_("load"))
    def in_brief(self, row: Any) -> str:
        return str(gettext("Claims: %(claims)d. Threads: %(threads)d.") % vars(row))

    @admin.display(description=_("last heartbeat"), ordering="beat_at")
    def beat(self, row: Worker) -> str:
        return display.relative(row.beat_at)


def _queues(worker: Worker) -> str:
    return display.text(", ".join(worker.queues)) or gettext("All queues")


def _line(links: Links, alarm: Alarm) -> Line:
    name = alarm_links.to_work(links, alarm)
    return Line(display.badge("running", alarm.type), name, display.relative(alarm.claimed_at))
