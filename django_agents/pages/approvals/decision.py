"""One approval's page. It is one HTML form, so that no button loses what was typed elsewhere."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.forms import BaseForm, PasswordInput
from django.http import FileResponse, Http404, HttpRequest, HttpResponseBase, HttpResponseRedirect
from django.template.loader import render_to_string
from django.utils.translation import gettext as _

from django_agents.models import Approval, ApprovalEntry
from django_agents.pages import display, drafts
from django_agents.pages.approvals import record, summary, wording
from django_agents.pages.approvals.forms import CommentForm, DelegationForm, ReasonForm
from django_agents.pages.approvals.submission import (
    BUTTONS,
    DECIDING,
    VERSION,
    Submission,
    with_files,
)
from django_agents.pages.stored import readable
from django_agents.workflows.approvals import (
    eligibility,
    files,
    forms,
    inbox,
    votes,
)
from django_agents.workflows.approvals.eligibility import Role


class DecisionPage(ABC):
    """A subclass puts it in the admin, or on the site."""

    def __init__(self, request: HttpRequest, approval: Approval) -> None:
        self.request, self.user, self.approval = request, request.user, approval
        self.role = eligibility.role_of(approval, request.user)
        self.warnings: list[str] = []
        self.form_trouble = self.notice = ""

    @abstractmethod
    def render(self, name: str, context: dict[str, Any], status: int = 200) -> HttpResponseBase:
        """Frame the template `django_agents/approvals/<name>.html`."""

    @abstractmethod
    def url(self, pk: int, file: str = "") -> str: ...

    @abstractmethod
    def link_to(self, subject: Any) -> str: ...

    def more_facts(self) -> list[tuple[object, object]]:
        return []

    def log(self, words: str) -> None:  # noqa: B027
        """Called for each act that is recorded."""

    def check_reaches(self, user: Any) -> None:  # noqa: B027
        """Raise `InvalidArgument` if `user` would have no page to decide on."""

    def respond(self) -> HttpResponseBase:
        request = self.request
        if not self._may_see():
            return self._refuse()
        if request.method != "POST":
            return self._resume()
        pressed = [name for name in BUTTONS if name in request.POST]
        sent = Submission(request, self.approval, self.warnings, self.log, self.check_reaches)
        if len(pressed) == 1 and sent.carry_out(pressed[0]):
            # Never on to the next request, where a second click would land.
            return HttpResponseRedirect(request.path)
        self.approval = Approval.objects.filter(pk=self.approval.pk).first() or self.approval
        self.role = eligibility.role_of(self.approval, self.user)
        return self._show(request.POST, bool(request.FILES), *pressed[:1])

    def serve(self, token: str) -> HttpResponseBase:
        if not self._may_see():
            return self._refuse()
        kept = {files.token_of(path): path for path in files.kept_for([self.approval.pk])}
        if token not in kept or not files.storage().exists(path := kept[token]):
            raise Http404
        # As a download of no type, so that no browser runs it as a page of this site.
        return FileResponse(
            files.storage().open(path),
            as_attachment=True,
            filename=files.name_of(path),
            content_type="application/octet-stream",
            headers={"X-Content-Type-Options": "nosniff"},
        )

    def _resume(self) -> HttpResponseBase:
        typed, had_files = drafts.take(self.request) or (None, False)
        if drafts.UNSENT in self.request.GET and (typed is not None or self._is_asked()):
            self.warnings.append(drafts.after_login(is_kept=typed is not None))
        elif typed is not None and "_comment" in typed and "decision-comment" not in typed:
            self.notice = _("Your comment is in the record.")
        return self._show(typed, had_files)

    def _may_see(self) -> bool:
        return self.role.takes_part or eligibility.sees_all(self.user)

    def _is_asked(self) -> bool:
        return self.role is Role.APPROVER and summary.is_open(self.approval)

    def _refuse(self) -> HttpResponseBase:
        was_sent = self.request.method == "POST"
        context = {"title": _("This request is not yours to decide"), "was_sent": was_sent}
        return self.render("refused", context | {"why": wording.why_not_asked(self.role)}, 403)

    def _show(self, typed: Any, had_files: bool, pressed: str = "") -> HttpResponseBase:
        approval, is_asked = self.approval, self._is_asked()
        is_stale = typed is not None and typed.get(VERSION, "1") != str(approval.version)
        if is_asked and is_stale:
            self.warnings.append(wording.changed(was_a_decision=pressed in DECIDING))
        if is_asked and had_files:
            self.warnings.append(_("Attach your files again: a page cannot keep them."))
        form, fields, media = None, "", ""
        if is_asked and approval.form_name:
            with self._guarded():
                form = self._form(None if is_stale else typed, shows_errors=pressed == "_approve")
                media = form.media.render()
                fields = render_to_string("django_agents/fields.html", {"form": form})
        if typed is not None and not is_asked:
            typed = _with_reason_as_comment(typed)
        own = {
            "reason_form": ReasonForm(typed),
            "comment_form": CommentForm(typed),
            "delegation_form": DelegationForm(typed),
        }
        if pressed != "_delegate":
            own["delegation_form"].errors.clear()
        has_errors = (fields and form and form.errors) or any(one.errors for one in own.values())
        if has_errors and is_asked:
            self.warnings.append(_("Nothing was recorded. Correct what is marked below."))
        secrets = [f.html_name for f in form or () if isinstance(f.field.widget, PasswordInput)]
        decided = wording.last_decision(approval, self.user)
        context = {
            **own,
            **self._request(decided),
            "standing": wording.standing(approval, self.user, self.role, decided),
            "has_voted": decided is not None and decided.action != "superseded",
            "is_asked": is_asked,
            "takes_part": self.role.takes_part,
            "fields": fields,
            "media": media,
            "form_trouble": self.form_trouble,
            "pressed": pressed,
            "draft": drafts.token_for(self.request, secrets),
            "warnings": self.warnings,
            "notice": self.notice,
        }
        is_forbidden = pressed in (*DECIDING, "_delegate") and self.role is not Role.APPROVER
        return self.render("decision", context, 403 if is_forbidden else 200)

    def _form(self, typed: Any, *, shows_errors: bool) -> BaseForm:
        approval = self.approval
        data = None if typed is None else with_files(typed, self.request)
        form = forms.filled(approval, votes.standing_values(approval), data)
        for field in form:
            for value in files.several(field.initial):
                if isinstance(value, files.Attachment):
                    value.url = self._file_url(value.path)
        if not shows_errors:
            form.errors.clear()
        form.files = type(form.files)()  # A new file is not kept, and must not hide the old.
        return form

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """A request whose form is broken can still be rejected."""
        try:
            with forms.savepoint():
                yield
        except Exception as error:
            self.form_trouble = wording.trouble(self.approval, error)

    def _file_url(self, path: str) -> str:
        return self.url(self.approval.pk, files.token_of(path))

    def _request(self, decided: ApprovalEntry | None) -> dict[str, Any]:
        approval = self.approval
        summary.count_votes([approval])
        entries, has_earlier = record.latest(approval)
        changes = display.unless_damaged(lambda: approval.changes) or []
        since = record.changed_since(approval, decided)
        following = inbox.waiting_for(self.user, 1, approval) or inbox.waiting_for(self.user, 1)
        return {
            "approval": approval,
            "title": display.text(approval, 1000),
            "badge": summary.badge(approval),
            "time_left": summary.time_left(approval),
            "votes": summary.votes_so_far(approval),
            "subject": self._subject(),
            "details": readable(approval.encoded_details),
            "changes": record.rows(changes, self._file_url),
            "values": record.rows(record.standing_fields(approval), self._file_url),
            "last_change": record.rows(
                since or record.last_change(entries, changes), self._file_url
            ),
            "is_since_vote": bool(since),
            "outcomes": summary.outcome_labels(approval).items(),
            "entries": [record.line(approval, entry, self._file_url) for entry in entries],
            "has_earlier": has_earlier,
            "facts": [*record.facts(approval), *self.more_facts()],
            "next_url": next((self.url(pk) for pk in following if pk != approval.pk), ""),
        }

    def _subject(self) -> str:
        if not self.approval.subject_model:
            return ""
        if (subject := self.approval.subject) is None:
            return _("Something that has since been deleted")
        return self.link_to(subject)


def _with_reason_as_comment(typed: Any) -> Any:
    """What someone wrote for a decision that came too late is not lost."""
    reason, comment = ReasonForm().add_prefix("reason"), CommentForm().add_prefix("comment")
    data = typed.copy()
    data[comment] = "\n\n".join(filter(None, [typed.get(reason), typed.get(comment)]))
    return data
