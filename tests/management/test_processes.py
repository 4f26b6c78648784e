"""`runagents --processes`, with real children."""

import os
import signal
import sys

import pytest

from django_agents.management import processes
from django_agents.models import Schedule, Worker
from django_agents.worker.children import Launcher
from tests.management.subjects import CommandedShop
from tests.support import wait_until

MODULES = ["tests.management.subjects"]
shop = CommandedShop()


def start(workers, size):
    parent = workers.start(f"--processes={size}", "--grace=100", modules=MODULES, wait=False)
    parent.wait_for_output("started", times=size)
    return parent


def running_pids():
    return set(Worker.objects.filter(stopped_at=None).values_list("pid", flat=True))


@pytest.mark.slow
def test_a_child_that_dies_is_replaced_and_none_outlives_a_killed_parent(workers):
    parent = start(workers, 2)
    victim, survivor = running_pids()
    os.kill(victim, signal.SIGKILL)
    parent.wait_for_output("started", times=3)
    assert f"Process {victim} was killed by signal 9" in parent.output
    assert survivor in running_pids()

    os.kill(parent.pid, signal.SIGKILL)
    wait_until(lambda: not running_pids())
    assert parent.output.count("The parent process is gone") == 2


@pytest.mark.slow
def test_a_signal_to_the_whole_group_counts_once_so_work_keeps_its_grace(workers, gates):
    shop.queue(shop.hold)
    parent = start(workers, 1)
    gates.wait_for("held")
    parent.signal_group(signal.SIGINT)
    parent.wait_for_output("Stopping")
    # Two heartbeats later, the parent's own order has long since arrived.
    for _ in range(2):
        beat = Worker.objects.get().beat_at
        wait_until(lambda beat=beat: Worker.objects.get().beat_at > beat)

    gates.open("held")
    assert parent.wait() == 0
    assert "hold done in" in parent.output
    assert not Schedule.objects.exists()


@pytest.mark.slow
def test_a_second_signal_hands_the_work_back_at_once(workers, gates):
    schedule = shop.queue(shop.hold)
    parent = start(workers, 1)
    gates.wait_for("held")
    parent.terminate()
    parent.wait_for_output("Stopping")
    parent.terminate()

    assert parent.wait() == 0
    schedule.refresh_from_db()
    assert (schedule.status, schedule.failures, schedule.crash_count) == ("pending", 0, 0)


@pytest.mark.slow
def test_with_once_the_children_share_the_work_and_all_exit(workers):
    shop.queue_many(shop.succeed, [None] * 20)
    parent = workers.run_once("--processes=2", modules=MODULES)
    assert parent.output.count("done in") == 20
    assert parent.output.count("stopped") == 2
    assert not running_pids()


def test_children_that_cannot_start_are_retried_ever_more_slowly_and_once_gives_up(
    monkeypatch, caplog
):
    launcher = Launcher()
    launcher.command = [sys.executable, "-S", "-c", "raise SystemExit(7)"]
    monkeypatch.setattr("django_agents.management.processes.FIRST_BACKOFF_SECONDS", 0.01)

    assert not processes.ProcessSupervisor(1, launcher, [], once=True, grace=0).run()
    assert [message.partition("status 7. ")[2] for message in caplog.messages] == [
        *(f"Another starts in {delay} s" for delay in (0.01, 0.02, 0.04, 0.08)),
        "That is 5 in a row, so none follows",
    ]
