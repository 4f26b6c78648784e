"""Keeps what a person has typed across a redirect, such as the one to the login page."""

from collections.abc import Callable, Collection
from datetime import timedelta
from functools import wraps
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.core import signing
from django.http import HttpRequest, HttpResponseBase, QueryDict
from django.views.decorators.csrf import csrf_protect

# The hidden input that says whose page a form is from.
TOKEN = "_draft"
# A form is sent to its page's URL with this parameter, so a login leads back with it.
SENT = "sent"
SALT = "django_agents.drafts"
LONGEST_KEPT = timedelta(days=30)

View = Callable[..., HttpResponseBase]


def token_for(request: HttpRequest, secret_inputs: Collection[str] = ()) -> str:
    return signing.dumps([str(request.user.pk), list(secret_inputs)], salt=SALT)


def keep(request: HttpRequest, *, without: Collection[str] = ()) -> None:
    try:
        owner, secret_inputs = signing.loads(request.POST[TOKEN], salt=SALT, max_age=LONGEST_KEPT)
    except (KeyError, signing.BadSignature):
        return
    data = request.POST.copy()
    for name in ("csrfmiddlewaretoken", *secret_inputs, *without):
        data.pop(name, None)
    draft = {"owner": owner, "data": data.urlencode(), "had_files": bool(request.FILES)}
    request.session[_key(request)] = draft


def take(request: HttpRequest) -> tuple[QueryDict | None, bool]:
    """What this user had typed on this page, and whether files were attached, which are lost."""
    draft = request.session.pop(_key(request), None)
    if draft is None or draft["owner"] != str(request.user.pk):
        return None, False
    return QueryDict(draft["data"]), draft["had_files"]


def kept_across_login(view: View) -> View:
    """Around a view that sends anonymous users to the login page."""

    @wraps(view)
    def keeping(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        if request.method == "POST" and not request.user.is_authenticated:
            keep(request)
        return view(request, *args, **kwargs)

    return login_not_required(csrf_protect(keeping))


def _key(request: HttpRequest) -> str:
    return f"{SALT}:{request.path}"
