"""Puts values into a statement in the way that its database reads fastest.

SQLite keeps statements compiled, so there every value is bound and the text repeats. The other
drivers merge parameters into the text themselves, slowly, so numbers, times and the app's own
words are written out. Users' text is always bound.
"""

from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import CharField, DateTimeField, Field, JSONField

from django_agents.database import fields
from django_agents.database.dialects import dialect_of

EMPTY_VALUES = frozenset(["", "null", "{}", "[]"])
NUMBERS = frozenset([int, bool])


def number(value: int) -> str:
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    return f"{value:d}"


class Parameters:
    """Each method gives the SQL for a value, and adds to `bound` what that leaves open."""

    def __init__(self, current: BaseDatabaseWrapper) -> None:
        self.bound: list[Any] = []
        self._connection = current
        self._dialect = dialect_of(current)
        self._binds_all = self._dialect.keeps_statements

    def bind(self, value: Any) -> str:
        self.bound.append(value)
        return "%s"

    def of(self, value: Any) -> str:
        """For a lookup."""
        if isinstance(value, int):
            return self.bind(value) if self._binds_all else number(value)
        if isinstance(value, str):
            return self.bind(fields.escape(value))
        return self._time(value) if isinstance(value, datetime) else self.bind(value)

    def among(self, values: Any) -> str:
        """What follows a column that must have this value, or one of these."""
        values = listed(values)
        if len(values) > 1 and set(map(type, values)) == {int}:
            return self._dialect.among_numbers(values)  # Binding hundreds is slow anywhere.
        return f"IN ({','.join(map(self.of, values)) or 'NULL'})"

    def of_columns(self, columns: Iterable[tuple["Field[Any, Any]", Any]]) -> list[str]:
        if self._binds_all:
            stored = [
                value if value is None or type(value) in NUMBERS else self._stored(field, value)
                for field, value in columns
            ]
            self.bound += stored
            return ["%s"] * len(stored)
        return [
            "NULL"
            if value is None
            else (str(value) if type(value) in NUMBERS else self._of_column(field, value))
            for field, value in columns
        ]

    def of_limit(self, limit: int) -> str:
        return number(limit)

    def finish(self, sql: str) -> str:
        """What to send for the statement that holds all these values."""
        return sql

    def on_its_own(self) -> AbstractContextManager[None]:
        """Wraps the sending of a statement that is a whole transaction."""
        return nullcontext()

    def _of_column(self, field: "Field[Any, Any]", value: Any) -> str:
        if type(value) is str and not isinstance(field, JSONField):
            is_word = type(field) is CharField and value.isascii() and value.isalpha()
            if is_word or value in EMPTY_VALUES:
                return f"'{value}'"
        elif isinstance(field, DateTimeField):
            return self._time(value)
        elif isinstance(value, int):
            return number(value)
        return self.bind(self._stored(field, value))

    def _stored(self, field: "Field[Any, Any]", value: Any) -> Any:
        is_plain = type(value) is str and value.isascii() and "\0" not in value
        if is_plain and not isinstance(field, JSONField):
            return value
        if isinstance(field, DateTimeField):
            return self._connection.ops.adapt_datetimefield_value(value)
        return field.get_db_prep_save(getattr(value, "value", value), self._connection)

    def _time(self, value: datetime) -> str:
        literal = self._dialect.time_literal(value)
        return literal or self.bind(self._connection.ops.adapt_datetimefield_value(value))


def listed(values: Any) -> Collection[Any]:
    is_one = isinstance(values, int | str) or not isinstance(values, Collection)
    return [values] if is_one else values
