"""INSERT, UPDATE and DELETE by primary key, without the cost of compiling a query for each."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import CharField, Field, Model, TextField
from django.db.models.constants import OnConflict

from django_agents.database import pipeline
from django_agents.database.compiled import plans
from django_agents.database.compiled.parameters import Parameters
from django_agents.database.compiled.queries import Prepared
from django_agents.database.dialects import dialect_of
from django_agents.database.pipeline import Future
from django_agents.database.querysets import CHUNK
from django_agents.database.routing import connection

# A statement stays below MySQL's limit on the size of a packet.
MOST_CHARACTERS = 1_000_000


class Table:
    def __init__(self, model: type[Model], current: BaseDatabaseWrapper) -> None:
        meta, quote = (model._meta.concrete_model or model)._meta, current.ops.quote_name
        self.name = quote(meta.db_table)
        self.pk = quote(meta.pk.column or "")
        self.fields: dict[str, Field[Any, Any]] = {}
        for field in meta.concrete_fields:
            self.fields[field.name] = self.fields[field.attname] = field
        self.columns = {name: quote(field.column or "") for name, field in self.fields.items()}
        self.inserted = [field for field in meta.concrete_fields if field is not meta.auto_field]
        self._conflict_clauses: dict[tuple[str, ...], str] = {}
        self.has_auto_pk = meta.auto_field is not None
        self.column_list = ",".join(self.columns[field.name] for field in self.inserted)
        self.insert = f"INSERT INTO {self.name} ({self.column_list})"
        self.long_texts = [f.attname for f in self.inserted if isinstance(f, TextField)]
        self._names = {str(field.column): field.attname for field in self.inserted}
        self._has_default = [field.has_db_default() for field in self.inserted]
        self._short_texts = {str(f.column): f for f in self.inserted if isinstance(f, CharField)}

    def on_conflict(self, unique: Sequence[str], update: Sequence[str]) -> str:
        key = (*unique, "", *update)
        if key not in self._conflict_clauses:
            self._conflict_clauses[key] = self._on_conflict(unique, update)
        return self._conflict_clauses[key]

    def _on_conflict(self, unique: Sequence[str], update: Sequence[str]) -> str:
        return connection().ops.on_conflict_suffix_sql(
            self.inserted,
            OnConflict.UPDATE,
            [self.fields[name].column for name in update],
            [self.fields[name].column for name in unique],
        )

    def _read(self, row: Model) -> Iterator[Any]:
        return map(vars(row).__getitem__, self._names.values())

    def as_json(self, row: Model) -> dict[str, Any]:
        """A column that is left out is NULL."""
        pairs = zip(self._names, self._read(row), strict=True)
        columns = {column: value for column, value in pairs if value is not None}
        for column, field in self._short_texts.items():
            if (text := columns.get(column)) and not text.isprintable():
                columns[column] = field.get_prep_value(text)
        return columns

    def values_of(self, row: Model, params: Parameters) -> str:
        return ",".join(params.of_columns(zip(self.inserted, self._read(row), strict=True)))

    def filled(self, row: Model, params: Parameters) -> tuple[str, str]:
        """The columns and their values, without NULLs that would only cost the server time."""
        columns = zip(self.inserted, self._read(row), self._has_default, strict=True)
        filled = [(field, one) for field, one, is_needed in columns if is_needed or one is not None]
        names = [self.columns[field.name] for field, _ in filled]
        return ",".join(names), ",".join(params.of_columns(filled))

    def assignments(self, columns: Mapping[str, Any], params: Parameters) -> str:
        values = params.of_columns([(self.fields[name], value) for name, value in columns.items()])
        pairs = zip(columns, values, strict=True)
        return ",".join([f"{self.columns[name]}={value}" for name, value in pairs])

    def conditions(self, matching: Mapping[str, Any], params: Parameters) -> list[str]:
        """Each column has its value, or one of several."""
        return [f"{self.columns[name]} {params.among(value)}" for name, value in matching.items()]


@cache
def _table(model: type[Model], alias: str) -> Table:
    return Table(model, connection())


def insert(row: Model) -> None:
    """Insert one row, and give it its primary key."""
    current = connection()
    into = _table(type(row), current.alias)
    params = Parameters(current)
    columns, values = into.filled(row, params)
    sql = f"INSERT INTO {into.name} ({columns}) VALUES ({values})"
    if not into.has_auto_pk:
        pipeline.ask(current, sql, params.bound, _row_count).get()
    elif current.features.can_return_columns_from_insert:
        row.pk = pipeline.ask(
            current, f"{sql} RETURNING {into.pk}", params.bound, _only_value
        ).get()
    else:
        row.pk = pipeline.ask(current, sql, params.bound, attrgetter("lastrowid")).get()
    row._state.db, row._state.adding = current.alias, False


def _only_value(cursor: Any) -> Any:
    return cursor.fetchall()[0][0]


def _row_count(cursor: Any) -> int:
    return int(cursor.rowcount)


def insert_all(
    rows: Sequence[Model], *, unique: Sequence[str] = (), update: Sequence[str] = ()
) -> None:
    """Insert rows of one model, in order, or `update` those that exist. They learn no keys."""
    if not rows:
        return
    current = connection()
    into = _table(type(rows[0]), current.alias)
    suffix = into.on_conflict(unique, update) if update else ""
    from_json = len(rows) > 2 and dialect_of(current).rows_from_json(into.name, into.column_list)
    for batch in _batches(into, rows):
        params = Parameters(current)
        if from_json:
            source = from_json
            params.bind(json.dumps([into.as_json(row) for row in batch], default=str))
        else:
            source = f"VALUES ({'),('.join([into.values_of(row, params) for row in batch])})"
        pipeline.send(current, f"{into.insert} {source} {suffix}", params.bound)


def insert_if(row: Model, guard: type[Model], matching: Mapping[str, Any]) -> bool:
    """Insert `row` if a row of `guard` matches and can be locked at once. Say if it did."""
    current = connection()
    lock = dialect_of(current).share_lock
    if lock is None:
        return False
    into, source = _table(type(row), current.alias), _table(guard, current.alias)
    params = plans.parameters(current)
    values = into.values_of(row, params)
    where = " AND ".join(source.conditions(matching, params))
    sql = params.finish(f"{into.insert} SELECT {values} FROM {source.name} WHERE {where} {lock}")
    with params.on_its_own():
        inserted = pipeline.ask(current, sql, params.bound, _row_count)
    return inserted.get() > 0


def _batches(into: Table, rows: Sequence[Model]) -> Iterator[Sequence[Model]]:
    start = size = 0
    for index, row in enumerate(rows):
        values = vars(row)
        own_size = sum([len(values[name] or "") for name in into.long_texts])
        if index > start and (index - start == CHUNK or size + own_size > MOST_CHARACTERS):
            yield rows[start:index]
            start, size = index, 0
        size += own_size
    yield rows[start:]


def update(model: type[Model], ids: Collection[Any], columns: Mapping[str, Any]) -> None:
    if not ids or not columns:
        return
    current = connection()
    target = _table(model, current.alias)
    params = Parameters(current)
    changes = target.assignments(columns, params)
    sql = f"UPDATE {target.name} SET {changes} WHERE {target.pk} {params.among(ids)}"
    pipeline.send(current, sql, params.bound)


def update_each(model: type[Model], changes: Iterable[tuple[Any, Mapping[str, Any]]]) -> None:
    """Give each primary key its columns. Rows that change alike share a statement."""
    alike = defaultdict(list)
    for pk, columns in changes:
        alike[tuple(columns.items())].append(pk)
    for items, ids in alike.items():
        update(model, ids, dict(items))


def update_unless(
    model: type[Model],
    matching: Mapping[str, Any],
    columns: Mapping[str, Any],
    found: list[tuple[Prepared[Any], tuple[Any, ...]]],
) -> Future[int]:
    """Update the rows that match, if no subquery finds anything. The future gives their count."""
    current = connection()
    target = _table(model, current.alias)
    params = plans.parameters(current)
    changes = target.assignments(columns, params)
    terms = target.conditions(matching, params)
    terms += [f"NOT EXISTS ({query.sql(arguments, params)})" for query, arguments in found]
    sql = params.finish(f"UPDATE {target.name} SET {changes} WHERE {' AND '.join(terms)}")
    return pipeline.ask(current, sql, params.bound, _row_count)


def delete(model: type[Model], ids: Collection[Any]) -> None:
    if not ids:
        return
    current = connection()
    target = _table(model, current.alias)
    params = Parameters(current)
    plain = f"DELETE FROM {target.name} WHERE {target.pk} {params.among(ids)}", params.bound
    for sql, bound in dialect_of(current).deletes(target.name, target.pk, ids) or [plain]:
        pipeline.send(current, sql, bound)
