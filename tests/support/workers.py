import json
import sys

from django.db import connection

from tests.support.waiting import PATIENCE

QUICK_SETTINGS = {"WORKER_TIMEOUT": 2, "POLL_INTERVAL": 0.05}


def child_environment(*, modules=(), settings=None, django_settings=None, database=None, env=None):
    """The variables with which any process, and its own children, join the test's database.

    modules: dotted names to import, so that the agents in them register
    settings: merged into DJANGO_AGENTS
    django_settings: any other Django settings
    database: merged into DATABASES["default"]; {"OPTIONS": {}} gives startproject's SQLite
    """
    overrides = {"DJANGO_AGENTS": QUICK_SETTINGS | (settings or {}), **(django_settings or {})}
    return {
        "DJANGO_SETTINGS_MODULE": "tests.settings",
        "TEST_DATABASE_NAME": str(connection.settings_dict["NAME"]),
        "TEST_DATABASE_OVERRIDES": json.dumps(database or {}),
        "TEST_SETTINGS": json.dumps(overrides),
        "TEST_MODULES": ",".join(modules),
        **(env or {}),
    }


class Workers:
    """Starts real `runagents` processes. Keyword options are those of `child_environment`."""

    def __init__(self, processes):
        self._processes = processes

    def manage(self, *arguments, **options):
        """Start any management command, and return at once."""
        return self._processes.start(
            sys.executable, "-m", "django", *arguments, env=child_environment(**options)
        )

    def start(self, *arguments, wait=True, **options):
        """Start a worker and, unless `wait` is false, wait until it says that it has started."""
        worker = self.manage("runagents", *arguments, **options)
        if wait:
            worker.wait_for_output("started")
        return worker

    def run_once(self, *arguments, check=True, timeout=PATIENCE, **options):
        """Run `runagents --once` to its end, which must be a clean one unless `check` is false."""
        worker = self.manage("runagents", "--once", *arguments, **options)
        code = worker.wait(timeout)
        assert code == 0 or not check, f"runagents --once exited with {code}."
        return worker
