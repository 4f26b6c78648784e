"""Counts whose cost does not grow with the table."""

from typing import Any

from django.db.models import QuerySet

# A count that equals this means "this many or more".
MOST_COUNTED = 10_000


def bounded_count(rows: QuerySet[Any, Any], most: int = MOST_COUNTED) -> int:
    return rows.order_by().values("pk")[:most].count()
