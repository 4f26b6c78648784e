"""Links between pages, and lists of related rows. What the viewer may not open is plain text."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import urlencode

from django.contrib.admin import AdminSite
from django.contrib.admin.utils import quote
from django.db.models import Model, QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html
from django.utils.http import urlsafe_base64_decode, urlsafe_base64_encode
from django.utils.translation import gettext as _

from django_agents.core.address import Address
from django_agents.models import AgentInstance, Fiber, Schedule, TaskRecord, WorkflowRun
from django_agents.pages import display

MOST_SHOWN = 10


def token_of(address: Address) -> str:
    """An address in a URL. An instance may have no row, and its name may be any text."""
    return urlsafe_base64_encode(json.dumps(address).encode())


def address_in(token: str) -> Address | None:
    parts = display.unless_damaged(lambda: json.loads(urlsafe_base64_decode(token)))
    is_address = isinstance(parts, list) and [type(part) for part in parts] == [str, str]
    return Address(*parts) if is_address and parts else None


class Links:
    def __init__(self, site: AdminSite, request: HttpRequest) -> None:
        self.site = site
        self.request = request

    def may_view(self, model: type[Model], row: Model | None = None) -> bool:
        if not self.site.is_registered(model):
            return False
        return self.site.get_model_admin(model).has_view_or_change_permission(self.request, row)

    def url(self, model: type[Model], view: str = "changelist", *ids: Any, **query: str) -> str:
        name = f"admin:{model._meta.app_label}_{model._meta.model_name}_{view}"
        path = reverse(name, args=[quote(id) for id in ids], current_app=self.site.name)
        return f"{path}?{urlencode(query)}" if query else path

    def failures(self) -> list[tuple[str, str]]:
        """The link to the page of failures, for those who can see any."""
        may_see = any(map(self.may_view, (WorkflowRun, TaskRecord, Fiber, Schedule)))
        if not may_see or not self.site.is_registered(WorkflowRun):
            return []
        url = reverse("admin:django_agents_failures", current_app=self.site.name)
        return [(_("Failures"), url)]

    def to(self, model: type[Model], pk: Any, label: object) -> str:
        words = display.text(label)
        return anchor(self.url(model, "change", pk), words) if self.may_view(model) else words

    def to_row(self, row: Model | None) -> str:
        return "" if row is None else self.to(type(row), row.pk, row)

    def to_agent(self, address: Address | None) -> str:
        return "" if address is None else self.to(AgentInstance, token_of(address), address)

    def to_subject(self, subject: Any) -> str:
        """Any of the project's objects: its admin page, or else its page on the site."""
        words = display.text(subject)
        if self.may_view(type(subject), subject):
            return anchor(self.url(type(subject), "change", subject.pk), words)
        if hasattr(subject, "get_absolute_url"):
            return anchor(subject.get_absolute_url(), words)
        return words


def anchor(url: str, words: object) -> str:
    return format_html('<a href="{}">{}</a>', url, words)


class Line(NamedTuple):
    badge: str
    link: str
    note: str


class Related(NamedTuple):
    title: str
    lines: list[Line]
    more_url: str = ""


def related(
    links: Links,
    title: str,
    rows: QuerySet[Any],
    note: Callable[[Any, str], str] = lambda row, in_brief: in_brief,
    /,
    **query: str,
) -> Related:
    """Empty for a user who may not view the model. `query` finds the rows in their own list."""
    if not links.may_view(rows.model):
        return Related(title, [])
    pages: Any = links.site.get_model_admin(rows.model)
    if found := list(pages.for_list(rows)[:MOST_SHOWN]):
        pages.prepare_rows(found)
    lines = [
        Line(pages.badge(row), links.to_row(row), note(row, pages.in_brief(row))) for row in found
    ]
    return Related(title, lines, links.url(rows.model, "changelist", **query) if query else "")
