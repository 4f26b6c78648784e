"""A database as text: a line of facts, then a line for each row.

Rows go in and out by raw SQL, so that a change in how a field encodes its values cannot hide.
"""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path

from django.core.management.color import no_style
from django.db import connection, transaction
from django.db.migrations.executor import MigrationExecutor

FIRST_RELEASE = Path(__file__).with_name("database.jsonl")
REPOSITORY = Path(__file__).parents[2]


def tables(apps):
    models = apps.get_app_config("django_agents").get_models()
    return {model._meta.db_table: model for model in models if not model._meta.proxy}


def write(apps, facts, path):
    lines = [facts]
    with connection.cursor() as cursor:
        for table in sorted(tables(apps)):
            cursor.execute(f"SELECT * FROM {table} ORDER BY 1")
            columns = [column[0] for column in cursor.description]
            lines += [[table, dict(zip(columns, row, strict=True))] for row in cursor.fetchall()]
    text = "".join(f"{json.dumps(line, default=datetime.isoformat)}\n" for line in lines)
    for directory in (sys.prefix, REPOSITORY, sys.base_prefix):  # In tracebacks.
        text = text.replace(f"{directory}/", "")
    with path.open("x") as file:  # A stored database is never made again.
        file.write(text)


def load(apps, path=FIRST_RELEASE):
    """Returns the facts."""
    facts, *rows = map(json.loads, path.read_text().splitlines())
    models = tables(apps)
    with transaction.atomic(), connection.cursor() as cursor:
        for table, row in rows:
            fields = {field.column: field for field in models[table]._meta.concrete_fields}
            columns = ", ".join(map(connection.ops.quote_name, row))
            cursor.execute(
                f"INSERT INTO {table} ({columns}) VALUES ({', '.join(['%s'] * len(row))})",
                [_adapted(fields[column], value) for column, value in row.items()],
            )
        for statement in connection.ops.sequence_reset_sql(no_style(), models.values()):
            cursor.execute(statement)
    return facts


def load_and_migrate(migration, path):
    """Load the rows into the tables as they were at `migration`, and upgrade. Returns the facts."""
    target = [("django_agents", migration)]
    executor = MigrationExecutor(connection)
    executor.migrate(target)
    try:
        return load(executor.loader.project_state(target).apps, path)
    finally:
        executor = MigrationExecutor(connection)
        executor.migrate(executor.loader.graph.leaf_nodes())


def is_same(value, expected):
    """Unlike `==`, this tells types, zones and the order of keys, and takes NaN for itself."""
    return ascii(value) == ascii(expected)


def _adapted(field, value):
    if value is None or field.get_internal_type() != "DateTimeField":
        return value
    moment = datetime.fromisoformat(value).replace(tzinfo=UTC)
    return connection.ops.adapt_datetimefield_value(moment)
