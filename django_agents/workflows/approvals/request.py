"""Checks the arguments of `step.wait_for_approval`, and makes an approval of them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from django.contrib.auth import get_user_model
from django.db.models import Model
from django.forms import BaseForm

from django_agents.core import values
from django_agents.core.conf import conf
from django_agents.core.errors import InvalidArgument, InvalidType
from django_agents.core.failures import storable
from django_agents.core.moments import after
from django_agents.core.names import type_name
from django_agents.core.options import check_count
from django_agents.database.clock import clock
from django_agents.database.models import owned_by
from django_agents.database.routing import fresh
from django_agents.workflows import waits
from django_agents.workflows.approvals import eligibility, forms, votes
from django_agents.workflows.approvals.models import Approval, subject_columns
from django_agents.workflows.approvals.terms import (
    Approvers,
    Escalation,
    check_approvers,
    check_outcomes,
    user_key,
)
from django_agents.workflows.models import StepRecord
from django_agents.workflows.replay import Replay

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

MAX_TITLE_LENGTH = 1000


@dataclass(frozen=True)
class Request:
    """The arguments of the step."""

    title: str
    details: Any
    subject: Model | None
    approvers: Approvers | None
    quorum: int
    form: type[BaseForm] | None
    initial: Mapping[str, Any] | None
    timeout: waits.Until
    escalate: Sequence[Escalation]
    cancel_on: str | Sequence[str] | None
    outcomes: Mapping[str, "StrOrPromise"] | None
    requested_by: Any


class Draft(NamedTuple):
    """An approval that is not stored yet, and who may decide it."""

    approval: Approval
    rules: list[eligibility.Rule]
    requester: Any
    facts: dict[str, Any]  # Of its first entry.


def draft_of(replay: Replay, step: StepRecord, request: Request) -> Draft:
    run, now = replay.run, clock.now()
    approvers = check_approvers(request.approvers, "approvers")
    cancel_on = waits.check_types(request.cancel_on, "cancel_on") if request.cancel_on else []
    outcomes = check_outcomes(request.outcomes)
    requester_pk = None if request.requested_by is None else user_key(request.requested_by)
    approval = Approval(
        run_id=run.pk,
        tenant=conf.tenancy.current() or None,
        workflow_id=run.workflow_id,
        workflow=run.workflow,
        step_name=step.name,
        step_position=step.position,
        title=storable(str(request.title or ""), MAX_TITLE_LENGTH),
        encoded_details=values.encode(request.details, "details"),
        quorum=check_count(request.quorum, "quorum"),
        names_approvers=approvers is not None,
        encoded_escalations=json.dumps(_escalations(request.escalate, step.started_at)),
        encoded_cancel_on=json.dumps(cancel_on),
        encoded_outcomes=json.dumps(outcomes) if outcomes else None,
        requester_pk=requester_pk,
        expires_at=waits.end_of(step, request.timeout),
        created_at=now,
        **_subject_columns(request.subject),
        **_form_columns(replay, request),
        **owned_by(run.address),
    )
    rules, requester = eligibility.first_rules(approvers), None
    if requester_pk is not None:
        rules += eligibility.rules_of(Approvers(exclude=requester_pk))
        requester = fresh(get_user_model()._default_manager).filter(pk=requester_pk).first()
    return Draft(approval, rules, requester, votes.facts_of_request(approval))


def _subject_columns(subject: object) -> dict[str, str]:
    if subject is None:
        return {}
    if not isinstance(subject, Model) or subject.pk is None:
        raise InvalidType(f"subject must be a saved model instance, not {type_name(subject)}.")
    return subject_columns(subject)


def _form_columns(replay: Replay, request: Request) -> dict[str, str]:
    form, initial, cls = request.form, request.initial, type(replay.loaded.workflow)
    if form is None:
        if initial is not None:
            raise InvalidArgument("initial fills in a form, so it needs form= too.")
        return {}
    name = getattr(form, "__name__", type_name(form))
    if [listed for listed in cls.forms if listed.__name__ == name][:1] != [form]:
        raise InvalidArgument(
            f"List the form on its workflow, so that the admin can find it: {cls.__name__}.forms "
            f"= [{name}]. Its forms need different class names."
        )
    if initial is not None and not isinstance(initial, Mapping):
        raise InvalidType(f"initial must be a dict, not {type_name(initial)}.")
    fields = getattr(form, "base_fields", {})
    encoded = values.encode(forms.storable_values(fields, initial or {}), "initial")
    if values.has_secret(encoded):
        raise InvalidArgument("initial is shown to approvers, so it cannot hold a Secret.")
    return {"form_name": name, "encoded_initial": encoded}


def _escalations(escalate: object, start: datetime) -> list[dict[str, Any]]:
    given = [escalate] if isinstance(escalate, Escalation) else escalate
    if not isinstance(given, list | tuple) or not all(isinstance(e, Escalation) for e in given):
        raise InvalidType('escalate must be a list such as [Escalation(after="1 day")].')
    return [
        {
            "at": after(start, escalation.after).isoformat(),
            "rules": eligibility.rules_of(escalation.to) if escalation.to else [],
        }
        for escalation in sorted(given, key=lambda escalation: escalation.after)
    ]
