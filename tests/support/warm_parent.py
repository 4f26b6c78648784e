"""Imports the libraries once, and then forks a process for each `python -m` that it is asked for.

Run by `tests.support.forking`. Nothing here may read settings, open a connection or start a thread:
each child loads its own settings, the app and the tests' modules, just as a new interpreter does.
"""

import gc
import json
import os
import runpy
import sys
from importlib import import_module
from importlib.util import find_spec

LIBRARIES = [
    "asyncio",
    "channels.layers",
    "concurrent.futures.thread",
    "croniter",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django.core.management.commands.check",
    "django.core.management.commands.migrate",
    "django.core.serializers.json",
    "django.core.wsgi",
    "django.db.backends.sqlite3.base",
    "django.db.migrations.executor",
    "django.db.models",
    "django.forms",
    "django.template.backends.django",
    "django.test",
    "django.views.generic",
    "importlib.metadata",
    "logging.config",
    "sqlite3",
    "sqlparse",
    "zoneinfo",
]
DRIVERS = {"postgresql": "psycopg" if find_spec("psycopg") else "psycopg2", "mysql": "MySQLdb"}


def warm_up():
    for name in LIBRARIES:
        import_module(name)
    if driver := DRIVERS.get(os.environ.get("TEST_DATABASE")):
        import_module(driver)
    assert not sys.modules["django.conf"].settings.configured
    gc.freeze()


def serve():
    """Answer each line of input. Returns the order in a child, and None when the input ends."""
    for line in sys.stdin:
        order = json.loads(line)
        if "poll" in order:
            pid, status = os.waitpid(order["poll"], os.WNOHANG)
            answer = os.waitstatus_to_exitcode(status) if pid else None
        else:
            reading, writing = os.pipe()
            if not (answer := os.fork()):
                os.setsid()
                os.close(reading)
                os.close(writing)
                return order
            os.close(writing)
            os.read(reading, 1)  # Until it leads a group, a signal to that group would be lost.
            os.close(reading)
        print(json.dumps(answer), flush=True)
    return None


def run(arguments, log, env, cwd):
    with open(os.devnull) as nothing, open(log, "ab") as output:
        os.dup2(nothing.fileno(), 0)
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path[0] = os.getcwd()
    sys.orig_argv = [sys.executable, *arguments]
    _, module, *sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    warm_up()
    if order := serve():
        run(**order)
