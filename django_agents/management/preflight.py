"""What the commands check before they begin: the database, and their flags."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.core import checks
from django.core.management import CommandError
from django.db import DEFAULT_DB_ALIAS, Error
from django.db.migrations.executor import MigrationExecutor

from django_agents.core import greenlets
from django_agents.core.errors import AgentsError
from django_agents.database.routing import alias, connection


def require_real_threads() -> None:
    if greenlets.are_in_use():
        raise CommandError(
            "gevent has patched this process, and a worker needs real threads: one busy job would "
            "stop its heartbeat and its timeouts. Call monkey.patch_all() only for the web "
            "process, in wsgi.py or gunicorn.conf.py, and not in manage.py or the settings."
        )


def require_fit_server() -> None:
    """Django runs the checks that need a connection only for `migrate`, and servers change."""
    with _reaching_the_database():
        findings = checks.run_checks(tags=[checks.Tags.database], databases=[alias()])
    for found in findings:
        if found.is_serious() and not found.is_silenced():
            raise CommandError(str(found))


def require_tables() -> None:
    current = connection()
    with _reaching_the_database():
        executor = MigrationExecutor(current)
        plan = executor.migration_plan(executor.loader.graph.leaf_nodes("django_agents"))
    if any(migration.app_label == "django_agents" for migration, _ in plan):
        option = "" if current.alias == DEFAULT_DB_ALIAS else f" --database {current.alias}"
        raise CommandError(
            "The tables of django_agents are missing or out of date. "
            f"Run `manage.py migrate{option}` first."
        )


@contextmanager
def _reaching_the_database() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise CommandError(f'The database "{alias()}" cannot be reached: {error}') from error


@contextmanager
def plain_errors() -> Iterator[None]:
    """Report the app's errors in one line, without a traceback."""
    try:
        yield
    except AgentsError as error:
        raise CommandError(error) from error


def comma_separated(texts: str | list[str] | None) -> list[str]:
    """The items of a flag that takes `a,b` and may be repeated."""
    joined = texts if isinstance(texts, str) else ",".join(texts or [])
    return [item.strip() for item in joined.split(",") if item.strip()]
