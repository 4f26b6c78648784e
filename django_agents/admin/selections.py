"""A control on a selection: it is confirmed, and then acts on just the rows that were confirmed."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.utils.translation import gettext as _

from django_agents.admin import failure_groups, once, operations
from django_agents.admin.controls import Control, ControlForm
from django_agents.admin.lists import in_full
from django_agents.admin.once import Answer, NotDone
from django_agents.core.errors import InvalidTransition
from django_agents.database.clock import clock
from django_agents.database.querysets import chunks
from django_agents.models import Operation
from django_agents.operations import api, bulk
from django_agents.pages import display, search
from django_agents.retention.store import served_queue

if TYPE_CHECKING:
    from django_agents.admin.base import PageAdmin

# More than this is too much for a web request to wait for.
MOST_AT_ONCE = 100
MOST_EXAMINED = 10_000  # For the errors and the cautions of a confirmation.
MOST_ERRORS = 10
MOST_EXAMPLES = 5


class Selection(NamedTuple):
    ids: list[Any]
    at: datetime
    operation: Operation | None = None  # It holds the ids that are too many for a form.


class SelectionView:
    def __init__(self, pages: "PageAdmin", control: Control) -> None:
        self.pages = pages
        self.control = control
        self.model_name = pages.opts.model_name or ""

    def as_action(self) -> Callable[..., HttpResponse]:
        @admin.action(description=self.control.label, permissions=[self.control.permission])
        def action(_pages: Any, request: HttpRequest, listed: QuerySet[Any]) -> HttpResponse:
            return self.ask_about(request, request.POST, listed)

        action.__name__ = self.control.name
        return action

    def ask_about(
        self, request: HttpRequest, chosen: QueryDict, listed: QuerySet[Any]
    ) -> HttpResponse:
        self.control.check_permission(self.pages, request)
        if chosen.get("select_across") == "1":
            selection = self._select_all(request, listed)
        else:
            ids = self._ids_in(chosen.getlist(ACTION_CHECKBOX_NAME))
            selection = Selection(self._outermost(request, ids), clock.now())
        return self._ask(request, self.control.form(None, None, request.user), selection)

    def respond(self, request: HttpRequest) -> HttpResponse:
        self.control.check_permission(self.pages, request)
        return once.respond(request, partial(self._act, request))

    def _outermost(self, request: HttpRequest, ids: list[Any]) -> list[Any]:
        if covered := self.control.covered(ids):
            words = _("Left out, because a parent in the selection starts them anew: %(num)d.")
            messages.info(request, words % {"num": len(covered)})
        return [pk for pk in ids if pk not in covered]

    def _select_all(self, request: HttpRequest, listed: QuerySet[Any]) -> Selection:
        now, ids = clock.now(), sorted(listed.order_by().values_list("pk", flat=True))
        if len(ids := self._outermost(request, ids)) <= MOST_AT_ONCE:
            return Selection(ids, now)
        name = f"has_{self.control.permission}_permission"
        check = getattr(getattr(self.pages, name), "__func__", None)
        if check is not getattr(admin.ModelAdmin, name):  # A worker cannot ask it about each row.
            rows = (row for some in chunks(ids) for row in self._rows(request, some).values())
            ids = [row.pk for row in rows if self.control.is_permitted(self.pages, request, row)]
        operation = api.select(self.model_name, self.control.name, request.user, ids, now)
        return Selection(ids, now, operation)

    def _act(self, request: HttpRequest) -> Answer:
        form = self.control.bind(request, None)
        selection = self._selection_in(request, form.data)
        if request.method != "POST" or not selection.ids or not form.is_confirmed():
            raise NotDone(partial(self._ask, request, form, selection))
        if selection.operation is None:
            return self._apply(request, form, selection)
        history = "" if self.control.removes else self.control.for_history(form)
        is_new = api.start(selection.operation.pk, form.arguments(), history, served_queue())
        words = (
            _("The workers do this in the background.") if is_new else _("It has begun already.")
        )
        url = self.pages.url(request, "operation", selection.operation.pk)
        return Answer(words, url, messages.INFO)

    def _apply(self, request: HttpRequest, form: ControlForm, selection: Selection) -> Answer:
        pages, control, tally = self.pages, self.control, bulk.Tally()

        def action(row: Any) -> None:
            if not control.is_permitted(pages, request, row):
                raise InvalidTransition(_("You may not do that."))
            control.apply(row, **form.arguments())

        rows = self._rows(request, selection.ids)
        done = bulk.apply(action, selection.ids, rows, selection.at, tally)
        if control.removes:
            pages.log_deletions(request, done)  # type: ignore[arg-type]
        for row in () if control.removes else done:
            pages.log_change(request, row, control.for_history(form))
        words = operations.summary(control, tally, len(selection.ids))
        level = messages.WARNING if tally.reasons else messages.SUCCESS
        return Answer(" ".join(words), pages.url(request) + _query_of(request), level)

    def _selection_in(self, request: HttpRequest, data: Any) -> Selection:
        if stored := search.id_in(data.get("selection", "")):
            which = {"pk": stored, "model": self.model_name, "action": self.control.name}
            for operation in api.selected_by(request.user).filter(**which):
                return Selection(operation.ids, operation.created_at, operation)
        now = clock.now()
        at = display.unless_damaged(lambda: min(datetime.fromisoformat(data["selected_at"]), now))
        return Selection(self._ids_in(data.get("ids", "").split()), at or now)

    def _ids_in(self, texts: list[str]) -> list[Any]:
        return [pk for pk in dict.fromkeys(map(self.pages.pk_in, texts)) if pk is not None]

    def _rows(self, request: HttpRequest, ids: Any) -> dict[Any, Any]:
        rows = self.pages.for_list(self.pages.get_queryset(request))
        return {row.pk: row for some in chunks(ids) for row in rows.filter(pk__in=some)}

    def _ask(self, request: HttpRequest, form: ControlForm, selection: Selection) -> HttpResponse:
        pages, control, ids = self.pages, self.control, selection.ids
        back = pages.url(request) + _query_of(request)
        if not ids:
            messages.warning(request, _("Nothing is selected, so nothing was changed."))
            return HttpResponseRedirect(back)
        first = ids[:MOST_EXAMPLES] if selection.operation else ids
        rows = self._rows(request, first)
        examined = ids[:MOST_EXAMINED] if selection.operation else list(rows)
        errors = failure_groups.among(pages.model, examined)
        noun = pages.opts.verbose_name if len(ids) == 1 else pages.opts.verbose_name_plural
        context = {
            "title": f"{control.label}: {in_full(len(ids))} {noun}",
            "control": control,
            "cautions": [*control.selection_cautions(examined), *_of_long_errors(errors)],
            "form": form,
            "back": back,
            "target": pages.url(request, f"{control.name}_selection") + _query_of(request),
            "ids": "" if selection.operation else " ".join(map(str, ids)),
            "selection": selection,
            "rows": [(display.text(rows[pk]), pages.badge(rows[pk])) for pk in first if pk in rows],
            "more_rows": in_full(len(ids) - len(first)) if selection.operation else "",
            "errors": errors[:MOST_ERRORS],
            "more_errors": sum(group.size for group in errors[MOST_ERRORS:]),
            "examined": in_full(MOST_EXAMINED) if len(ids) > MOST_EXAMINED else "",
        }
        return pages.render(request, "control", context)


def _of_long_errors(errors: list[failure_groups.Group]) -> list[str]:
    if all(group.key.pattern.is_whole or group.size == 1 for group in errors):
        return []
    return [_("An error that ends in “…” is too long to compare whole. Its rows may differ.")]


def _query_of(request: HttpRequest) -> str:
    """The list's filters, without its page, which may be gone afterwards."""
    query = request.GET.copy()
    query.pop("p", None)
    return f"?{query.urlencode()}" if query else ""
