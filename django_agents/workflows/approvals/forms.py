"""The form that an approver fills in."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from django.core.exceptions import ValidationError
from django.core.files import File
from django.db import transaction
from django.db.models import Model, QuerySet
from django.forms import (
    BaseForm,
    BooleanField,
    FileField,
    ModelChoiceField,
    MultiWidget,
    NullBooleanField,
    PasswordInput,
)
from django.utils.datastructures import MultiValueDict

from django_agents.core.errors import InvalidArgument, InvalidDecision, InvalidType, UnknownWork
from django_agents.core.names import quoted, suggest, type_name
from django_agents.core.secrets import Secret
from django_agents.database.routing import alias
from django_agents.database.transactions import in_transaction
from django_agents.workflows import workflow_classes
from django_agents.workflows.approvals import files
from django_agents.workflows.approvals.models import Approval


def form_class_of(approval: Approval) -> type[BaseForm]:
    """Found among the workflow's `forms`: a stored name is never imported."""
    for form in workflow_classes.get(approval.workflow).forms:
        if form.__name__ == approval.form_name:
            return form
    raise UnknownWork(f"{approval.workflow}.forms no longer lists {approval.form_name}.")


def marked_as_own(form: BaseForm) -> list[str]:
    marked = getattr(form, "own_fields", ())
    names = [marked] if isinstance(marked, str) else list(marked)
    for name in names:
        if name not in form.fields and name not in getattr(form, "base_fields", ()):
            raise InvalidArgument(
                f"{type_name(form)}.own_fields names {quoted(name)}, which is not one of its "
                f"fields.{suggest(name, form.fields)}"
            )
    return [name for name in names if name in form.fields]


def own_fields(form: BaseForm) -> set[str]:
    """Those that each voter answers alone. A box that must be ticked is one, as is a password."""
    own = set(marked_as_own(form))
    for name, field in form.fields.items():
        is_box = isinstance(field, BooleanField) and not isinstance(field, NullBooleanField)
        is_personal = (is_box and field.required) or isinstance(field.widget, PasswordInput)
        if is_personal and not field.disabled:
            own.add(name)
    return own


def savepoint() -> AbstractContextManager[Any]:
    """Around a form's code whose errors are caught: a query of its may spoil the transaction."""
    return transaction.atomic(alias()) if in_transaction() else nullcontext()


def filled(approval: Approval, values: Mapping[str, Any], data: Any = None) -> BaseForm:
    """The form as it stands with `values`. A vote is validated against the proposal's `initial`."""
    initial = {**(approval.initial or {}), **(values if data is None else {})}
    form = form_class_of(approval)(data=data, initial=initial)
    given, form.initial = form.initial, {**form.initial, **values}
    own = own_fields(form)
    for field in form:
        value = None if field.name in own else form.get_initial_for_field(field.field, field.name)
        value = None if isinstance(value, Secret) else value
        is_file = isinstance(field.field, FileField)
        field.initial = files.attachments(approval, value) if is_file else value
    form.initial = given
    if data is not None:
        form.files = _uploads_in(data)
    return form


def bound(approval: Approval, values: Mapping[str, Any], metadata: Any) -> BaseForm:
    """The form with a vote's metadata. None accepts `values`."""
    if metadata is not None and not isinstance(metadata, Mapping):
        raise InvalidType(
            f"metadata must be a dict of the form's fields, not {type_name(metadata)}."
        )
    form = filled(approval, values, metadata or {})
    if metadata is None:
        _accept_as_shown(form)
    elif not isinstance(metadata, MultiValueDict):  # That is what a browser sent.
        form.prefix = None
        for field in form:
            field.html_name = field.name
        _refuse_misspellings(form, metadata)
        _refuse_what_is_no_file(form, metadata, values)
        form.data = {**metadata, **_parts_of_compound_values(form, metadata)}
    return form


def _accept_as_shown(form: BaseForm) -> None:
    """Django validates a disabled field's initial value, whatever its widget."""
    own, marked = own_fields(form), marked_as_own(form)
    for field in form:
        if field.name in own and field.name not in marked:
            field.initial = form.get_initial_for_field(field.field, field.name)
        field.field.disabled |= field.name not in marked
    form.own_fields = own  # type: ignore[attr-defined]


def validate(form: BaseForm, only: Collection[str] | None = None) -> None:
    """With `only`, those fields alone, and none of the form's `clean` methods."""
    errors = {}
    if only is None:
        with _as_typed(form):
            errors = form.errors.as_data()
    else:
        form.cleaned_data = {}
        for name in only:
            try:
                form.cleaned_data[name] = form.fields[name].clean(form[name].initial)
            except ValidationError as error:
                errors[name] = error.error_list
    if errors:
        raise InvalidDecision(errors)


@contextmanager
def _as_typed(form: BaseForm) -> Iterator[None]:
    """A project's field may show 1250 as "12.50", and read that. Django would give it 1250."""
    initial = {
        field: field.initial
        for field in form
        if field.field.disabled and not field.field.prepare_value.__module__.startswith("django.")
    }
    for field, value in initial.items():
        field.initial = value if value is None else field.field.prepare_value(value)
    yield
    for field, value in initial.items():
        field.initial = value


def _uploads_in(data: Mapping[str, Any]) -> "MultiValueDict[str, Any]":
    lists = data.lists() if isinstance(data, MultiValueDict) else data.items()
    found = {name: [one for one in files.several(v) if isinstance(one, File)] for name, v in lists}
    return MultiValueDict({name: uploads for name, uploads in found.items() if uploads})


def _refuse_what_is_no_file(
    form: BaseForm, metadata: Mapping[str, Any], values: Mapping[str, Any]
) -> None:
    """Django would not look at it."""
    for name, field in form.fields.items():
        given = metadata.get(name)
        is_unread = given and given != values.get(name) and name not in form.files
        if isinstance(field, FileField) and is_unread:
            raise InvalidDecision({name: f"Give a Django File, not {type_name(given)}."})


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


def storable_values(fields: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Model instances become what their fields choose them by."""
    prepared = dict(given)
    for name, field in fields.items():
        if given.get(name) is not None and isinstance(field, ModelChoiceField):
            prepared[name] = field.prepare_value(given[name])
    return {name: primary_keys(value) for name, value in prepared.items()}


def primary_keys(value: Any) -> Any:
    if isinstance(value, QuerySet | list | tuple):
        return [primary_keys(item) for item in value]
    return value.pk if isinstance(value, Model) else value
