"""What people do with an approval. The run's lock puts rival decisions in order."""

from collections.abc import Callable
from typing import Any

from django.contrib.auth import get_user_model
from django.contrib.auth.models import AnonymousUser
from django.utils.functional import Promise
from django.utils.text import normalize_newlines
from django.utils.translation import gettext

from django_agents.core import errors, values
from django_agents.core.failures import storable
from django_agents.core.names import check_name, normalize_text, quoted, type_name
from django_agents.core.options import check_id
from django_agents.database.models import Rows
from django_agents.database.routing import fresh
from django_agents.queue.fence import write
from django_agents.workflows import store as run_store
from django_agents.workflows import wakeups
from django_agents.workflows.approvals import delegation, eligibility, notices, store, votes
from django_agents.workflows.approvals.models import DECISIONS, Approval, has_errored_run
from django_agents.workflows.approvals.terms import SYSTEM, user_key
from django_agents.workflows.models import WorkflowRun


def approval_of(run: WorkflowRun, approval: Approval | int | str | None) -> Approval:
    """The run's first approval unless one is named, so a repeated call passes no later one."""
    approvals: Rows[Approval] = Approval.objects.filter(run_id=run.pk).order_by("id")
    if approval is None:
        if run.round > 1:
            raise errors.ApprovalNotPending(
                f"The run {run} has continued as new. Say which approval is meant, with approval=."
            )
        if (found := approvals.first()) is None:
            raise errors.ApprovalNotPending(f"The run {run} has not asked for an approval.")
        return found
    pk = approval.pk if isinstance(approval, Approval) else check_id(approval, "approval")
    if (found := approvals.filter(pk=pk).first()) is None:
        raise errors.InvalidArgument(f"The run {run} has no approval with the id {pk}.")
    return found


def approve(approval: Approval, by: Any, reason: Any, metadata: Any, version: Any) -> bool:
    """Returns whether it recorded anything, as the other calls here do."""
    reason, version = _check_text(reason, "reason"), _check_version(version)

    def apply(row: Approval, run: WorkflowRun | None, user: Any) -> bool:
        _check_right(row, by)
        if version is not None and votes.is_repeated(row, user, reason, metadata):
            return False
        _check_open(row, version)
        return votes.cast(row, run, user, reason, metadata)

    return _locked(approval, by, apply)


def reject(approval: Approval, by: Any, reason: Any, version: Any) -> bool:
    return _settle(approval, None, by, reason, version)


def decide(approval: Approval, outcome: Any, by: Any, reason: Any, version: Any) -> bool:
    name = check_name(outcome, "outcome")
    known = {normalize_text(one): one for one in approval.outcomes}
    if normalize_text(name) not in known:
        offered = ", ".join(map(quoted, known.values())) or "none"
        raise errors.InvalidArgument(
            f"{quoted(str(approval))} has no outcome {quoted(name)}. Besides approve() and "
            f"reject(), it offers {offered}."
        )
    return _settle(approval, known[normalize_text(name)], by, reason, version)


def _settle(approval: Approval, outcome: str | None, by: Any, reason: Any, version: Any) -> bool:
    """Reject it, or give it an extra outcome."""
    reason, version = _check_text(reason, "reason"), _check_version(version)
    status = "rejected" if outcome is None else "decided"
    # A bare `reject()` of what is settled raises, whoever settled it.
    may_repeat = version is not None or outcome is not None

    def apply(row: Approval, run: WorkflowRun | None, user: Any) -> bool:
        _check_right(row, by)
        is_so = (row.status, row.outcome) == (status, outcome)
        if may_repeat and is_so and _was_last(row, user, reason, action=status):
            return False
        _check_open(row, version)
        store.note(row, status, user, reason, **votes.facts_as_they_stand(row))
        store.settle(row, status, reason, outcome=outcome)
        return True

    return _locked(approval, by, apply)


def delegate(approval: Approval, by: Any, to: Any, reason: Any) -> bool:
    reason = _check_text(reason, "reason")
    if by is None or by is SYSTEM:
        raise errors.InvalidType("by must be the user whose vote is handed over.")
    taker = fresh(get_user_model()._default_manager).filter(pk=user_key(to)).first()
    if taker is None:
        raise errors.InvalidArgument(f"There is no user with the key {quoted(user_key(to))}.")

    def apply(row: Approval, run: WorkflowRun | None, user: Any) -> bool:
        if delegation.is_repeated(row, user, taker):
            return False
        _check_right(row, by)
        _check_open(row, None)
        delegation.hand_over(row, run, user, taker, reason)
        return True

    return _locked(approval, by, apply)


def comment(approval: Approval, by: Any, text: Any) -> bool:
    text = _check_text(text, "comment").strip()
    if not text:
        raise errors.InvalidArgument(gettext("The comment is empty."))

    def apply(row: Approval, run: WorkflowRun | None, user: Any) -> bool:
        if by is not SYSTEM and not eligibility.role_of(row, by).takes_part:
            raise errors.NotAnApprover(f"{quoted(str(by))} may not comment on {quoted(str(row))}.")
        if _was_last(row, user, text, action="commented"):
            return False
        notices.updated(run, row, store.note(row, "commented", user, text))
        return True

    return _locked(approval, by, apply)


def why_not_pending(approval: Approval) -> str | None:
    """What to tell someone who comes too late, or None if they do not."""
    name = quoted(str(approval))
    if approval.status in DECISIONS:
        who = ", ".join(entry.user_name or "the system" for entry in store.deciders_of(approval))
        label = approval.outcomes.get(approval.outcome or "")
        return f"{name} was already {approval.status} by {who}{f': {label}' if label else ''}."
    if approval.status == "cancelled":
        return f"{name} was cancelled. {approval.reason}"
    if approval.status == "expired" or approval.is_overdue:
        return f"{name} has expired."
    if is_on_hold(approval):
        return f"{name} is on hold, because its run has errored. It goes on if that is retried."
    return None


def is_on_hold(approval: Approval) -> bool:
    return Approval.objects.filter(has_errored_run(), pk=approval.pk, status="pending").exists()


def _locked(
    approval: Approval, by: Any, act: Callable[[Approval, WorkflowRun | None, Any], bool]
) -> bool:
    """`act` gets the approval and its run as they stand, and the user, or None for the program."""
    is_user = isinstance(by, get_user_model() | AnonymousUser)
    if not is_user and by is not None and by is not SYSTEM:
        raise errors.InvalidType(f"by must be a user or SYSTEM, not {type_name(by)}.")

    def apply() -> tuple[Approval, bool]:
        # Read anew: `continue_as_new` gives a run's approvals to another row.
        run_id = Approval.objects.filter(pk=approval.pk).values_list("run_id", flat=True).first()
        run = run_store.lock_all([run_id]).get(run_id or 0)
        row = Approval.objects.filter(pk=approval.pk).locked().first()
        if row is None and Approval.all_tenants.filter(pk=approval.pk).exists():
            raise errors.NotAnApprover(f"The approval {approval.pk} belongs to another tenant.")
        if row is None:
            raise errors.ApprovalNotPending(f"{quoted(str(approval))} has been deleted.")
        status = row.status
        is_new = act(row, run, by if is_user else None)
        if row.status != status:
            notices.settled(run, row)
            if run is not None:
                if values.is_typed(row.encoded_metadata):
                    wakeups.keep_from_older(run)
                wakeups.nudge(run)
        return row, is_new

    row, is_new = write(apply)
    vars(approval).update(vars(row))
    return is_new


def _was_last(approval: Approval, user: Any, reason: str, *, action: str) -> bool:
    last = store.entries_of(approval, action=action).last()
    said = (store.encoded_pk(user), reason)
    return last is not None and (last.encoded_user_pk, last.reason) == said


def _check_right(approval: Approval, by: Any) -> None:
    name = quoted(str(approval))
    if by is None:
        if approval.names_approvers or approval.quorum > 1:
            raise errors.NotAnApprover(
                f"{name} names its approvers or a quorum, so say who decides: by=user, "
                "or by=SYSTEM for the program's own decision."
            )
    elif by is not SYSTEM and not eligibility.may_decide(approval, by):
        raise errors.NotAnApprover(f"{quoted(str(by))} may not decide {name}.")


def _check_open(approval: Approval, version: int | None) -> None:
    if (refusal := why_not_pending(approval)) is not None:
        raise errors.ApprovalNotPending(refusal)
    if version not in (None, approval.version):
        raise errors.ApprovalChanged(
            f"The values of {quoted(str(approval))} have changed since version {version}. "
            "Show the new ones, and ask again."
        )


def _check_version(version: Any) -> int | None:
    return None if version is None else check_id(version, "version")


def _check_text(given: object, what: str) -> str:
    if not isinstance(given, str | Promise | None):
        raise errors.InvalidType(f"{what} must be text, not {type_name(given)}.")
    # A browser counts a line break as one character, and sends two.
    text = normalize_newlines(str(given or ""))
    if len(text) > store.MAX_REASON_LENGTH:
        raise errors.LimitExceeded(
            f"A {what} can have {store.MAX_REASON_LENGTH:,} characters, not {len(text):,}."
        )
    return storable(text, 6 * store.MAX_REASON_LENGTH)
