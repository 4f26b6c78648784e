"""`README.md` leads from each scenario to its tests."""

import re
from pathlib import Path

HERE = Path(__file__).parent
TESTS = HERE.parent
ROWS = re.findall(r"^\| (?!Scenario)(.+) \| (.*) \|$", (HERE / "README.md").read_text(), re.M)
NAMED = {name for _, cell in ROWS for name in re.findall(r"`(.+?)`", cell)}


def find_tests(pattern):
    return {
        f"{path.relative_to(TESTS)}::{name}"
        for path in TESTS.glob(pattern)
        for name in re.findall(r"^def (test_\w+)", path.read_text(), re.M)
    }


def test_every_scenario_names_a_test():
    assert ROWS
    assert [scenario for scenario, cell in ROWS if "::test_" not in cell] == []


def test_all_that_the_index_names_exists():
    benchmarks = {str(path.relative_to(TESTS)) for path in TESTS.glob("benchmarks/*.py")}

    assert NAMED - find_tests("**/test_*.py") - benchmarks == set()


def test_every_test_of_this_folder_is_in_the_index():
    assert find_tests("faults/test_*.py") - find_tests("faults/test_index.py") - NAMED == set()
