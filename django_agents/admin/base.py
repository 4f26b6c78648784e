"""What all of the app's admins share: read-only pages that update themselves, and controls."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.contrib import admin, messages
from django.contrib.admin.utils import unquote
from django.contrib.admin.views.main import PAGE_VAR
from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.module_loading import import_string
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from django_agents.admin import ended_login, once, operations
from django_agents.admin.controls import Control, RowView
from django_agents.admin.links import Links
from django_agents.admin.lists import BoundedList, BoundedPaginator
from django_agents.admin.selections import SelectionView
from django_agents.core.conf import conf
from django_agents.models import Worker
from django_agents.pages import display, drafts, stored
from django_agents.pages.responses import AnyTextResponse

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise


def template(name: str) -> str:
    return f"admin/django_agents/{name}.html"


def wants_fragment(request: HttpRequest) -> bool:
    """Whether an open page is asking for its changing part, through its own view and checks."""
    return request.method == "GET" and "X-Agents-Fragment" in request.headers


class PageAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    body = ""  # The template of a row's page.
    controls: Sequence[Control] = ()
    bulky: Sequence[str] = ()  # Columns that a list never loads.
    excerpted: Sequence[str] = ()  # Columns of which a row's page loads only the beginning.
    gone_words: "StrOrPromise" = ""  # Why a row may be missing, if that is the usual thing.

    is_for_operators = True  # It shows the work of every tenant, so no tenant's site has it.

    list_per_page = 50
    list_max_show_all = 0
    ordering = ["-pk"]
    sortable_by = []
    show_facets = admin.ShowFacets.NEVER
    show_full_result_count = False

    rows_template = template("rows")
    # Unfold replaces the list's templates and script on every site. They need its own parts.
    if apps.is_installed("unfold"):
        rows_template = template("unfold_rows")
        list_before_template = template("unfold_heading")
        action_form = import_string("unfold.forms.ActionForm")

    def __init__(self, model: Any, admin_site: admin.AdminSite) -> None:
        super().__init__(model, admin_site)
        self._bulk = {c.name: SelectionView(self, c) for c in self.controls if c.for_selection}
        self.actions = [_no_raw_delete, *(view.as_action() for view in self._bulk.values())]

    # What a subclass fills in.

    def describe(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        """The context of `body`."""
        raise NotImplementedError

    def matching(self, rows: QuerySet[Any], term: str) -> Q:
        raise NotImplementedError

    def prepare_rows(self, rows: list[Any]) -> None:
        """Fetch, for a whole page at once, what its columns or `describe` need."""

    def badge(self, row: Any) -> str:
        return display.status_badge(row)

    def in_brief(self, row: Any) -> str:
        """A one-line summary for other pages. Call `prepare_rows` first."""
        raise NotImplementedError

    def tools(self, request: HttpRequest) -> list[tuple[str, str]]:
        """The links above the list."""
        url = reverse("admin:app_list", args=["django_agents"], current_app=self.admin_site.name)
        return [*self.links(request).failures(), (_("Overview"), url)]

    def notices(self, request: HttpRequest) -> dict[str, Any]:
        """Context that both the list and a row's page get."""
        return {"has_no_worker": not Worker.objects.alive().exists()}

    # Nothing is added, edited or deleted as a raw row.

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    has_raw_delete_permission = has_add_permission

    def is_served(self) -> bool:
        return not (self.is_for_operators and conf.tenancy.current())

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.is_served() and super().has_module_permission(request)

    def has_view_or_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.is_served() and super().has_view_or_change_permission(request, obj)

    def get_model_perms(self, request: HttpRequest) -> dict[str, bool]:
        may_view = self.has_view_or_change_permission(request)
        return {"add": False, "change": False, "delete": False, "view": may_view}

    def delete_view(
        self, request: HttpRequest, object_id: str, extra_context: Any = None
    ) -> HttpResponse:
        raise PermissionDenied  # A control named "delete" takes this URL, where there is one.

    @property
    def urls(self) -> list[URLPattern]:
        """Those of a subclass's `get_urls` too."""
        urls = self.get_urls()
        for url in urls:
            url.callback = self._if_served(ended_login.keeping_forms(self.admin_site, url.callback))
        return urls

    def _if_served(self, view: drafts.View) -> Any:
        @wraps(view)
        def guarded(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
            if not self.is_served():
                raise Http404
            return view(request, *args, **kwargs)

        return guarded

    def get_urls(self) -> list[URLPattern]:
        guarded, prefix = self.admin_site.admin_view, f"django_agents_{self.opts.model_name}"

        def route(pattern: str, name: str, view: Callable[..., HttpResponse]) -> URLPattern:
            return path(pattern, guarded(view), name=f"{prefix}_{name}")

        urls = [route("operations/<int:id>/", "operation", partial(operations.page, self))]
        for name, view in self._bulk.items():
            urls.append(route(f"selection/{name}/", f"{name}_selection", view.respond))
        for one in self.controls:
            urls.append(
                route(f"<path:object_id>/{one.name}/", one.name, RowView(self, one).respond)
            )
        return [*urls, *super().get_urls()]

    # The list.

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        """Unordered, so that a filter can choose the order."""
        return super().get_queryset(request).order_by()

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[BoundedList]:
        return BoundedList

    def get_paginator(self, request: HttpRequest, *args: Any, **kwargs: Any) -> BoundedPaginator:
        page = display.unless_damaged(lambda: int(request.GET[PAGE_VAR]))
        return BoundedPaginator(args[0], self.list_per_page, page or 1)

    def lookup_allowed(self, lookup: str, value: Any, request: Any = None) -> bool:
        """Django would let a URL filter by any column, and so read a whole table."""
        return lookup in [
            getattr(one, "parameter_name", one) for one in self.get_list_filter(request)
        ]

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        term = search_term.strip().replace("\0", "")
        return queryset.filter(self.matching(queryset, term)) if term else queryset, False

    def for_list(self, rows: QuerySet[Any]) -> QuerySet[Any]:
        return rows.defer(*self.bulky)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        response = super().changelist_view(request, extra_context)
        if isinstance(response, TemplateResponse) and "cl" in (response.context_data or {}):
            title = str(capfirst(self.opts.verbose_name_plural))
            more = {"title": title, "tools": self.tools(request), **self.notices(request)}
            more["operations"] = operations.under_way(self, request)
            response.context_data = (response.context_data or {}) | more
            if wants_fragment(request):
                response.template_name = self.rows_template
            elif self._bulk and (data := ended_login.unsent(request)):
                listed = response.context_data["cl"].get_queryset(request)
                if (view := self._bulk.get(data.get("action", ""))) is not None:
                    return view.ask_about(request, data, listed)
        return response

    # A row's page.

    def pk_in(self, text: str) -> Any:
        try:
            pk = self.opts.pk.to_python(text)
            self.opts.pk.run_validators(pk)
        except ValidationError:
            return None
        return pk if text.isprintable() else None

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        rows = self.get_queryset(request).filter(pk=self.pk_in(object_id))
        return stored.with_excerpts(rows, self.excerpted).first()

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        if not self.has_view_or_change_permission(request):
            raise PermissionDenied
        object_id = unquote(object_id)
        if (row := self.get_object(request, object_id)) is None:
            return self.gone(request)
        if not self.has_view_or_change_permission(request, row):
            raise PermissionDenied
        return self.respond(request, row, object_id)

    def respond(self, request: HttpRequest, row: Any, object_id: str) -> HttpResponse:
        if request.method == "POST":
            raise PermissionDenied
        self.prepare_rows([row])
        context = {
            "title": display.text(row),
            "status_detail": getattr(row, "status_detail", ""),
            "row": row,
            "gone_words": self.gone_words,
            "badge": self.badge(row),
            "history": self.controls and self.url(request, "history", object_id),
            "buttons": [
                (control.as_offered(row), self.url(request, control.name, object_id))
                for control in self.controls
                if control.applies(row) and control.is_permitted(self, request, row)
            ],
            "refresh_seconds": 15 if getattr(row, "is_finished", False) else 2,
            **self.notices(request),
            **self.describe(request, row),
        }
        return self.render_live(request, self.body, context)

    def gone(self, request: HttpRequest) -> HttpResponse:
        if wants_fragment(request):
            raise Http404
        words = _("That %(noun)s no longer exists.") % {"noun": self.opts.verbose_name}
        messages.add_message(
            request,
            messages.INFO if self.gone_words else messages.WARNING,
            self.gone_words or words,
        )
        return HttpResponseRedirect(self.url(request))

    def render_live(self, request: HttpRequest, body: str, context: dict[str, Any]) -> HttpResponse:
        """A page that updates itself, or just the part that changes."""
        if wants_fragment(request):
            return TemplateResponse(request, template(body), context | {once.FIELD: once.token()})
        return self.render(request, "row", context | {"body": template(body)})

    def render(self, request: HttpRequest, name: str, context: dict[str, Any]) -> HttpResponse:
        request.current_app = self.admin_site.name
        shared = self.admin_site.each_context(request) | {"opts": self.opts, "subtitle": None}
        shared |= {once.FIELD: once.token(), "draft": drafts.token_for(request)}
        return AnyTextResponse(request, template(name), shared | context)

    def links(self, request: HttpRequest) -> Links:
        return Links(self.admin_site, request)

    def url(self, request: HttpRequest, view: str = "changelist", *ids: Any) -> str:
        return self.links(request).url(self.model, view, *ids)


@admin.action(permissions=["raw_delete"])
def _no_raw_delete(*args: Any) -> None:
    """Replaces Django's action of the same name, and is offered to nobody."""


_no_raw_delete.__name__ = "delete_selected"
