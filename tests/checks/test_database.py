import sqlite3
from types import SimpleNamespace

import pytest
from django.core.management import CommandError, call_command
from django.db import connection, connections

from django_agents.checks import database
from tests.checks.reading import told


def from_settings():
    return told(database.check_database())


def from_server():
    return told(database.check_server(databases=["default"]))


@pytest.fixture
def options(monkeypatch):
    copy = dict(connection.settings_dict["OPTIONS"])
    monkeypatch.setitem(connection.settings_dict, "OPTIONS", copy)
    return copy


def test_the_suites_own_database_passes(db):
    assert from_settings() == from_server() == {}


def test_only_a_command_that_names_the_database_connects_to_it():
    assert database.check_server(databases=None) == []


def test_another_database_is_refused(monkeypatch):
    monkeypatch.setattr(connections["default"], "vendor", "oracle")
    assert list(from_settings()) == ["E101"]
    assert from_server() == {}


@pytest.mark.mysql
def test_a_server_without_skip_locked_is_refused(db, monkeypatch):
    monkeypatch.setattr(connection.features, "has_select_for_update_skip_locked", False)
    assert "SKIP LOCKED" in from_server()["E101"]


def test_psycopg2_is_accepted(monkeypatch):
    monkeypatch.setattr(connections["default"], "Database", SimpleNamespace(__name__="psycopg2"))
    assert from_settings() == {}


@pytest.mark.parametrize(("version", "ids"), [("3.1.19", ["E102"]), ("3.2.0", []), ("3.10.0", [])])
def test_psycopg_must_be_able_to_wait_with_a_timeout(monkeypatch, version, ids):
    driver = SimpleNamespace(__name__="psycopg", __version__=version)
    monkeypatch.setattr(connections["default"], "Database", driver)
    assert list(from_settings()) == ids


@pytest.mark.parametrize(
    ("zone", "ids"), [("UTC", []), ("Asia/Kolkata", []), ("Europe/Berlin", ["E106"])]
)
def test_the_databases_own_zone_must_not_repeat_an_hour(monkeypatch, zone, ids):
    monkeypatch.setitem(connection.settings_dict, "TIME_ZONE", zone)
    assert list(from_settings()) == ids


@pytest.mark.sqlite
def test_a_sqlite_that_takes_few_parameters_is_refused_and_starts_no_worker(db):
    before = connection.connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
    try:
        assert "takes 999 parameters" in from_server()["E101"]
        with pytest.raises(CommandError, match="E101"):
            call_command("runagents", "--once")
    finally:
        connection.connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, before)


@pytest.mark.mysql
def test_a_storage_engine_without_transactions_is_refused(db, monkeypatch):
    with monkeypatch.context() as patch:  # Django asks too, when it ends the test.
        patch.setattr(connection.features, "supports_transactions", False)
        assert "without transactions" in from_server()["E101"]


@pytest.mark.mysql
def test_a_packet_too_small_for_the_largest_value_is_named(db, settings):
    settings.DJANGO_AGENTS = {"MAX_VALUE_BYTES": 2**30}
    assert "max_allowed_packet" in from_server()["W108"]


@pytest.mark.mysql
def test_an_encoding_that_lacks_characters_is_named(transactional_db):
    with connection.cursor() as cursor:
        cursor.execute("SET NAMES latin1")
    try:
        assert "uses the encoding latin1" in from_server()["W107"]
    finally:
        connection.close()


@pytest.mark.postgresql
def test_postgresql_must_be_read_committed_by_setting_or_by_default(db, options):
    from django.db.backends.postgresql.psycopg_any import IsolationLevel

    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL default_transaction_isolation = 'repeatable read'")
    assert "runs at REPEATABLE READ" in from_server()["E103"]
    options["isolation_level"] = IsolationLevel.SERIALIZABLE
    assert "runs at SERIALIZABLE" in from_settings()["E103"]
    options["isolation_level"] = IsolationLevel.READ_COMMITTED
    assert from_settings() == from_server() == {}


@pytest.mark.mysql
def test_mysql_must_be_read_committed_by_setting_or_by_default(transactional_db, options):
    options["isolation_level"] = "repeatable read"
    assert "runs at REPEATABLE READ" in from_settings()["E103"]
    options["isolation_level"] = None
    with connection.cursor() as cursor:
        cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL SERIALIZABLE")
    try:
        assert "runs at SERIALIZABLE" in from_server()["E103"]
    finally:
        connection.close()


@pytest.mark.sqlite
def test_stock_sqlite_gets_advice_which_is_no_warning(db, options):
    del options["transaction_mode"]
    assert from_settings() == {}
    [advice] = database.check_server(databases=["default"])
    assert '"transaction_mode": "IMMEDIATE"' in advice.hint
    assert not advice.is_serious(level=30)


class Splitting:
    def db_for_write(self, model, **hints):
        return "archive" if model.__name__ == "Approval" else None


class Astray:
    def db_for_write(self, model, **hints):
        return "archive"


class Forbidding:
    def allow_migrate(self, db, app_label, **hints):
        return app_label != "django_agents"


class Replicated:
    def db_for_read(self, model, **hints):
        return "replica"


@pytest.mark.parametrize(
    ("router", "words"),
    [
        (Splitting, 'sends Approval to "archive" and Alarm to "default"'),
        (Astray, "not in DATABASES"),
        (Forbidding, "forbids its table there"),
    ],
)
def test_a_router_must_keep_the_tables_together(settings, router, words):
    settings.DATABASE_ROUTERS = [router()]
    assert words in from_settings()["E104"]


def test_a_router_may_send_reads_anywhere(settings):
    settings.DATABASE_ROUTERS = [Replicated()]
    assert from_settings() == {}


def test_a_database_without_autocommit_is_refused(monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "AUTOCOMMIT", False)
    assert list(from_settings()) == ["E105"]
