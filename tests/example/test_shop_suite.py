import sys

import pytest

from tests.support.processes import REPOSITORY

ON_SERVERS = [pytest.mark.postgresql, pytest.mark.mysql, pytest.mark.exhaustive]


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    "selection",
    # test_production.py tries the assistant on PostgreSQL.
    [
        pytest.param("not test_assistant", marks=pytest.mark.sqlite),
        pytest.param("not test_assistant", marks=ON_SERVERS, id="on a server"),
        pytest.param("test_assistant", marks=pytest.mark.sqlite),
    ],
)
def test_the_shop_passes_its_own_tests(selection, processes):
    arguments = ["--ds", "tests.example.shop.settings", "tests/example/shop", "-k", selection]
    env = {"PYTHONPATH": str(REPOSITORY / "example_project")}

    suite = processes.start(sys.executable, "-m", "pytest", *arguments, env=env)

    assert suite.wait(timeout=290) == 0
