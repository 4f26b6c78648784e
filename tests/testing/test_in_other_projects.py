"""The package as a new project meets it."""

import sys

import pytest

pytestmark = pytest.mark.sqlite

SHOP = {
    "settings.py": """
SECRET_KEY = "only-for-tests"
INSTALLED_APPS = ["shop", "django.contrib.auth", "django.contrib.contenttypes", "django_agents"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "real.sqlite3"}}
""",
    "shop/__init__.py": "",
    "shop/models.py": """
from django_agents import *
from django_agents.models import Fiber
""",
    "shop/agents.py": """
from django_agents import Agent, every

class Shop(Agent):
    @every("1 day")
    def count(self):
        self.set_state((self.state or 0) + 1)
""",
    "test_with_the_fixture.py": """
from django_agents.models import AgentInstance

def test_agents_are_found_without_an_import(agents):
    agents.advance("3 days")
    assert AgentInstance.objects.get().encoded_state == "3"
""",
    "shop/tests.py": """
from django.test import TestCase
from django_agents import AgentsTestMixin
from shop.agents import Shop

class ShopTests(AgentsTestMixin, TestCase):
    def test_three_days(self):
        self.agents.advance("3 days")
        self.assertEqual(Shop().state, 3)
""",
}


@pytest.fixture
def run_in_project(processes, tmp_path):
    def run(files, *command, settings=""):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        env = {"DJANGO_SETTINGS_MODULE": settings, "PYTEST_ADDOPTS": ""}
        process = processes.start(sys.executable, "-m", *command, cwd=tmp_path, env=env)
        process.wait(100)
        return process.output

    return run


@pytest.mark.slow
def test_the_fixture_alone_gets_a_test_database(run_in_project, tmp_path):
    assert "1 passed" in run_in_project(SHOP, "pytest", settings="settings")
    assert not (tmp_path / "real.sqlite3").exists()


@pytest.mark.slow
def test_the_mixin_works_under_djangos_own_runner(run_in_project):
    output = run_in_project(SHOP, "django", "test", "shop", settings="settings")
    assert "Ran 1 test" in output
    assert "\nOK" in output


def test_the_plugin_is_harmless_in_a_project_without_django(run_in_project):
    test = """
import sys

def test_little_is_loaded():
    assert "django_agents.testing.plugin" in sys.modules
    assert not {"django_agents.models", "django.db"} & sys.modules.keys()
"""
    assert "1 passed" in run_in_project({"test_plain.py": test}, "pytest", "-p", "no:django")


@pytest.mark.slow
def test_the_fixture_says_when_the_app_is_not_installed(run_in_project):
    files = {
        "settings.py": SHOP["settings.py"] + "INSTALLED_APPS = []",
        "test_it.py": "def test_other(db): ...\ndef test_kit(agents): ...",
    }
    output = run_in_project(files, "pytest", settings="settings")
    assert "1 passed, 1 error" in output
    assert 'needs "django_agents" in INSTALLED_APPS' in output
