"""What the inputs of a form hold. Reading them runs no validator, and no `clean` method."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from django.core.exceptions import ValidationError
from django.forms import (
    BaseForm,
    BoundField,
    Field,
    FileField,
    ModelChoiceField,
    ModelMultipleChoiceField,
    MultipleChoiceField,
    MultiValueField,
)
from django.utils.text import normalize_newlines

from django_agents.core import values as codec
from django_agents.core.errors import InvalidType
from django_agents.core.secrets import Secret
from django_agents.workflows.approvals import files, forms

# By field, each as the `initial` that would show it.
Values = Mapping[str, Any]

# A proposal need not be valid, nor even of its field's type.
UNREADABLE = (ValidationError, TypeError, ValueError, AttributeError, ArithmeticError)


def shown(form: BaseForm) -> dict[str, Any]:
    """What the fields that voters share are filled in with."""
    own = forms.own_fields(form)
    initial = {field.name: files.as_paths(field.initial) for field in form if field.name not in own}
    return forms.storable_values(form.fields, initial)


def typed(form: BaseForm, uploads: files.Uploads) -> dict[str, Any]:
    """What was sent for each field."""

    def value_of(field: BoundField) -> Any:
        if isinstance(field.field, FileField):
            return uploads.as_paths(file_of(field, None if field.field.disabled else field.data))
        return field.initial if field.field.disabled else _as_initial(field)

    return forms.storable_values(form.fields, {field.name: value_of(field) for field in form})


def file_of(field: BoundField, given: Any) -> Any:
    """A field for several files does not fall back on its initial ones, as Django's does."""
    return None if field.data is False else given or field.initial


def is_storable(value: Any) -> bool:
    try:
        codec.encode(forms.primary_keys(value), "A field's value")
    except InvalidType:
        return False
    return True


def revealed(values: Values) -> dict[str, Any]:
    return {name: v.reveal() if isinstance(v, Secret) else v for name, v in values.items()}


def differing(form: BaseForm, one: Values, other: Values) -> set[str]:
    """The fields that voters share, and on which these two disagree."""
    own, one, other = forms.own_fields(form), revealed(one), revealed(other)
    return {
        name
        for name, field in form.fields.items()
        if name not in own
        and one.get(name) != other.get(name)
        and _comparable(field, one.get(name)) != _comparable(field, other.get(name))
    }


def read(field: Field, data: Any) -> Any:
    with suppress(*UNREADABLE):
        return field.to_python(data)
    return data


def as_read(field: Field, value: Any) -> Any:
    """What the field would make of it, were it shown and sent back."""
    with suppress(*UNREADABLE):
        return read(field, field.prepare_value(value))
    return value


def _as_initial(bound: BoundField) -> Any:
    """A value where one shows as what was typed, since the next voter's locale may differ."""
    field, data = bound.field, bound.data
    cleaned = getattr(bound.form, "cleaned_data", {}).get(bound.name)
    if isinstance(field, MultiValueField):
        with suppress(*UNREADABLE):
            cleaned = field.compress(list(map(read, field.fields, data)))
            if is_storable(cleaned) and not field.has_changed(cleaned, data):
                return cleaned
        return data
    meant = read(field, data)
    for value in (cleaned, meant):
        if is_storable(value) and as_read(field, value) == meant:
            return value
    return data if is_storable(data) else str(data)


def _comparable(field: Field, value: Any) -> Any:
    if isinstance(field, FileField):
        return [files.token_of(str(path)) or path for path in files.several(value) if path]
    if isinstance(field, MultipleChoiceField | ModelMultipleChoiceField):
        return set(map(str, files.several(value or [])))
    if value in field.empty_values and isinstance(field, ModelChoiceField):
        return None
    value = as_read(field, value)
    if value in field.empty_values:
        return None
    return normalize_newlines(value) if isinstance(value, str) else value
