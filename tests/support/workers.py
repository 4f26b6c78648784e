import json
import sys

from django.db import connection

from tests.support.waiting import PATIENCE

QUICK_SETTINGS = {"WORKER_TIMEOUT": 2, "POLL_INTERVAL": 0.05}
# Tests that run side by side share a server's connections, of which PostgreSQL allows 100.
MOST_WORKERS = 3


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

    def __init__(self, processes, most=MOST_WORKERS):
        self._processes = processes
        self._most = most

    def manage(self, *arguments, fork=True, **options):
        """Start any management command, and return at once. `fork=False` is for start-up itself."""
        if "runagents" in arguments:
            started = self._processes.started
            alive = sum("runagents" in each.command and each.returncode is None for each in started)
            assert alive < self._most, "For so many workers at once, use the `crowd` fixture."
        env = child_environment(**options)
        return self._processes.start(sys.executable, "-m", "django", *arguments, env=env, fork=fork)

    def start(self, *arguments, wait=True, **options):
        """Start a worker and, unless `wait` is false, wait until it says that it has started."""
        worker = self.manage("runagents", *arguments, **options)
        if wait:
            worker.wait_for_output("started")
        return worker

    def start_all(self, count, *arguments, **options):
        """Start several workers side by side, and wait until all have started."""
        started = [self.start(*arguments, wait=False, **options) for _ in range(count)]
        for worker in started:
            worker.wait_for_output("started")
        return started

    def run_once(self, *arguments, check=True, timeout=PATIENCE, **options):
        """Run `runagents --once` to its end, which must be a clean one unless `check` is false."""
        worker = self.manage("runagents", "--once", *arguments, **options)
        code = worker.wait(timeout)
        assert code == 0 or not check, f"runagents --once exited with {code}."
        return worker
