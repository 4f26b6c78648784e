"""The form that an approver fills in."""

from collections.abc import Mapping
from typing import Any

from django.db.models import Model, QuerySet
from django.forms import BaseForm

from django_agents import registry
from django_agents.basics.errors import InvalidDecision, InvalidType, UnknownWork
from django_agents.basics.names import type_name
from django_agents.models import Approval


def form_class_of(approval: Approval) -> type[BaseForm] | None:
    """Found among the workflow's `forms`: a stored name is never imported."""
    if not approval.form_name:
        return None
    for form in registry.workflows.get(approval.workflow).forms:
        if form.__name__ == approval.form_name:
            return form
    raise UnknownWork(f"{approval.workflow}.forms no longer lists {approval.form_name}.")


def clean(approval: Approval, metadata: Any) -> Any:
    """The metadata of a vote, as the form accepts it. None accepts the initial values."""
    form_class = form_class_of(approval)
    if form_class is None:
        return metadata
    if metadata is not None and not isinstance(metadata, Mapping):
        raise InvalidType(
            f"metadata must be a dict of the form's fields, not {type_name(metadata)}."
        )
    form = form_class(data=metadata or {}, initial=approval.initial or {})
    if metadata is None:
        for field in form.fields.values():
            field.disabled = True  # Django then validates its initial value, whatever its widget.
    if not form.is_valid():
        raise InvalidDecision(form.errors.as_data())
    return with_primary_keys(form.cleaned_data)


def with_primary_keys(data: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _primary_keys(value) for name, value in data.items()}


def _primary_keys(value: Any) -> Any:
    if isinstance(value, QuerySet | list | tuple):
        return [_primary_keys(item) for item in value]
    return value.pk if isinstance(value, Model) else value
