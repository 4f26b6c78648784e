"""The page of failures: what went wrong, how often, and the way to each group's rows."""

from typing import Any

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from django_agents.admin import failure_groups, lists
from django_agents.admin.base import PageAdmin
from django_agents.admin.failure_groups import KINDS, Group
from django_agents.admin.filters import DateFilter
from django_agents.admin.links import Links
from django_agents.core.moments import EPOCH
from django_agents.core.names import digest
from django_agents.database.clock import clock
from django_agents.pages import display

MOST_GROUPS = 100


def page(pages: PageAdmin, request: HttpRequest) -> HttpResponse:
    links = pages.links(request)
    if not (kinds := [name for name, kind in KINDS.items() if links.may_view(kind.model)]):
        raise PermissionDenied
    periods = DateFilter.meanings
    period = request.GET.get("date", "") if request.GET.get("date") in periods else ""
    since = clock.now() - periods[period][1] if period else None
    groups: list[Group] = []
    for name in kinds:
        rows = links.site.get_model_admin(KINDS[name].model).get_queryset(request)
        groups += failure_groups.recent(name, rows, since)
    # The largest are kept, and then shown with the latest first.
    groups.sort(key=lambda group: (group.size, group.last or EPOCH), reverse=True)
    shown = sorted(groups[:MOST_GROUPS], key=lambda group: group.last or EPOCH, reverse=True)
    choices = [*((value, label) for value, (label, _span) in periods.items()), ("", _("All"))]
    context = {
        "title": _("Failures"),
        "is_of_no_model": True,
        "periods": [(value, label, value == period) for value, label in choices],
        "groups": [_line(links, group) for group in shown],
        "left_out": len(groups) - len(shown),
        "most_read": any(one.is_partial for one in groups)
        and lists.in_full(failure_groups.MOST_READ),
        **pages.notices(request),
    }
    return pages.render_live(request, "failures", context)


def _line(links: Links, group: Group) -> dict[str, Any]:
    kind, token = KINDS[group.key.kind], group.key.encode()
    pages: Any = links.site.get_model_admin(kind.model)
    name = "run_now" if kind.is_recurring else "retry"
    controls = [one for one in pages.controls if one.name == name]
    return {
        "id": digest(group.key._replace(since=None).encode()),
        "kind": kind.label,
        "group": group,
        "first": display.relative(group.first),
        "last": display.relative(group.last),
        "url": links.url(kind.model, failure=token),
        "control": next((one for one in controls if one.is_permitted(pages, links.request)), None),
    }
