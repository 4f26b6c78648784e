"""`step.wait_for_approval`. Each replay of the step also acts on the deadlines that have passed."""

import copy
import json
from collections.abc import Sequence
from datetime import datetime
from typing import Self

from django_agents.core import values
from django_agents.core.conf import conf
from django_agents.core.errors import ApprovalCancelled, WorkflowRejectedError, WorkflowTimeoutError
from django_agents.core.failures import Failure
from django_agents.core.names import quoted
from django_agents.database.clock import clock
from django_agents.database.querysets import chunks
from django_agents.execution import hooks
from django_agents.live.publishing import publish
from django_agents.workflows import records, reports, waits
from django_agents.workflows import store as run_store
from django_agents.workflows.approvals import eligibility, notices, store
from django_agents.workflows.approvals.models import DECISIONS, Approval
from django_agents.workflows.approvals.request import Draft, Request, draft_of
from django_agents.workflows.approvals.terms import Decision, check_outcomes
from django_agents.workflows.models import StepRecord, WorkflowRun
from django_agents.workflows.replay import Replay
from django_agents.workflows.waits import Moment


class ApprovalWait(waits.Wait):
    def __init__(self, step: StepRecord, draft: Draft | None) -> None:
        title = str(draft.approval) if draft else step.facts["title"]
        super().__init__(step, f"the approval {quoted(title)}")
        self._draft = draft

    @classmethod
    def arrivals(cls, run: WorkflowRun, waits: Sequence[Self]) -> dict[Self, Moment]:
        asked = {one.record.facts["approval"]: one for one in waits}
        settled = Approval.all_tenants.exclude(status="pending").values_list("pk", "decided_at")
        rows = (row for ids in chunks(list(asked)) for row in settled.filter(pk__in=ids))
        return {asked[pk]: (decided_at or clock.now(), 0) for pk, decided_at in rows}

    def poll(self, run: WorkflowRun) -> StepRecord:
        """Bring the approval up to date, and give the step's record as it now stands."""
        step = self.record
        draft = None if step.status else self._draft
        if draft is None:
            approval = Approval.all_tenants.locked().get(pk=step.facts["approval"])
        else:
            approval = copy.copy(draft.approval)
            Approval.all_tenants.insert(approval)
            eligibility.add_rules(approval, draft.rules)
            store.note(approval, "requested", draft.requester, **draft.facts)
        if approval.status == "pending":
            # Only an event that came before the request is still unread.
            cancel_on = json.loads(approval.encoded_cancel_on) if draft else []
            if cancel_on and (event := run_store.consume(run, cancel_on, approval.expires_at)):
                store.withdraw(approval, event.type)
            elif approval.expires_at is not None and approval.expires_at <= clock.now():
                store.close(approval, "expired")
                notices.settled(run, approval)
            elif draft is not None:
                publish(approval.address, approval.status_frame())
                notices.requested(run, approval)
        step = records.waiting(step, None, approval=approval.pk, title=str(approval))
        if approval.status != "pending":
            return _settled(run, step, approval)
        moments = [_escalate(run, approval), approval.expires_at]
        return records.waiting(step, min(filter(None, moments), default=None))


def withdraw(run: WorkflowRun, step: StepRecord, because: str) -> StepRecord:
    """The step's record once the run no longer waits. A decision that was made stands."""
    approval = Approval.all_tenants.locked().get(pk=step.facts["approval"])
    if approval.status in DECISIONS:
        return _settled(run, step, approval)
    if approval.status == "pending":
        store.close(approval, "cancelled", because)
    return records.withdrawn(step)


def wait_for_decision(replay: Replay, step: StepRecord, request: Request) -> Decision:
    if not step.is_settled:
        replay.go_live(step)
        # A request that stands is left as it was asked, whatever the code says now.
        wait = ApprovalWait(step, None if step.status else draft_of(replay, step, request))
        waits.wait(replay, [wait])
        step = wait.record
    if step.status == "failed":
        replay.fail(step, _error_of(replay, step))
    facts = step.facts
    outcome = facts.get("outcome")
    if outcome is not None and outcome not in check_outcomes(request.outcomes):
        replay.refuse(
            f"The approval {quoted(facts['title'])} ended with the outcome {quoted(outcome)}, "
            "which the code no longer lists, and would take for an approval."
        )
    by = [values.decode(pk) for pk in facts["by" if outcome is None else "decided_by"]]
    decided_at = datetime.fromisoformat(facts["decided_at"])
    return Decision(replay.result_of(step), facts["reason"], by, decided_at, outcome or "approved")


def _error_of(replay: Replay, step: StepRecord) -> Exception:
    if step.error_type == WorkflowRejectedError.__name__:
        error = WorkflowRejectedError(step.error_message, replay.run.workflow_id)
        replay.loaded.reported_errors.add(Failure.of(error).text)
        return error
    kind = WorkflowTimeoutError if step.facts.get("timed_out") else ApprovalCancelled
    return kind(step.error_message)


def _escalate(run: WorkflowRun, approval: Approval) -> datetime | None:
    """Carry out the escalations that are due. Returns when the next one is."""
    stored = json.loads(approval.encoded_escalations)
    now = clock.now()
    later = [one for one in stored if datetime.fromisoformat(one["at"]) > now]
    for escalation in stored[: len(stored) - len(later)]:
        action = "escalated" if escalation["rules"] else "reminded"
        eligibility.add_rules(approval, escalation["rules"])
        # A branch's wait is polled by its run, which may be in another tenant.
        with conf.tenancy.within(approval.tenant or ""):
            store.note(approval, action, to=eligibility.with_names(escalation["rules"]))
        notices.escalated(run, approval, action)
    if later != stored:
        Approval.all_tenants.filter(pk=approval.pk).update(encoded_escalations=json.dumps(later))
    return datetime.fromisoformat(later[0]["at"]) if later else None


def _settled(run: WorkflowRun, step: StepRecord, approval: Approval) -> StepRecord:
    if approval.status in ("approved", "decided"):
        entries = store.deciders_of(approval)
        by = [entry.encoded_user_pk for entry in entries if entry.user_pk is not None]
        # Without "by", the first release fails on an extra outcome, and cannot read it as a yes.
        facts = {"outcome": approval.outcome, "decided_by": by} if approval.outcome else {"by": by}
        return records.complete(
            step,
            approval.encoded_metadata,
            reason=approval.reason,
            decided_at=(approval.decided_at or clock.now()).isoformat(),
            **facts,
        )
    if approval.status == "rejected":
        error = WorkflowRejectedError(approval.reason, approval.workflow_id)
        hooks.call_later([reports.error_hook_for(run, Failure.of(error).text)])
        return records.failed(step, WorkflowRejectedError.__name__, approval.reason)
    if approval.status == "expired":
        return waits.timed_out(step, f"the approval {quoted(str(approval))}")
    return records.failed(step, ApprovalCancelled.__name__, approval.reason)
