"""A project as `startproject` makes it, with the app added and nothing else."""

import os
import sys

import pytest
from django.core.management import call_command

from tests.support import wait_until
from tests.support.processes import REPOSITORY

AGENTS = """\
from django_agents import Agent, every

class Shop(Agent):
    def greet(self, name):
        print("Hello,", name)

    @every(0.2)
    def tick(self):
        print("Tick of {edition}")
"""


class Project:
    def __init__(self, directory, processes):
        self.directory = directory
        self.processes = processes
        call_command("startproject", "config", str(directory))
        (directory / "shop").mkdir()
        (directory / "shop/__init__.py").touch()
        self.write_agents(AGENTS.format(edition="the first edition"))
        self.configure('INSTALLED_APPS += ["django_agents", "shop"]')

    def configure(self, line):
        with (self.directory / "config/settings.py").open("a") as settings:
            settings.write(f"\n{line}\n")

    def write_agents(self, source):
        (self.directory / "shop/agents.py").write_text(source)

    def start(self, *arguments):
        env = {"DJANGO_SETTINGS_MODULE": "config.settings", "PYTHONPATH": str(REPOSITORY)}
        command = [sys.executable, "manage.py", *arguments]
        return self.processes.start(*command, env=env, cwd=self.directory)

    def manage(self, *arguments, status=0):
        process = self.start(*arguments)
        assert process.wait() == status
        return process.output


@pytest.fixture
def project(tmp_path, processes):
    return Project(tmp_path, processes)


@pytest.mark.slow
@pytest.mark.sqlite
def test_installing_migrating_and_running_a_discovered_callback(project):
    early = project.manage("runagents", status=1)
    assert early.splitlines() == [
        "CommandError: The tables of django_agents are missing or out of date. "
        "Run `manage.py migrate` first."
    ]
    assert project.manage("migrate").count("django_agents.I105") == 1
    project.manage("shell", "-c", "from shop.agents import Shop; Shop().queue('greet', 'clerk')")

    output = project.manage("runagents", "--once")
    assert "Hello, clerk" in output
    assert output.count("Shop/default.greet done in") == 1
    assert "System check" not in output


@pytest.mark.slow
@pytest.mark.sqlite
def test_without_auth_the_check_speaks_before_anything_breaks(project):
    project.configure('INSTALLED_APPS = ["django_agents", "shop"]; ROOT_URLCONF = None')
    assert "django_agents.E004" in project.manage("check", status=1)


@pytest.mark.slow
@pytest.mark.sqlite
@pytest.mark.exhaustive
def test_reload_follows_an_edit_and_outlives_a_syntax_error(project):
    project.manage("migrate", "django_agents")
    parent = project.start("runagents", "--reload")
    parent.wait_for_output("Tick of the first edition")

    project.write_agents("class Shop(:")

    def has_failed_to_start():
        # The reloader misses an edit that comes before its first look.
        os.utime(project.directory / "shop/agents.py")
        return "SyntaxError" in parent.output

    wait_until(has_failed_to_start)
    project.write_agents(AGENTS.format(edition="the mended edition"))
    parent.wait_for_output("Tick of the mended edition")
    parent.terminate()
    assert parent.wait() == 0
    assert "is gone" not in parent.output
