"""Pagination and search whose cost does not grow with the table."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from django.contrib.admin.views.main import ChangeList
from django.core.paginator import Paginator
from django.db.models import Q, QuerySet
from django.db.models.functions import Lower
from django.db.models.lookups import Contains
from django.http import HttpRequest
from django.utils import formats

from django_agents.core import registry
from django_agents.database import querysets

if TYPE_CHECKING:
    from django_agents.admin.base import PageAdmin

MOST_COUNTED = 1_000
MOST_SCANNED = 2_000
LARGEST_ID = 2**63 - 1


def count_in_words(count: int, most: int = MOST_COUNTED) -> str:
    return formats.number_format(min(count, most), force_grouping=True) + "+" * (count > most)


def bounded_in_words(count: int) -> str:
    """For a count of the health snapshot, which stops at a limit of its own."""
    return count_in_words(count + (count >= querysets.MOST_COUNTED), querysets.MOST_COUNTED)


class BoundedPaginator(Paginator):  # type: ignore[type-arg]
    """Counts only a little past the page that is asked for, so every page can be reached."""

    def __init__(self, rows: QuerySet[Any], per_page: int, page: int) -> None:
        super().__init__(rows, per_page)
        self.rows = rows
        self.most = max(MOST_COUNTED, min((page + 1) * per_page, LARGEST_ID - 1))

    @cached_property
    def count(self) -> int:
        """It keeps the list's order, which holds the database to the list's index."""
        return self.rows.values("pk")[: self.most + 1].count()


class BoundedList(ChangeList):
    model_admin: "PageAdmin"
    paginator: BoundedPaginator

    def get_ordering(self, request: HttpRequest, queryset: QuerySet[Any]) -> list[Any]:
        """A filter may choose the order that its index serves. The URL may not."""
        return list(queryset.query.order_by or self.model_admin.get_ordering(request))

    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        self.is_capped = self.result_count > self.paginator.most
        self.count_in_words = count_in_words(self.result_count, self.paginator.most)
        self.result_list = self.model_admin.for_list(self.result_list)
        self.model_admin.prepare_rows(list(self.result_list))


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
    newest = rows.model.objects.order_by(f"-{by}").values_list(by, flat=True)
    oldest = next(iter(newest[MOST_SCANNED - 1 : MOST_SCANNED]), None)
    return contains(term, fields) & (Q() if oldest is None else Q(**{f"{by}__gte": oldest}))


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
