"""Keeps what a person has typed across a redirect, such as the one to the login page."""

from collections.abc import Callable, Collection
from functools import wraps
from typing import Any, NamedTuple

from django.contrib.auth.decorators import login_not_required
from django.core import signing
from django.http import HttpRequest, HttpResponseBase, HttpResponseRedirect, QueryDict
from django.utils.translation import gettext as _
from django.views.decorators.csrf import csrf_exempt, csrf_protect

# The hidden input that says whose page a form is from.
TOKEN = "_draft"
# In the address that a login leads back to. It outlasts a session that cannot keep the form.
UNSENT = "_unsent"
SALT = "django_agents.drafts"
LONGEST = 100_000

View = Callable[..., HttpResponseBase]


class Draft(NamedTuple):
    """Show it, and never act on it."""

    data: QueryDict
    had_files: bool  # Which are lost.


def token_for(request: HttpRequest, secret_inputs: Collection[str] = ()) -> str:
    return signing.dumps([str(request.user.pk), list(secret_inputs)], salt=SALT)


def keep(request: HttpRequest, *, without: Collection[str] = ()) -> None:
    owner, secret_inputs = _signed(request)
    data = request.POST.copy()
    for name in ("csrfmiddlewaretoken", *secret_inputs, *without):
        data.pop(name, None)
    request.session.pop(_key(request), None)
    if len(encoded := data.urlencode()) <= LONGEST:
        request.session[_key(request)] = [owner, encoded, bool(request.FILES)]


def is_kept(request: HttpRequest) -> bool:
    kept = request.session.get(_key(request))
    return kept is not None and kept[0] in (None, str(request.user.pk))


def take(request: HttpRequest) -> Draft | None:
    """What this user had typed on this page, once."""
    if request.method != "GET" or not is_kept(request):
        return None
    _owner, encoded, had_files = request.session.pop(_key(request))
    return Draft(QueryDict(encoded), had_files)


def kept_across_login(view: View, may_enter: Callable[[HttpRequest], bool]) -> View:
    """Around a view that sends others to the login page. It checks the CSRF token itself."""

    @csrf_protect
    def checked(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        if request.method == "POST" and not may_enter(request):
            keep(request)
            request.META["QUERY_STRING"] = _marked(request)
        return view(request, *args, **kwargs)

    @wraps(view)
    def keeping(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        response = checked(request, *args, **kwargs)
        # A login in another tab has changed the CSRF token. Ours shows that the page was theirs.
        is_refused = not getattr(request, "csrf_processing_done", False)
        if is_refused and _signed(request)[0] == str(request.user.pk):
            keep(request)
            return HttpResponseRedirect(f"{request.path}?{_marked(request)}")
        return response

    return login_not_required(csrf_exempt(keeping))


def after_login(*, is_kept: bool) -> str:
    if is_kept:
        return _("Your login had ended, so nothing was done. Check this, and send it again.")
    return _("Your login had ended, so nothing was done, and what you had entered is lost.")


def _signed(request: HttpRequest) -> tuple[str | None, list[str]]:
    try:
        owner, secret_inputs = signing.loads(request.POST.get(TOKEN, ""), salt=SALT)
    except signing.BadSignature:
        return None, []
    return owner, secret_inputs


def _marked(request: HttpRequest) -> str:
    query = request.GET.copy()
    query[UNSENT] = "1"
    return query.urlencode()


def _key(request: HttpRequest) -> str:
    return f"{SALT}:{request.path}"
