"""Concurrency keys."""

import pytest

from django_agents.models import Alarm
from django_agents.workflows import workflow_classes
from tests.workflows.scripting import fail, note, notes, reloaded


@pytest.fixture
def limited(workflow):
    def exclusive(self, event, step):
        step.do("enter", note, event.payload)
        if step.wait_for_event("leave", "leave").payload:
            fail()

    return lambda concurrency=1: workflow(exclusive, concurrency=concurrency)


def test_each_key_admits_so_many_runs_in_the_order_of_starting(limited, play, agents):
    cls = limited(2)
    runs = [play(cls, name, concurrency_key=name[0]) for name in ("a1", "a2", "a3", "a4", "A1")]
    assert notes() == ["a1", "a2", "A1"]
    assert (runs[2].status, runs[2].waiting_for) == ("queued", "a free slot of its concurrency key")
    runs[3].deliver_event("leave")
    runs[0].deliver_event("leave")
    agents.drain()
    assert notes()[3:] == ["a3"]


@pytest.mark.parametrize(
    "leave",
    [
        lambda run: run.deliver_event("leave"),
        lambda run: run.deliver_event("leave", "badly"),
        lambda run: run.terminate(),
        lambda run: run.terminate(undo=True),
    ],
    ids=["complete", "errored", "terminated", "undone"],
)
def test_every_ending_frees_the_slot(limited, play, agents, leave):
    cls = limited()
    holder, _ = play(cls, "first"), play(cls, "second")
    leave(holder)
    agents.drain(raise_errors=False)
    assert notes() == ["first", "second"]


def test_a_paused_run_keeps_its_slot_but_is_not_given_one(limited, play, agents):
    cls = limited()
    holder, second, third = (play(cls, name) for name in ("first", "second", "third"))
    holder.pause()
    second.pause()
    agents.drain()
    assert notes() == ["first"]
    holder.terminate()
    agents.drain()
    second.resume()
    agents.drain()
    assert notes() == ["first", "third"]
    third.terminate()
    agents.drain()
    assert notes() == ["first", "third", "second"]


def test_a_restarted_run_queues_for_a_slot_again(limited, play, agents):
    cls = limited()
    run = play(cls, "first")
    run.terminate()
    play(cls, "second")
    run.restart()
    agents.drain()
    assert (reloaded(run).status, notes()) == ("queued", ["first", "second"])


def test_terminating_a_run_whose_class_was_removed_frees_its_slot(limited, play, agents):
    cls = limited()
    holder, _ = play(cls, "first"), play(cls, "second")
    del workflow_classes._classes["exclusive"]
    holder.deliver_event("leave")
    agents.drain()
    assert '"exclusive"' in Alarm.objects.get(subject_id=holder.pk).put_off_because
    holder.terminate()
    limited()
    agents.drain()
    assert notes() == ["first", "second"]


def test_nothing_is_put_off_for_ever_once_a_removed_class_has_no_runs(limited, play, agents):
    cls = limited()
    runs = [play(cls, "first"), play(cls, "second")]
    del workflow_classes._classes["exclusive"]
    for run in runs:
        run.terminate()
    agents.drain()
    assert not Alarm.objects.exists()
