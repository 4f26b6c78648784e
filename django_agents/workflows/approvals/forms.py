"""The form that an approver fills in."""

from collections.abc import Mapping
from typing import Any

from django.db.models import Model, QuerySet
from django.forms import BaseForm, ModelChoiceField, MultiWidget
from django.utils.datastructures import MultiValueDict

from django_agents.core.errors import InvalidDecision, InvalidType, UnknownWork
from django_agents.core.names import suggest, type_name
from django_agents.workflows import workflow_classes
from django_agents.workflows.approvals import store
from django_agents.workflows.approvals.models import Approval


def form_class_of(approval: Approval) -> type[BaseForm] | None:
    """Found among the workflow's `forms`: a stored name is never imported."""
    if not approval.form_name:
        return None
    for form in workflow_classes.get(approval.workflow).forms:
        if form.__name__ == approval.form_name:
            return form
    raise UnknownWork(f"{approval.workflow}.forms no longer lists {approval.form_name}.")


def proposed(approval: Approval) -> dict[str, Any]:
    """What the next approver is shown: the values of the last vote, or else the initial ones."""
    given = [vote.metadata for vote in store.votes_for(approval)]
    latest: dict[str, Any] = next((values for values in reversed(given) if values is not None), {})
    return {**(approval.initial or {}), **latest}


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
    elif not isinstance(metadata, MultiValueDict):  # That is what a browser sent.
        form.prefix = None
        _refuse_misspellings(form, metadata)
        form.data = {**metadata, **_parts_of_compound_values(form, metadata)}
    if not form.is_valid():
        raise InvalidDecision(form.errors.as_data())
    return _with_primary_keys(form.cleaned_data)


def _refuse_misspellings(form: BaseForm, metadata: Mapping[Any, Any]) -> None:
    """Django ignores unknown keys, and an optional field would come out empty."""
    missing = [name for name in form.fields if name not in metadata]
    for key in map(str, metadata):
        is_known = any(key == name or key.startswith(f"{name}_") for name in form.fields)
        if not is_known and (hint := suggest(key, missing)):
            raise InvalidDecision({key: f"The form has no such field.{hint}"})


def _parts_of_compound_values(form: BaseForm, metadata: Mapping[str, Any]) -> dict[str, Any]:
    """A widget of several inputs looks for each under a name of its own."""
    parts: dict[str, Any] = {}
    for name, value in metadata.items():
        widget = form.fields[name].widget if name in form.fields else None
        if isinstance(widget, MultiWidget):
            try:
                given = value if isinstance(value, list | tuple) else widget.decompress(value)
            except (AttributeError, TypeError, ValueError) as error:
                refusal = f"Give a whole value or a list of its parts, not {type_name(value)}."
                raise InvalidDecision({name: refusal}) from error
            names = [name + suffix for suffix in widget.widgets_names]  # type: ignore[attr-defined]
            parts.update(zip(names, given or [], strict=False))
    return parts


def storable_initial(form_class: type[BaseForm], initial: Mapping[str, Any]) -> dict[str, Any]:
    """Model instances become what their fields choose them by."""
    prepared = dict(initial)
    for name, field in getattr(form_class, "base_fields", {}).items():
        if name in initial and isinstance(field, ModelChoiceField):
            prepared[name] = field.prepare_value(initial[name])
    return _with_primary_keys(prepared)


def _with_primary_keys(data: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _primary_keys(value) for name, value in data.items()}


def _primary_keys(value: Any) -> Any:
    if isinstance(value, QuerySet | list | tuple):
        return [_primary_keys(item) for item in value]
    return value.pk if isinstance(value, Model) else value
