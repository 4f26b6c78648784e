"""Retention rules: each finds expired rows of one table, and deletes them in batches."""

from abc import ABC, abstractmethod
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from django.db.models import BooleanField, ExpressionWrapper, F, Q

from django_agents.database.models import Rows, Table
from django_agents.database.querysets import Pinned, bounded_count
from django_agents.queue.fence import write

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

BATCH = 500


class Batch(NamedTuple):
    deleted: int
    skipped: int
    # Where the next batch begins, as plain JSON; None after the last one.
    cursor: list[Any] | None


class Rule(ABC):
    name: str  # The same on every worker.
    noun: ClassVar["StrOrPromise"]

    @abstractmethod
    def is_due(self) -> bool:
        """A cheap check for expired rows. It may give false positives."""

    @abstractmethod
    def count(self, most: int) -> int: ...

    @abstractmethod
    def prune(self, cursor: list[Any] | None) -> Batch:
        """Delete one batch. Continuing from `cursor` avoids reading skipped rows again."""


class Expiry(Rule):
    """The rows that match `columns` and are older than `cutoff`: one range of an index."""

    model: ClassVar[type[Table]]
    # The column that a period counts from. An index serves `rows` in this order.
    since: ClassVar[str]
    # The columns before `since` in that index, if other indexes begin with them too.
    pinned: ClassVar[tuple[str, ...]] = ()

    def __init__(self, cutoff: datetime, **columns: Any) -> None:
        self.name = repr([self.model.__name__, *columns.values()])
        pins = [Pinned(F(name), columns.pop(name)) for name in self.pinned]
        self.condition = Q(*pins, **columns, **{f"{self.since}__lte": cutoff})

    @property
    def table(self) -> Rows[Any]:
        return Rows(self.model)

    @property
    def rows(self) -> Rows[Any]:
        return self.table.filter(self.condition)

    def is_due(self) -> bool:
        return bool(self.rows.order_by(*self.pinned, self.since).values_list("pk")[:1])

    def count(self, most: int) -> int:
        return bounded_count(self.rows, most)

    def prune(self, cursor: list[Any] | None) -> Batch:
        ages = dict(self.after(cursor).values_list("pk", self.since)[:BATCH])
        ids = self.trim(list(ages))
        deletable = self.deletable(ids) if ids else []
        deleted = write(lambda: self._lock_and_delete(deletable)) if deletable else 0
        is_last = len(ids) == len(ages) < BATCH
        following = None if is_last else [ages[ids[-1]].isoformat(), ids[-1]]
        return Batch(deleted, len(ids) - deleted, following)

    def after(self, cursor: list[Any] | None) -> Rows[Any]:
        rows = self.rows.order_by(*self.pinned, self.since, "pk")
        if cursor is None:
            return rows
        moment, pk = datetime.fromisoformat(cursor[0]), cursor[1]
        is_later = Q(**{f"{self.since}__gt": moment}) | Q(pk__gt=pk)
        return rows.filter(is_later, **{f"{self.since}__gte": moment})

    def trim(self, ids: list[Any]) -> list[Any]:
        """As much of the front of a batch as one small transaction can delete."""
        return ids

    def deletable(self, ids: list[Any]) -> list[Any]:
        """The rows that nothing needs. Checked before locking, so that the rest are not locked."""
        return ids

    def erase(self, ids: list[Any]) -> int:
        """Delete these locked rows, and whatever goes with them."""
        self.table.erase_ids(ids)
        return len(ids)

    def _lock_and_delete(self, ids: list[Any]) -> int:
        # Locked by primary key alone: on MySQL, a search locks the rows that it merely passes.
        # A row that someone else holds is in use, and waits for the next sweep.
        free = self.table.filter(pk__in=ids).order_by("pk").locked(skip=True)
        locked = list(free.values_list("pk", flat=True))
        # Checked again under the lock, since it may have been retried or restarted meanwhile.
        # As a column and not as a filter, so that the planner keeps to the primary key.
        matches = ExpressionWrapper(self.condition, BooleanField())
        checked = self.table.filter(pk__in=locked).values_list("pk", matches)
        due = [pk for pk, is_due in checked if is_due]
        return self.erase(due) if due else 0
