"""Counting votes. With a form, they count together only if they are for the same values.

A vote's values are what its inputs held: what the voter saw, and what the next one is shown. Its
metadata is the form's `cleaned_data`, which the form's own code may have made anything of.
Where it made a `Secret`, the value is kept as one too, and the next voter is not shown it.
"""

import json
from dataclasses import asdict
from typing import Any

from django.forms import BaseForm, FileField

from django_agents.core import values as codec
from django_agents.core.logs import logger
from django_agents.core.secrets import Secret
from django_agents.workflows.approvals import files, forms, inputs, labels, notices, store
from django_agents.workflows.approvals.inputs import Values
from django_agents.workflows.approvals.models import Approval, ApprovalEntry
from django_agents.workflows.approvals.terms import FieldValue
from django_agents.workflows.models import WorkflowRun


def proposal_of(approval: Approval) -> Values:
    """The fields' defaults are as they were at the request, so that no page goes out of date."""
    request = store.entries_of(approval, action="requested").first()
    return {} if request is None else _values_of(request, {})


def _values_of(entry: ApprovalEntry, default: Values) -> Values:
    values: Values = codec.decode(entry.encoded_facts or "{}").get("values", default)
    return values


def _counted(approval: Approval) -> list[tuple[ApprovalEntry, Values]]:
    """Each vote that counts, with its values."""
    values: Values = {}
    counted = []
    for vote in store.votes_for(approval):
        # The first release kept only metadata, and none for a vote that backed the last.
        values = _values_of(vote, vote.metadata or values)
        counted.append((vote, values))
    return counted


def standing_values(approval: Approval) -> Values:
    """What the next voter is shown: the values of the last vote, or else the proposal."""
    counted = _counted(approval)
    return counted[-1][1] if counted else proposal_of(approval)


def fields_as_shown(approval: Approval, form: BaseForm) -> list[FieldValue]:
    return labels.describe(approval, form, inputs.shown(form))


def facts_of_request(approval: Approval) -> dict[str, Any]:
    """A broken form does not prevent the request, which can still be rejected."""
    if not approval.form_name:
        return {}
    try:
        with forms.savepoint():
            form = forms.filled(approval, {})
            values = {name: v for name, v in inputs.shown(form).items() if inputs.is_storable(v)}
            return {"values": values, "fields": list(map(asdict, fields_as_shown(approval, form)))}
    except Exception:
        logger.exception("The form %s cannot be shown", approval.form_name)
        return {}


def facts_as_they_stand(approval: Approval) -> dict[str, Any]:
    """For a decision that is no vote. It runs none of the form's code."""
    last = store.entries_of(approval, action__in=["requested", "approved"]).last()
    facts = {} if last is None else last.facts
    shared = [one for one in facts.get("fields", ()) if one["name"] in facts["values"]]
    return {"fields": [one | {"was": None} for one in shared]} if shared else {}


class Ballot:
    """What one voter has filled in. Without metadata, that is the values as they stand."""

    def __init__(self, approval: Approval, metadata: Any) -> None:
        self.approval, self._is_blank = approval, metadata is None
        self.uploads = files.Uploads(approval)
        standing = standing_values(approval)
        self.secret = {name for name, value in standing.items() if isinstance(value, Secret)}
        self.form = forms.bound(approval, inputs.revealed(standing), metadata)
        self.own = forms.own_fields(self.form)
        self.shown = inputs.shown(self.form)

    @property
    def values(self) -> Values:
        typed = inputs.typed(self.form, self.uploads)
        return typed | self.shown if self._is_blank else typed

    def differs_from(self, values: Values) -> bool:
        return bool(inputs.differing(self.form, self.values, values))

    def repeats(self, vote: ApprovalEntry) -> bool:
        """Whether its own answers are those of `vote`."""
        said = {one.name: (one.text, one.files) for one in vote.fields if one.text != labels.HIDDEN}
        own = {name: value for name, value in self.values.items() if name in self.own}
        now = labels.describe(self.approval, self.form, own)
        answers = {one.name: (one.text, one.files) for one in now}
        return self._is_blank or all(said.get(name, it) == it for name, it in answers.items())

    def validate(self, *, backs_a_vote: bool) -> None:
        forms.validate(self.form, only=self.own if backs_a_vote and self._is_blank else None)

    def metadata(self, backed: Any) -> dict[str, Any]:
        """`backed` is that of an earlier vote for the same values. It is not cleaned again."""
        cleaned = dict(self.form.cleaned_data)
        for field in self.form:
            if isinstance(field.field, FileField) and field.name in cleaned:
                cleaned[field.name] = inputs.file_of(field, cleaned[field.name])
        own = {name: self.uploads.as_paths(forms.primary_keys(v)) for name, v in cleaned.items()}
        return own | {name: value for name, value in backed.items() if name not in self.own}


def is_repeated(approval: Approval, user: Any, reason: str, metadata: Any) -> bool:
    """Whether this very vote counts already."""
    if approval.status not in ("pending", "approved"):
        return False
    said = (store.encoded_pk(user), reason)
    own = [one for one in store.votes_for(approval) if (one.encoded_user_pk, one.reason) == said]
    if not own or not approval.form_name:
        return bool(own) and codec.same(own[0].encoded_metadata, codec.encode(metadata, "metadata"))
    ballot = Ballot(approval, metadata)
    return not ballot.differs_from(ballot.shown) and ballot.repeats(own[0])


def cast(
    approval: Approval, run: WorkflowRun | None, user: Any, reason: str, metadata: Any
) -> bool:
    """Returns False for a second vote of one user that says nothing new."""
    earlier = store.votes_for(approval)
    own = [vote for vote in earlier if user is not None and vote.user_pk == user.pk]
    superseded: list[ApprovalEntry] = []
    facts: dict[str, Any] = {}
    if approval.form_name:
        ballot = Ballot(approval, metadata)
        superseded = [vote for vote, values in _counted(approval) if ballot.differs_from(values)]
        backed = [vote.metadata for vote in earlier if vote not in superseded and vote.metadata]
        superseded += [vote for vote in own if not ballot.repeats(vote)]
        if not set(own) <= set(superseded):
            return False
        ballot.validate(backs_a_vote=bool(backed))
        metadata, facts = _keep(approval, ballot, [{}, *backed][-1])
    encoded = codec.encode(metadata, "metadata")
    if not set(own) <= set(superseded):
        return False
    entry = store.note(approval, "approved", user, reason, encoded, **facts)
    # Under another action, so that the first release does not count them either.
    store.entries_of(approval, pk__in=[vote.pk for vote in superseded]).update(action="superseded")
    if set(superseded) - set(own):
        notices.updated(run, approval, entry, [vote.user_pk for vote in superseded])
    counting = [*(vote for vote in earlier if vote not in superseded), entry]
    if user is None or len(counting) >= approval.quorum:
        # The last word on each counts.
        reasons = ["", *(vote.reason for vote in counting if vote.reason)]
        given = ["null", *(v.encoded_metadata for v in counting if v.encoded_metadata != "null")]
        store.settle(approval, "approved", reasons[-1], encoded_metadata=given[-1])
    return True


def _keep(approval: Approval, ballot: Ballot, backed: Any) -> tuple[Any, dict[str, Any]]:
    """Save the files, and note what has changed. Returns the entry's metadata and facts."""
    form, is_change = ballot.form, ballot.differs_from(ballot.shown)
    codec.encode(ballot.metadata(backed), "metadata")  # No file is saved for a vote that fails.
    saved = ballot.uploads.save()
    metadata = ballot.metadata(backed)
    secret = ballot.secret | {n for n, v in metadata.items() if codec.has_secret(codec.encode(v))}
    values, shown = (
        {name: Secret(value) if name in secret else value for name, value in some.items()}
        for some in (ballot.values, ballot.shown)
    )
    proposal = inputs.shown(forms.filled(approval, proposal_of(approval)))
    overall = labels.describe(approval, form, values, proposal)
    changes = json.dumps([asdict(field) for field in overall if field.was is not None])
    store.update(approval, version=approval.version + is_change, encoded_changes=changes)
    return metadata, {
        "values": {n: values[n] for n in shown if inputs.is_storable(values[n])},
        "fields": list(map(asdict, labels.describe(approval, form, values, shown))),
        "files": saved,
    }
