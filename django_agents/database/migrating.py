"""Migration operations that leave the tables in use. They need `atomic = False`.

Each can run again after an interruption. On PostgreSQL none holds a lock that stops writes while
it reads a table. A statement that waits for a lock blocks all behind it, so it soon gives up, and
tries again.
"""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.db import Error, migrations, models, transaction

from django_agents.core.logs import logger
from django_agents.database.dialects import dialect_of
from django_agents.database.readable import Readable

LOCK_TIMEOUT_MS = 400
PAUSE_SECONDS = 1.0
GAP_SEARCH_SECONDS = 10.0


def briefly_locking(editor: Any, model: Any, change: Callable[[], object]) -> None:
    """Repeat `change` until it gets its locks without a long wait."""
    connection = editor.connection
    if editor.collect_sql or connection.in_atomic_block:  # The locks are the caller's to end.
        change()
        return
    table = editor.quote_name(model._meta.db_table)
    # On MariaDB, DDL that waits is a deadlock for a transaction that has read the table and goes
    # on to write it, and that one loses. So first look for a moment in which nobody has it.
    if connection.vendor == "mysql" and connection.mysql_is_mariadb:
        give_up_at = time.monotonic() + GAP_SEARCH_SECONDS
        while time.monotonic() < give_up_at:
            if _try(connection, table, change, may_wait=False):
                return
            time.sleep(0.01)
    for tries in itertools.count():
        began = time.monotonic()
        if _try(connection, table, change, may_wait=True):
            break
        if tries % 30 == 2:
            logger.warning("Waiting for another transaction to leave %s", model._meta.db_table)
        time.sleep(PAUSE_SECONDS)
    # Those who waited go first, or a transaction's waits for several tables would add up.
    if (took := time.monotonic() - began) > 0.1:
        time.sleep(min(took, PAUSE_SECONDS))


def _try(connection: Any, table: str, change: Callable[[], object], *, may_wait: bool) -> bool:
    try:
        with _impatient(connection, table, may_wait=may_wait):
            change()
    except Error as error:
        if not dialect_of(connection).is_contention(error):
            raise
        return False
    return True


@contextmanager
def _impatient(connection: Any, table: str, *, may_wait: bool) -> Iterator[None]:
    with connection.cursor() as cursor:
        if connection.vendor == "mysql":  # It has no transactions around DDL.
            cursor.execute("SELECT @@lock_wait_timeout, @@innodb_lock_wait_timeout")
            before = cursor.fetchone()
            setting = "SET lock_wait_timeout = %s, innodb_lock_wait_timeout = %s"
            cursor.execute(setting, [int(may_wait), 1])
            try:
                yield
            finally:
                cursor.execute(setting, before)
            return
        with transaction.atomic(connection.alias):
            dialect_of(connection).begin_writing()
            if connection.vendor == "postgresql":
                # This stops no writes. Autovacuum gives way only to one who waits for a second.
                cursor.execute(f"LOCK TABLE {table} IN SHARE UPDATE EXCLUSIVE MODE")
                cursor.execute(f"SET LOCAL lock_timeout = {LOCK_TIMEOUT_MS}")
            yield


class CreateTable(migrations.CreateModel):
    def database_forwards(self, app_label: str, editor: Any, before: Any, after: Any) -> None:
        model = after.apps.get_model(app_label, self.name)
        if not self.allow_migrate_model(editor.connection.alias, model):
            return
        if _has_table(editor, model) and not editor.collect_sql:
            if model._base_manager.using(editor.connection.alias).exists():
                return
            editor.delete_model(model)  # It may lack an index.
        editor.create_model(model)
        while editor.deferred_sql:
            editor.execute(editor.deferred_sql.pop(0), None)

    def database_backwards(self, app_label: str, editor: Any, before: Any, after: Any) -> None:
        if _has_table(editor, before.apps.get_model(app_label, self.name)):
            super().database_backwards(app_label, editor, before, after)


class _TableOperation(migrations.operations.base.Operation):
    """Takes a table from one state to the other, in either direction."""

    model_name: str

    def database_forwards(self, app_label: str, editor: Any, before: Any, after: Any) -> None:
        old, new = (state.apps.get_model(app_label, self.model_name) for state in (before, after))
        if self.allow_migrate_model(editor.connection.alias, new):
            self.change(editor, old, new)

    def database_backwards(self, app_label: str, editor: Any, before: Any, after: Any) -> None:
        self.database_forwards(app_label, editor, before, after)

    def change(self, editor: Any, old: Any, new: Any) -> None:
        raise NotImplementedError


class AlterTable(_TableOperation):
    """Adds CHECK constraints, and columns that are nullable or have a `db_default`.

    A field that the table has already may get other choices, or another `db_default`.
    """

    def __init__(
        self, model_name: str, *checks: models.CheckConstraint, **fields: "models.Field[Any, Any]"
    ) -> None:
        self.model_name, self.checks, self.fields = model_name, checks, fields

    def describe(self) -> str:
        return f"Add or alter {', '.join(self.fields)} on {self.model_name}"

    def state_forwards(self, app_label: str, state: Any) -> None:
        model = state.models[app_label, self.model_name]
        model.fields.update(self.fields)
        model.options["constraints"] = [*model.options["constraints"], *self.checks]
        state.reload_model(app_label, self.model_name, delay=True)

    def change(self, editor: Any, old: Any, new: Any) -> None:
        if editor.connection.vendor == "sqlite":
            briefly_locking(editor, new, lambda: self._rebuild(editor, old, new))
            return
        is_postgresql = editor.connection.vendor == "postgresql"
        table = f"ALTER TABLE {editor.quote_name(new._meta.db_table)} "
        were, are = _checks(editor, old), _checks(editor, new)
        changed = sorted({name for name, _ in were.items() ^ are.items()})
        added = [name for name in changed if name in are]
        dropped = sorted(_indexes_and_constraints(editor, old).intersection(changed))
        clauses = [
            *(str(editor._delete_check_sql(old, name)).removeprefix(table) for name in dropped),
            *self._clauses(editor, old, new),
            *(f"ADD {are[name]}{' NOT VALID' * is_postgresql}" for name in added),
        ]
        sql = table + ", ".join(clauses)
        if not is_postgresql and editor.connection.mysql_is_mariadb:  # Or it would copy the table.
            sql = f"SET STATEMENT check_constraint_checks = OFF FOR {sql}"
        if clauses:
            briefly_locking(editor, new, lambda: editor.execute(sql, None))
        for name in added if is_postgresql else ():
            editor.execute(f"{table}VALIDATE CONSTRAINT {editor.quote_name(name)}", None)

    def _clauses(self, editor: Any, old: Any, new: Any) -> Iterator[str]:
        present = _columns(editor, old)
        were, are = ({field.name: field for field in one._meta.fields} for one in (old, new))
        for name in self.fields:
            field = are.get(name) or were[name]
            column = editor.quote_name(field.column)
            if name not in are:
                if field.column in present:
                    yield f"DROP COLUMN {column}"
            elif field.column not in present:
                yield f"ADD COLUMN {column} {_filled(editor, *editor.column_sql(new, field))}"
            elif name in were and were[name].db_default != field.db_default:
                sql = editor._alter_column_database_default_sql(
                    new, were[name], field, drop=not field.has_db_default()
                )
                yield _filled(editor, *sql)

    def _rebuild(self, editor: Any, old: Any, new: Any) -> None:
        """SQLite changes a constraint only by copying the table."""
        table = new._meta.db_table
        for clause in self._clauses(editor, old, new):
            if clause.startswith("ADD"):
                editor.execute(f"ALTER TABLE {editor.quote_name(table)} {clause}", None)
        # A copy made by an interrupted migration may have later columns. It needs no other.
        known = {field.column for model in (old, new) for field in model._meta.fields}
        if _columns(editor, old) - known:
            return
        # The copy would count on from its highest id, and so give out those of deleted rows again.
        editor.execute("UPDATE sqlite_sequence SET name = %s WHERE name = %s", ["kept", table])
        editor._remake_table(new)
        editor.execute("DELETE FROM sqlite_sequence WHERE name = %s", [table])
        editor.execute("UPDATE sqlite_sequence SET name = %s WHERE name = %s", [table, "kept"])


class BuildIndex(_TableOperation):
    """Adds an index, or replaces the one of its name, which serves until the new one is ready."""

    def __init__(self, model_name: str, index: models.Index) -> None:
        self.model_name, self.index, self.name = model_name, index, index.name

    def describe(self) -> str:
        return f"Build the index {self.name} on {self.model_name}"

    def state_forwards(self, app_label: str, state: Any) -> None:
        options = state.models[app_label, self.model_name].options
        others = [index for index in options["indexes"] if index.name != self.name]
        options["indexes"] = [*others, self.index]
        state.reload_model(app_label, self.model_name, delay=True)

    def change(self, editor: Any, old: Any, new: Any) -> None:
        was, index = (
            next((one for one in model._meta.indexes if one.name == self.name), None)
            for model in (old, new)
        )
        if _must_stay_writable(editor, new):
            self._swap(editor, old, index, is_replaced=was is not None)
            return

        def in_place() -> None:
            if self.name in _indexes_and_constraints(editor, old):
                editor.remove_index(old, _named(self.name))
            if index:
                editor.add_index(new, index)

        briefly_locking(editor, new, in_place)

    def _swap(self, editor: Any, model: Any, index: Any, *, is_replaced: bool) -> None:
        """An interrupted build leaves an invalid index, so only a finished one gets the name."""
        current, spare, retired = (_named(self.name + end) for end in ("", "_new", "_old"))
        present = _indexes_and_constraints(editor, model)

        def send(action: Any, *indexes: Any) -> None:
            if editor.connection.vendor == "mysql":  # It locks only at the start and the end.
                briefly_locking(editor, model, lambda: action(model, *indexes))
            elif action == editor.rename_index:  # That stops no writes.
                action(model, *indexes)
            else:
                action(model, *indexes, concurrently=True)

        for leftover in (spare, retired):
            if leftover.name in present:
                send(editor.remove_index, leftover)
        if index and self.name in present and not is_replaced:
            return
        if index:
            built = index.clone()
            built.name = spare.name
            send(editor.add_index, built)
        if self.name in present:
            send(editor.rename_index, current, retired)
        if index:
            send(editor.rename_index, spare, current)
        if self.name in present:
            send(editor.remove_index, retired)


def _named(name: str) -> models.Index:
    """Enough to rename or drop it."""
    return models.Index(name=name, fields=["id"])


def _must_stay_writable(editor: Any, model: Any) -> bool:
    """A concurrent build waits for every older transaction, which a new table has no need to."""
    connection = editor.connection
    if connection.vendor == "sqlite" or connection.in_atomic_block:
        return False
    return bool(editor.collect_sql or model._base_manager.using(connection.alias).exists())


def _checks(editor: Any, model: Any) -> dict[str, str]:
    return {
        one.name: one.constraint_sql(model, editor)
        for one in model._meta.constraints
        if isinstance(one, Readable | models.CheckConstraint)
    }


def _filled(editor: Any, sql: str, params: list[Any]) -> str:
    return sql % tuple(map(editor.quote_value, params))


# For `sqlmigrate`, these answer by the model, since the database may be in any state.


def _has_table(editor: Any, model: Any) -> bool:
    return (
        editor.collect_sql or model._meta.db_table in editor.connection.introspection.table_names()
    )


def _columns(editor: Any, model: Any) -> set[str]:
    if editor.collect_sql:
        return {field.column for field in model._meta.fields}
    with editor.connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {editor.quote_name(model._meta.db_table)} WHERE 1 = 0")
        return {column[0] for column in cursor.description}


def _indexes_and_constraints(editor: Any, model: Any) -> set[str]:
    if editor.collect_sql:
        return {one.name for one in [*model._meta.indexes, *model._meta.constraints]}
    with editor.connection.cursor() as cursor:
        if editor.connection.vendor == "sqlite":  # Django would parse all of the table's checks.
            return {row[0] for row in cursor.execute("SELECT name FROM sqlite_master").fetchall()}
        return set(editor.connection.introspection.get_constraints(cursor, model._meta.db_table))
