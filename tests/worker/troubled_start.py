"""Imported by workers. The first process that is started isolated meets the trouble in TROUBLE."""

import os
import sys
from pathlib import Path

from django.db import connection
from django.db.backends.signals import connection_created

from tests.support.gates import DIRECTORY_VARIABLE


def is_first_time():
    mark = Path(os.environ[DIRECTORY_VARIABLE], "troubled")
    is_first = not mark.exists()
    mark.touch()
    return is_first


def lose_the_connection(**_):
    if is_first_time():
        sql = {
            "postgresql": "SELECT pg_terminate_backend(pg_backend_pid())",
            "mysql": "KILL CONNECTION_ID()",
        }
        with connection.wrap_database_errors:
            connection.connection.cursor().execute(sql[connection.vendor])


if "--child-isolated" in sys.argv:
    if os.environ["TROUBLE"] == "lost connection":
        connection_created.connect(lose_the_connection)
    elif is_first_time():
        sys.exit("The database cannot be reached.")
