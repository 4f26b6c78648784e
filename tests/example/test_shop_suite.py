import sys

from tests.support.processes import REPOSITORY


def test_the_shop_passes_its_own_tests(processes):
    arguments = ["--ds", "tests.example.shop.settings", "tests/example/shop"]
    env = {"PYTHONPATH": str(REPOSITORY / "example_project")}

    suite = processes.start(sys.executable, "-m", "pytest", *arguments, env=env)

    assert suite.wait(timeout=110) == 0
