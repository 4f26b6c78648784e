"""Who may decide an approval, and who may see it."""

import enum
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_
from typing import Any

from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group
from django.db.models import Exists, OuterRef, Q, QuerySet

from django_agents.core.conf import conf
from django_agents.core.logs import logger
from django_agents.core.names import quoted
from django_agents.database.routing import fresh
from django_agents.workflows.approvals import store
from django_agents.workflows.approvals.models import Approval, ApprovalEntry, Approver, inbox_order
from django_agents.workflows.approvals.terms import Approvers, user_key

DEFAULT_PERMISSION = "django_agents.decide_approval"
VIEW_PERMISSION = "django_agents.view_approval"
DELEGATED = "delegated"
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


def add_rules(approval: Approval, rules: list[Rule], *, has_delegated: bool = False) -> None:
    order = inbox_order(approval.expires_at)
    rows = [
        Approver(
            approval_id=approval.pk,
            kind=kind,
            value=value,
            has_delegated=has_delegated,
            inbox_order=None if kind == Kind.EXCLUDED else order,
        )
        for kind, value in rules
    ]
    Approver.objects.bulk_create(rows, batch_size=150)


def hand_over(approval: Approval, giver: Any, taker: Any) -> None:
    """One person leaves for the one who comes, so the number of votes never grows."""
    rules = Approver.objects.filter(approval_id=approval.pk)
    rules.filter(value=user_key(taker), has_delegated=True).erase()
    add_rules(approval, [(Kind.USER.value, user_key(taker))])
    add_rules(approval, [(Kind.EXCLUDED.value, user_key(giver))], has_delegated=True)


def with_names(rules: Iterable[Sequence[str]]) -> list[list[str]]:
    """Those that let someone in, each once, with users' names in place of their keys."""
    unique = dict.fromkeys((kind, value) for kind, value in rules if kind != Kind.EXCLUDED)
    keys = [value for kind, value in unique if kind == Kind.USER]
    users = fresh(get_user_model()._default_manager).in_bulk(keys).values()
    names = {user_key(user): store.name_of(user) for user in users}
    return [
        [kind, names.get(value, f"#{value}") if kind == Kind.USER else value]
        for kind, value in unique
    ]


def roles_of(user: Any) -> dict[str, list[str]]:
    """The values by which each kind of rule can name `user`."""
    if not is_active(user):
        return {}
    permissions = user.get_all_permissions() if hasattr(user, "get_all_permissions") else ()
    return {
        Kind.USER: [user_key(user)],
        Kind.GROUP: _groups_of(user),
        Kind.PERMISSION: list(permissions),
    }


def is_superuser(user: Any) -> bool:
    return is_active(user) and getattr(user, "is_superuser", False)


def rules_naming(user: Any) -> QuerySet[Approver]:
    matches = [Q(kind=kind, value__in=values) for kind, values in roles_of(user).items()]
    rules: QuerySet[Approver] = Approver.objects.filter(reduce(or_, matches, Q(pk__in=[])))
    return rules


def excludes(user: Any, **which: Any) -> Exists:
    rules = Approver.objects.filter(approval_id=OuterRef("pk"), kind=Kind.EXCLUDED, **which)
    return Exists(rules.filter(value=user_key(user)))


def has_voted(user: Any) -> Exists:
    votes = ApprovalEntry.all_tenants.filter(approval_id=OuterRef("pk"), action="approved")
    return Exists(votes.filter(encoded_user_pk=store.encoded_pk(user)))


def is_approver(user: Any, **exclusions: Any) -> Q:
    """A filter for the approvals of which `user` is an approver."""
    if not is_active(user):
        return Q(pk__in=[])
    named = Q() if is_superuser(user) else Q(pk__in=rules_naming(user).values("approval_id"))
    return named & ~Q(excludes(user, **exclusions))


def sees_all(user: Any) -> bool:
    return is_active(user) and hasattr(user, "has_perm") and user.has_perm(VIEW_PERMISSION)


def is_visible_to(user: Any) -> Q:
    """A filter that agrees with `may_see`."""
    if sees_all(user):
        return Q()
    own = Q(requester_pk=user_key(user)) if is_active(user) else Q(pk__in=[])
    return is_approver(user, has_delegated=False) | own


class Role(enum.Enum):
    """What a user is to one approval."""

    APPROVER = enum.auto()
    DELEGATOR = enum.auto()
    REQUESTER = enum.auto()
    EXCLUDED = enum.auto()
    NONE = enum.auto()

    @property
    def takes_part(self) -> bool:
        return self not in (Role.EXCLUDED, Role.NONE)


def role_of(approval: Approval, user: Any) -> Role:
    if not is_active(user):
        return Role.NONE
    key = user_key(user)
    if key == approval.requester_pk:
        return Role.REQUESTER
    rules = _rules_by_kind(approval)
    if key in rules[Kind.EXCLUDED]:
        return Role.EXCLUDED
    is_named = (
        is_superuser(user)
        or key in rules[Kind.USER]
        or not rules[Kind.GROUP].isdisjoint(_groups_of(user))
        or (hasattr(user, "has_perm") and any(map(user.has_perm, rules[Kind.PERMISSION])))
    )
    if not is_named:
        return Role.NONE
    return Role.DELEGATOR if key in rules[DELEGATED] else Role.APPROVER


def may_decide(approval: Approval, user: Any) -> bool:
    return role_of(approval, user) is Role.APPROVER


def may_see(approval: Approval, user: Any) -> bool:
    return sees_all(user) or role_of(approval, user).takes_part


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
    barred = rules[Kind.EXCLUDED] | rules[DELEGATED]
    return [user for user in found.values() if is_active(user) and user_key(user) not in barred]


def is_active(user: Any) -> bool:
    is_stored = isinstance(user, get_user_model()) and user.pk is not None
    return is_stored and bool(user.is_active) and conf.tenancy.admits(user)


def _groups_of(user: Any) -> list[str]:
    has_groups = hasattr(user, "groups")
    return list(fresh(user.groups).values_list("name", flat=True)) if has_groups else []


def _rules_by_kind(approval: Approval) -> dict[str, set[str]]:
    rules: dict[str, set[str]] = {kind: set() for kind in [*Kind.values, DELEGATED]}
    rows = Approver.objects.filter(approval_id=approval.pk)
    for kind, value, has_delegated in rows.values_list("kind", "value", "has_delegated"):
        rules[DELEGATED if has_delegated else kind].add(value)
    return rules


def _spelt_as_stored(name: str) -> str:
    """The name of the group that is meant, in whatever letter case it was given."""
    alike = fresh(Group.objects).filter(name__iexact=name.strip())
    names = list(alike.values_list("name", flat=True)) if name.isprintable() else []
    if not names:
        logger.warning("An approval names the group %s, which does not exist yet", quoted(name))
    return names[0] if len(names) == 1 else name
