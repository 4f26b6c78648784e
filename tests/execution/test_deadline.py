"""What a deadline counts."""

import math
from types import SimpleNamespace

import pytest

from django_agents.execution.deadline import Deadline


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr("django_agents.execution.deadline.time", clock)
    return clock


def test_stops_that_overlap_take_off_their_time_once_and_the_time_before_counts(clock):
    deadline = Deadline(5)
    clock.now = 2
    with deadline.stopped():
        clock.now = 10
        with deadline.stopped():
            clock.now = 20
        assert deadline.expires_at == math.inf
        clock.now = 30

    assert deadline.expires_at == 33


def test_a_stop_does_not_hide_that_the_time_was_up(clock):
    deadline = Deadline(5)
    clock.now = 6
    with deadline.stopped():
        assert deadline.has_passed
        clock.now = 30

    assert deadline.has_passed


def test_starting_over_during_a_stop_gives_the_whole_timeout_after_it(clock):
    deadline = Deadline(5)
    with deadline.stopped():
        clock.now = 10
        deadline.hold()()
        clock.now = 20

    assert deadline.expires_at == 25
