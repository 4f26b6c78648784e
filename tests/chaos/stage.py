"""Sets up one database, and Django for it. That takes a process of its own."""

import json
import os
import signal
from contextlib import nullcontext
from importlib import import_module

import django

from tests.support.servers import DATABASE_SERVERS


def run(database, options, units, faults, directory):
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that nothing is left running.
    directory.mkdir(parents=True)
    with DATABASE_SERVERS.get(database, nullcontext)() as server:
        entry = server.django_database if server else {"NAME": str(directory / "bank.sqlite3")}
        settings = {
            "DJANGO_AGENTS": {"WORKER_TIMEOUT": options.worker_timeout},
            "TASKS": {"default": {"BACKEND": "django_agents.tasks.Backend", "QUEUES": []}},
        }
        os.environ.update(
            DJANGO_SETTINGS_MODULE="tests.settings",
            TEST_DATABASE=database,
            TEST_DATABASE_OVERRIDES=json.dumps(entry),
            TEST_SETTINGS=json.dumps(settings),
            TEST_MODULES="tests.chaos.bank.calls,tests.chaos.bank.deals",
        )
        django.setup()
        return import_module("tests.chaos.trial").run(options, units, faults, directory, server)
