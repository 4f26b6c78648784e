"""The admin pages of limits, with their use and their backlog."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_agents.admin import alarm_links
from django_agents.admin.base import PageAdmin
from django_agents.admin.limit_usage import KeyUsage, Usage, first_waiting, in_words
from django_agents.admin.links import MOST_SHOWN, Line, Links, Related
from django_agents.core.durations import describe
from django_agents.pages import display, search

MOST_KEYS_IN_THE_LIST = 500
MOST_KEYS = 10_000


class LimitAdmin(PageAdmin):
    body = "limit"
    ordering = ["name"]
    list_per_page = 20
    list_display = ["limit", "starts", "running", "waiting"]
    search_fields = ["name"]
    search_help_text = _("A part of a name.")

    def matching(self, rows: QuerySet[Any], term: str) -> Q:
        return Q(name=term) | search.newest_contain(rows, term, ["name"])

    def prepare_rows(self, rows: list[Any]) -> None:
        for row in rows:
            if not hasattr(row, "usage"):
                row.usage = Usage(row, MOST_KEYS_IN_THE_LIST)

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        if (row := super().get_object(request, object_id)) is not None:
            row.usage = Usage(row, MOST_KEYS)
        return row

    def badge(self, row: Any) -> str:
        if any(key.waiting for key in row.usage.keys):
            return display.badge("waiting", gettext("Work is waiting"))
        return ""

    def in_brief(self, row: Any) -> str:
        return display.unless_damaged(lambda: _figures(row)) or gettext(
            "Its figures cannot be read. The next work that names it stores them again."
        )

    def describe(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        usage: Usage = row.usage
        busiest = usage.busiest(MOST_SHOWN)
        has_keys = any(key.key is not None for key in usage.keys)
        key_count = in_words(len(usage.keys), is_partial=usage.has_more_keys)
        lines = list(_some_waiting(self.links(request), busiest))
        return {
            "status_detail": self.in_brief(row),
            "refresh_seconds": 15 if len(usage.keys) > MOST_KEYS_IN_THE_LIST else 2,
            "has_rate": _has_rate(usage),
            "keys": [_key(key) for key in busiest if has_keys],
            "keys_read": in_words(len(usage.keys)) if usage.has_more_keys else "",
            "related": [Related(gettext("Some of what waits"), lines)],
            "facts": display.facts(
                (gettext("Starts in this period"), self.starts(row)),
                (gettext("Running"), self.running(row)),
                (gettext("Waiting"), self.waiting(row)),
                (gettext("Keys in use"), key_count if has_keys else None),
            ),
        }

    @admin.display(description=_("limit"))
    def limit(self, row: Any) -> str:
        return display.with_note(display.text(row), self.in_brief(row))

    @admin.display(description=_("starts in this period"))
    def starts(self, row: Any) -> str:
        return str(row.usage.total("starts")) if _has_rate(row.usage) else ""

    @admin.display(description=_("running"))
    def running(self, row: Any) -> str:
        return str(row.usage.total("running"))

    @admin.display(description=_("waiting"))
    def waiting(self, row: Any) -> str:
        return str(row.usage.total("waiting"))


def _has_rate(usage: Usage) -> bool:
    return usage.figures is not None and usage.figures.rate is not None


def _figures(limit: Any) -> str:
    usage: Usage = limit.usage
    if (figures := usage.figures) is None:
        return ""
    parts = []
    if (rate := figures.rate) is not None:
        period = describe(timedelta(seconds=rate.seconds))
        terms = {"count": in_words(rate.starts), "period": period}
        parts.append(gettext("Rate: %(count)s in %(period)s.") % terms)
    if figures.concurrency is not None:
        parts.append(gettext("Concurrency: %(count)s.") % {"count": in_words(figures.concurrency)})
    if limit.has_keys or any(key.key is not None for key in usage.keys):
        parts.append(gettext("Each key is counted apart."))
    return " ".join(parts) if any(figures[1:]) else gettext("It has been removed from the code.")


def _key(key: KeyUsage) -> dict[str, str]:
    return {
        "name": "" if key.key is None else display.text(key.key),
        "starts": in_words(key.starts),
        "running": in_words(key.running),
        "waiting": in_words(key.waiting, is_partial=key.is_partial),
    }


def _some_waiting(links: Links, busiest: list[KeyUsage]) -> Iterator[Line]:
    """The first in line for each of these keys."""
    crowded = [key for key in busiest if key.waiting]
    for key in crowded:
        for alarm in first_waiting(key.bucket, MOST_SHOWN // len(crowded)):
            if (model := alarm_links.model_of(alarm)) is not None and links.may_view(model):
                note = gettext("Due %(when)s.") % {"when": display.from_now(alarm.due_at)}
                badge = "" if key.key is None else display.badge("", display.text(key.key, 40))
                yield Line(badge, alarm_links.to_work(links, alarm), note)
