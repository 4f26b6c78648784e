import fcntl
import gc
import math
from functools import partial
from pathlib import Path

import pytest
from django.conf import settings
from django.db import connection
from django.test import TransactionTestCase

from django_agents.core import limits
from tests.support.browser import chromium
from tests.support.gates import DIRECTORY_VARIABLE, Gates
from tests.support.processes import Processes
from tests.support.workers import Workers

DATABASE_MARKERS = {"sqlite", "postgresql", "mysql"}
DATABASE_FIXTURES = {"db", "transactional_db", "django_db_setup", "processes"}
SQL_FOLDERS = {"compatibility", "corruption", "database", "flow", "queue", "retention"}
PROCESSES = pytest.StashKey[Processes]()

# Each has a command of its own. The first takes seconds to import, and the second minutes to run.
collect_ignore = ["llm", "projects"]


@pytest.hookimpl(tryfirst=True)  # before `-m` reads the markers
def pytest_collection_modifyitems(config, items):
    """Mark what uses the browser or the database, and leave out the tests of other databases."""
    selected, deselected = [], []
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker("browser")
        markers = {marker.name for marker in item.iter_markers()}
        databases = DATABASE_MARKERS & markers
        if databases or "django_db" in markers or needs_database(item):
            item.add_marker("database")
        if item.path.parent.name in SQL_FOLDERS:
            item.add_marker("sql")
        applies = not databases or settings.TEST_DATABASE in databases
        if "psycopg3" in markers and connection.Database.__name__ == "psycopg2":
            applies = False
        (selected if applies else deselected).append(item)
    config.hook.pytest_deselected(items=deselected)
    items[:] = selected


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would walk all the modules and tests.


def needs_database(item):
    is_test_case = issubclass(item.cls or object, TransactionTestCase)
    return is_test_case or not DATABASE_FIXTURES.isdisjoint(item.fixturenames)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Show a failed test's processes."""
    report = yield
    if report.failed and PROCESSES in item.stash:
        for process in item.stash[PROCESSES].started:
            title = f"Process {process.pid}: {' '.join(process.command[1:])}"
            report.sections.append((title, process.output[-20_000:]))
    return report


@pytest.hookimpl(wrapper=True)
def pytest_report_to_serializable():
    """Tests handle lone surrogates. One in a log or a traceback would bring xdist down."""
    return escape_surrogates((yield))


def escape_surrogates(value):
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {key: escape_surrogates(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(escape_surrogates, value))
    return value


def flush_used_tables(sql_flush, style, tables, **options):
    """PostgreSQL makes new files for each table and index that it truncates, even an empty one."""
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT relname FROM pg_class WHERE relname = ANY(%s) AND pg_relation_size(oid) > 0",
            [tables],
        )
        used = [name for (name,) in cursor.fetchall()]
    return sql_flush(style, used, **options | {"allow_cascade": True})


@pytest.fixture(scope="session")
def django_db_setup(django_db_setup, django_db_blocker):
    """Let the test database be dropped whole, even if a thread has left a connection open."""
    if connection.vendor == "postgresql":
        connection.ops.sql_flush = partial(flush_used_tables, connection.ops.sql_flush)
    yield
    name = connection.settings_dict["NAME"]
    if "test_agents_" not in name:  # no selected test asked for a database
        return
    if connection.vendor == "postgresql":
        with django_db_blocker.unblock(), connection.cursor() as cursor:
            cursor.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
                " WHERE datname = current_database() AND pid <> pg_backend_pid()"
            )
    elif connection.vendor == "sqlite":
        connection.close()
        for suffix in ("-wal", "-shm"):
            Path(name + suffix).unlink(missing_ok=True)


@pytest.fixture(autouse=True)
def _no_limits_clash():
    """Tests reuse the names of limits, which a later system check would report."""
    limits.clashes.clear()


@pytest.fixture
def gates(tmp_path_factory, monkeypatch):
    gates = Gates(tmp_path_factory.mktemp("gates"))
    monkeypatch.setenv(DIRECTORY_VARIABLE, str(gates.directory))
    yield gates
    gates.open_all()


@pytest.fixture
def processes(request, tmp_path_factory, gates):
    """Starts any command. Each is killed, with its children, when the test ends."""
    processes = Processes(tmp_path_factory.mktemp("processes"))
    request.node.stash[PROCESSES] = processes
    yield processes
    processes.kill_all()


@pytest.fixture
def workers(transactional_db, processes):
    yield Workers(processes)
    processes.kill_all()  # before the tables are flushed, whatever the order of the fixtures


@pytest.fixture
def crowd(transactional_db, processes, tmp_path_factory):
    """Like `workers`, for any number. Such tests take turns, or they use up the connections."""
    with (tmp_path_factory.getbasetemp().parent / "crowd.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield Workers(processes, most=math.inf)
        processes.kill_all()


@pytest.fixture
def browser(monkeypatch):
    # Playwright runs an event loop on this thread, which Django takes for async code. That loop
    # would also break other tests' `asyncio.run`, so the browser lasts for one test only.
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A Chromium tab; `page.context.new_page()` opens another. A script error fails the test."""
    context = browser.new_context()
    errors = []
    context.on("weberror", lambda event: errors.append(event.error))
    yield context.new_page()
    assert not errors, f"Uncaught in the browser: {errors}"
