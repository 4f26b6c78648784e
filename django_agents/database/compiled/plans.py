"""Statements that PostgreSQL plans once for a connection, and not each time they run.

Planning is a third of the server's work for a statement that moves one row. But a plan that was
made for an empty table is still used when that has grown. So it is only for a statement that every
index it could use serves well, and only while full scans are turned off.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Field

from django_agents.core.names import digest
from django_agents.database import pipeline
from django_agents.database.compiled.parameters import Parameters, listed
from django_agents.database.dialects import PostgreSQL


class Plans:
    """Those of one driver connection."""

    def __init__(self, dialect: PostgreSQL) -> None:
        self._dialect = dialect
        self._raw = dialect.connection.connection
        self._is_direct: bool | None = None
        self._names: set[str] = set()

    def are_usable(self) -> bool:
        current = self._dialect.connection
        current.close_if_health_check_failed()  # Or that could happen just before the EXECUTE.
        # After an error they may be gone: users' code can drop them.
        is_sound = current.connection is self._raw and not current.errors_occurred
        if not is_sound or not self._dialect.can_pipeline():
            return False
        if self._is_direct is None:
            self._is_direct, self._names = self._dialect.describe_session()
        return self._is_direct

    def name_of(self, sql: str) -> str:
        name = _name(sql)
        if name not in self._names:
            with self._dialect.connection.cursor() as cursor:
                cursor.execute(pipeline.OwnSql(f"PREPARE {name} AS {sql}"))
            self._names.add(name)
        return name


@lru_cache
def _name(sql: str) -> str:
    """The server's logs show only this, so it tells the verb and the table."""
    verb, table = sql.partition(" ")[0].lower(), sql.split('"')[1]
    return f"{verb}_{table}_{digest(sql)[:12]}"


class Numbered(Parameters):
    """Leaves `$1`, `$2` and so on in the statement, so that its text is the same each time."""

    def __init__(self, current: BaseDatabaseWrapper, plans: Plans) -> None:
        self._connection = current
        self._plans = plans
        self._plain = Parameters(current)
        self._arguments: list[str] = []
        self.bound = self._plain.bound

    def bind(self, value: Any) -> str:
        return self._number([self._plain.bind(value)])[0]

    def of(self, value: Any) -> str:
        return self._number([self._plain.of(value)])[0]

    def among(self, values: Any) -> str:
        return f"IN ({','.join(self._number(map(self._plain.of, listed(values))))})"

    def of_columns(self, columns: Iterable[tuple["Field[Any, Any]", Any]]) -> list[str]:
        return self._number(self._plain.of_columns(columns))

    def of_limit(self, limit: int) -> str:
        return self.of(limit)

    def finish(self, sql: str) -> str:
        return f"EXECUTE {self._plans.name_of(sql)}({','.join(self._arguments)})"

    @contextmanager
    def on_its_own(self) -> Iterator[None]:
        with pipeline.pipelining(self._connection):
            pipeline.send(self._connection, "SET LOCAL enable_seqscan = off")
            yield

    def _number(self, arguments: Iterable[str]) -> list[str]:
        before = len(self._arguments)
        self._arguments += arguments
        return [f"${index + 1}" for index in range(before, len(self._arguments))]


def start(current: BaseDatabaseWrapper) -> None:
    """Called for a connection of a worker's thread: when it is new, and after an error."""
    if current.vendor == "postgresql":
        vars(current)["agents_plans"] = Plans(PostgreSQL(current))


def parameters(current: BaseDatabaseWrapper) -> Parameters:
    """For a statement that is to keep its plan, if this connection can."""
    plans: Plans | None = vars(current).get("agents_plans")
    return Numbered(current, plans) if plans and plans.are_usable() else Parameters(current)
