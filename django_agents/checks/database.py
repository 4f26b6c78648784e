"""Checks of the database that the app lives on."""

from collections.abc import Collection
from typing import Any

from django.apps import apps
from django.core import checks
from django.db import Error, connections, router
from django.db.backends.base.base import BaseDatabaseWrapper

from django_agents.checks.project import Messages
from django_agents.database.dialects import DIALECTS
from django_agents.database.routing import alias, connection

READ_COMMITTED = "READ COMMITTED"


def check_database(**_: Any) -> Messages:
    """What the settings alone can tell."""
    if cause := _routing_fault():
        hint = 'Route by app: give one answer wherever the app label is "django_agents".'
        return [checks.Error(cause, hint, id="django_agents.E104")]
    current = connection()
    if current.vendor not in DIALECTS:
        return [_unsupported(current, current.settings_dict["ENGINE"])]
    found: Messages = []
    if current.Database.__name__.startswith("psycopg2"):  # type: ignore[attr-defined]
        message = "django_agents needs psycopg 3, and Django is using psycopg2."
        hint = 'Run `pip install "psycopg[binary]"`. Django prefers it when both are there.'
        found.append(checks.Error(message, hint, id="django_agents.E102"))
    if not current.settings_dict["AUTOCOMMIT"]:
        message = f'AUTOCOMMIT is off for "{current.alias}", so a worker would commit nothing.'
        hint = "Leave AUTOCOMMIT on. ATOMIC_REQUESTS gives each request a transaction."
        found.append(checks.Error(message, hint, id="django_agents.E105"))
    return found + _check_isolation(current, _configured_isolation(current))


def check_server(databases: Collection[str] | None = None, **_: Any) -> Messages:
    """What takes a connection to tell. Only `migrate` and `check --database` ask."""
    if alias() not in (databases or ()) or (current := connection()).vendor not in DIALECTS:
        return []
    try:
        if current.vendor == "sqlite":
            return _advise_on_sqlite(current)
        if not current.features.has_select_for_update_skip_locked:
            return [_unsupported(current, "a version without SKIP LOCKED")]
        if _configured_isolation(current) is None:
            return _check_isolation(current, _default_isolation(current))
    except Error:
        pass  # The command that asked is about to say so.
    return []


def _routing_fault() -> str | None:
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
        "Use SQLite, PostgreSQL, MySQL or MariaDB 10.6+. A router can give the app its own.",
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
        return _ask(current, "SHOW default_transaction_isolation")
    is_mariadb = current.mysql_is_mariadb  # type: ignore[attr-defined]
    return _ask(current, f"SELECT @@{'tx' if is_mariadb else 'transaction'}_isolation")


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
    if mode.upper() in ("IMMEDIATE", "EXCLUSIVE") and _ask(current, "PRAGMA journal_mode") == "wal":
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


def _ask(current: BaseDatabaseWrapper, sql: str) -> str:
    with current.cursor() as cursor:
        cursor.execute(sql)
        return str(cursor.fetchone()[0])
