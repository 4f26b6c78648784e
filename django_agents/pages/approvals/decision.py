"""One approval's page. It is one HTML form, so that no button loses what was typed elsewhere."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.forms import BaseForm, PasswordInput
from django.http import FileResponse, Http404, HttpRequest, HttpResponseBase, HttpResponseRedirect
from django.template.loader import render_to_string
from django.utils.translation import gettext as _

from django_agents.core.errors import (
    AgentsError,
    ApprovalChanged,
    ApprovalNotPending,
    InvalidDecision,
    NotAnApprover,
)
from django_agents.models import Approval
from django_agents.pages import display, drafts
from django_agents.pages.approvals import record, summary, wording
from django_agents.pages.approvals.forms import CommentForm, DelegationForm, ReasonForm
from django_agents.pages.stored import readable
from django_agents.workflows.approvals import (
    api,
    eligibility,
    files,
    forms,
    inbox,
    votes,
)
from django_agents.workflows.approvals.eligibility import Role

DECIDING = ("_approve", "_reject", "_outcome")
BUTTONS = (*DECIDING, "_delegate", "_comment")
VERSION = "decision-version"


class DecisionPage(ABC):
    """A subclass puts it in the admin, or on the site."""

    def __init__(self, request: HttpRequest, approval: Approval) -> None:
        self.request, self.user, self.approval = request, request.user, approval
        self.role = eligibility.role_of(approval, request.user)
        self.warnings: list[str] = []
        self.form_trouble = ""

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
            typed, had_files = drafts.take(request)
            if drafts.SENT in request.GET and self._is_asked():
                self.warnings.append(wording.after_login(is_kept=typed is not None))
            return self._show(typed, had_files)
        pressed = [name for name in BUTTONS if name in request.POST]
        if len(pressed) == 1 and self._act(pressed[0]):
            # Never on to the next request, where a second click would land.
            return HttpResponseRedirect(
                request.path + ("#ag-latest" if "_comment" in pressed else "")
            )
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

    def _may_see(self) -> bool:
        return self.role.takes_part or eligibility.sees_all(self.user)

    def _is_asked(self) -> bool:
        return self.role is Role.APPROVER and summary.is_open(self.approval)

    def _refuse(self) -> HttpResponseBase:
        was_sent = self.request.method == "POST"
        context = {"title": _("This request is not yours to decide"), "was_sent": was_sent}
        return self.render("refused", context | {"why": wording.why_not_asked(self.role)}, 403)

    # Acting.

    def _act(self, button: str) -> bool:
        """Whether it is done. If not, the warnings or the forms' errors say why."""
        comment = CommentForm(self.request.POST)
        if not comment.is_valid():
            return False
        text = comment.cleaned_data["comment"]
        try:
            if button == "_comment":
                api.comment(self.approval, self.user, text)
                drafts.keep(self.request, without=[comment.add_prefix("comment")])
                return True
            is_new = self._delegate() if button == "_delegate" else self._decide(button)
            if is_new is not None and text:
                api.comment(self.approval, self.user, text)
            return is_new is not None
        except (InvalidDecision, ApprovalChanged):
            pass  # `_show` finds the same.
        except (ApprovalNotPending, NotAnApprover):
            self.warnings.append(_("What you sent was not recorded."))
        except AgentsError as error:
            self.warnings.append(f"{_('Nothing was recorded.')} {display.text(error, 1000)}")
        return False

    def _decide(self, button: str) -> bool | None:
        approval, data = self.approval, self.request.POST
        if not (form := ReasonForm(data)).is_valid():
            return None
        reason, version = form.cleaned_data["reason"], data.get(VERSION, 1)
        is_new: bool | None
        if button == "_reject":
            is_new = api.reject(approval, self.user, reason, version)
        elif button == "_outcome":
            is_new = api.decide(approval, data[button], self.user, reason, version)
        elif (is_new := self._approve(reason, version)) is None:
            return None
        if is_new:
            self.log(_("Approved") if button == "_approve" else summary.outcome_label(approval))
        return is_new

    def _approve(self, reason: str, version: Any) -> bool | None:
        metadata: Any = None
        if self.approval.form_name:
            metadata = self.request.POST.copy()
            metadata.update(self.request.FILES)
        try:
            is_new = api.approve(self.approval, self.user, reason, metadata, version)
        except AgentsError:
            raise
        except Exception as error:  # The form's own code, or the storage of its files.
            raise AgentsError(wording.trouble(self.approval, error)) from error
        own = wording.last_decision(self.approval, self.user)
        if is_new or (own is not None and own.reason == reason):
            return is_new
        self.warnings.append(_("You have approved this already. Add a comment to say more."))
        return None

    def _delegate(self) -> bool | None:
        if not (form := DelegationForm(self.request.POST)).is_valid():
            return None
        to = form.cleaned_data["to"]
        self.check_reaches(to)
        if is_new := api.delegate(self.approval, self.user, to, form.cleaned_data["reason"]):
            self.log(f"{_('Delegated')}: {display.text(to.get_username())}")
        return is_new

    # Showing.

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
            **self._request(),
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
        }
        is_forbidden = pressed in (*DECIDING, "_delegate") and self.role is not Role.APPROVER
        return self.render("decision", context, 403 if is_forbidden else 200)

    def _form(self, typed: Any, *, shows_errors: bool) -> BaseForm:
        approval = self.approval
        if typed is not None and self.request.FILES:
            typed = typed.copy()
            typed.update(self.request.FILES)
        form = forms.filled(approval, votes.standing_values(approval), typed)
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

    def _request(self) -> dict[str, Any]:
        approval = self.approval
        summary.count_votes([approval])
        entries, has_earlier = record.latest(approval)
        changes = display.unless_damaged(lambda: approval.changes) or []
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
            "last_change": record.rows(record.last_change(entries, changes), self._file_url),
            "outcomes": (display.unless_damaged(lambda: approval.outcomes) or {}).items(),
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
