import re
import sys

from tests.support.processes import REPOSITORY

# Whatever the developer has set of these must not reach a test.
EMPTY_ENVIRONMENT = dict.fromkeys(
    [
        *("DATABASE_URL", "REDIS_URL", "OPENAI_BASE_URL", "OPENAI_MODEL", "OPENAI_API_KEY"),
        *("SHOP_DEBUG", "SHOP_SECRET_KEY", "SHOP_ALLOWED_HOSTS", "SHOP_HTTPS", "SHOP_STATIC_ROOT"),
    ],
    "",
)


def environment(data_dir, settings, **variables):
    return {
        **EMPTY_ENVIRONMENT,
        **variables,
        "DJANGO_SETTINGS_MODULE": settings,
        "PYTHONPATH": str(REPOSITORY),
        "SHOP_DATA_DIR": str(data_dir),
    }


def launch(processes, data_dir, port, settings="config.settings", **variables):
    """Run the command behind `make demo`."""
    command = ["example_project/manage.py", "demo", "--port", port]
    return processes.start(
        sys.executable, *command, env=environment(data_dir, settings, **variables)
    )


def serve(processes, data_dir, port):
    """Start one more web process for a demo that is running."""
    env = environment(data_dir, "config.settings") | {
        "PYTHONPATH": str(REPOSITORY / "example_project")
    }
    command = ["-m", "daphne", "--port", port, "config.asgi:application"]
    server = processes.start(sys.executable, *command, env=env)
    server.wait_for_output("Listening on TCP")
    return server


class Demo:
    """A running demo, known only by what it prints."""

    def __init__(self, process):
        process.wait_for_output("Ctrl-C stops", timeout=110)
        self.process = process
        self.url, self.assistant_url, self.username, self.password = (
            re.search(rf"^  {label} +(\S+)$", process.output, re.MULTILINE)[1]
            for label in ("Shop", "Assistant", "Username", "Password")
        )

    @property
    def worker_pid(self):
        return int(re.findall(r"kill -9 (\d+)", self.process.output)[-1])
