"""The short lists of other rows that a page shows beside its own."""

from typing import Any, NamedTuple

from django.db.models import QuerySet

from django_agents.admin.links import Links

MOST_SHOWN = 10


class Line(NamedTuple):
    badge: str
    link: str
    note: str


class Related(NamedTuple):
    title: str
    lines: list[Line]
    more_url: str = ""


def related(links: Links, title: str, rows: QuerySet[Any], **query: str) -> Related:
    """Empty for a user who may not view the model. `query` finds the rows in their own list."""
    if not links.may_view(rows.model):
        return Related(title, [])
    pages: Any = links.site.get_model_admin(rows.model)
    if found := list(pages.for_list(rows)[:MOST_SHOWN]):
        pages.prepare_rows(links.request, found)
    lines = [Line(pages.badge(row), links.to_row(row), pages.in_brief(row)) for row in found]
    return Related(title, lines, links.url(rows.model, "changelist", **query) if query else "")
