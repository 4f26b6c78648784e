"""What a page tells one user about an approval."""

from typing import Any, NamedTuple

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_agents.core.errors import AgentsError
from django_agents.core.logs import logger
from django_agents.models import Approval, ApprovalEntry
from django_agents.pages import display
from django_agents.pages.approvals import summary
from django_agents.workflows.approvals import delegation, store
from django_agents.workflows.approvals.eligibility import Role
from django_agents.workflows.approvals.models import DECISIONS, VOTES


class Banner(NamedTuple):
    tone: str
    words: str


def last_decision(approval: Approval, user: Any) -> ApprovalEntry | None:
    own = store.entries_of(approval, encoded_user_pk=store.encoded_pk(user))
    return own.filter(action__in=[*DECISIONS, *VOTES]).last()


def standing(approval: Approval, user: Any, role: Role, own: ApprovalEntry | None) -> Banner | None:
    """`own` is the user's last decision."""
    counts = own is not None and own.action != "superseded"
    if closed := summary.why_closed(approval):
        if own is not None and counts and own.action == approval.status:
            return Banner("good", " ".join([_("Your decision is recorded."), closed]))
        return Banner("quiet", closed)
    if counts:
        needed = max(1, approval.quorum - len(store.votes_for(approval)))
        words = ngettext(
            "Your approval is recorded. %(num)d more is needed.",
            "Your approval is recorded. %(num)d more are needed.",
            needed,
        )
        return Banner("good", words % {"num": needed})
    if role is Role.DELEGATOR:
        to = display.text(", ".join(delegation.last_by(approval, user).to))
        return Banner("good", _("You have handed your vote to %(name)s.") % {"name": to})
    if role is not Role.APPROVER:
        return Banner("quiet", why_not_asked(role))
    if own is not None:
        return Banner(
            "held", _("The values have changed since you approved, so you are asked again.")
        )
    return None


def changed(*, was_a_decision: bool) -> str:
    if not was_a_decision:
        return _("The values have changed since you opened this page. Check them again.")
    return _(
        "What you sent was not recorded, because the values have changed since you opened this "
        "page. Check them, and decide again."
    )


def why_not_asked(role: Role) -> str:
    if role is Role.REQUESTER:
        return _("You asked for this, so others decide it.")
    if role is Role.DELEGATOR:
        return _("You have handed your vote to someone else.")
    if role is Role.EXCLUDED:
        return _("You are excluded from deciding this request, for example as the one who made it.")
    return _("You are not one of this request's approvers, or no longer are.")


def trouble(approval: Approval, error: Exception) -> str:
    """For an approver. The text of an error in the project's code goes to the log alone."""
    if isinstance(error, AgentsError) and not isinstance(error, ValidationError):
        return display.text(error, 1000)
    logger.error("The form of approval %s raised an error", approval.pk, exc_info=error)
    return _("Its form raised %(error)s, which is in the log.") % {"error": type(error).__name__}
