"""Pagination whose cost does not grow with the table."""

from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from django.contrib.admin.views.main import ORDER_VAR, ChangeList
from django.core.paginator import Paginator
from django.db.models import F, QuerySet
from django.http import HttpRequest
from django.utils import formats

from django_agents.database import querysets
from django_agents.pages import display
from django_agents.pages.search import LARGEST_ID
from django_agents.workflows.models import UNFINISHED

if TYPE_CHECKING:
    from django_agents.admin.base import PageAdmin

MOST_COUNTED = 1_000


def count_in_words(count: int, most: int = MOST_COUNTED) -> str:
    return formats.number_format(min(count, most), force_grouping=True) + "+" * (count > most)


def in_full(count: int) -> str:
    return count_in_words(count, count)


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

    def validate_number(self, number: Any) -> int:
        """Others may have emptied a page. Django would drop the search and the action for that."""
        return min(max(int(number), 1), self.num_pages)


class BoundedList(ChangeList):
    model_admin: "PageAdmin"
    paginator: BoundedPaginator

    def get_ordering(self, request: HttpRequest, queryset: QuerySet[Any]) -> list[Any]:
        """The chosen column, or else the order that a filter's index serves."""
        if self.sorting is None:
            return list(queryset.query.order_by or self.model_admin.get_ordering(request))
        sign, field = self.sorting
        if field == "finished_at":
            return [(F(field).desc if sign else F(field).asc)(nulls_last=True), f"{sign}pk"]
        return [sign + field, f"{sign}pk"]

    @cached_property
    def sorting(self) -> tuple[str, str] | None:
        """The sign and the field. Django would let a URL sort by several, which no index serves."""
        first = str(self.params.pop(ORDER_VAR, "")).partition(".")[0]
        column = display.unless_damaged(lambda: self.list_display[int(first.removeprefix("-"))])
        if column is None or column not in (self.sortable_by or ()):
            return None
        self.params[ORDER_VAR] = first
        return "-" * first.startswith("-"), str(self.get_ordering_field(column))

    def _within_reach(self, sign: str, most: int) -> QuerySet[Any]:
        """Ends are indexed for each status. The first `most` of any one bound those of all."""
        rows: QuerySet[Any] = self.queryset
        bounds: list[datetime] = []
        finished = [
            status for status in self.model_admin.model.Status.values if status not in UNFINISHED
        ]
        for status in finished:
            ends = rows.filter(status=status).order_by(f"{sign}finished_at")
            bounds += filter(None, ends.values_list("finished_at", flat=True)[most : most + 1])
        if not bounds:
            return rows
        within = {"finished_at__gte": max(bounds)} if sign else {"finished_at__lte": min(bounds)}
        return rows.filter(status__in=finished, **within)

    def get_results(self, request: HttpRequest) -> None:
        if self.sorting is not None and self.sorting[1] == "finished_at":
            most = self.model_admin.get_paginator(request, self.queryset).most
            self.queryset = self._within_reach(self.sorting[0], most)
        super().get_results(request)
        self.page_num = self.paginator.validate_number(self.page_num)
        self.is_capped = self.result_count > self.paginator.most
        # Or the page's head would show the bounded count as if it were exact.
        self.full_result_count = self.result_count
        self.count_in_words = count_in_words(self.result_count, self.paginator.most)
        self.result_list = self.model_admin.for_list(self.result_list)
        self.model_admin.prepare_rows(list(self.result_list))
