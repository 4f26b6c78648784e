"""Pagination whose cost does not grow with the table."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from django.contrib.admin.views.main import ChangeList
from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import formats

from django_agents.database import querysets
from django_agents.pages.search import LARGEST_ID

if TYPE_CHECKING:
    from django_agents.admin.base import PageAdmin

MOST_COUNTED = 1_000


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

    def validate_number(self, number: Any) -> int:
        """Others may have emptied a page. Django would drop the search and the action for that."""
        return min(max(int(number), 1), self.num_pages)


class BoundedList(ChangeList):
    model_admin: "PageAdmin"
    paginator: BoundedPaginator

    def get_ordering(self, request: HttpRequest, queryset: QuerySet[Any]) -> list[Any]:
        """A filter may choose the order that its index serves. The URL may not."""
        return list(queryset.query.order_by or self.model_admin.get_ordering(request))

    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        self.page_num = self.paginator.validate_number(self.page_num)
        self.is_capped = self.result_count > self.paginator.most
        self.count_in_words = count_in_words(self.result_count, self.paginator.most)
        self.result_list = self.model_admin.for_list(self.result_list)
        self.model_admin.prepare_rows(list(self.result_list))
