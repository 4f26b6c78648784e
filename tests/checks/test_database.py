from types import SimpleNamespace

import pytest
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


def test_psycopg2_is_refused(monkeypatch):
    monkeypatch.setattr(connections["default"], "Database", SimpleNamespace(__name__="psycopg2"))
    assert "psycopg[binary]" in from_settings()["E102"]


@pytest.mark.postgresql
def test_postgresql_must_be_read_committed_by_setting_or_by_default(db, options):
    from psycopg import IsolationLevel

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
