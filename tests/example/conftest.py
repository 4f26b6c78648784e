import pytest
from django.apps import apps

from tests.example.demo import Demo, launch
from tests.support import model_server
from tests.support.processes import free_port

# The shop's schedule would tick in every worker of the suite, so the shop is not installed
# there. test_shop_suite.py runs these tests in a process of their own.
collect_ignore = [] if apps.is_installed("shop") else ["shop"]


@pytest.fixture
def demo(processes, tmp_path):
    """The demo, with each call to an outside service held at a gate of that name."""
    return Demo(launch(processes, tmp_path, free_port(), "tests.example.demo_settings"))


@pytest.fixture
def model():
    with model_server.serving() as server:
        yield server


@pytest.fixture
def expect():
    from playwright.sync_api import expect  # late, because `make test` does not install it

    return expect
