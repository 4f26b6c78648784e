"""A form that is sent after its login has ended is kept, and shown again after the next one."""

from functools import wraps
from typing import Any

from django.contrib import messages
from django.contrib.admin import AdminSite
from django.http import HttpRequest, HttpResponseBase, HttpResponseRedirect, QueryDict

from django_agents.pages import drafts


def keeping_forms(site: AdminSite, view: drafts.View) -> Any:
    """Goes around a view that `site.admin_view` guards."""

    @wraps(view)
    def explaining(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        is_back = request.method == "GET" and drafts.UNSENT in request.GET
        if not is_back or not site.has_permission(request):
            return view(request, *args, **kwargs)
        messages.warning(request, drafts.after_login(is_kept=drafts.is_kept(request)))
        query = request.GET.copy()
        del query[drafts.UNSENT]
        return HttpResponseRedirect(request.path + (f"?{query.urlencode()}" if query else ""))

    return drafts.kept_across_login(explaining, site.has_permission)


def unsent(request: HttpRequest) -> QueryDict | None:
    draft = drafts.take(request)
    return None if draft is None else draft.data
