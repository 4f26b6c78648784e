"""Forms with free text, which first show how it was read, and then act on just that."""

import re
from datetime import datetime, timedelta
from typing import Any

from django import forms
from django.utils.translation import gettext as _

from django_agents.admin.controls import ControlForm
from django_agents.core.durations import refuse_ambiguous
from django_agents.core.errors import AgentsError
from django_agents.core.names import digest
from django_agents.database.clock import clock
from django_agents.pages import display

# An older preview is shown anew.
KEPT = timedelta(days=1)


class PreviewedForm(ControlForm):
    has_preview = True

    # What the fields held at the preview, and when that was.
    previewed = forms.CharField(required=False, widget=forms.HiddenInput)
    previewed_at = forms.CharField(required=False, widget=forms.HiddenInput)

    def __init__(self, data: Any, row: Any, user: Any) -> None:
        super().__init__(data, row, user)
        self.read_at = clock.now()  # Delays and ages count from here.
        self._is_as_previewed = self.has_changed_since_preview = False
        if data is None:
            return
        visible = [name for name, field in self.fields.items() if not field.widget.is_hidden]
        typed = digest(repr([data.getlist(name) for name in visible]))
        if data.get("previewed") and "_preview" not in data:
            at = display.unless_damaged(lambda: self._past(data["previewed_at"]))
            self._is_as_previewed = at is not None and data["previewed"] == typed
            self.has_changed_since_preview = not self._is_as_previewed
            self.read_at = at if at and self._is_as_previewed else self.read_at
        shown = data.copy()
        shown["previewed"], shown["previewed_at"] = typed, self.read_at.isoformat()
        self.data = shown

    def _past(self, text: str) -> datetime | None:
        at = datetime.fromisoformat(text)
        return min(at, self.read_at) if abs(at - self.read_at) < KEPT else None

    def is_confirmed(self) -> bool:
        return self.is_valid() and self._is_as_previewed

    def preview(self) -> dict[str, Any]:
        """Of a valid form: a `title`, `lines` of two cells, and `why_not` if it cannot be done."""
        raise NotImplementedError


def refuse_ambiguous_duration(text: str, what: str, advice: object) -> None:
    """Code may say these and mean them. A person at a form more likely means something else."""
    if re.fullmatch(r"(?i)(at\s*)?\d+:\d\d(:\d\d)?\s*([ap]m)?", text):
        refusal = _("This could be a time of day or a length of time. %(advice)s")
        raise forms.ValidationError(refusal % {"advice": advice})
    try:
        refuse_ambiguous(text, what)
    except AgentsError as error:
        raise forms.ValidationError(str(error)) from None
