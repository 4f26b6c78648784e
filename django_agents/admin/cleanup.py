"""Deleting old work: choose, see the counts, confirm."""

from datetime import timedelta
from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.admin.models import DELETION, LogEntry
from django.contrib.admin.options import get_content_type_for_model
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_agents import retention
from django_agents.admin import ended_login, lists, once
from django_agents.admin.base import PageAdmin
from django_agents.admin.links import Links
from django_agents.admin.previews import PreviewedForm, refuse_ambiguous_duration
from django_agents.core.conf import conf
from django_agents.core.durations import MAX_DURATION, describe, to_timedelta
from django_agents.core.errors import AgentsError
from django_agents.database.clock import clock
from django_agents.models import WorkflowRun

# One cleanup deletes from all of these.
PERMISSIONS = [
    f"django_agents.delete_{name}" for name in ("workflowrun", "fiber", "taskrecord", "schedule")
]
WORDS = {
    "label": _("Delete these"),
    "is_destructive": True,
    "explanation": _(
        "Workers delete old work by themselves. This deletes it sooner. Unfinished work, work "
        "whose hooks have failed or have yet to run, runs that a parent still needs, runs that "
        "their workflow keeps for ever, and the record of approvals all stay."
    ),
}


def tools(links: Links) -> list[tuple[str, str]]:
    is_served = links.site.is_registered(WorkflowRun) and not conf.tenancy.current()
    if not is_served or not links.request.user.has_perms(PERMISSIONS):
        return []
    return [(gettext("Clean up"), links.url(WorkflowRun, "cleanup"))]


class TermsForm(PreviewedForm):
    statuses = forms.MultipleChoiceField(
        label=_("Work that ended as"),
        choices=[(status, WorkflowRun.Status(status).label) for status in retention.STATUSES],
        initial=["complete"],
        widget=forms.CheckboxSelectMultiple,
        help_text=_("Failed schedules count as errored, and cancelled work as terminated."),
    )
    older_than = forms.CharField(
        label=_("Longer ago than"),
        initial="7 days",
        max_length=200,
        help_text=_("Such as “12 hours” or “30 days”."),
    )

    def clean_older_than(self) -> timedelta:
        text = self.cleaned_data["older_than"]
        refuse_ambiguous_duration(text, gettext("The age"), self.fields["older_than"].help_text)
        try:
            return to_timedelta(text, gettext("The age"))
        except AgentsError as error:
            raise forms.ValidationError(str(error)) from None

    def cleanup(self) -> retention.Cleanup:
        """Keeps work that reached the age after the preview, since it was never shown."""
        age = self.cleaned_data["older_than"] + max(clock.now() - self.read_at, timedelta())
        return retention.Cleanup(self.cleaned_data["statuses"], min(age, MAX_DURATION))

    def summary(self) -> str:
        statuses = (str(WorkflowRun.Status(one).label) for one in self.cleaned_data["statuses"])
        terms = {"statuses": ", ".join(statuses), "age": describe(self.cleaned_data["older_than"])}
        return gettext("%(statuses)s, older than %(age)s") % terms

    def preview(self) -> dict[str, Any]:
        counts = self.cleanup().preview(lists.MOST_COUNTED + 1)
        return {
            "title": self.summary(),
            "lines": [(noun, lists.count_in_words(count)) for noun, count in counts.items()],
            "why_not": "" if any(counts.values()) else gettext("There is nothing to delete."),
        }


def page(pages: PageAdmin, request: HttpRequest) -> HttpResponse:
    if not request.user.has_perms(PERMISSIONS):
        raise PermissionDenied
    data = request.POST or ended_login.unsent(request) or request.GET or None
    form = TermsForm(data, None, request.user)
    if request.method == "POST" and form.is_confirmed():
        if once.is_first(request):
            _run(request, form)
        else:
            messages.info(request, gettext("This cleanup was sent twice, and done once."))
        return HttpResponseRedirect(request.path)
    context = {"title": gettext("Clean up old work"), "form": form, "back": pages.url(request)}
    return pages.render(request, "control", context | {"control": WORDS} | pages.notices(request))


def _run(request: HttpRequest, form: TermsForm) -> None:
    cleanup = form.cleanup()
    if cleanup.is_large():
        cleanup.run_in_background()
        outcome = gettext("This is a large cleanup. A worker does it in the background.")
    else:
        counts = ", ".join(f"{noun}: {count}" for noun, count in cleanup.run().items())
        outcome = gettext("Deleted %(counts)s.") % {"counts": counts}
    messages.success(request, outcome)
    LogEntry.objects.create(
        user_id=request.user.pk,  # type: ignore[misc]
        content_type=get_content_type_for_model(WorkflowRun),
        object_repr=": ".join([gettext("Cleanup"), form.summary()])[:200],
        action_flag=DELETION,
        change_message=outcome,
    )
