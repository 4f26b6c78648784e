"""A form that is sent twice acts once, and both get the same answer."""

import secrets
from collections.abc import Callable
from typing import NamedTuple

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext as _

from django_agents.core.names import digest
from django_agents.operations import receipts

FIELD = "once"


class Answer(NamedTuple):
    words: str
    url: str
    level: int = messages.SUCCESS

    def give(self, request: HttpRequest) -> HttpResponse:
        messages.add_message(request, self.level, self.words)
        return HttpResponseRedirect(self.url)


class NotDone(Exception):
    """Rolls back, so that the same form can be sent again. `respond` then gives the response."""

    def __init__(self, respond: Callable[[], HttpResponse]) -> None:
        self.respond = respond


def token() -> str:
    """For the hidden field of each form that is shown."""
    return secrets.token_hex(16)


def respond(request: HttpRequest, act: Callable[[], Answer]) -> HttpResponse:
    """`act` is called in a transaction. For any request but a POST it must raise `NotDone`."""
    try:
        if request.method != "POST":
            return act().give(request)
        stored, is_first = receipts.once(_identify(request), act)
    except NotDone as not_done:
        return not_done.respond()
    answer = Answer(*stored)
    if not is_first:
        words = _("%(answer)s (This was sent twice, and done once.)") % {"answer": answer.words}
        answer = answer._replace(words=words)
    return answer.give(request)


def is_first(request: HttpRequest) -> bool:
    """For what is too large for one transaction. If that then fails, it takes a new form."""
    return receipts.once(_identify(request), lambda: None)[1]


def _identify(request: HttpRequest) -> str:
    """A form that someone has gone back to and edited is another."""
    data = sorted(one for one in request.POST.lists() if one[0] != "csrfmiddlewaretoken")
    own = request.POST.get(FIELD) or token()
    return digest(own, str(request.user.pk), request.path, repr(data))
