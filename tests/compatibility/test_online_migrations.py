"""The migrations leave the tables in use, and can be interrupted anywhere."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import pytest
from django.core.management import call_command
from django.db import connection, connections, transaction
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader

from django_agents.database import migrating
from django_agents.models import Alarm
from tests.compatibility import dump
from tests.support import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.each_database]

FIRST = [("django_agents", "0001_initial")]
CHANGES = ("ALTER", "CREATE", "DROP", "SET STATEMENT")


def migrate(target=None):
    executor = MigrationExecutor(connection)
    executor.migrate(target or executor.loader.graph.leaf_nodes())


def schema():
    found = {}
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            if table.startswith("django_agents"):
                columns = connection.introspection.get_table_description(cursor, table)
                constraints = connection.introspection.get_constraints(cursor, table)
                found[table] = (
                    {one.name: (one.type_code, one.null_ok, one.default) for one in columns},
                    {name: sorted(one["columns"]) for name, one in constraints.items()},
                )
        if connection.vendor == "postgresql":
            cursor.execute(
                "SELECT pg_get_indexdef(indexrelid), indisvalid FROM pg_index UNION"
                " SELECT pg_get_constraintdef(oid), convalidated FROM pg_constraint"
            )
            found["definitions"] = {row for row in cursor.fetchall() if "pg_toast" not in row[0]}
    return found


@pytest.fixture
def latest(transactional_db):
    """Goes back to the first release's tables and rows. Returns the schema to arrive at."""
    latest = schema()
    migrate(FIRST)
    dump.load(MigrationLoader(None).project_state(FIRST).apps)
    yield latest
    migrate()


class Interrupted(Exception):
    pass


@contextmanager
def interrupted_after(count):
    sent = itertools.count()

    def interrupt(execute, sql, *rest):
        if sql.startswith(CHANGES) and next(sent) >= count:
            raise Interrupted
        return execute(sql, *rest)

    with connection.execute_wrapper(interrupt), suppress(Interrupted):
        yield


@pytest.mark.exhaustive
def test_an_interrupted_migration_can_run_again(latest):
    executor = MigrationExecutor(connection)
    state = executor.loader.project_state(FIRST)
    for migration, _ in executor.migration_plan(executor.loader.graph.leaf_nodes()):
        for operation in migration.operations:
            before = state.clone()
            operation.state_forwards("django_agents", state)
            for count in itertools.count():
                with interrupted_after(count), connection.schema_editor(atomic=False) as editor:
                    operation.database_forwards("django_agents", editor, before, state)
                    break
        migrate([(migration.app_label, migration.name)])  # All of it again, as it is not recorded.

    assert schema() == latest


@pytest.mark.exhaustive
def test_going_back_gives_the_first_schema_and_no_id_is_used_twice(latest):
    first = schema()
    alarms = MigrationLoader(None).project_state(FIRST).apps.get_model("django_agents.Alarm")
    newest = alarms.objects.latest("pk")
    used = newest.pk
    newest.delete()

    migrate()
    assert schema() == latest
    copy = Alarm.objects.first()
    copy.pk = None
    copy.save()
    assert copy.pk > used

    migrate(FIRST)
    assert schema() == first


@pytest.mark.postgresql
@pytest.mark.mysql
@pytest.mark.exhaustive
def test_writes_pass_a_migration_that_waits_for_a_long_transaction(latest, caplog, monkeypatch):
    monkeypatch.setattr(migrating, "PAUSE_SECONDS", 0.1)
    monkeypatch.setattr(migrating, "GAP_SEARCH_SECONDS", 0.5)

    def migrate_aside():
        with closing(connection):
            migrate()

    with ThreadPoolExecutor() as threads, closing(connections.create_connection("default")) as long:
        long.set_autocommit(False)
        long.cursor().execute("SELECT count(*) FROM django_agents_alarm")
        migration = threads.submit(migrate_aside)

        def write_until_it_says_why_it_waits():
            connection.cursor().execute("UPDATE django_agents_alarm SET failures = 0")
            return "another transaction to leave django_agents_alarm" in caplog.text

        wait_until(write_until_it_says_why_it_waits)
        assert not migration.done()

    migration.result()
    assert schema() == latest


@pytest.mark.mysql
@pytest.mark.exhaustive
def test_a_transaction_that_has_read_a_table_can_write_it_during_the_migration(latest, monkeypatch):
    monkeypatch.setattr(migrating, "GAP_SEARCH_SECONDS", 600)
    tries = []

    def count_tries(execute, sql, *rest):
        if "ALTER TABLE `django_agents_fiber`" in sql:
            tries.append(sql)
        return execute(sql, *rest)

    def migrate_aside():
        with closing(connections["default"]), connection.execute_wrapper(count_tries):
            migrate()

    with ThreadPoolExecutor() as threads, transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM django_agents_fiber")
        migration = threads.submit(migrate_aside)
        queued = "SELECT 1 FROM information_schema.processlist WHERE db = DATABASE() AND state = %s"
        wait_until(
            lambda: len(tries) > 20 or cursor.execute(queued, ["Waiting for table metadata lock"])
        )
        cursor.execute("DELETE FROM django_agents_fiber")

    migration.result()
    assert schema() == latest


@pytest.mark.postgresql
@pytest.mark.exhaustive
def test_they_run_in_a_transaction_as_for_a_new_tenant(latest):
    with transaction.atomic():
        migrate()

    assert schema() == latest


@pytest.mark.postgresql
def test_sqlmigrate_shows_that_no_table_is_read_under_a_lock(transactional_db, capsys):
    tables, indexes = (call_command("sqlmigrate", "django_agents", n) for n in ("0002", "0003"))

    assert tables.count("NOT VALID") == tables.count("VALIDATE CONSTRAINT") > 0
    assert indexes.count("CREATE INDEX") == indexes.count("CREATE INDEX CONCURRENTLY") > 0
    assert indexes.count("DROP INDEX") == indexes.count("DROP INDEX CONCURRENTLY") > 0
