"""Workers that die, freeze or only look dead."""

import time
from datetime import timedelta

import pytest
from django.db import transaction
from django.db.models import F

from django_agents.database.clock import clock
from django_agents.models import Alarm, Schedule, Worker, WorkflowRun
from django_agents.queue import rescue
from django_agents.queue.models import State
from django_agents.worker.heartbeat import Heartbeat
from tests.queue.claiming import Claimer, payloads
from tests.queue.work import MODULES, EngineAgent
from tests.support.waiting import wait_until
from tests.testapp.models import Note


def registered_claimer():
    claimer = Claimer()
    Heartbeat(claimer.host.id, 1, ()).beat()
    return claimer


def die_holding_the_next_claim(agents, *, isolated):
    claimer = registered_claimer()
    claimer.ready.claim(claimer.host.id, claimer.ready.capacity_for_first())
    if isolated:
        Alarm.objects.update(suspect_token=F("token"))
    agents.travel_to(clock.now() + timedelta(seconds=31))
    assert rescue.rescue(claimer.host.id, lambda: True) == 1


def test_a_live_workers_claims_are_left_alone(agents):
    EngineAgent().queue("note", 1)
    claimer = registered_claimer()
    claimer.claim()
    agents.travel_to(clock.now() + timedelta(seconds=29))

    assert rescue.rescue(claimer.host.id, lambda: True) == 0


def test_a_worker_that_was_cut_off_itself_does_not_judge(agents):
    EngineAgent().queue("note", 1)
    claimer = registered_claimer()
    claimer.claim()
    agents.travel_to(clock.now() + timedelta(seconds=31))

    assert rescue.rescue(claimer.host.id, lambda: False) == 0


def test_the_outcome_of_a_claim_that_was_rescued_is_refused(agents):
    EngineAgent().queue("note", 1)
    old, new = Claimer(), Claimer()
    lost = old.claim()
    rescue.rescue(old.host.id, lambda: True)
    held = new.claim()

    old.finish(lost)

    assert payloads(held) == [1]
    assert Alarm.objects.get().worker_id == new.host.id


def test_sharing_any_number_of_dead_workers_never_fails_work(agents):
    EngineAgent("innocent").queue("note", 1)
    for _ in range(8):
        die_holding_the_next_claim(agents, isolated=False)

    agents.drain()
    assert Note.objects.numbers("innocent") == [1]


def test_three_isolated_deaths_fail_work_and_two_do_not(agents):
    for name, deaths in (("twice", 2), ("thrice", 3)):
        EngineAgent(name).queue("note", 1)
        for isolated in [False, False] + [True] * deaths:
            die_holding_the_next_claim(agents, isolated=isolated)
        agents.drain(raise_errors=False)

    assert Note.objects.numbers("twice") == [1]
    assert Note.objects.numbers("thrice") == []
    assert "crashed 3 times" in Schedule.objects.get().record["last"]["error"]


@pytest.mark.slow
def test_a_killed_workers_callback_resumes_on_another_without_using_an_attempt(workers, gates):
    agent = EngineAgent("killed")
    agent.queue(agent.held, "gate")
    agent.queue(agent.note, 2)
    first = workers.start(modules=MODULES)
    gates.wait_for("gate")

    first.kill()
    gates.open("gate")
    wait_until(lambda: not Worker.objects.alive().exists())
    second = workers.run_once(modules=MODULES)

    assert gates.arrivals("gate") == [first.pid, second.pid]
    assert Note.objects.numbers("killed") == [1, 2]


@pytest.mark.slow
@pytest.mark.each_database
def test_a_frozen_worker_that_comes_back_can_write_nothing(workers, gates):
    agent = EngineAgent("frozen")
    agent.queue(agent.held_then_writes, "gate")
    first = workers.start(modules=MODULES)
    gates.wait_for("gate")
    with transaction.atomic():  # On SQLite, it must not freeze with the write lock.
        Worker.objects.update(threads=1)
        list(Worker.objects.locked())
        first.freeze()
    second = workers.start(modules=MODULES)
    gates.wait_for("gate", times=2)
    gates.open("gate")
    second.wait_for_output("held_then_writes done")

    first.thaw()

    wait_until(lambda: Note.objects.texts("refused") == ["state", "schedule", "run", "broadcast"])
    assert agent.state == {str(second.pid): True}
    assert (agent.get_schedules().count(), WorkflowRun.objects.count()) == (1, 1)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_work_that_blocks_for_many_timeouts_runs_once(workers, gates):
    for _ in range(2):
        workers.start(modules=MODULES, settings={"WORKER_TIMEOUT": 1})
    EngineAgent("patient").queue("held", "gate")
    gates.wait_for("gate")
    until = clock.now() + timedelta(seconds=10)

    wait_until(lambda: Worker.objects.filter(beat_at__gt=until).count() == 2)
    gates.open("gate")
    wait_until(lambda: not Schedule.objects.exists())
    assert len(gates.arrivals("gate")) == 1


@pytest.mark.slow
@pytest.mark.exhaustive
def test_work_that_kills_its_process_fails_and_its_neighbours_finish(workers, gates):
    neighbour = EngineAgent("neighbour").queue("held", "neighbour")
    killer = EngineAgent("killer").schedule("1 hour", "kill_process")
    worker = workers.start(modules=MODULES)
    gates.wait_for("neighbour")
    Alarm.objects.filter(pk=killer.id).update(due_at=clock.now())

    for _ in range(2):
        assert worker.wait() == -9
        worker = workers.start(modules=MODULES, wait=False)
    worker.wait_for_output("crashed 3 times", timeout=90)
    gates.open("neighbour")

    wait_until(lambda: not Schedule.objects.filter(pk=neighbour.id).exists())
    assert Note.objects.numbers("neighbour") == [1]
    assert Note.objects.about("killer").count() == 5
    assert Schedule.objects.get().status == "failed"
    assert worker.returncode is None


@pytest.mark.slow
@pytest.mark.each_database
def test_a_claim_whose_commit_was_never_answered_is_found_again(workers):
    workers.start(modules=MODULES)
    with transaction.atomic():
        schedule = EngineAgent("unanswered").queue("note", 1)
        claim = {"state": State.CLAIMED, "worker_id": Worker.objects.get().pk, "token": 1}
        Alarm.objects.filter(pk=schedule.id).update(**claim)

    wait_until(lambda: Note.objects.numbers("unanswered") == [1])


@pytest.mark.slow
@pytest.mark.sqlite
@pytest.mark.exhaustive
def test_a_long_write_lock_on_sqlite_looks_like_nobodys_death(workers, gates):
    stock = {"OPTIONS": {"timeout": 0.5}}
    both = [workers.start(modules=MODULES, database=stock) for _ in range(2)]
    EngineAgent("blocked").queue("held", "gate")
    gates.wait_for("gate")

    with transaction.atomic():
        Note.objects.write("lock")
        wait_until(lambda: not Worker.objects.alive(clock.now() - timedelta(seconds=2)).exists())
    released = time.monotonic()
    wait_until(lambda: Worker.objects.alive().count() == 2 and time.monotonic() > released + 2.5)
    gates.open("gate")

    wait_until(lambda: not Schedule.objects.exists())
    assert len(gates.arrivals("gate")) == 1
    assert not any("rescued" in worker.output for worker in both)
