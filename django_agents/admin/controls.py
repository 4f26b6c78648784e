"""Controls: the buttons that act on a row. Only a POST changes anything."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from django.contrib import messages
from django.contrib.admin.utils import unquote
from django.core.exceptions import PermissionDenied, ValidationError
from django.forms import Form
from django.http import HttpRequest, HttpResponse, QueryDict
from django.utils.translation import gettext as _

from django_agents.admin import ended_login, once
from django_agents.admin.once import Answer, NotDone
from django_agents.core.errors import AgentsError
from django_agents.pages import display

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

    from django_agents.admin.base import PageAdmin


class ControlForm(Form):
    """Asks for a control's arguments. `row` is None for a selection."""

    has_preview = False

    def __init__(self, data: Any, row: Any, user: Any) -> None:
        super().__init__(data, label_suffix="")
        self.row = row
        self.user = user

    def follow_link(self, query: QueryDict) -> None:
        """Fill in what the link to this form proposes."""

    def is_stale(self) -> bool:
        """Whether the choices that were sent may no longer mean what they did on the page."""
        return False

    def is_confirmed(self) -> bool:
        return self.is_valid()

    def arguments(self) -> dict[str, Any]:
        return self.cleaned_data

    def summary(self) -> str:
        """What the history should say besides the control's name."""
        return ""


class Made(NamedTuple):
    """What a control returns to lead to a row that it makes."""

    row: Any
    is_new: bool  # False if the same form was sent before.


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
    # What to know before confirming it: of a row, and of the ids of a selection.
    cautions: Callable[[Any], Sequence[str]] = lambda row: ()
    selection_cautions: Callable[[list[int]], Sequence[str]] = lambda ids: ()
    # The rows of a selection that would be done twice, once through another.
    covered: Callable[[list[int]], set[int]] = lambda ids: set()

    def is_permitted(self, pages: "PageAdmin", request: HttpRequest, row: Any = None) -> bool:
        return bool(getattr(pages, f"has_{self.permission}_permission")(request, row))

    def check_permission(self, pages: "PageAdmin", request: HttpRequest, row: Any = None) -> None:
        if not self.is_permitted(pages, request, row):
            raise PermissionDenied

    def as_offered(self, row: Any) -> "Control":
        """One that has a caution asks for confirmation too."""
        if self.explanation or not (cautions := self.cautions(row)):
            return self
        return replace(self, explanation=cautions[0])

    def bind(self, request: HttpRequest, row: Any) -> ControlForm:
        data = request.POST if request.method == "POST" else ended_login.unsent(request)
        form = self.form(data, row, request.user)
        form.follow_link(request.GET)
        return form

    def for_history(self, form: ControlForm) -> str:
        return ": ".join(filter(None, [str(self.done), display.text(form.summary())]))


class RowView:
    def __init__(self, pages: "PageAdmin", control: Control) -> None:
        self.pages = pages
        self.control = control

    def respond(self, request: HttpRequest, object_id: str) -> HttpResponse:
        self.control.check_permission(self.pages, request)
        return once.respond(request, partial(self._act, request, unquote(object_id)))

    def _act(self, request: HttpRequest, object_id: str) -> Answer:
        pages, control = self.pages, self.control
        if (row := pages.get_object(request, object_id)) is None:
            raise NotDone(partial(pages.gone, request))
        control.check_permission(pages, request, row)
        back, name = pages.url(request, "change", object_id), display.text(row)
        form = control.bind(request, row)
        ask = partial(self._ask, request, row, form, back)
        if form.is_stale():
            words = _("%(name)s has changed since that page was opened, so nothing more was done.")
            raise NotDone(
                partial(Answer(words % {"name": name}, back, messages.WARNING).give, request)
            )
        if request.method != "POST" or not form.is_confirmed():
            raise NotDone(ask)
        try:
            made = control.apply(row, **form.arguments())
        except (AgentsError, ValidationError) as error:
            why = display.text(" ".join(getattr(error, "messages", [str(error)])), 1000)
            if control.explanation:
                form.add_error(None, why)
                raise NotDone(ask) from error
            words = _("Nothing was changed. %(why)s") % {"why": why}
            raise NotDone(partial(Answer(words, back, messages.WARNING).give, request)) from error
        if isinstance(made, Made):
            return self._lead_to(request, row, made, form)
        if control.removes:
            pages.log_deletions(request, [row])  # type: ignore[arg-type]
        else:
            pages.log_change(request, row, control.for_history(form))
        return Answer(f"{control.done}: {name}", pages.url(request) if control.removes else back)

    def _lead_to(self, request: HttpRequest, row: Any, made: Made, form: ControlForm) -> Answer:
        name, url = display.text(made.row), self.pages.url(request, "change", made.row.pk)
        if not made.is_new:
            words = _("%(name)s has been made already. It was not made a second time.")
            return Answer(words % {"name": name}, url, messages.INFO)
        self.pages.log_change(request, row, self.control.for_history(form))
        self.pages.log_addition(request, made.row, self.control.for_history(form))
        return Answer(f"{self.control.done}: {name}", url)

    def _ask(self, request: HttpRequest, row: Any, form: ControlForm, back: str) -> HttpResponse:
        context = {
            "title": f"{self.control.label}: {display.text(row)}",
            "control": self.control,
            "cautions": self.control.cautions(row),
            "form": form,
            "back": back,
        }
        return self.pages.render(request, "control", context)
