"""The benchmarks' check that every body ran exactly once."""

import subprocess
import sys

import pytest

from tests.benchmarks.tally import Tally
from tests.support.processes import REPOSITORY


def tally_of(directory, *numbers_of_each_process):
    tally = Tally.create(directory)
    for numbers in numbers_of_each_process:
        code = f"from tests.benchmarks.tally import record\nfor n in {numbers}: record(n)"
        subprocess.run(
            [sys.executable, "-c", code], cwd=REPOSITORY, env=tally.environment, check=True
        )
    return tally


def test_the_bodies_of_all_processes_are_counted_in_the_order_that_they_ran(tmp_path):
    tally = tally_of(tmp_path, [2, 0], [], [1])

    tally.check_once_each(range(3))
    assert len(tally) == 3
    assert [entry.number for entry in tally.entries()] == [2, 0, 1]


@pytest.mark.parametrize(
    ("numbers", "complaint"),
    [
        ([[0, 2]], r"1 never ran \(first: 1\)"),
        ([[0, 1, 1, 2]], r"1 ran more than once \(first: 1\)"),
        ([[0, 1, 2], [2]], r"1 ran more than once \(first: 2\)"),
        ([[0, 0, 2]], "1 never ran .* 1 ran more than once"),
        ([[0, 1, 2, 3]], r"1 were never asked for \(first: 3\)"),
    ],
)
def test_a_lost_repeated_or_stray_body_fails_the_check(tmp_path, numbers, complaint):
    with pytest.raises(AssertionError, match=complaint):
        tally_of(tmp_path, *numbers).check_once_each(range(3))
