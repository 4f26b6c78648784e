"""Controls: the buttons that act on one row or a selection. Only a POST changes anything."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.utils import unquote
from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import QuerySet
from django.forms import Form
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.utils.translation import gettext as _

from django_agents.admin import ended_login
from django_agents.core.errors import AgentsError
from django_agents.pages import display

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

    from django_agents.admin.base import PageAdmin

MOST_SELECTED = 1_000


class ControlForm(Form):
    """Asks for a control's arguments. `row` is None for a selection."""

    def __init__(self, data: Any, row: Any, user: Any) -> None:
        super().__init__(data, label_suffix="")
        self.row = row
        self.user = user

    def follow_link(self, query: QueryDict) -> None:
        """Fill in what the link to this form proposes."""

    def is_stale(self) -> bool:
        """Whether the choices that were sent may no longer mean what they did on the page."""
        return False

    def arguments(self) -> dict[str, Any]:
        return self.cleaned_data

    def summary(self) -> str:
        """What the history should say besides the control's name."""
        return ""


class Made(NamedTuple):
    """What a control returns to lead to a row that it makes."""

    row: Any
    is_new: bool  # False if the same form was sent before.


class Refused(Exception):
    """Its text is ready to be shown."""


@dataclass(frozen=True)
class Control:
    name: str
    label: "StrOrPromise"
    done: "StrOrPromise"
    apply: Callable[..., object]  # Takes the row and the form's arguments. Refuses by raising.
    applies: Callable[[Any], bool]  # Only decides whether the button is shown.
    explanation: "StrOrPromise" = ""  # If set, the control asks for confirmation.
    form: type[ControlForm] = ControlForm
    permission: str = "change"
    is_destructive: bool = False
    removes: bool = False
    for_selection: bool = True
    remark: Callable[[Any], str] = lambda row: ""  # What else to say of a row in a selection.

    def is_permitted(self, pages: "PageAdmin", request: HttpRequest, row: Any = None) -> bool:
        return bool(getattr(pages, f"has_{self.permission}_permission")(request, row))


class ControlViews:
    def __init__(self, pages: "PageAdmin", control: Control) -> None:
        self.pages = pages
        self.control = control

    def for_row(self, request: HttpRequest, object_id: str) -> HttpResponse:
        pages, control = self.pages, self.control
        self._check_permission(request)
        object_id = unquote(object_id)
        if (row := pages.get_object(request, object_id)) is None:
            return pages.gone(request)
        self._check_permission(request, row)
        back = pages.url(request, "change", object_id)
        form = self._form(request, row)
        if form.is_stale():
            words = _("%(name)s has changed since that page was opened, so nothing more was done.")
            messages.warning(request, words % {"name": display.text(row)})
            return HttpResponseRedirect(back)
        if form.is_valid() and request.method == "POST":
            try:
                made = self._apply(request, row, form)
            except Refused as refusal:
                if not control.explanation:
                    messages.error(request, str(refusal))
                    return HttpResponseRedirect(back)
                form.add_error(None, str(refusal))
            else:
                if made is not None:
                    return self._lead_to(request, made)
                messages.success(request, f"{control.done}: {display.text(row)}")
                return HttpResponseRedirect(pages.url(request) if control.removes else back)
        return self._ask(request, form, back, title=f"{control.label}: {display.text(row)}")

    def _lead_to(self, request: HttpRequest, made: Made) -> HttpResponse:
        name = display.text(made.row)
        if made.is_new:
            messages.success(request, f"{self.control.done}: {name}")
        else:
            words = _("%(name)s has been made already. It was not made a second time.")
            messages.info(request, words % {"name": name})
        return HttpResponseRedirect(self.pages.url(request, "change", made.row.pk))

    def as_action(self) -> Callable[..., HttpResponse]:
        @admin.action(description=self.control.label, permissions=[self.control.permission])
        def action(_pages: Any, request: HttpRequest, listed: QuerySet[Any]) -> HttpResponse:
            return self.ask_about(request, request.POST, listed)

        action.__name__ = self.control.name
        return action

    def ask_about(
        self, request: HttpRequest, chosen: QueryDict, listed: QuerySet[Any]
    ) -> HttpResponse:
        self._check_permission(request)
        ids: list[Any] = chosen.getlist(ACTION_CHECKBOX_NAME)
        if chosen.get("select_across") == "1":
            ids = list(listed.values_list("pk", flat=True)[: MOST_SELECTED + 1])
        if len(ids) > MOST_SELECTED:
            too_many = _("Select at most %(num)d at a time. Nothing was changed.")
            messages.error(request, too_many % {"num": MOST_SELECTED})
            return HttpResponseRedirect(request.get_full_path())
        form = self.control.form(None, None, request.user)
        return self._ask_about(request, form, [str(id) for id in ids])

    def for_selection(self, request: HttpRequest) -> HttpResponse:
        """Acts on the ids that were confirmed, and so never on a row that came later."""
        self._check_permission(request)
        form = self._form(request, None)
        if not (ids := form.data.get("ids", "").split()[:MOST_SELECTED]):
            return HttpResponseRedirect(self.pages.url(request) + _query_of(request))
        if not form.is_valid() or request.method != "POST":
            return self._ask_about(request, form, ids)
        done = 0
        for id, row in self._rows(request, ids).items():
            if row is None:
                messages.error(request, _("#%(id)s no longer exists.") % {"id": display.text(id)})
            elif not self.control.is_permitted(self.pages, request, row):
                words = _("%(name)s: You may not do that.")
                messages.error(request, words % {"name": display.text(row)})
            else:
                done += self._apply_to_selected(request, row, form)
        if done:
            counts = {"verb": self.control.done, "done": done, "all": len(ids)}
            messages.success(request, _("%(verb)s: %(done)d of %(all)d.") % counts)
        return HttpResponseRedirect(self.pages.url(request) + _query_of(request))

    def _apply_to_selected(self, request: HttpRequest, row: Any, form: ControlForm) -> bool:
        try:
            self._apply(request, row, form)
        except Refused as refusal:
            name, words = display.text(row), str(refusal)
            messages.error(request, words if name in words else f"{name}: {words}")
            return False
        if remark := self.control.remark(row):
            messages.info(request, f"{display.text(row)}: {remark}")
        return True

    def _apply(self, request: HttpRequest, row: Any, form: ControlForm) -> Made | None:
        try:
            result = self.control.apply(row, **form.arguments())
        except ValidationError as error:
            raise Refused(display.text(" ".join(error.messages), 1000)) from error
        except AgentsError as error:
            raise Refused(display.text(error, 1000)) from error
        made = result if isinstance(result, Made) else None
        if self.control.removes:
            self.pages.log_deletions(request, [row])  # type: ignore[arg-type]
        elif made is None or made.is_new:
            words = ": ".join(filter(None, [str(self.control.done), display.text(form.summary())]))
            self.pages.log_change(request, row, words)
            if made is not None:
                self.pages.log_addition(request, made.row, words)
        return made

    def _check_permission(self, request: HttpRequest, row: Any = None) -> None:
        if not self.control.is_permitted(self.pages, request, row):
            raise PermissionDenied

    def _form(self, request: HttpRequest, row: Any) -> ControlForm:
        data = request.POST if request.method == "POST" else ended_login.unsent(request)
        form = self.control.form(data, row, request.user)
        form.follow_link(request.GET)
        return form

    def _rows(self, request: HttpRequest, ids: list[str]) -> dict[str, Any]:
        pks = {id: self.pages.pk_in(id) for id in ids}
        rows = self.pages.get_queryset(request).filter(pk__in=set(pks.values()) - {None})
        found = {row.pk: row for row in self.pages.for_list(rows)}
        return {id: found.get(pk) for id, pk in pks.items()}

    def _ask_about(self, request: HttpRequest, form: ControlForm, ids: list[str]) -> HttpResponse:
        rows = [row for row in self._rows(request, ids).values() if row is not None]
        return self._ask(
            request,
            form,
            self.pages.url(request) + _query_of(request),
            title=f"{self.control.label}: {self.pages.opts.verbose_name_plural}",
            rows=[(display.text(row), self.pages.badge(row)) for row in rows],
            ids=" ".join(ids),
            target=self.pages.url(request, f"{self.control.name}_selection") + _query_of(request),
        )

    def _ask(self, request: HttpRequest, form: Form, back: str, **context: Any) -> HttpResponse:
        context |= {"control": self.control, "form": form, "back": back}
        return self.pages.render(request, "control", context)


def _query_of(request: HttpRequest) -> str:
    """The list's filters, without its page, which may be gone afterwards."""
    query = request.GET.copy()
    query.pop("p", None)
    return f"?{query.urlencode()}" if query else ""
