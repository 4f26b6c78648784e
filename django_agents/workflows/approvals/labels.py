"""A form's values as people read them, and which of them differ."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Model
from django.forms import (
    BaseForm,
    ChoiceField,
    Field,
    FileField,
    ModelChoiceField,
    ModelMultipleChoiceField,
    MultipleChoiceField,
    PasswordInput,
)
from django.utils import formats, timezone
from django.utils.choices import flatten_choices
from django.utils.text import normalize_newlines
from django.utils.translation import gettext as _

from django_agents.core.durations import describe as duration_in_words
from django_agents.workflows.approvals import files, forms
from django_agents.workflows.approvals.models import Approval
from django_agents.workflows.approvals.terms import FieldValue

Values = Mapping[str, Any]


def differing(form: BaseForm, one: Values, other: Values) -> set[str]:
    """The fields that voters share, and on which these two disagree."""
    own = forms.own_fields(form)
    return {
        name
        for name, field in form.fields.items()
        if name not in own
        and one.get(name) is not other.get(name)
        and _comparable(field, one.get(name)) != _comparable(field, other.get(name))
    }


def describe(
    approval: Approval, form: BaseForm, values: Values, before: Values | None = None
) -> list[FieldValue]:
    changed = set() if before is None else differing(form, values, before)
    return [
        FieldValue(
            field.name,
            str(field.label or field.name),
            _text(field.field, values[field.name]),
            _text(field.field, (before or {}).get(field.name)) if field.name in changed else None,
            files.paths_in(approval, values[field.name]) if _is_file(field.field) else [],
        )
        for field in form
        if field.name in values
    ]


def _is_file(field: Field) -> bool:
    return isinstance(field, FileField)


def _cleaned(field: Field, value: Any) -> Any:
    """A proposal may hold "12.50" where a vote holds a Decimal, and need not be valid."""
    try:
        return value if _is_file(field) else field.clean(value)
    except (ValidationError, TypeError, ValueError, AttributeError):
        return value


def _comparable(field: Field, value: Any) -> Any:
    value = forms.primary_keys(_cleaned(field, value))
    if value in field.empty_values:
        return None
    if isinstance(field, MultipleChoiceField | ModelMultipleChoiceField):
        return set(map(str, files.several(value)))
    return normalize_newlines(value) if isinstance(value, str) else value


def _text(field: Field, value: Any) -> str:
    if isinstance(field.widget, PasswordInput):
        return "•••"
    value = _cleaned(field, value)
    if isinstance(field, ModelChoiceField):
        rows = list(value or ()) if isinstance(field, ModelMultipleChoiceField) else [value]
        names = [field.label_from_instance(r) if isinstance(r, Model) else _words(r) for r in rows]
    elif isinstance(field, ChoiceField):
        choices: Any = flatten_choices(field.choices)  # type: ignore[arg-type]
        labels = {str(key): str(label) for key, label in choices if key != ""}
        names = [labels.get(str(one)) or _words(one) for one in files.several(value)]
    elif _is_file(field):
        names = [files.name_of(str(one)) for one in files.several(value) if one]
    else:
        return _words(value)
    return ", ".join(map(str, names))


def _words(value: Any) -> str:
    if isinstance(value, bool):
        return _("Yes") if value else _("No")
    if isinstance(value, datetime) and timezone.is_aware(value):
        local = timezone.localtime(value)
        return f"{formats.date_format(local)}, {local:%H:%M:%S %Z}"
    if isinstance(value, timedelta):
        return duration_in_words(value)
    return "" if value is None else normalize_newlines(str(formats.localize(value)))
