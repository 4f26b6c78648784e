"""Puts values into a statement in the way that its database reads fastest.

SQLite keeps statements compiled, so there every value is bound and the text repeats. The other
drivers merge parameters into the text themselves, slowly, so numbers, times and the app's own
words are written out. Users' text is always bound.
"""

from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import CharField, DateTimeField, Field, JSONField

from django_agents.database import fields
from django_agents.database.dialects import dialect_of

EMPTY_VALUES = frozenset(["", "null", "{}", "[]"])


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
        """For a lookup: one value, or the list of an IN."""
        if isinstance(value, int):
            return self.bind(value) if self._binds_all else number(value)
        if isinstance(value, str):
            return self.bind(fields.escape(value))
        if isinstance(value, datetime):
            return self._time(value)
        if not isinstance(value, Collection):
            return self.bind(value)
        if len(value) != 1 and all(type(one) is int for one in value):
            return ",".join(map(str, value)) or "NULL"  # Binding hundreds of ids is slow anywhere.
        return ",".join([self.of(one) for one in value])

    def of_column(self, field: "Field[Any, Any]", value: Any) -> str:
        if value is None or isinstance(value, int):
            if self._binds_all:
                return self.bind(value)
            return "NULL" if value is None else number(value)
        if type(value) is str and value.isascii() and "\0" not in value:
            is_own_word = value in EMPTY_VALUES or (type(field) is CharField and value.isalpha())
            if not isinstance(field, JSONField):
                return f"'{value}'" if is_own_word and not self._binds_all else self.bind(value)
        if isinstance(field, DateTimeField):
            return self._time(value)
        return self.bind(field.get_db_prep_save(getattr(value, "value", value), self._connection))

    def of_limit(self, limit: int) -> str:
        return number(limit)

    def finish(self, sql: str) -> str:
        """What to send for the statement that holds all these values."""
        return sql

    def on_its_own(self) -> AbstractContextManager[None]:
        """Wraps the sending of a statement that is a whole transaction."""
        return nullcontext()

    def _time(self, value: datetime) -> str:
        literal = self._dialect.time_literal(value)
        return literal or self.bind(self._connection.ops.adapt_datetimefield_value(value))
