"""Records the SQL that this thread sends, at the driver.

Django's own log lacks what the driver sends by itself, and joins statements that travel together.
"""

import re
import tempfile
from contextlib import contextmanager
from unittest import mock

from django.db import connection


@contextmanager
def recording():
    """Yields a list, which has the statements once the block has ended."""
    connection.ensure_connection()
    statements = []
    record = {"sqlite": _sqlite, "postgresql": _postgresql, "mysql": _mysql}[connection.vendor]
    with record(connection.connection, statements):
        yield statements


@contextmanager
def _sqlite(raw, statements):
    raw.set_trace_callback(statements.append)
    try:
        yield
    finally:
        raw.set_trace_callback(None)


@contextmanager
def _postgresql(raw, statements):
    with tempfile.TemporaryFile("w+", errors="replace") as file:
        raw.pgconn.trace(file.fileno())
        try:
            yield
        finally:
            raw.pgconn.untrace()
        file.seek(0)
        trace = file.read()
    for message in re.findall(r'\tQuery\t "(.*)"', trace):
        statements += message.split("; ")
    assert len(statements) == trace.count("\tCommandComplete\t"), f"Misread this:\n{trace}"


@contextmanager
def _mysql(raw, statements):
    def noting(method, describe):
        def call(*arguments):
            statements.append(describe(*arguments))
            return method(*arguments)

        return call

    def count_on_server():
        raw.query("SHOW SESSION STATUS LIKE 'Questions'")
        return int(raw.store_result().fetch_row()[0][1])

    before = count_on_server()
    with mock.patch.dict(
        vars(raw),
        query=noting(raw.query, bytes.decode),
        commit=noting(raw.commit, lambda: "COMMIT"),
        rollback=noting(raw.rollback, lambda: "ROLLBACK"),
        autocommit=noting(raw.autocommit, lambda on: f"SET autocommit={on:d}"),
    ):
        yield
    assert len(statements) == count_on_server() - before - 1, f"Missed some: {statements}"
