"""An approval's record and facts, as its page shows them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from django.apps import apps
from django.contrib.auth import get_permission_codename
from django.utils.translation import gettext as _

from django_agents.models import Approval, ApprovalEntry, Approver
from django_agents.pages import display
from django_agents.pages.approvals import summary
from django_agents.pages.stored import readable
from django_agents.workflows.approvals import eligibility, files, store, votes
from django_agents.workflows.approvals.models import DECISIONS, rule_in_words
from django_agents.workflows.approvals.terms import FieldValue

MOST_ENTRIES = 200
MOST_NAMED = 20
LONGEST_VALUE = 20_000

FileUrl = Callable[[str], str]


def latest(approval: Approval) -> tuple[list[ApprovalEntry], bool]:
    """Its last entries, oldest first, and whether there are earlier ones."""
    entries = list(store.entries_of(approval).order_by("-id")[: MOST_ENTRIES + 1])
    return entries[:MOST_ENTRIES][::-1], len(entries) > MOST_ENTRIES


def action_label(approval: Approval, entry: ApprovalEntry) -> str:
    is_outcome = entry.action == "decided"
    return summary.outcome_label(approval) if is_outcome else str(entry.get_action_display())


def who(entry: ApprovalEntry) -> str:
    is_an_act = entry.action in (*DECISIONS, "commented")
    return entry.user_name or (_("the system") if is_an_act else "")


def fields_of(entry: ApprovalEntry) -> list[FieldValue]:
    return display.unless_damaged(lambda: entry.fields) or []


def standing_fields(approval: Approval) -> list[FieldValue]:
    facts = display.unless_damaged(lambda: votes.facts_as_they_stand(approval)) or {}
    return [FieldValue(**one) for one in facts.get("fields", ())]


def changed_since(approval: Approval, vote: ApprovalEntry | None) -> list[FieldValue]:
    if vote is None or vote.action != "superseded":
        return []
    seen = {one.name: one for one in fields_of(vote)}
    return [
        replace(one, was=seen[one.name].text)
        for one in standing_fields(approval)
        if one.name in seen and (one.text, one.files) != (seen[one.name].text, seen[one.name].files)
    ]


def last_change(entries: list[ApprovalEntry], overall: list[FieldValue]) -> list[FieldValue]:
    """Empty if `overall` says the same. It may even have gone back to the proposal."""
    changes = ([one for one in fields_of(e) if one.was is not None] for e in reversed(entries))
    last: list[FieldValue] = next(filter(None, changes), [])
    return [] if last == overall else last


def line(approval: Approval, entry: ApprovalEntry, file_url: FileUrl) -> dict[str, Any]:
    fields = fields_of(entry)
    # Without labels, as the first release and a request with no form have it, what is stored.
    stored = approval.encoded_initial if entry.action == "requested" else entry.encoded_metadata
    return {
        "id": entry.pk,
        "badge": display.badge(entry.action, action_label(approval, entry)),
        "who": display.text(who(entry)),
        "to": _listed(display.unless_damaged(lambda: _in_words(entry.facts.get("to", ()))) or []),
        "when": display.on_the_clock(entry.created_at),
        "reason": display.lines(entry.reason),
        "is_superseded": entry.action == "superseded",
        "fields": rows(fields, file_url),
        "stored": "" if fields or stored == "{}" else readable(stored),
    }


def rows(fields: Iterable[FieldValue], file_url: FileUrl) -> list[dict[str, Any]]:
    def shown(text: str) -> str:
        cut = _("… (too long to show in full)") if len(text) > LONGEST_VALUE else ""
        return display.lines(text[:LONGEST_VALUE]) + cut or "—"

    return [
        {
            "label": display.text(field.label),
            "text": shown(field.text),
            "was": "" if field.was is None else shown(field.was),
            "files": [(files.name_of(path), file_url(path)) for path in field.files],
        }
        for field in fields
    ]


def facts(approval: Approval) -> list[tuple[object, object]]:
    first = store.entries_of(approval).only("user_name").first()
    return display.facts(
        (_("Number"), f"#{approval.pk}"),
        (_("Requested"), display.moment(approval.created_at)),
        (_("Requested by"), first and display.text(first.user_name)),
        (_("Deadline"), display.moment(approval.expires_at)),
        (_("Settled"), display.moment(approval.decided_at)),
        (_("Approvers"), _approvers(approval)),
    )


def _approvers(approval: Approval) -> str:
    stored = Approver.objects.filter(approval_id=approval.pk).order_by("pk")
    rules = list(stored.values_list("kind", "value"))
    out = {(Approver.Kind.USER, value) for kind, value in rules if kind == Approver.Kind.EXCLUDED}
    named = [rule for rule in rules if rule not in out and rule[0] != Approver.Kind.EXCLUDED]
    return _listed(_in_words(eligibility.with_names(named[:MOST_NAMED])), len(set(named)))


def _in_words(rules: Iterable[Sequence[str]]) -> list[str]:
    return [
        rule_in_words(kind, _permission_name(name) if kind == Approver.Kind.PERMISSION else name)
        for kind, name in rules
    ]


def _permission_name(permission: str) -> str:
    """As on a user's page in the admin. One that no model declares keeps its code."""
    app_label, _dot, codename = permission.partition(".")
    for meta in (model._meta for model in apps.get_models() if model._meta.app_label == app_label):
        names = {
            get_permission_codename(action, meta): f"Can {action} {meta.verbose_name_raw}"
            for action in meta.default_permissions
        } | dict(meta.permissions)
        if codename in names:
            return f"“{names[codename]}”"
    return permission


def _listed(names: list[str], count: int = 0) -> str:
    more = max(count, len(names)) - MOST_NAMED
    words = display.text(", ".join(names[:MOST_NAMED]), 2000)
    return _("%(names)s and %(more)d more") % {"names": words, "more": more} if more > 0 else words
