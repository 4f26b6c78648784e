"""A form's values as people read them."""

from datetime import date, datetime, timedelta
from typing import Any

from django.db.models import Model
from django.forms import (
    BaseForm,
    BooleanField,
    ChoiceField,
    Field,
    FileField,
    ModelChoiceField,
    PasswordInput,
)
from django.utils import formats, timezone
from django.utils.choices import flatten_choices
from django.utils.text import normalize_newlines
from django.utils.translation import gettext as _

from django_agents.core.durations import describe as duration_in_words
from django_agents.core.secrets import Secret
from django_agents.workflows.approvals import files, inputs
from django_agents.workflows.approvals.inputs import Values
from django_agents.workflows.approvals.models import Approval
from django_agents.workflows.approvals.terms import FieldValue

HIDDEN = "•••"


def describe(
    approval: Approval, form: BaseForm, values: Values, before: Values | None = None
) -> list[FieldValue]:
    changed = set() if before is None else inputs.differing(form, values, before)
    return [
        FieldValue(
            one.name,
            str(one.label or one.name),
            _text(one.field, values[one.name]),
            _text(one.field, (before or {}).get(one.name)) if one.name in changed else None,
            files.paths_in(approval, values[one.name]) if isinstance(one.field, FileField) else [],
        )
        for one in form
        if one.name in values
    ]


def _text(field: Field, value: Any) -> str:
    if isinstance(field.widget, PasswordInput) or isinstance(value, Secret):
        return HIDDEN
    if isinstance(field, BooleanField):
        return _words(inputs.read(field, value))
    if value in field.empty_values:
        return ""
    if isinstance(field, ModelChoiceField):
        rows = files.several(inputs.read(field, value))
        names = [field.label_from_instance(r) if isinstance(r, Model) else _words(r) for r in rows]
    elif isinstance(field, ChoiceField):
        choices: Any = flatten_choices(field.choices)  # type: ignore[arg-type]
        labels = {str(key): str(label) for key, label in choices}
        names = [labels.get(str(one)) or _words(one) for one in files.several(value)]
    elif isinstance(field, FileField):
        names = [files.name_of(str(one)) for one in files.several(value)]
    else:
        return _words(value if isinstance(value, date | timedelta) else field.prepare_value(value))
    return ", ".join(map(str, names))


def _words(value: Any) -> str:
    """Numbers are not localized: the next reader could take "9.000" for nine."""
    if isinstance(value, bool):
        return _("Yes") if value else _("No")
    if isinstance(value, datetime):
        local = timezone.localtime(value) if timezone.is_aware(value) else value
        return f"{formats.date_format(local)}, {local:%H:%M:%S %Z}".strip()
    if isinstance(value, date):
        return formats.date_format(value)
    if isinstance(value, timedelta):
        return duration_in_words(value)
    return "" if value is None else normalize_newlines(str(value))
