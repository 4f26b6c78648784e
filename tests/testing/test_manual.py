"""The examples in the manual run, and do what their pages say."""

import re
import unittest
from datetime import UTC, datetime

import pytest

from django_agents import Retry
from tests.support.processes import REPOSITORY


@pytest.fixture
def run_page(db, own_classes):
    def run(page):
        text = (REPOSITORY / "docs" / f"{page}.md").read_text()
        names = {"__name__": f"manual_{page}"}
        exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
        return names

    return run


def test_agents(agents, run_page):
    till = run_page("agents")["till"]
    assert till.state == {"sales": 5}
    agents.drain()
    assert till.state == {"sales": 12}


def test_schedules(agents, run_page, capsys):
    agents.travel_to(datetime(2030, 1, 1, tzinfo=UTC))
    run_page("schedules")
    agents.advance("7 days")
    reminders = [f"reminder for {reader}" for reader in (1, 2, 3)]
    assert capsys.readouterr().out.splitlines() == [*reminders, "digest"]


def test_fibers(agents, run_page, capsys):
    run_page("fibers")
    agents.drain()
    pages = [f"saving page {page}" for page in range(3)]
    assert capsys.readouterr().out.splitlines() == [*pages, "done"]


def test_testing_with_the_fixture(agents, run_page):
    run_page("testing")["test_a_trial_lasts_two_weeks"](agents)


def test_testing_with_the_mixin(run_page):
    result = unittest.TestResult()
    run_page("testing")["TrialTests"]("test_a_trial_ends").run(result)
    assert (result.testsRun, result.errors, result.failures) == (1, [], [])


def test_values_states_the_defaults_of_retry():
    text = (REPOSITORY / "docs" / "values.md").read_text()
    assert eval(re.search(r"(?m)^(Retry\(.*\))  # the defaults", text)[1]) == Retry()
