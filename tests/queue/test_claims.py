"""Races and faults inside one worker, each forced by hand."""

import threading
from collections import deque
from datetime import timedelta

import pytest

from django_agents.models import Alarm, Schedule
from django_agents.queue.commit import commit_batch
from django_agents.queue.models import Signal, State
from django_agents.queue.ready import ReadyQueue
from django_agents.queue.writes import Release
from django_agents.worker.pool import Pool
from tests.queue.claiming import Claimer
from tests.queue.work import MODULES, EngineAgent, EngineConfused
from tests.support.waiting import wait_until
from tests.testapp.models import Note


class Overheard(Release):
    """While it commits, the audit reports what it read before the signal was sent."""

    @classmethod
    def apply(cls, writes):
        writes[0].claim.signal = Signal.NONE


def test_a_stale_audit_cannot_undo_a_cancel(agents):
    schedule = EngineAgent().queue("note", 1)
    (claim,) = Claimer().claim()
    schedule.delete()

    commit_batch([Overheard(claim)])

    assert not Alarm.objects.exists()


def test_a_claim_forgets_a_pause_but_never_a_cancel(agents):
    EngineAgent().queue("note", 1)
    (claim,) = Claimer().claim()
    heard = []
    for signal in (Signal.PAUSE, Signal.NONE, Signal.CANCEL, Signal.NONE, Signal.REVOKE):
        claim.hear(signal)
        heard.append(claim.signal)

    assert heard == [Signal.PAUSE, Signal.NONE, Signal.CANCEL, Signal.CANCEL, Signal.REVOKE]


@pytest.mark.parametrize("callback", ["pass_on_anothers_loss", "use_another_database"])
def test_trouble_that_is_not_the_claims_own_is_an_ordinary_failure(agents, callback):
    EngineConfused().queue(callback)

    agents.drain(raise_errors=False)

    assert Note.objects.about("confused").count() == 1
    assert Schedule.objects.get().status == "failed"


def test_a_pool_that_cannot_start_another_thread_goes_on_with_those_it_has(agents, monkeypatch):
    for name in "abc":
        EngineAgent(name).queue("note", 1)
    first, second, third = Claimer().claim()
    ran, gate = [], threading.Event()

    def run(claim):
        ran.append(claim)
        gate.wait()

    def refuse(thread):
        raise RuntimeError("can't start new thread")

    pool = Pool("test", 4, run=run, release=list, on_capacity=lambda: None)
    monkeypatch.setattr("django_agents.worker.pool.STALE_SECONDS", 3600)
    pool.add([deque([first])])
    wait_until(lambda: ran)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    pool.add([deque([second])])
    gate.set()
    wait_until(lambda: pool.capacity() == 1)
    pool.add([deque([third])])

    wait_until(lambda: ran == [first, second, third])
    pool.runners[0].stop()


def test_a_lane_that_stands_back_still_counts_as_due(agents):
    agent, claimer = EngineAgent(), Claimer()
    agent.queue_many(agent.note, [1, 2])
    claimer.finish(claimer.claim())
    soon = Alarm.objects.get(type="turn").due_at + timedelta(milliseconds=10)
    Alarm.objects.filter(type="turn").update(state=State.SLEEPING, due_at=soon)

    assert not ReadyQueue().is_empty()
    agents.advance(1)
    assert ReadyQueue().is_empty()


@pytest.mark.slow
def test_a_broken_row_that_times_out_fails_alone(workers):
    broken = EngineAgent("broken").queue("held", "for ever")
    options = '{"timeout": 0.1, "retry": "nonsense"}'
    Alarm.objects.filter(pk=broken.id).update(encoded_options=options)
    EngineAgent("broken").queue("note", 1)

    workers.run_once(modules=MODULES)

    assert Schedule.objects.get().status == "failed"
    assert Note.objects.numbers("broken") == [1]
