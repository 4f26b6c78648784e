"""A form that is sent after its login has ended is kept, and shown again after the next one."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib import messages
from django.contrib.admin import AdminSite
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.utils.translation import gettext as _
from django.views.decorators.csrf import csrf_protect

View = Callable[..., HttpResponse]

# In the address that the login leads back to. It outlasts a session that cannot keep the form.
MARK = "_unsent"
KEY = "django_agents.unsent"
LONGEST = 100_000


def keeping_forms(site: AdminSite, view: View) -> View:
    """Goes around a view that `site.admin_view` guards."""

    @csrf_protect
    @wraps(view)
    def keeping(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if not site.has_permission(request):
            if request.method == "POST":
                _keep(request)
        elif request.method == "GET" and MARK in request.GET:
            return _come_back(request)
        return view(request, *args, **kwargs)

    return keeping


def unsent(request: HttpRequest) -> QueryDict | None:
    """What was sent to this page when the login had ended, once. Show it, and never act on it."""
    if request.method != "GET" or not _is_kept(request):
        return None
    return QueryDict(request.session.pop(KEY)["data"])


def _keep(request: HttpRequest) -> None:
    data = request.POST.copy()
    data.pop("csrfmiddlewaretoken", None)
    request.session.pop(KEY, None)
    if len(encoded := data.urlencode()) <= LONGEST:
        request.session[KEY] = {"path": request.path, "data": encoded}
    query = request.GET.copy()
    query[MARK] = "1"
    request.META["QUERY_STRING"] = query.urlencode()


def _is_kept(request: HttpRequest) -> bool:
    return bool(request.session.get(KEY, {}).get("path") == request.path)


def _come_back(request: HttpRequest) -> HttpResponse:
    if _is_kept(request):
        words = _("Your login had ended, so nothing was done. Check this, and send it again.")
    else:
        words = _("Your login had ended, so nothing was done, and what you had entered is lost.")
    messages.warning(request, words)
    query = request.GET.copy()
    del query[MARK]
    return HttpResponseRedirect(request.path + (f"?{query.urlencode()}" if query else ""))
