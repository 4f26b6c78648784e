"""The progress and the summary of a bulk action."""

from typing import TYPE_CHECKING, Any

from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext as _

from django_agents.admin import status_detail
from django_agents.admin.controls import Control
from django_agents.admin.lists import in_full
from django_agents.models import Operation
from django_agents.operations import api
from django_agents.operations.bulk import Tally
from django_agents.pages import display, stored

if TYPE_CHECKING:
    from django_agents.admin.base import PageAdmin

MOST_REASONS_IN_A_MESSAGE = 5
MOST_LINKED = 5


def summary(
    control: Control, tally: Tally, total: int, most: int = MOST_REASONS_IN_A_MESSAGE
) -> list[str]:
    """The count, and then why the other rows were left as they are."""
    counts = {"verb": control.done, "done": in_full(tally.done), "all": in_full(total)}
    lines = [_("%(verb)s: %(done)s of %(all)s.") % counts]
    reasons = sorted(tally.reasons.values(), key=lambda reason: -reason[0])
    for count, first in reasons[:most]:
        terms = {"count": in_full(count), "first": display.text(first, 1000)}
        several = _("%(count)s were left as they are, such as this: %(first)s")
        lines.append(terms["first"] if count == 1 else several % terms)
    if others := sum(count for count, _first in reasons[most:]):
        lines.append(_("Left for other reasons: %(count)s.") % {"count": in_full(others)})
    return lines


def under_way(pages: "PageAdmin", request: HttpRequest) -> list[tuple[str, str]]:
    """For the list: a sentence and a link for each."""
    found = _started(pages).filter(finished_at=None).order_by("pk")[:MOST_LINKED]
    return [
        (
            f"{_control_of(pages, one).label}: {_so_far(one)}",
            pages.url(request, "operation", one.pk),
        )
        for one in found
    ]


def page(pages: "PageAdmin", request: HttpRequest, id: int) -> HttpResponse:
    if not pages.has_view_or_change_permission(request):
        raise PermissionDenied
    if (operation := _started(pages).filter(pk=id).first()) is None:
        raise Http404
    control = _control_of(pages, operation)
    if request.method == "POST":
        control.check_permission(pages, request)
        api.stop(operation)
        return HttpResponseRedirect(request.path)
    is_over = operation.finished_at is not None
    tally = display.unless_damaged(lambda: Tally.decode(operation.encoded_tally)) or Tally()
    share = operation.position / max(operation.total, 1)
    context = {
        "title": f"{control.label}: {in_full(operation.total)} {pages.opts.verbose_name_plural}",
        "badge": _badge(operation),
        "status_detail": _so_far(operation) if is_over else status_detail.of_lane(operation.lane),
        "may_stop": not is_over and control.is_permitted(pages, request),
        "progress_bar": "" if is_over else stored.progress_bar(f'{{"percent": {share}}}'),
        "summary": summary(control, tally, operation.total, len(tally.reasons)),
        "error": display.lines(operation.error),
        "list_url": pages.url(request),
        "refresh_seconds": 15 if is_over else 1,
        "facts": display.facts(
            (_("Selected"), display.moment(operation.created_at)),
            (_("Confirmed"), display.moment(operation.started_at)),
            (_("Finished"), display.moment(operation.finished_at)),
        ),
    }
    return pages.render_live(request, "operation", context | pages.notices(request))


def _started(pages: "PageAdmin") -> QuerySet[Operation]:
    names = [control.name for control in pages.controls]
    own = Operation.objects.filter(model=pages.opts.model_name, action__in=names)
    return own.exclude(started_at=None).defer("encoded_ids")


def _control_of(pages: "PageAdmin", operation: Operation) -> Control:
    return next(control for control in pages.controls if control.name == operation.action)


def _so_far(operation: Operation) -> str:
    counts = {"some": in_full(operation.position), "all": in_full(operation.total)}
    return _("%(some)s of %(all)s have had their turn.") % counts


def _badge(operation: Any) -> str:
    if operation.finished_at is None:
        return display.badge("running", _("Under way"))
    if operation.error:
        return display.badge("errored", _("Errored"))
    if operation.position < operation.total:
        return display.badge("stopped", _("Stopped"))
    return display.badge("complete", _("Complete"))
