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
from django_agents.admin import ended_login, lists
from django_agents.admin.base import PageAdmin
from django_agents.admin.links import Links
from django_agents.core.durations import MAX_DURATION, describe, to_timedelta
from django_agents.core.errors import AgentsError
from django_agents.database.clock import clock
from django_agents.models import WorkflowRun

# One cleanup deletes from all of these.
PERMISSIONS = [
    f"django_agents.delete_{name}" for name in ("workflowrun", "fiber", "taskrecord", "schedule")
]


def tools(links: Links) -> list[tuple[str, str]]:
    if not links.request.user.has_perms(PERMISSIONS) or not links.site.is_registered(WorkflowRun):
        return []
    return [(gettext("Clean up"), links.url(WorkflowRun, "cleanup"))]


class TermsForm(forms.Form):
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
        help_text=_("Such as “12 hours” or “30 days”."),
    )

    def clean_older_than(self) -> timedelta:
        text = self.cleaned_data["older_than"]
        try:
            age = to_timedelta(text, gettext("The age"))
        except AgentsError as error:
            raise forms.ValidationError(str(error)) from None
        if age and not any(character.isalpha() or character == ":" for character in text):
            # Elsewhere a bare number is seconds. Whoever types "30" here means days.
            raise forms.ValidationError(gettext("Give a unit too, as in “30 days”."))
        return age


class ConfirmationForm(TermsForm):
    previewed_at = forms.DateTimeField()

    def cleanup(self) -> retention.Cleanup:
        """Keeps work that reached the age after the preview, since it was never shown."""
        since = max(clock.now() - self.cleaned_data["previewed_at"], timedelta())
        age = self.cleaned_data["older_than"] + since
        return retention.Cleanup(self.cleaned_data["statuses"], min(age, MAX_DURATION))


def page(pages: PageAdmin, request: HttpRequest) -> HttpResponse:
    if not request.user.has_perms(PERMISSIONS):
        raise PermissionDenied
    if request.method == "POST" and (confirmed := ConfirmationForm(request.POST)).is_valid():
        _run(request, confirmed)
        return HttpResponseRedirect(request.path)
    form = TermsForm(request.POST or ended_login.unsent(request) or request.GET or None)
    context = {"title": gettext("Clean up old work"), "form": form, **pages.notices(request)}
    if form.is_valid():
        context |= _preview(form)
    return pages.render(request, "cleanup", context)


def _run(request: HttpRequest, form: ConfirmationForm) -> None:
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
        object_repr=f"{gettext('Cleanup')}: {_terms(form)}"[:200],
        action_flag=DELETION,
        change_message=outcome,
    )


def _terms(form: TermsForm) -> str:
    statuses = (str(WorkflowRun.Status(one).label) for one in form.cleaned_data["statuses"])
    terms = {"statuses": ", ".join(statuses), "age": describe(form.cleaned_data["older_than"])}
    return gettext("%(statuses)s, older than %(age)s") % terms


def _preview(form: TermsForm) -> dict[str, Any]:
    counts = retention.Cleanup(**form.cleaned_data).preview(lists.MOST_COUNTED + 1)
    return {
        "terms": _terms(form),
        "counts": [(noun, lists.count_in_words(count)) for noun, count in counts.items()],
        "has_work": any(counts.values()),
        "previewed_at": clock.now().isoformat(),
    }
