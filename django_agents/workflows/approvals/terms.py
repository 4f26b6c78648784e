"""The public types of approvals: `Approvers`, `Escalation`, `Decision` and `SYSTEM`."""

import enum
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Final

from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.db.models import Model

from django_agents.core.conversion import plain_form
from django_agents.core.durations import Duration, to_timedelta
from django_agents.core.errors import InvalidArgument, InvalidType
from django_agents.core.names import check_name, shown, type_name
from django_agents.core.options import listed

MOST_NAMED = 10_000


class _System(enum.Enum):
    SYSTEM = "system"

    def __repr__(self) -> str:
        return "SYSTEM"


SYSTEM: Final = _System.SYSTEM
"""As `by=`: the program's own decision, which needs no permission and no quorum."""


@dataclass(frozen=True)
class Decision:
    """What `wait_for_approval` returns.

    Attributes:
        metadata: The value given with the approval. With a form, its cleaned data.
        reason: The text given with the approval.
        by: The primary keys of the users who approved.
        decided_at: When the last of them did.
    """

    metadata: Any
    reason: str
    by: list[Any]
    decided_at: datetime


@dataclass(frozen=True, init=False)
class Approvers:
    """Who may decide: any of `users`, any member of `groups`, any holder of `permission`.

    Users are given as objects or primary keys, groups as objects or names.
    """

    users: tuple[str, ...]
    groups: tuple[str, ...]
    permission: str | None
    exclude: tuple[str, ...]

    def __init__(
        self,
        users: Iterable[Any] = (),
        groups: Iterable[Any] = (),
        permission: str | None = None,
        exclude: Iterable[Any] = (),
    ) -> None:
        # A None in `exclude` is an order without a customer, say: there is nobody to exclude.
        excluded = [user for user in _several(exclude, "exclude") if user is not None]
        object.__setattr__(self, "users", tuple(map(user_key, _several(users, "users"))))
        object.__setattr__(self, "groups", tuple(map(_group_name, _several(groups, "groups"))))
        object.__setattr__(self, "permission", _check_permission(permission))
        object.__setattr__(self, "exclude", tuple(map(user_key, excluded)))

    @property
    def names_anyone(self) -> bool:
        return bool(self.users or self.groups or self.permission)


@dataclass(frozen=True, init=False)
class Escalation:
    """If nobody has decided `after` the request, add the approvers `to`, or else remind them."""

    after: timedelta
    to: Approvers | None

    def __init__(self, after: Duration, to: Approvers | None = None) -> None:
        object.__setattr__(self, "after", to_timedelta(after, "after"))
        object.__setattr__(self, "to", check_approvers(to, "to"))


def check_approvers(approvers: object, what: str) -> Approvers | None:
    if approvers is None or isinstance(approvers, Approvers):
        return approvers
    raise InvalidType(
        f'{what} must be Approvers, such as Approvers(groups=["Finance"]), '
        f"not {type_name(approvers)}."
    )


def user_key(user: Any) -> str:
    """A user's primary key, as text."""
    model = get_user_model()
    if isinstance(user, Model | list | dict | set) and not isinstance(user, model):
        raise InvalidType(f"Expected a user or a user's primary key, not {type_name(user)}.")
    try:
        pk = model._meta.pk.to_python(user.pk if isinstance(user, model) else user)
    except ValidationError:
        pk = None
    if pk is None:
        raise InvalidArgument(f"{shown(user)} is neither a saved user nor a user's primary key.")
    return str(pk)


def _several(given: Any, what: str) -> list[Any]:
    # Lazy text and a lazy user both pass for iterables.
    is_one = isinstance(plain_form(given), str | Model) or not isinstance(given, Iterable)
    return [given] if is_one else listed(given, MOST_NAMED, what, "Use a group or a permission.")


def _group_name(group: Any) -> str:
    group = plain_form(group)
    # The `name` of an enum's member is its name in the code.
    name = group if isinstance(group, str) else getattr(group, "name", group)
    if not isinstance(name, str):
        raise InvalidType(f"Expected a group or a group's name, not {type_name(group)}.")
    return check_name(name, "A group's name")


def _check_permission(permission: object) -> str | None:
    if permission is None:
        return None
    if not isinstance(permission, str) or not re.fullmatch(r"\w+\.\S+", permission.strip()):
        raise InvalidArgument(
            f'permission must be like "shop.approve_refund", not {shown(permission)}.'
        )
    return permission.strip()
