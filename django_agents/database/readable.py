"""What a column must hold for Django to read it.

SQLite stores anything in any column, PostgreSQL has the time "infinity", and MariaDB the date
"0000-00-00". One such cell fails every query that meets it, and with it the work of other rows.
"""

from collections.abc import Callable, Iterable
from typing import Any

from django.db.models import (
    BaseConstraint,
    BooleanField,
    DateTimeField,
    Field,
    ForeignKey,
    IntegerField,
)

from django_agents.core.moments import EARLIEST, LATEST

Terms = Callable[[str, "Field[Any, Any]"], list[str]]


class Readable(BaseConstraint):
    """Each column is NULL or of its field's type, and one of its choices if it has any.

    It covers the columns that the table has when the constraint is made. As it does not list
    them, `makemigrations` leaves it alone, and `AlterTable` renews it without a long lock.
    Only the first migration gives `fields` and `choices`.
    """

    def __init__(self, *, name: str, **listed: Any) -> None:
        super().__init__(name=name)
        self._listed = listed

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Readable) and self.deconstruct() == other.deconstruct()

    def deconstruct(self) -> Any:
        path, args, kwargs = super().deconstruct()
        return path, args, kwargs | self._listed

    def constraint_sql(self, model: Any, schema_editor: Any) -> Any:
        checks = self._checks(model, schema_editor)
        if schema_editor.connection.vendor != "sqlite":
            return schema_editor._check_sql(self.name, _all_of(checks.values()))
        # One for each column, since SQLite compiles only those whose column an UPDATE sets.
        return ", ".join(
            schema_editor._check_sql(f"{self.name}_{name}", check) for name, check in checks.items()
        )

    def create_sql(self, model: Any, schema_editor: Any) -> Any:
        check = _all_of(self._checks(model, schema_editor).values())
        return schema_editor._create_check_sql(model, self.name, check)

    def remove_sql(self, model: Any, schema_editor: Any) -> Any:
        return schema_editor._delete_check_sql(model, self.name)

    def validate(self, *_: Any, **__: Any) -> None:
        """The fields validate the same themselves."""

    def _checks(self, model: Any, schema_editor: Any) -> dict[str, str]:
        terms_for: Terms = _TERMS.get(schema_editor.connection.vendor, lambda column, field: [])
        checks = {}
        meta = model._meta
        own = [field.name for field in meta.local_concrete_fields if field is not meta.auto_field]
        for name in self._listed.get("fields", own):
            field = meta.get_field(name)
            column = schema_editor.quote_name(field.column)
            if field.choices:
                choices = (schema_editor.quote_value(choice) for choice, _ in field.flatchoices)
                checks[name] = f"({' OR '.join(f'{column} = {choice}' for choice in choices)})"
            elif terms := terms_for(column, field):
                checks[name] = _all_of(terms)
        return checks


def _all_of(terms: Iterable[str]) -> str:
    return " AND ".join(terms) or "1 = 1"


def _in_range(column: str, zone: str = "") -> str:
    first, last = (f"'{moment:%Y-%m-%d %H:%M:%S}{zone}'" for moment in (EARLIEST, LATEST))
    return f"{column} BETWEEN {first} AND {last}"


def _on_sqlite(column: str, field: "Field[Any, Any]") -> list[str]:
    if isinstance(field, DateTimeField):
        # Adding nothing makes it carry 31 February over into March, which then differs.
        seconds = f"substr({column},1,19)"  # With spaces, Django's introspection fails on it.
        is_real = f"datetime({seconds}, '+0 days') IS {seconds}"
        term = f"{_in_range(column)} AND {is_real} AND julianday({column}) IS NOT NULL"
    else:
        is_number = isinstance(field, IntegerField | BooleanField | ForeignKey)
        term = f"typeof({column}) = '{'integer' if is_number else 'text'}'"
    return [f"({column} IS NULL OR {term})" if field.null else term]


def _on_postgresql(column: str, field: "Field[Any, Any]") -> list[str]:
    return [_in_range(column, "+00")] if isinstance(field, DateTimeField) else []


def _on_mysql(column: str, field: "Field[Any, Any]") -> list[str]:
    if not isinstance(field, DateTimeField):
        return []
    return [_in_range(column), f"MONTH({column}) > 0", f"DAYOFMONTH({column}) > 0"]


_TERMS: dict[str, Terms] = {"sqlite": _on_sqlite, "postgresql": _on_postgresql, "mysql": _on_mysql}
