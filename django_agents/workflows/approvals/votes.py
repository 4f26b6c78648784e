"""Counting votes. With a form, they count together only if they are for the same values.

A vote's values are what its fields held, before the form's own `clean` methods: that is what the
voter saw, and what the next one is shown. Its metadata is the form's `cleaned_data`.
"""

import json
from dataclasses import asdict
from typing import Any

from django.forms import BaseForm, BoundField, FileField

from django_agents.core import values as codec
from django_agents.core.errors import AgentsError, InvalidDecision, InvalidType
from django_agents.core.logs import logger
from django_agents.workflows.approvals import files, forms, labels, notices, store
from django_agents.workflows.approvals.models import Approval, ApprovalEntry
from django_agents.workflows.approvals.terms import FieldValue
from django_agents.workflows.models import WorkflowRun

Values = dict[str, Any]


def _counted(approval: Approval) -> list[tuple[ApprovalEntry, Values]]:
    """Each vote that counts, with its values."""
    values: Values = approval.initial or {}
    counted = []
    for vote in store.votes_for(approval) if approval.pk else ():
        # The first release kept only metadata, and none for a vote that backed the last.
        values = {**values, **(vote.facts.get("values") or vote.metadata or {})}
        counted.append((vote, values))
    return counted


def standing_values(approval: Approval) -> Values:
    """What the next voter is shown: the values of the last vote, or else the proposal."""
    counted = _counted(approval)
    return counted[-1][1] if counted else approval.initial or {}


def _shown_in(approval: Approval, form: BaseForm) -> Values:
    """The fields' defaults included."""
    own, uploads = forms.own_fields(form), files.Uploads(approval)
    return {field.name: uploads.as_paths(field.initial) for field in form if field.name not in own}


def fields_as_shown(approval: Approval, form: BaseForm) -> list[FieldValue]:
    return labels.describe(approval, form, _shown_in(approval, form))


def facts_as_shown(approval: Approval) -> dict[str, Any]:
    """For an entry that is no vote, and that a broken form must not prevent."""
    if not approval.form_name:
        return {}
    try:
        form = forms.filled(approval, standing_values(approval))
        return {"fields": list(map(asdict, fields_as_shown(approval, form)))}
    except Exception:
        logger.exception("The form %s cannot be shown", approval.form_name)
        return {}


class Ballot:
    """What one voter has filled in."""

    def __init__(self, approval: Approval, metadata: Any) -> None:
        self.uploads = files.Uploads(approval)
        self.form = form = forms.validated(approval, standing_values(approval), metadata)
        self.shown = _shown_in(approval, form)
        for field in form:
            # A field for several files does not fall back on its initial ones, as Django's does.
            if isinstance(field.field, FileField) and field.name in form.cleaned_data:
                form.cleaned_data[field.name] = self._file_of(field, form.cleaned_data[field.name])
        self.metadata = {
            name: self.uploads.as_paths(forms.primary_keys(value))
            for name, value in form.cleaned_data.items()
        }
        typed = {field.name: self._value_of(field) for field in form}
        self.values = {
            name: self._storable(value)
            for name, value in forms.storable_values(form.fields, typed).items()
        }

    def _file_of(self, field: BoundField, cleaned: Any) -> Any:
        return None if field.data is False else cleaned or field.initial

    def _value_of(self, field: BoundField) -> Any:
        if isinstance(field.field, FileField):
            return self.uploads.as_paths(self._file_of(field, field.data))
        return field.initial if field.field.disabled else field.field.clean(field.data)

    def _storable(self, value: Any) -> Any:
        """A field's own type, such as a phone number, is kept as the text that it reads back."""
        try:
            codec.encode(value, "A field's value")
        except InvalidType:
            return str(value)
        return value

    def differs_from(self, values: Values) -> bool:
        return bool(labels.differing(self.form, self.values, {**self.shown, **values}))


def is_repeated(approval: Approval, user: Any, reason: str, metadata: Any) -> bool:
    """Whether this very vote counts already."""
    if approval.status not in ("pending", "approved"):
        return False
    said = (store.encoded_pk(user), reason)
    own = [one for one in store.votes_for(approval) if (one.encoded_user_pk, one.reason) == said]
    if not own or not approval.form_name:
        return bool(own) and own[0].encoded_metadata == codec.encode(metadata, "metadata")
    try:
        return metadata is None or not Ballot(approval, metadata).differs_from({})
    except (InvalidDecision, AgentsError):
        return False


def cast(
    approval: Approval, run: WorkflowRun | None, user: Any, reason: str, metadata: Any
) -> bool:
    """Returns False for a second vote of one user, which changes nothing."""
    counting: list[ApprovalEntry] = store.votes_for(approval)
    superseded: list[ApprovalEntry] = []
    ballot = Ballot(approval, metadata) if approval.form_name else None
    if ballot is not None:
        superseded = [vote for vote, values in _counted(approval) if ballot.differs_from(values)]
        counting = [vote for vote in counting if vote not in superseded]
    encoded = codec.encode(metadata if ballot is None else ballot.metadata, "metadata")
    if user is not None and any(vote.user_pk == user.pk for vote in counting):
        return False
    facts = {} if ballot is None else _record_values(approval, ballot)
    entry = store.note(approval, "approved", user, reason, encoded, **facts)
    counting.append(entry)
    if superseded:
        ApprovalEntry.objects.filter(pk__in=[v.pk for v in superseded]).update(is_superseded=True)
        notices.updated(run, approval, entry, [vote.user_pk for vote in superseded])
    if user is None or len(counting) >= approval.quorum:
        # The last word on each counts.
        reasons = [vote.reason for vote in counting if vote.reason]
        given = [vote.encoded_metadata for vote in counting if vote.encoded_metadata != "null"]
        store.settle(
            approval, "approved", ["", *reasons][-1], encoded_metadata=["null", *given][-1]
        )
    return True


def _record_values(approval: Approval, ballot: Ballot) -> dict[str, Any]:
    """Keep the files, and move the version on for a change. Returns the facts of the entry."""
    form = ballot.form
    fields = labels.describe(approval, form, ballot.values, ballot.shown)
    if any(field.was is not None for field in fields):
        proposal = _shown_in(approval, forms.filled(approval, {}))
        overall = labels.describe(approval, form, ballot.values, proposal)
        changes = json.dumps([asdict(field) for field in overall if field.was is not None])
        store.update(approval, version=approval.version + 1, encoded_changes=changes)
    return {
        "values": {name: ballot.values[name] for name in ballot.shown},
        "fields": list(map(asdict, fields)),
        "files": ballot.uploads.save(),
    }
