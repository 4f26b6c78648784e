"""Checks of the database that the app lives on."""

import sqlite3
from collections.abc import Collection
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from django.apps import apps
from django.core import checks
from django.db import Error, connections, router
from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.version import get_version_tuple

from django_agents.checks.project import Messages
from django_agents.core.conf import conf
from django_agents.core.errors import AgentsError
from django_agents.core.plain_json import MAX_FRAME_BYTES
from django_agents.database.dialects import DIALECTS
from django_agents.database.routing import alias, connection

READ_COMMITTED = "READ COMMITTED"
# The default from SQLite 3.32. A full chunk of rows needs about half.
SQLITE_PARAMETERS = 32_766


def check_database(**_: Any) -> Messages:
    """The checks that need no connection."""
    with ExitStack() as stack:
        with suppress(AgentsError):  # The check of the settings names it.
            stack.enter_context(conf.tenancy.use(""))  # A router may answer by tenant.
        cause = _routing_error()
    if cause:
        hint = 'Route by app: give one answer wherever the app label is "django_agents".'
        return [checks.Error(cause, hint, id="django_agents.E104")]
    current = connection()
    if current.vendor not in DIALECTS:
        return [_unsupported(current, current.settings_dict["ENGINE"])]
    found: Messages = []
    if driver := _old_driver(current):
        message = f"django_agents needs psycopg 3.2+ or psycopg2, and Django is using {driver}."
        hint = 'Run `pip install --upgrade "psycopg[binary]"`.'
        found.append(checks.Error(message, hint, id="django_agents.E102"))
    if not current.settings_dict["AUTOCOMMIT"]:
        message = f'AUTOCOMMIT is off for "{current.alias}", so a worker would commit nothing.'
        hint = "Leave AUTOCOMMIT on. ATOMIC_REQUESTS gives each request a transaction."
        found.append(checks.Error(message, hint, id="django_agents.E105"))
    return found + _check_zone(current) + _check_isolation(current, _configured_isolation(current))


def check_server(databases: Collection[str] | None = None, **_: Any) -> Messages:
    """The checks that need a connection, for `migrate`, `runagents` and `check --database`."""
    if alias() not in (databases or ()) or (current := connection()).vendor not in DIALECTS:
        return []
    try:
        if missing := _missing_feature(current):
            return [_unsupported(current, missing)]
        if current.vendor == "sqlite":
            return _advise_on_sqlite(current)
        found = _check_encoding(current) + _check_packet(current)
        if _configured_isolation(current) is None:
            found += _check_isolation(current, _default_isolation(current))
    except Error:
        return []  # The calling command reports the connection error.
    return found


def _old_driver(current: BaseDatabaseWrapper) -> str | None:
    driver = current.Database  # type: ignore[attr-defined]
    # Before 3.2, waiting for a notification has no timeout.
    is_old = driver.__name__ == "psycopg" and get_version_tuple(driver.__version__) < (3, 2)
    return f"psycopg {driver.__version__}" if is_old else None


def _missing_feature(current: BaseDatabaseWrapper) -> str | None:
    if current.vendor == "sqlite":
        current.ensure_connection()
        most = current.connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER)
        return f"a build that takes {most:,} parameters" if most < SQLITE_PARAMETERS else None
    if not current.features.has_select_for_update_skip_locked:
        return "a version without SKIP LOCKED"
    if current.vendor == "mysql" and not current.features.supports_transactions:
        return "set to a storage engine without transactions"
    return None


def _check_zone(current: BaseDatabaseWrapper) -> Messages:
    """Times come back in this zone, and all but PostgreSQL store them as its wall times."""
    name = current.settings_dict["TIME_ZONE"]
    if name is None:
        return []
    year = (datetime.now(UTC) + timedelta(weeks=week) for week in range(53))
    if len({moment.astimezone(ZoneInfo(name)).utcoffset() for moment in year}) == 1:
        return []
    message = (
        f'The database "{current.alias}" has the TIME_ZONE "{name}". In the hour that its clocks '
        "repeat, work would run early and live workers would look dead."
    )
    hint = "Remove TIME_ZONE from DATABASES, or give django_agents a database of its own."
    return [checks.Error(message, hint, id="django_agents.E106")]


def _check_encoding(current: BaseDatabaseWrapper) -> Messages:
    if current.vendor == "postgresql":
        needed, queries = "UTF8", ["SHOW server_encoding"]
    else:
        needed = "utf8mb4"
        queries = [f"SELECT @@character_set_{scope}" for scope in ("database", "connection")]
    others = {_read(current, sql) for sql in queries} - {needed}
    if not others:
        return []
    message = (
        f'The database "{current.alias}" uses the encoding {min(others)}. Work fails if a name, '
        "a title or an error has a character that it lacks."
    )
    hint = f"Use {needed} for the database and its connections, before the first migrate."
    return [checks.Warning(message, hint, id="django_agents.W107")]


def _check_packet(current: BaseDatabaseWrapper) -> Messages:
    if current.vendor != "mysql":
        return []
    try:
        # Quoting can double a value, and a run's metadata goes in the same statement.
        needed = 2 * (conf.max_value_bytes + MAX_FRAME_BYTES) + 1024 * 1024
    except AgentsError:
        return []  # The check of the settings names it.
    allowed = int(_read(current, "SELECT @@max_allowed_packet"))
    if allowed >= needed:
        return []
    message = (
        f'The database "{current.alias}" has a max_allowed_packet of {allowed:,} bytes, and '
        "drops the connection over a value that django_agents accepts."
    )
    hint = f'Raise it to {needed:,}, or lower DJANGO_AGENTS["MAX_VALUE_BYTES"].'
    return [checks.Warning(message, hint, id="django_agents.W108")]


def _routing_error() -> str | None:
    home = alias()
    if home not in connections:
        return f'A router sends django_agents to "{home}", which is not in DATABASES.'
    for model in apps.get_app_config("django_agents").get_models():
        if (other := router.db_for_write(model)) != home:
            return (
                f'A router sends {model.__name__} to "{other}" and Alarm to "{home}", '
                "but the tables of django_agents must share transactions."
            )
        if not router.allow_migrate_model(home, model):
            return f'A router sends {model.__name__} to "{home}", but forbids its table there.'
    return None


def _unsupported(current: BaseDatabaseWrapper, what: str) -> checks.Error:
    return checks.Error(
        f'django_agents cannot run on the database "{current.alias}", which is {what}.',
        "Use SQLite 3.32+, PostgreSQL, or InnoDB on MySQL 8 or MariaDB 10.6+. "
        "A router can give the app its own.",
        id="django_agents.E101",
    )


def _configured_isolation(current: BaseDatabaseWrapper) -> str | None:
    """None leaves it to the server."""
    options = current.settings_dict["OPTIONS"]
    if current.vendor == "mysql":
        level: str | None = options.get("isolation_level", READ_COMMITTED)
        return level or None
    if current.vendor == "postgresql" and options.get("isolation_level") is not None:
        from django.db.backends.postgresql.psycopg_any import IsolationLevel

        names = {level.value: level.name for level in IsolationLevel}
        return names.get(options["isolation_level"])
    return None


def _default_isolation(current: BaseDatabaseWrapper) -> str:
    if current.vendor == "postgresql":
        return _read(current, "SHOW default_transaction_isolation")
    is_mariadb = current.mysql_is_mariadb  # type: ignore[attr-defined]
    return _read(current, f"SELECT @@{'tx' if is_mariadb else 'transaction'}_isolation")


def _check_isolation(current: BaseDatabaseWrapper, level: str | None) -> Messages:
    level = (level or READ_COMMITTED).upper().replace("_", " ").replace("-", " ")
    if level == READ_COMMITTED:
        return []
    value = '"read committed"' if current.vendor == "mysql" else "IsolationLevel.READ_COMMITTED"
    message = (
        f'The database "{current.alias}" runs at {level}. django_agents needs {READ_COMMITTED}, '
        "to see what others committed while it waited for a lock."
    )
    hint = f'Set "isolation_level": {value} in its OPTIONS.'
    return [checks.Error(message, hint, id="django_agents.E103")]


def _advise_on_sqlite(current: BaseDatabaseWrapper) -> Messages:
    if current.is_in_memory_db():  # type: ignore[attr-defined]
        return []
    mode = current.settings_dict["OPTIONS"].get("transaction_mode") or ""
    is_immediate = mode.upper() in ("IMMEDIATE", "EXCLUSIVE")
    if is_immediate and _read(current, "PRAGMA journal_mode") == "wal":
        return []
    message = (
        "django_agents works with these SQLite settings, but your own transactions may meet "
        '"database is locked" while a worker writes.'
    )
    hint = (
        f'Give DATABASES["{current.alias}"] these "OPTIONS": {{"transaction_mode": "IMMEDIATE", '
        '"timeout": 20, "init_command": "PRAGMA journal_mode=WAL"}.'
    )
    return [checks.Info(message, hint, id="django_agents.I105")]


def _read(current: BaseDatabaseWrapper, sql: str) -> str:
    with current.cursor() as cursor:
        cursor.execute(sql)
        return str(cursor.fetchone()[0])
