"""Who may decide an approval."""

from typing import Any

from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group
from django.db.models import Q

from django_agents.core.logs import logger
from django_agents.core.names import quoted
from django_agents.database.routing import fresh
from django_agents.workflows.approvals.models import Approval, Approver
from django_agents.workflows.approvals.terms import Approvers, user_key

DEFAULT_PERMISSION = "django_agents.decide_approval"
Kind = Approver.Kind
Rule = tuple[str, str]


def rules_of(approvers: Approvers) -> list[Rule]:
    return [
        *((Kind.USER.value, user) for user in approvers.users),
        *((Kind.GROUP.value, _spelt_as_stored(group)) for group in approvers.groups),
        *([(Kind.PERMISSION.value, approvers.permission)] if approvers.permission else []),
        *((Kind.EXCLUDED.value, user) for user in approvers.exclude),
    ]


def first_rules(approvers: Approvers | None) -> list[Rule]:
    if approvers is not None and approvers.names_anyone:
        return rules_of(approvers)
    return [(Kind.PERMISSION.value, DEFAULT_PERMISSION), *rules_of(approvers or Approvers())]


def add_rules(approval: Approval, rules: list[Rule]) -> None:
    rows = [Approver(approval_id=approval.pk, kind=kind, value=value) for kind, value in rules]
    Approver.objects.bulk_create(rows, batch_size=200)


def is_approver(user: Any) -> Q:
    """A filter for the approvals of which `user` is an approver."""
    if not _is_active(user):
        return Q(pk__in=[])
    key = user_key(user)
    rules = Approver.objects.values("approval_id")
    allowed = ~Q(pk__in=rules.filter(kind=Kind.EXCLUDED, value=key))
    if getattr(user, "is_superuser", False):
        return allowed
    permissions = user.get_all_permissions() if hasattr(user, "get_all_permissions") else ()
    matches = (
        Q(kind=Kind.USER, value=key)
        | Q(kind=Kind.GROUP, value__in=_groups_of(user))
        | Q(kind=Kind.PERMISSION, value__in=list(permissions))
    )
    return allowed & Q(pk__in=rules.filter(matches))


def may_decide(approval: Approval, user: Any) -> bool:
    if not _is_active(user):
        return False
    key = user_key(user)
    rules = _rules_by_kind(approval)
    if key in rules[Kind.EXCLUDED]:
        return False
    return (
        getattr(user, "is_superuser", False)
        or key in rules[Kind.USER]
        or not rules[Kind.GROUP].isdisjoint(_groups_of(user))
        or (hasattr(user, "has_perm") and any(map(user.has_perm, rules[Kind.PERMISSION])))
    )


def named_users(approval: Approval) -> list[Any]:
    """The active users that the rules name. Being a superuser is not being named."""
    model = get_user_model()
    rules = _rules_by_kind(approval)
    matches = [Q(pk__in=rules[Kind.USER])]
    if hasattr(model, "groups"):
        matches.append(Q(groups__name__in=rules[Kind.GROUP]))
        for permission in rules[Kind.PERMISSION]:
            app_label, _, codename = permission.partition(".")
            for path in ("user_permissions", "groups__permissions"):
                lookups = {"content_type__app_label": app_label, "codename": codename}
                matches.append(Q(**{f"{path}__{name}": value for name, value in lookups.items()}))
    users = fresh(model._default_manager)
    found = {user.pk: user for match in matches for user in users.filter(match)}
    return [u for u in found.values() if _is_active(u) and user_key(u) not in rules[Kind.EXCLUDED]]


def _is_active(user: Any) -> bool:
    return isinstance(user, get_user_model()) and bool(user.is_active) and user.pk is not None


def _groups_of(user: Any) -> list[str]:
    has_groups = hasattr(user, "groups")
    return list(fresh(user.groups).values_list("name", flat=True)) if has_groups else []


def _rules_by_kind(approval: Approval) -> dict[str, set[str]]:
    rules: dict[str, set[str]] = {kind: set() for kind in Kind.values}
    rows = Approver.objects.filter(approval_id=approval.pk)
    for kind, value in rows.values_list("kind", "value"):
        rules[kind].add(value)
    return rules


def _spelt_as_stored(name: str) -> str:
    """The name of the group that is meant, in whatever letter case it was given."""
    alike = fresh(Group.objects).filter(name__iexact=name.strip())
    names = list(alike.values_list("name", flat=True)) if name.isprintable() else []
    if not names:
        logger.warning("An approval names the group %s, which does not exist yet", quoted(name))
    return names[0] if len(names) == 1 else name
