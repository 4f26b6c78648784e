"""Approving or rejecting several requests at once, each with the values that the page showed."""

from typing import TYPE_CHECKING, Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext as _

from django_agents.admin import ended_login
from django_agents.core.errors import (
    ApprovalChanged,
    ApprovalNotPending,
    InvalidDecision,
    NotAnApprover,
)
from django_agents.models import Approval
from django_agents.pages import display, search, stored
from django_agents.pages.approvals import record, summary, wording
from django_agents.pages.approvals.forms import ReasonForm
from django_agents.workflows.approvals import api, eligibility, files, forms, votes

if TYPE_CHECKING:
    from django_agents.admin.approvals import ApprovalAdmin

MOST_SELECTED = 1_000
MOST_TOLD = 10
LONGEST_DETAILS = 4_000

# The version that was shown, by id.
Shown = dict[int, int]


def shown_in(text: str) -> Shown:
    """From "7:1 8:2". A page of the first release has no versions."""
    pairs = (word.partition(":") for word in text.split()[:MOST_SELECTED])
    found = {search.id_in(pk): search.id_in(version or "1") or 0 for pk, _colon, version in pairs}
    return {pk: version for pk, version in found.items() if pk is not None}


class Selection:
    def __init__(self, pages: "ApprovalAdmin", request: HttpRequest, verb: str) -> None:
        self.pages, self.request, self.verb = pages, request, verb
        self.is_approving = verb == "approve"
        query = request.GET.copy()
        query.pop("p", None)  # The list's page may be gone afterwards.
        self.query = f"?{query.urlencode()}" if query else ""
        self.back = pages.url(request) + self.query

    def begin(self, ids: list[int]) -> HttpResponse:
        if len(ids) > MOST_SELECTED:
            too_many = _("Select at most %(num)d at a time. Nothing was changed.")
            messages.error(self.request, too_many % {"num": MOST_SELECTED})
            return HttpResponseRedirect(self.back)
        return self._ask(ids, ReasonForm())

    def respond(self, pk: int | None = None) -> HttpResponse:
        """`pk` is of a URL that names one request."""
        request = self.request
        typed = request.POST if request.method == "POST" else ended_login.unsent(request)
        if typed is None and pk is None:
            messages.warning(request, _("Nothing was decided. Select the requests again."))
            return HttpResponseRedirect(self.back)
        shown = shown_in(typed.get("ids", "") if typed else "") or ({pk: 1} if pk else {})
        form = ReasonForm(typed)
        if request.method != "POST" or not form.is_valid():
            return self._ask(list(shown), form)
        if not (changed := self._decide(shown, form.cleaned_data["reason"])):
            return HttpResponseRedirect(self.back)
        warning = _(
            "These were not decided, because their values have changed since you saw them. "
            "Check them, and decide again."
        )
        return self._ask(changed, form, warning)

    def _rows(self, ids: list[int]) -> list[Approval]:
        rows = self.pages.get_queryset(self.request)
        found = stored.with_excerpts(rows, ["encoded_details"], LONGEST_DETAILS).in_bulk(ids)
        return [found[pk] for pk in ids if pk in found]

    def _decide(self, shown: Shown, reason: str) -> list[int]:
        """Returns the ids of those that have changed."""
        request, rows = self.request, self._rows(list(shown))
        done, changed, refusals = [], [], []
        word = _("Approved") if self.is_approving else _("Rejected")
        for row in rows:
            try:
                if self._apply(row, reason, shown[row.pk]):
                    self.pages.log_change(request, row, ": ".join(filter(None, [word, reason])))
                done.append(row)
            except ApprovalChanged:
                changed.append(row.pk)
            except Exception as error:  # One form's code must not stop the others.
                refusals.append(f"{display.text(row)}: {self._why_not(row, error)}")
        if unseen := len(shown) - len(rows):
            words = _("Deleted, or no longer yours to decide: %(num)d.")
            refusals.insert(0, words % {"num": unseen})
        for words in refusals[:MOST_TOLD]:
            messages.error(request, words)
        if len(refusals) > MOST_TOLD:
            words = _("Others that could not be decided: %(num)d.")
            messages.error(request, words % {"num": len(refusals) - MOST_TOLD})
        if done:
            counts = {"verb": word, "done": len(done), "all": len(shown)}
            messages.success(request, _("%(verb)s: %(done)d of %(all)d.") % counts)
        if short := sum(row.status == "pending" for row in done):
            messages.info(
                request, _("Still waiting for other approvers: %(num)d.") % {"num": short}
            )
        return changed

    def _apply(self, row: Approval, reason: str, version: int) -> bool:
        user = self.request.user
        if not self.is_approving:
            return api.reject(row, user, reason, version)
        with forms.savepoint():
            if row.form_name and summary.is_open(row) and (answers := _own_answers(row)):
                raise InvalidDecision(answers)
        return api.approve(row, user, reason, None, version)

    def _why_not(self, row: Approval, error: Exception) -> str:
        if isinstance(error, ApprovalNotPending):
            latest = Approval.objects.filter(pk=row.pk).first()
            return summary.why_closed(latest) if latest else display.text(error)
        if isinstance(error, NotAnApprover):
            return wording.why_not_asked(eligibility.role_of(row, self.request.user))
        if isinstance(error, InvalidDecision):
            return _in_words(row, error)
        return wording.trouble(row, error)

    def _ask(self, ids: list[int], form: ReasonForm, warning: str = "") -> HttpResponse:
        pages, request, rows = self.pages, self.request, self._rows(ids)
        lines = [self._line(row) for row in rows]
        label = _("Approve") if self.is_approving else _("Reject")
        context = {
            "title": _("Approve these requests")
            if self.is_approving
            else _("Reject these requests"),
            "label": label,
            "is_approving": self.is_approving,
            "warning": warning,
            "rows": lines,
            "ids": " ".join(f"{line['id']}:{line['version']}" for line in lines),
            "target": pages.url(request, f"{self.verb}_selection") + self.query,
            "back": self.back,
            "form": form,
        }
        return pages.render(request, "approval_selection", context)

    def _line(self, row: Approval) -> dict[str, Any]:
        pages, request = self.pages, self.request
        line = {
            "id": row.pk,
            "version": row.version,
            "link": pages.links(request).to_row(row),
            "badge": summary.badge(row),
            "changes": summary.changes(row),
            "details": _details(vars(row)["encoded_details_excerpt"]),
        }
        # No request has the version 0, so values that are not shown cannot be approved.
        unseen = line | {"version": 0} if self.is_approving and row.status == "pending" else line
        if not row.form_name:
            return line
        if not summary.is_open(row):
            return unseen
        try:
            with forms.savepoint():
                fields = votes.fields_as_shown(row, forms.filled(row, votes.standing_values(row)))
                trouble = _own_answers(row)
        except Exception as error:
            return unseen | {"trouble": wording.trouble(row, error) if self.is_approving else ""}
        rows = record.rows(
            fields, lambda path: pages.url(request, "file", row.pk, files.token_of(path))
        )
        return line | {"fields": rows, "trouble": trouble if self.is_approving else ""}


def _details(excerpt: str) -> str:
    if len(excerpt) > LONGEST_DETAILS:
        return _("Its details are too long to show here. Open it to read them.")
    return stored.readable(excerpt)


def _own_answers(row: Approval) -> str:
    form = forms.filled(row, {})
    own = forms.own_fields(form)
    labels = [str(field.label) for field in form if field.name in own and field.field.required]
    words = _("It needs your own answer to “%(labels)s”, so decide it on its page.")
    return words % {"labels": display.text("”, “".join(labels))} if labels else ""


def _in_words(row: Approval, error: InvalidDecision) -> str:
    if not hasattr(error, "error_dict"):
        return display.text(" ".join(error.messages), 1000)
    labels = {field.name: f"{field.label}: " for field in forms.filled(row, {})}
    said = [labels.get(name, "") + " ".join(words) for name, words in error.message_dict.items()]
    return display.text(" ".join(said), 1000)
