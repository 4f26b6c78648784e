"""Helpers that keep a query's size and cost bounded."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from django.db.models import QuerySet
from django.db.models.lookups import Exact

T = TypeVar("T")

CHUNK = 500


def chunks(items: Sequence[T], size: int = CHUNK) -> Iterator[Sequence[T]]:
    """Pieces that stay below every database's limit on parameters."""
    return (items[start : start + size] for start in range(0, len(items), size))


# A count that equals this means "this many or more".
MOST_COUNTED = 10_000


def bounded_count(rows: QuerySet[Any, Any], most: int = MOST_COUNTED) -> int:
    return rows.order_by().values("pk")[:most].count()


class Pinned(Exact):
    """Name the column in the ORDER BY as well, since MySQL no longer sees that it is constant.

    Given `=`, MySQL 8 takes any index that begins with the column, and sorts all that it finds.
    """

    def as_mysql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        if connection.mysql_is_mariadb:
            return self.as_sql(compiler, connection)
        column, _ = self.process_lhs(compiler, connection)
        value, params = self.process_rhs(compiler, connection)
        return f"({column} >= {value} AND {column} <= {value})", (*params, *params)
