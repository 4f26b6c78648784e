"""The tools that other tests trust must be able to fail."""

import sys
import threading

import pytest

from tests.support import race, wait_until
from tests.testapp.models import Note

WRITE_AFTER_GATE = """
from tests.support import stop_at_gate
from tests.testapp.models import Note
stop_at_gate("writing")
Note.objects.write("child")
"""


def test_a_wait_that_runs_out_shows_its_condition_and_what_was_there():
    with pytest.raises(AssertionError, match=r"(?s)Still False after.*lambda: 1 > 2.*only crumbs"):
        wait_until(lambda: 1 > 2, 0, describe=lambda: "only crumbs")


def test_a_child_shares_the_database_and_stops_at_a_gate(workers, gates):
    child = workers.manage("shell", "--command", WRITE_AFTER_GATE)

    assert gates.wait_for("writing") == child.pid
    assert not Note.objects.exists()
    gates.open("writing")

    assert child.wait() == 0
    assert Note.objects.get().pid == child.pid


def test_waiting_for_the_output_of_a_dead_process_fails_at_once(processes):
    process = processes.start(sys.executable, "-c", "raise SystemExit(3)")

    with pytest.raises(AssertionError, match="exited with 3"):
        process.wait_for_output("started")


def test_racers_run_side_by_side_and_their_errors_reach_the_test(transactional_db):
    meeting = threading.Barrier(2, timeout=10)

    assert sorted(race(meeting.wait, meeting.wait)) == [0, 1]
    with pytest.raises(ZeroDivisionError):
        race(Note.objects.count, lambda: 1 / 0)
