import re
import sys

import pytest
from django.conf import settings

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

EXERCISED = [
    "calls under a limit",
    "Steps in branches",
    "Races",
    "Rounds ended by `continue_as_new`",
    "Async runs",
    "Votes delegated",
    "Isolated transfers, whose step crashed or hung",
    "Runs woken in memory",
]


def chaos(processes, tmp_path, *arguments):
    command = [sys.executable, "-m", "tests.chaos", "--database", settings.TEST_DATABASE]
    run = processes.start(*command, "--logs", tmp_path, *arguments)
    return run.wait(890), run.output


def test_the_guarantees_hold_under_each_kind_of_fault(processes, tmp_path):
    status, output = chaos(processes, tmp_path, "--faults=13", "--units=300", "--workers=3")

    assert status == 0, output
    figures = dict(re.findall(r"^\| \**(.+?)\** \| ([\d,]+)", output, re.MULTILINE))
    assert int(figures["Faults"]) >= 13
    assert [title for title in EXERCISED if figures[title] == "0"] == []


@pytest.mark.exhaustive
def test_the_checker_fails_without_fencing(processes, tmp_path):
    arguments = ["--no-fencing", "--only=fiber frozen", "--faults=1", "--units=1", "--workers=2"]
    status, output = chaos(processes, tmp_path, *arguments)

    assert status == 1
    assert re.search(r"each_effect_happened_once: .* has 4 entries, and should have 2", output)
