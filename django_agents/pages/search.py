"""Search whose cost does not grow with the table."""

from collections.abc import Sequence
from typing import Any

from django.db.models import Q, QuerySet
from django.db.models.functions import Lower
from django.db.models.lookups import Contains

from django_agents.core import registry

MOST_SCANNED = 2_000
LARGEST_ID = 2**63 - 1


def id_in(term: str) -> int | None:
    digits = term.removeprefix("#")
    return int(digits) if digits.isdecimal() and len(digits) < len(str(LARGEST_ID)) else None


def has_id(term: str) -> Q:
    return Q(pk__in=[id_in(term)])


def contains(term: str, fields: Sequence[str]) -> Q:
    """In any letter case. `icontains` is case-sensitive on MySQL's binary columns."""
    found = Q(pk__in=[])
    for field in fields:
        # SQLite lowers only ASCII, so the term is also tried as it was typed.
        found |= Q(Contains(Lower(field), term.lower())) | Q(**{f"{field}__contains": term})
    return found


def newest_contain(rows: QuerySet[Any], term: str, fields: Sequence[str], by: str = "pk") -> Q:
    """No index finds a part of a text, so only the newest rows are read for it."""
    return contains(term, fields) & among_the_newest(rows, by)


def among_the_newest(rows: QuerySet[Any], by: str = "pk") -> Q:
    newest = rows.model.objects.order_by(f"-{by}").values_list(by, flat=True)
    oldest = next(iter(newest[MOST_SCANNED - 1 : MOST_SCANNED]), None)
    return Q(**{f"{by}__isnull": False} if oldest is None else {f"{by}__gte": oldest})


def labels_like(term: str, classes: "registry.Registry[Any]") -> list[str]:
    """The term itself is among them, since its class may have left the code."""
    return [term, *(label for label in classes.labels() if label.casefold() == term.casefold())]


def of_agent(term: str, label: str = "agent_label", name: str = "agent_name") -> Q:
    """Matches "Shop", "berlin" and "Shop/berlin"."""
    before, slash, after = term.partition("/")
    found = Q(**{f"{label}__in": labels_like(term, registry.agents)})
    found |= Q(**{f"{label}__in": registry.agents.labels(), name: term})
    if slash:
        labels = labels_like(before.strip(), registry.agents)
        found |= Q(**{f"{label}__in": labels, name: after.strip()})
    return found
