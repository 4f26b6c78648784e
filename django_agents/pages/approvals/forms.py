"""What a decision page asks for, besides the workflow's own form."""

from typing import Any

from django import forms
from django.contrib.auth import get_user_model
from django.utils.text import normalize_newlines
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_agents.core.conf import conf
from django_agents.database.routing import fresh
from django_agents.pages import display
from django_agents.workflows.approvals.store import MAX_REASON_LENGTH


class Remark(forms.CharField):
    def __init__(self, label: Any) -> None:
        widget = forms.Textarea({"rows": 2})
        super().__init__(label=label, required=False, max_length=MAX_REASON_LENGTH, widget=widget)

    def to_python(self, value: Any) -> Any:
        """A browser counts a line break as one character, and sends two."""
        return super().to_python(normalize_newlines(value or ""))


class ReasonForm(forms.Form):
    prefix = "decision"  # The workflow's own form may have a "reason" too.
    reason = Remark(_("Reason (optional)"))


class CommentForm(forms.Form):
    prefix = "decision"
    comment = Remark(_("Add a comment"))


class DelegationForm(forms.Form):
    prefix = "delegation"
    use_required_attribute = False  # It shares an HTML form with the decision.
    to = forms.CharField(label=_("Username or e-mail address"), max_length=255)
    reason = Remark(_("Message (optional)"))

    def clean_to(self) -> Any:
        model, typed = get_user_model(), self.cleaned_data["to"]
        columns = {field.name for field in model._meta.concrete_fields}
        name, address = model.USERNAME_FIELD, model.get_email_field_name()
        lookups = [f"{name}__iexact", *([f"{address}__iexact"] if address in columns else [])]
        for lookup in lookups:
            alike = fresh(model._default_manager).filter(**{lookup: typed})[:20]
            found = list(filter(conf.tenancy.admits, alike))
            found = [user for user in found if user.get_username() == typed] or found
            found = [user for user in found if user.is_active] or found
            if len(found) == 1:
                return found[0]
            if found:
                words = gettext("Several accounts match “%(name)s”. Give the exact username.")
                break
        else:
            words = gettext("No account has the username or address “%(name)s”.")
        raise forms.ValidationError(words, params={"name": display.text(typed)})
