"""Querysets that are compiled once.

Building and compiling a queryset takes several times as long as running a simple one. The
queries on the hot path are still written with the ORM, but pay for that only once.
"""

import inspect
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, Generic, TypeVar

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import DateTimeField, Expression, Field, Model, QuerySet
from django.db.models.base import ModelState
from django.db.models.expressions import Col
from django.db.models.query import FlatValuesListIterable, ModelIterable

from django_agents.database import pipeline
from django_agents.database.compiled import plans
from django_agents.database.compiled.parameters import Parameters, number
from django_agents.database.dialects import dialect_of
from django_agents.database.fields import MARK, ExactTextField
from django_agents.database.pipeline import Future
from django_agents.database.routing import connection

Row = TypeVar("Row")

# Django writes a limit into the SQL as a number. This one marks the place.
LIMIT_MARK = 1_987_654_321
FEW_ROWS = 16
PLACEHOLDER = re.compile(r"(IN \(%s\)|%s)")


class Argument(Expression):
    """Stands for a value, or for the values of an `__in`, that each call supplies."""

    def __init__(self, index: int) -> None:
        super().__init__(output_field=Field())
        self.index = index

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, tuple[Any, ...]]:
        return "%s", (self,)


class Prepared(Generic[Row]):
    """Decorates a function that builds a queryset. Calling the result gives the list of rows.

    The function is called once, with stand-ins, so it may only put its arguments in lookups.
    """

    def __init__(self, build: Callable[..., QuerySet[Any, Row]]) -> None:
        self._build = build
        self._compiled: dict[tuple[str, bool], Compiled] = {}

    def __call__(self, *arguments: Any, limit: int | None = None) -> list[Row]:
        return self._ask([arguments], limit).get()

    def ask(
        self, *arguments: Any, limit: int | None = None, keeps_plan: bool = False
    ) -> Future[list[Row]]:
        """As a call, but it can share its round trip with the statements that follow."""
        return self._ask([arguments], limit, keeps_plan)

    def for_each(self, calls: Sequence[tuple[Any, ...]], limit: int | None = None) -> list[Row]:
        """The rows of several calls, each with the limit, fetched in one statement."""
        return self._ask(calls, limit).get() if calls else []

    def sql(self, arguments: tuple[Any, ...], params: Parameters) -> str:
        """For use as a subquery."""
        return self._compile(connection(), None).sql(arguments, None, params)

    def _ask(
        self, calls: Sequence[tuple[Any, ...]], limit: int | None, keeps_plan: bool = False
    ) -> Future[list[Row]]:
        current = connection()
        compiled = self._compile(current, limit)
        params = plans.parameters(current) if keeps_plan else Parameters(current)
        selects = [compiled.sql(arguments, limit, params) for arguments in calls]
        if len(selects) > 1:
            selects = [f"SELECT * FROM ({select}) AS part" for select in selects]
        sql = params.finish(" UNION ALL ".join(selects))
        return pipeline.ask(current, sql, params.bound, compiled.read)

    def _compile(self, current: BaseDatabaseWrapper, limit: int | None) -> "Compiled":
        key = (current.alias, limit is None)
        if key not in self._compiled:
            count = len(inspect.signature(self._build).parameters)
            queryset = self._build(*map(Argument, range(count)))
            self._compiled[key] = Compiled(
                queryset if limit is None else queryset[:LIMIT_MARK], current
            )
        return self._compiled[key]


def _make_aware(value: datetime | None, column: Any, current: BaseDatabaseWrapper) -> Any:
    """As Django's converter, without the checks that take most of its time."""
    return value and datetime.combine(value, value.time(), value.tzinfo or current.timezone)


class Compiled:
    def __init__(self, queryset: QuerySet[Any, Any], current: BaseDatabaseWrapper) -> None:
        compiler = queryset.query.get_compiler(connection=current)
        sql, params = compiler.as_sql()
        # Constants are written out, since only they can match the condition of a narrow index.
        self._params = [param for param in params if not isinstance(param, int)]
        marks = [number(param) if isinstance(param, int) else "%s" for param in params]
        parts = PLACEHOLDER.split(sql % tuple(marks))
        self._pieces, self._marks = parts[::2], parts[1::2]
        selected: list[Any] = [column for column, _, _ in compiler.select[: compiler.col_count]]
        to_time = getattr(current.ops, "convert_datetimefield_value", None)
        self._converters = [
            (
                index,
                _make_aware if convert == to_time and isinstance(column, Col) else convert,
                column,
            )
            for index, (converters, column) in compiler.get_converters(selected).items()
            for convert in converters
        ]
        self._has_times = any(isinstance(c.output_field, DateTimeField) for c in selected)
        self._model: type[Model] = queryset.model
        self._shape = queryset._iterable_class
        self._names = [
            name or getattr(column, "target").attname  # noqa: B009
            for column, _, name in compiler.select[: compiler.col_count]
            if self._shape is ModelIterable
        ]

    def read(self, cursor: Any) -> list[Any]:
        current = cursor.db
        if self._has_times and cursor.rowcount > FEW_ROWS:
            dialect_of(current).expect_many_rows(cursor)
        rows = cursor.fetchall()
        if self._converters and rows:
            rows = self._converted(rows, current)
        if self._shape is ModelIterable:
            return [self._instance(row, current.alias) for row in rows]
        return [row[0] for row in rows] if self._shape is FlatValuesListIterable else list(rows)

    def sql(self, arguments: Any, limit: int | None, params: Parameters) -> str:
        sql = [self._pieces[0]]
        for param, mark, piece in zip(self._params, self._marks, self._pieces[1:], strict=True):
            if isinstance(param, Argument):
                write = params.of if mark == "%s" else params.among
                sql += (write(arguments[param.index]), piece)
            else:  # The compiler has adapted it already.
                sql += (mark % params.bind(param), piece)
        if limit is not None:
            sql[-1] = sql[-1].replace(str(LIMIT_MARK), params.of_limit(limit))
        return "".join(sql)

    def _converted(self, rows: list[Any], current: BaseDatabaseWrapper) -> list[Any]:
        columns: list[Sequence[Any]] = list(zip(*rows, strict=True))
        for index, convert, column in self._converters:
            if not _changes_nothing(column.output_field, columns[index]):
                columns[index] = [convert(value, column, current) for value in columns[index]]
        return list(zip(*columns, strict=True))

    def _instance(self, row: tuple[Any, ...], alias: str) -> Model:
        instance = self._model.__new__(self._model)
        state = ModelState()
        state.db, state.adding = alias, False
        instance.__dict__ = dict(zip(self._names, row, strict=True), _state=state)
        return instance


def _changes_nothing(field: "Field[Any, Any]", values: Sequence[Any]) -> bool:
    return type(field) is ExactTextField and MARK not in "".join(filter(None, values))
