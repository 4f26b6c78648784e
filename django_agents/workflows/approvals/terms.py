"""The public types of approvals: `Approvers`, `Escalation`, `Decision` and the like."""

import enum
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Final

from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.db.models import Model
from django.utils import translation

from django_agents.core.conversion import plain_form
from django_agents.core.durations import Duration, to_timedelta
from django_agents.core.errors import InvalidArgument, InvalidType
from django_agents.core.names import check_name, normalize_text, printable, quoted, shown, type_name
from django_agents.core.options import listed

MOST_NAMED = 10_000
MOST_OUTCOMES = 10
RESERVED_OUTCOMES = ("approve", "approved", "reject", "rejected")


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
        by: The primary keys of the users who decided so.
        decided_at: When the last of them did.
        outcome: "approved", or else the one of the wait's `outcomes` that was chosen.
    """

    metadata: Any
    reason: str
    by: list[Any]
    decided_at: datetime
    outcome: str = "approved"


@dataclass(frozen=True)
class FieldValue:
    """One field of an approval's form, in the words in which it was shown.

    Attributes:
        name: The field's name in the form.
        label: Its label.
        text: Its value. For a choice, that choice's label.
        was: The text of the value that this one replaced, or None if it did not change.
        files: The names in the storage of the files that it holds.
    """

    name: str
    label: str
    text: str
    was: str | None = None
    files: list[str] = field(default_factory=list)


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


def check_outcomes(outcomes: object) -> dict[str, str]:
    if outcomes is None:
        return {}
    if not isinstance(outcomes, Mapping):
        raise InvalidType(
            'outcomes must be a dict such as {"changes": "Request changes"}, '
            f"not {type_name(outcomes)}."
        )
    checked: dict[str, str] = {}
    for key in listed(outcomes, MOST_OUTCOMES, "outcomes", "Put a choice in a form."):
        name = check_name(key, "An outcome's name")
        if not name.isprintable() or name != name.strip():
            raise InvalidArgument(f"The outcome {quoted(name)} needs a name of plain words.")
        if normalize_text(name) in [*RESERVED_OUTCOMES, *map(normalize_text, checked)]:
            raise InvalidArgument(f"The outcome {quoted(name)} exists already. Rename it.")
        with translation.override(None):  # A lazy label is translated for each reader.
            checked[name] = printable(check_name(outcomes[key], f"The label of {quoted(name)}"))
    return checked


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
