"""A user's approvals, a page at a time, at a cost that does not grow with their number.

Each of the user's roles has its own stretch of an index of the approvers. These are merged.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice
from typing import Any

from django.db.models import Q, QuerySet

from django_agents.database.clock import clock
from django_agents.database.transactions import worker_transaction
from django_agents.workflows.approvals import eligibility
from django_agents.workflows.approvals.models import (
    NO_DEADLINE,
    Approval,
    Approver,
    InOwnTenant,
    inbox_order,
)
from django_agents.workflows.approvals.terms import user_key

BATCH = 200
Rules = QuerySet[Any]


def pending(most: int, after: Approval | None = None) -> list[int]:
    """The ids of everybody's, most urgent first."""
    return _kept(Approval.objects.pending(), _most_urgent([_open_rules()], after), most)


def waiting_for(user: Any, most: int, after: Approval | None = None) -> list[int]:
    """The ids of those that wait for `user`, most urgent first."""
    if not eligibility.is_active(user):
        return []
    rules = _open_rules()
    roles = [rules] if eligibility.is_superuser(user) else _by_role(rules, user)
    rows = Approval.objects.pending()
    rows = rows.filter(~eligibility.excludes(user), ~eligibility.has_voted(user))
    return _kept(rows, _most_urgent(roles, after), most)


def requested_by(user: Any, most: int, after: Approval | None = None) -> list[int]:
    """The ids of those that `user` has asked for, newest first."""
    return list(islice(_newest(_own(user), "pk", after), most))


def visible_to(user: Any, most: int, after: Approval | None = None) -> list[int]:
    """The ids of all that `user` may see, newest first."""
    if eligibility.sees_all(user):
        return list(islice(_newest(Approval.objects.all(), "pk", after), most))
    roles = [_newest(one, "approval_id", after) for one in _by_role(_rules(), user)]
    ids = heapq.merge(*roles, _newest(_own(user), "pk", after), reverse=True)
    allowed = Q(requester_pk=user_key(user)) | ~Q(eligibility.excludes(user, has_delegated=False))
    return _kept(Approval.objects.filter(allowed), ids, most)


def is_approver(user: Any) -> bool:
    """Of any approval, past or to come."""
    if not eligibility.is_active(user):
        return False
    if hasattr(user, "has_perm") and user.has_perm(eligibility.DEFAULT_PERMISSION):
        return True
    return next(_by_role(_rules(), user), None) is not None


def has_requested(user: Any) -> bool:
    return eligibility.is_active(user) and _own(user).exists()


def mend() -> bool:
    """File a batch of what the first release has asked during a deploy. Returns whether it was all.

    It leaves `inbox_order` at its default, whatever the deadline, and also when it settles one.
    """
    rules = Approver.objects.filter(inbox_order=NO_DEADLINE)
    wrong = rules.exclude(approval__status="pending", approval__expires_at=None)
    ids = list(wrong.values_list("approval_id", flat=True)[:BATCH])
    if ids:
        with worker_transaction():
            rows = Approval.all_tenants.filter(pk__in=ids).select_for_update(skip_locked=True)
            for pk, status, expires_at in rows.values_list("pk", "status", "expires_at"):
                order = inbox_order(expires_at) if status == "pending" else None
                rules.filter(approval_id=pk).update(inbox_order=order)
    return len(ids) < BATCH


def _own(user: Any) -> QuerySet[Approval]:
    return Approval.objects.filter(requester_pk=user_key(user))


def _rules() -> Rules:
    return Approver.objects.filter(InOwnTenant("approval"))


def _open_rules() -> Rules:
    return _rules().filter(inbox_order__gt=inbox_order(clock.now()))


def _by_role(rules: Rules, user: Any) -> Iterator[Rules]:
    """Few of a user's groups and permissions are in use, so this finds them one by one."""
    for kind, values in eligibility.roles_of(user).items():
        of_kind, left = rules.filter(kind=kind), set(values)
        used = of_kind.order_by("value").values_list("value", flat=True)
        while left and (value := used.filter(value__in=left).first()) is not None:
            left.remove(value)
            yield of_kind.filter(value=value)


def _most_urgent(roles: Iterable[Rules], after: Approval | None) -> Iterator[int]:
    start = (0, 0) if after is None else (inbox_order(after.expires_at), after.pk)

    def walk(rules: Rules) -> Iterator[tuple[int, int]]:
        rows = rules.order_by("inbox_order", "approval_id")
        rows = rows.values_list("inbox_order", "approval_id")

        def following(last: tuple[int, int]) -> list[tuple[int, int]]:
            # In two parts, since an OR would read all that share a deadline, or have none.
            tied = list(rows.filter(inbox_order=last[0], approval_id__gt=last[1])[:BATCH])
            return tied or list(rows.filter(inbox_order__gt=last[0])[:BATCH])

        return _in_batches(following, start)

    return (pk for _, pk in heapq.merge(*map(walk, roles)))


def _newest(rows: QuerySet[Any], column: str, after: Approval | None) -> Iterator[int]:
    ids = rows.order_by(f"-{column}").values_list(column, flat=True)
    start = 2**63 - 1 if after is None else after.pk
    return _in_batches(lambda last: list(ids.filter(**{f"{column}__lt": last})[:BATCH]), start)


def _in_batches(following: Callable[[Any], list[Any]], last: Any) -> Iterator[Any]:
    while batch := following(last):
        yield from batch
        last = batch[-1]


def _kept(rows: QuerySet[Approval], ids: Iterable[int], most: int) -> list[int]:
    """The first of `ids` that are among `rows`."""
    unique = (pk for pk, _ in groupby(ids))
    kept: dict[int, None] = {}
    while len(kept) < most and (batch := list(islice(unique, BATCH))):
        found = set(rows.filter(pk__in=batch).values_list("pk", flat=True))
        kept |= dict.fromkeys(pk for pk in batch if pk in found)
    return list(kept)[:most]
