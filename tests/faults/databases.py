"""Moving a test, with the processes that it starts, to another database than the suite's."""

from contextlib import contextmanager

import pytest
from django.contrib.contenttypes.models import ContentType
from django.db import connection


def with_a_server(test):
    return pytest.mark.postgresql(pytest.mark.mysql(test))


@contextmanager
def joined(entry):
    """Make `entry` the default database. Processes take its address, but not its OPTIONS."""
    _forget()
    with pytest.MonkeyPatch.context() as patch:
        for key, value in entry.items():
            patch.setitem(connection.settings_dict, key, value)
            if key in ("HOST", "PORT", "USER", "PASSWORD"):
                patch.setenv(f"TEST_DATABASE_{key}", value)
        try:
            yield
        finally:
            _forget()  # Before the name may be ":memory:" again, when Django would not close it.


def _forget():
    connection.close()
    ContentType.objects.clear_cache()


def execute(sql, *parameters):
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters or None)
        return list(cursor.fetchall()) if cursor.description else []


def connection_id():
    function = {"postgresql": "pg_backend_pid", "mysql": "CONNECTION_ID"}[connection.vendor]
    return execute(f"SELECT {function}()")[0][0]


def with_options(**options):
    """The `database` argument of a worker that has these OPTIONS beside the suite's."""
    return {"OPTIONS": connection.settings_dict["OPTIONS"] | options}
