"""Somebody's Django project, with a virtualenv of its own that has the built wheel."""

import os
import shutil
import socket
import textwrap
from pathlib import Path

from uv import find_uv_bin

from tests.package.reader import COMMAND_SECONDS, PASSWORD, USERNAME, find_python
from tests.support import wait_until
from tests.support.processes import Processes, free_port

UV = (find_uv_bin(), "--quiet")
# Nothing may lead back to this checkout, or to the settings of this suite.
UNSET = ("PYTHONPATH", "DJANGO_SETTINGS_MODULE", "PYTHONDONTWRITEBYTECODE")


class Project:
    """Starts as an empty folder. The "oldest" Python gets Django 5.2, and the "newest" Django 6."""

    def __init__(self, home, *requirements, python="oldest"):
        self.folder = home / "project"
        self.folder.mkdir()
        self.venv = home / "venv"
        self.processes = Processes(home)
        self.settings_file = "config/settings.py"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = {
            "PATH": f"{self.venv / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "DJANGO_SUPERUSER_USERNAME": USERNAME,
            "DJANGO_SUPERUSER_PASSWORD": PASSWORD,
            "DJANGO_SUPERUSER_EMAIL": "admin@example.com",
        }
        self.run(*UV, "venv", "--python", find_python(python), self.venv)
        self.install(*requirements)

    def install(self, *requirements):
        self.run(*UV, "pip", "install", "--python", self.venv, *requirements)

    def startproject(self, database=None):
        """Django's own template with the shop, on SQLite or on a server of `tests.support`."""
        self.run("django-admin", "startproject", "config", ".")
        self.add_shop()
        if database:
            self.configure(f"DATABASES = {{'default': {database.django_database!r}}}")

    def add_shop(self):
        """Install the app, and `shop/` with its refunds."""
        shutil.copytree(Path(__file__).with_name("shop"), self.folder / "shop")
        self.configure('INSTALLED_APPS += ["django_agents", "shop"]')
        self.append(
            "config/urls.py",
            """
            from django.urls import include
            urlpatterns.insert(0, path("shop/", include("shop.urls")))
            """,
        )

    def write(self, path, text):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_text(textwrap.dedent(text))

    def append(self, path, text):
        with (self.folder / path).open("a") as file:
            file.write(f"\n{textwrap.dedent(text)}\n")

    def configure(self, text):
        self.append(self.settings_file, text)

    def migrate(self):
        """Make the tables, and the superuser that a `Visitor` logs in as."""
        self.manage("migrate")
        self.manage("createsuperuser", "--noinput")

    def start(self, *command, env=None):
        env = self.env | (env or {})
        unset = [word for name in UNSET if name not in env for word in ("-u", name)]
        return self.processes.start("env", *unset, *command, env=env, cwd=self.folder)

    def run(self, *command, env=None, status=0):
        """Wait for the command to exit with that status, and return what it printed."""
        process = self.start(*command, env=env)
        assert process.wait(COMMAND_SECONDS) == status, f"{command}:\n{process.output}"
        return process.output

    def manage(self, *arguments, **options):
        return self.run("python", "manage.py", *arguments, **options)

    def shell(self, code):
        return self.manage("shell", "--verbosity=0", "--command", textwrap.dedent(code))

    def start_worker(self, *arguments):
        worker = self.start("python", "manage.py", "runagents", *arguments)
        worker.wait_for_output("started")
        return worker

    def serve(self, *command):
        """Start `runserver`, or a command that listens on `self.port`."""
        server = self.start(
            *command or ("python", "manage.py", "runserver", "--noreload", self.port)
        )

        def is_listening():
            assert server.returncode is None, server.output
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        wait_until(is_listening)
        return server
