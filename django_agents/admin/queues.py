"""The page of queues, and pausing and resuming them. Most queues have no row, only a name."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from django import forms
from django.contrib import messages
from django.contrib.admin.models import LogEntry
from django.contrib.admin.options import get_content_type_for_model
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_agents import health
from django_agents.admin import lists
from django_agents.admin.base import PageAdmin, template, wants_fragment
from django_agents.admin.links import Links
from django_agents.core.names import MAX_NAME_LENGTH, check_name, normalize_text, suggest
from django_agents.health.queues import QueueHealth
from django_agents.models import Queue
from django_agents.pages import display
from django_agents.queue.pauses import pause_queue, resume_queue

MOST_CHANGES = 10


class QueueControl(NamedTuple):
    apply: Callable[[str], bool]
    label: Any
    done: Any
    needless: Any
    explanation: Any


CONTROLS = {
    "pause": QueueControl(
        pause_queue,
        _("Pause"),
        _("Paused"),
        _("The queue “%(name)s” is paused already."),
        _(
            "No worker begins its work until it is resumed, and new work waits in it. Callbacks "
            "and tasks that are running finish. Runs stop at their next step, and fibers at their "
            "next stash."
        ),
    ),
    "resume": QueueControl(
        resume_queue,
        _("Resume"),
        _("Resumed"),
        _("The queue “%(name)s” is not paused."),
        _("Workers begin at once on all that is due in it."),
    ),
}


class NameForm(forms.Form):
    name = forms.CharField(
        label=_("A queue that is not listed"),
        max_length=MAX_NAME_LENGTH,
        help_text=_("One that is chosen at run time is listed only while it has due work."),
    )


class QueueAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        guarded = self.admin_site.admin_view
        return [
            path("", guarded(self.changelist_view), name="django_agents_queue_changelist"),
            *(
                path(
                    f"<str:token>/{name}/",
                    guarded(partial(self.control_view, name)),
                    name=f"django_agents_queue_{name}",
                )
                for name in CONTROLS
            ),
        ]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        if not self.has_view_or_change_permission(request):
            raise PermissionDenied
        links, queues = self.links(request), sorted(health.of_queues(), key=lambda one: one.name)
        context = {
            "title": gettext("Queues"),
            "queues": [line(links, queue) for queue in queues],
            "has_controls": self.has_change_permission(request),
            "changes": _changes(),
            **self.notices(request),
        }
        if wants_fragment(request):
            return TemplateResponse(request, template("queue_list"), context)
        form = NameForm(request.GET if "name" in request.GET else None)
        if form.is_valid():
            name = _as_meant(form.cleaned_data["name"], [queue.name for queue in queues])
            return HttpResponseRedirect(links.url(Queue, "pause", _token_of(name)))
        return self.render(request, "queues", context | {"form": form})

    def control_view(self, action: str, request: HttpRequest, token: str) -> HttpResponse:
        if not self.has_change_permission(request):
            raise PermissionDenied
        if (name := _name_in(token)) is None:
            raise Http404
        control, links, shown = CONTROLS[action], self.links(request), display.text(name)
        if request.method == "POST":
            if control.apply(name):
                self.log_change(request, Queue.objects.get(name=name), str(control.done))
                messages.success(request, f"{control.done}: {shown}")
                return HttpResponseRedirect(links.url(Queue))
        else:
            known = {queue.name: queue for queue in health.of_queues()}
            is_paused = name in known and known[name].paused_at is not None
            if is_paused == (action == "resume"):
                return self._ask(request, control, name, known)
        messages.info(request, control.needless % {"name": shown})
        return HttpResponseRedirect(links.url(Queue))

    def _ask(
        self, request: HttpRequest, control: QueueControl, name: str, known: dict[str, QueueHealth]
    ) -> HttpResponse:
        links = self.links(request)
        context: dict[str, Any] = {
            "title": f"{control.label}: {display.text(name)}",
            "control": control,
            "back": links.url(Queue),
        }
        if name in known:
            context["queues"] = [line(links, known[name])]
        else:
            unknown = gettext("No due work, worker or code names this queue.")
            context["warning"] = unknown + suggest(name, known)
        return self.render(request, "queue_control", context)


def line(links: Links, queue: QueueHealth) -> dict[str, Any]:
    """For `queue_table.html`."""
    token, action = _token_of(queue.name), "resume" if queue.paused_at else "pause"
    may_change = links.site.is_registered(Queue) and (
        links.site.get_model_admin(Queue).has_change_permission(links.request)
    )
    return {
        "name": display.text(queue.name),
        "token": token,
        "due": lists.bounded_in_words(queue.due),
        "lateness": display.took(queue.lateness) if queue.due else "",
        "is_overdue": queue.is_overdue,
        "paused": display.relative(queue.paused_at),
        "workers": queue.workers,
        "lacks_worker": queue.due and not queue.workers,
        "control_url": may_change and links.url(Queue, action, token),
    }


def _token_of(name: str) -> str:
    """A name may be any text, and a URL may not."""
    return name.encode(errors="surrogatepass").hex()


def _name_in(token: str) -> str | None:
    return display.unless_damaged(
        lambda: check_name(bytes.fromhex(token).decode(errors="surrogatepass"), "The name")
    )


def _as_meant(typed: str, known: list[str]) -> str:
    alike = [name for name in known if normalize_text(name) == normalize_text(typed)]
    return alike[0] if len(alike) == 1 else typed


def _changes() -> list[tuple[str, str, str]]:
    entries = LogEntry.objects.filter(content_type=get_content_type_for_model(Queue))
    return [
        (
            f"{entry.change_message}: {entry.object_repr}",
            display.text(entry.user),
            display.relative(entry.action_time),
        )
        for entry in entries.select_related("user").order_by("-pk")[:MOST_CHANGES]
    ]
