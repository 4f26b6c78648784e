"""Finding the rows that have had their time, and deleting them a batch at a time."""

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
    spared: int
    # Where the next batch begins, as plain JSON; None after the last one.
    place: list[Any] | None


class Rule(ABC):
    name: str  # The same on every worker.
    noun: ClassVar["StrOrPromise"]

    @abstractmethod
    def is_due(self) -> bool:
        """A quick look, which may be wrong in favour of a sweep."""

    @abstractmethod
    def count(self, most: int) -> int: ...

    @abstractmethod
    def prune(self, place: list[Any] | None) -> Batch:
        """Delete one batch. Going on from `place` passes the rows that were spared only once."""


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

    def prune(self, place: list[Any] | None) -> Batch:
        ages = dict(self.after(place).values_list("pk", self.since)[:BATCH])
        ids = self.trim(list(ages))
        unwanted = self.unwanted(ids) if ids else []
        deleted = write(lambda: self._take(unwanted)) if unwanted else 0
        is_last = len(ids) == len(ages) < BATCH
        following = None if is_last else [ages[ids[-1]].isoformat(), ids[-1]]
        return Batch(deleted, len(ids) - deleted, following)

    def after(self, place: list[Any] | None) -> Rows[Any]:
        rows = self.rows.order_by(*self.pinned, self.since, "pk")
        if place is None:
            return rows
        moment, pk = datetime.fromisoformat(place[0]), place[1]
        is_later = Q(**{f"{self.since}__gt": moment}) | Q(pk__gt=pk)
        return rows.filter(is_later, **{f"{self.since}__gte": moment})

    def trim(self, ids: list[Any]) -> list[Any]:
        """As much of the front of a batch as one small transaction can delete."""
        return ids

    def unwanted(self, ids: list[Any]) -> list[Any]:
        """Those that nothing seems to need. Asking before locking spares the others a lock."""
        return ids

    def erase(self, ids: list[Any]) -> int:
        """Delete these locked rows, and whatever goes with them."""
        self.table.erase_ids(ids)
        return len(ids)

    def _take(self, ids: list[Any]) -> int:
        # Locked by primary key alone: on MySQL, a search locks the rows that it merely passes.
        # A row that someone else holds is in use, and waits for the next sweep.
        free = self.table.filter(pk__in=ids).order_by("pk").locked(skip=True)
        locked = list(free.values_list("pk", flat=True))
        # Asked again under the lock, since it may have been retried or restarted meanwhile.
        # As a column and not as a filter, which would tempt the planner away from the key.
        verdict = ExpressionWrapper(self.condition, BooleanField())
        verdicts = self.table.filter(pk__in=locked).values_list("pk", verdict)
        due = [pk for pk, is_due in verdicts if is_due]
        return self.erase(due) if due else 0
