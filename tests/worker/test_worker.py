"""Real `runagents` processes, on a good day."""

import signal
from types import SimpleNamespace

import pytest
from django.db import transaction

from django_agents.models import Alarm, Schedule, Worker
from django_agents.queue.models import RunsOn, State
from django_agents.worker.worker import Worker as WorkerProcess
from tests.queue.work import MODULES, EngineAgent, EngineElsewhere, EngineUnlimited
from tests.support.waiting import wait_until
from tests.testapp.models import Note


def test_once_runs_what_is_due_logs_it_and_exits(workers):
    agent = EngineAgent("once")
    agent.queue_many(agent.note, range(50))
    later = agent.schedule("1 hour", agent.note, -1)
    EngineElsewhere("once").queue("note", -2)

    worker = workers.run_once("--queues", "default", modules=MODULES, fork=False)

    assert Note.objects.numbers("once") == list(range(50))
    assert worker.output.count("EngineAgent/once.note done in") == 50
    assert list(agent.get_schedules()) == [later]
    assert not Worker.objects.alive().exists()


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.each_database
def test_four_workers_run_a_hundred_schedules_exactly_once(crowd):
    crowd.start_all(4, "--threads=4", modules=MODULES)
    with transaction.atomic():
        for number in range(100):
            EngineUnlimited("hundred").schedule(0.5, "note", number)

    wait_until(lambda: not Schedule.objects.exists())
    assert sorted(Note.objects.numbers("hundred")) == list(range(100))


@pytest.mark.postgresql
def test_notify_wakes_a_worker_that_would_not_poll_for_an_hour(workers):
    workers.start(modules=MODULES, settings={"POLL_INTERVAL": "1 hour", "WORKER_TIMEOUT": "3 h"})
    for number in range(3):
        EngineAgent("woken").queue("note", number)
        wait_until(lambda: number in Note.objects.numbers("woken"))  # noqa: B023


@pytest.mark.parametrize(("seconds_each", "capacity"), [(0.05, 8 + 16 - 3), (0.005, 8 - 3)])
def test_only_slower_work_is_claimed_ahead_of_uncommitted_outcomes(
    db, monkeypatch, seconds_each, capacity
):
    worker = WorkerProcess(threads=8)
    monkeypatch.setattr("django_agents.worker.pool.time", SimpleNamespace(monotonic=lambda: 1))
    for _ in range(16):
        worker.short_pool.prefetch.note(1 - seconds_each, 1)
    worker.committer.outcomes_in_hand = 3

    assert worker.capacity(RunsOn.THREAD, for_news=False).short == capacity


def test_work_claimed_ahead_goes_back_when_the_threads_turn_out_slow(workers, gates):
    agent = EngineUnlimited("one")
    agent.queue_many("note", range(200))
    agent.queue("held", "slow")
    agent.queue_many("note", range(20))
    workers.start("--threads", "1", modules=MODULES)
    gates.wait_for("slow")

    def is_the_rest_ready():
        # In one read, since the worker may claim ahead once more before it finds the thread slow.
        rows = set(Schedule.objects.values_list("callback", "state"))
        return rows == {("held", State.CLAIMED), ("note", State.READY)}

    wait_until(is_the_rest_ready)


def test_sigterm_lets_running_work_finish_and_starts_no_more(workers, gates):
    agent = EngineAgent("stopping")
    agent.queue(agent.held, "running")
    waiting = agent.queue(agent.note, 1)
    worker = workers.start(modules=MODULES)
    gates.wait_for("running")

    worker.signal_group(signal.SIGINT)  # Ctrl-C, which a launcher then passes on as SIGTERM
    worker.terminate()
    worker.wait_for_output("Stopping")
    gates.open("running")

    assert worker.wait() == 0
    assert "outlasted the grace" not in worker.output
    assert Note.objects.texts("stopping") == ["running"]
    assert list(agent.get_schedules()) == [waiting]


def test_work_that_outlasts_the_grace_is_handed_back_without_using_an_attempt(workers, gates):
    schedule = EngineAgent("late").queue("held", "late")
    worker = workers.start("--grace", "0.1", modules=MODULES)
    gates.wait_for("late")

    worker.terminate()

    assert worker.wait() == 0
    row = Alarm.objects.get(pk=schedule.id)
    assert (row.state, row.failures, row.crash_count) == (State.READY, 0, 0)


def test_a_timed_out_callback_gives_up_its_locks_and_its_thread_is_replaced(workers, gates):
    note = Note.objects.write("locked", text="before")
    agent = EngineAgent("hung")
    hung = agent.queue(agent.hang_holding_a_lock, note.pk, timeout=0.5)
    agent.queue(agent.note, 1)
    workers.start("--threads", "1", modules=MODULES)

    wait_until(lambda: Note.objects.numbers("hung") == [1])
    assert "timeout of 0.5 s" in agent.get_schedule(hung.id).record["last"]["error"]
    assert Note.objects.filter(pk=note.pk, text="before").update(text="after") == 1
    assert gates.arrivals("hanging")


@pytest.mark.postgresql
@pytest.mark.mysql
def test_a_row_that_a_request_has_locked_holds_up_only_its_own_outcome(workers, gates):
    held = EngineAgent("locked").queue("held", "locked")
    worker = workers.start(modules=MODULES)
    gates.wait_for("locked")
    others = [EngineAgent(f"other {n}").queue("held", "others") for n in range(3)]
    gates.wait_for("others", times=3)

    with transaction.atomic():
        Alarm.objects.locked().get(pk=held.id)
        EngineAgent("uncommitted").queue("note")
        gates.open("locked")
        gates.open("others")
        wait_until(lambda: not Alarm.objects.filter(pk__in=[one.id for one in others]).exists())

    worker.wait_for_output("EngineAgent/locked.held done")
    assert len(gates.arrivals("locked")) == 1


@pytest.mark.parametrize("thread", ["agents-dispatcher", "agents-heartbeat"])
@pytest.mark.slow
def test_a_worker_whose_own_thread_dies_exits_with_an_error(workers, thread):
    EngineAgent().queue("break_thread", thread)
    worker = workers.start(modules=MODULES, wait=False)

    assert worker.wait() == 1
    assert f"The thread {thread} has died" in worker.output


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_worker_with_too_many_stuck_threads_is_replaced(workers):
    for _ in range(33):
        EngineUnlimited().queue("held", "for ever", timeout=0.05)
    worker = workers.start(modules=MODULES, fork=False)

    worker.wait_for_output("too many timed-out threads")
    worker.wait_for_output("started", times=2)
    EngineAgent("afresh").queue("note", 1)
    wait_until(lambda: Note.objects.numbers("afresh") == [1])
