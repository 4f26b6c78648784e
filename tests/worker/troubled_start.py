"""Imported by workers. The first process that is started isolated meets the trouble in TROUBLE."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

from django.db import connection

from tests.chaos.commits.watching import watch_new_connections
from tests.support.gates import DIRECTORY_VARIABLE


def is_first_time():
    mark = Path(os.environ[DIRECTORY_VARIABLE], "troubled")
    is_first = not mark.exists()
    mark.touch()
    return is_first


@contextmanager
def lose_the_answer(writes):
    yield
    if writes == "update alarm" and is_first_time():
        sql = {
            "postgresql": "SELECT pg_terminate_backend(pg_backend_pid())",
            "mysql": "KILL CONNECTION_ID()",
        }
        with connection.wrap_database_errors:
            connection.connection.cursor().execute(sql[connection.vendor])


if any(argument.startswith("--isolated") for argument in sys.argv):
    if os.environ["TROUBLE"] == "lost answer":
        watch_new_connections(lose_the_answer)
    elif is_first_time():
        sys.exit("The database cannot be reached.")
