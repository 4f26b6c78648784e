"""How an approval stands, in a few words."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from django.db.models import Count, Q, QuerySet
from django.utils.html import format_html
from django.utils.translation import gettext as _

from django_agents.database.clock import clock
from django_agents.models import Approval, ApprovalEntry
from django_agents.pages import display, search
from django_agents.workflows.approvals import api, store
from django_agents.workflows.approvals.models import DECISIONS, has_errored_run
from django_agents.workflows.approvals.terms import FieldValue

MOST_WORDS = 20
URGENT = timedelta(hours=4)
BULKY = ("encoded_details", "encoded_initial", "encoded_metadata")


def for_list(rows: QuerySet[Any]) -> QuerySet[Any]:
    listed: QuerySet[Any] = rows.defer(*BULKY).annotate(has_errored_run=has_errored_run())
    return listed


def matching(term: str) -> Q:
    """Each word of the term is in what a list shows. A run's id, which none shows, only whole."""
    is_shown = Q()
    for word in term.split()[:MOST_WORDS]:
        is_shown &= search.contains(word, ["title", "workflow"]) | Q(
            search.contains(word, ["step_name"]), title=""
        )
    return is_shown | search.has_id(term) | Q(workflow_id=term)


def count_votes(rows: list[Any]) -> None:
    votes = ApprovalEntry.objects.filter(approval__in=rows, action="approved")
    counts = dict(votes.order_by().values_list("approval_id").annotate(Count("pk")))
    for row in rows:
        row.votes = counts.get(row.pk, 0)


def is_on_hold(approval: Approval) -> bool:
    if approval.status != "pending":
        return False
    notes = vars(approval)
    if "has_errored_run" not in notes:
        notes["has_errored_run"] = api.is_on_hold(approval)
    return bool(notes["has_errored_run"])


def is_open(approval: Approval) -> bool:
    return approval.status == "pending" and not approval.is_overdue and not is_on_hold(approval)


def outcome_labels(approval: Approval) -> dict[str, str]:
    return display.unless_damaged(lambda: approval.outcomes) or {}


def outcome_label(approval: Approval) -> str:
    label = outcome_labels(approval).get(approval.outcome or "")
    return display.text(label or approval.get_status_display())


def badge(approval: Approval) -> str:
    """Shows a timeout at once, before a worker has updated the status."""
    if approval.is_overdue:
        return display.badge("expired", Approval.Status.EXPIRED.label)
    if is_on_hold(approval):
        return display.badge("on hold", _("On hold"))
    return display.badge(approval.status, outcome_label(approval))


def time_left(approval: Approval) -> str:
    if not is_open(approval):
        return ""
    if approval.expires_at is None:
        return _("No deadline")
    left = approval.expires_at - clock.now()
    return format_html(
        '<time class="{}" title="{}">{}</time>',
        "ag-urgent" if left < URGENT else "",
        display.on_the_clock(approval.expires_at),
        _("%(span)s left") % {"span": display.roughly(left)},
    )


def votes_so_far(approval: Any) -> str:
    """Call `count_votes` first."""
    if approval.quorum == 1 or approval.status != "pending":
        return ""
    return _("%(votes)d of %(quorum)d approvals") % {
        "votes": int(approval.votes),
        "quorum": int(approval.quorum),
    }


def changes(approval: Approval) -> str:
    """A title was written before anyone changed a value, so this goes wherever the title does."""
    return display.text(in_a_line(display.unless_damaged(lambda: approval.changes) or ()))


def in_a_line(fields: Iterable[FieldValue]) -> str:
    def value(field: FieldValue) -> str:
        now = field.text or "—"
        return now if field.was is None else f"{field.was or '—'} → {now}"

    return "; ".join(f"{field.label}: {value(field)}" for field in fields)


def names(entries: Iterable[ApprovalEntry]) -> str:
    return display.text(", ".join(entry.user_name or _("the system") for entry in entries), 1000)


def why_closed(approval: Approval) -> str:
    """Empty while it is open."""
    if approval.status in DECISIONS:
        words = {
            "approved": _("Approved by %(who)s."),
            "rejected": _("Rejected by %(who)s."),
            "decided": _("%(who)s chose “%(outcome)s”."),
        }
        facts = {"who": names(store.deciders_of(approval)), "outcome": outcome_label(approval)}
        return words[approval.status] % facts
    if approval.status == "cancelled":
        return " ".join([_("This request was cancelled."), display.text(approval.reason, 1000)])
    if approval.status == "expired" or approval.is_overdue:
        return _("This request has expired.")
    if is_on_hold(approval):
        return _(
            "This request is on hold, because the work that made it has failed. "
            "It goes on if that is retried."
        )
    return ""
