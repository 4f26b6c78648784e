"""Processes that freeze, die, grow or clog are replaced, and other work goes on."""

import os
import signal
import sys
from collections import Counter

import psutil
import pytest
from django.core.management import CommandError, call_command
from django.db import transaction

from django_agents.core.sizes import to_bytes
from django_agents.models import Alarm, Schedule, Worker
from django_agents.queue.models import State
from tests.support.waiting import wait_until
from tests.support.workers import child_environment
from tests.tasks.jobs import TASKS
from tests.testapp.models import Note
from tests.worker import hostile
from tests.worker.hostile import Isolated, Shared

OPTIONS = {"modules": hostile.MODULES, "django_settings": {"TASKS": TASKS}}
PATIENT = {"WORKER_TIMEOUT": "10 minutes"}
slow = pytest.mark.slow


def done_by_process():
    rows = Note.objects.about("done").values_list("pid", flat=True)
    return sorted(Counter(rows).values(), reverse=True)


@pytest.mark.parametrize("text", ["500M", "500m", " 500 MB ", "500MiB", "512000K", "524288000B"])
def test_a_size_is_read_as_people_write_it(text):
    assert to_bytes(text, "size") == 500 << 20


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--max-memory=500", "a size with a unit"),
        ("--max-memory=0G", "a size with a unit"),
        ("--max-memory=-1G", "a size with a unit"),
        ("--isolate", "isolate = True on an agent"),
        ("--max-jobs=0", "--max-jobs must be from 1"),
        ("--async-concurrency=0", "--async-concurrency must be from 1"),
        ("--max-connections=5", "--max-connections must be from 7"),
        ("--max-threads=4", "--max-threads is 4, which is below --threads"),
    ],
)
def test_a_limit_that_cannot_work_is_refused(flag, message):
    with pytest.raises(CommandError, match=message):
        call_command("runagents", flag)


@slow
@pytest.mark.exhaustive
def test_a_child_that_is_frozen_past_its_works_timeout_is_killed(workers, gates, settings):
    settings.TASKS = TASKS
    result = hostile.freezing_task.enqueue()

    parent = workers.start("--processes=1", **OPTIONS, settings=PATIENT)

    wait_until(lambda: result.refresh() or result.is_finished)
    assert (result.attempts, result.errors[0].exception_class.__name__) == (1, "WorkTimeoutError")
    (frozen,) = gates.arrivals("gil")
    assert f"Process {frozen} is frozen" in parent.output


@slow
@pytest.mark.exhaustive
def test_work_that_a_neighbour_starves_past_its_timeout_loses_no_attempt(workers, gates):
    Shared().queue("hold", "innocent", timeout=5)
    workers.start("--processes=1", **OPTIONS, settings=PATIENT)
    gates.wait_for("innocent")
    guilty = Shared().queue("gil", 600, timeout=3)
    gates.wait_for("gil"), gates.open("innocent")

    wait_until(
        lambda: list(Schedule.objects.values_list("pk", "state")) == [(guilty.pk, State.FAILED)]
    )
    assert "timeout" in Schedule.objects.get().record["last"]["error"]


@slow
@pytest.mark.exhaustive
def test_a_crash_counts_in_a_run_that_has_frozen_its_worker_before(workers):
    run = hostile.FreezesThenCrashes.start()
    workers.start("--processes=1", **OPTIONS, settings=PATIENT)

    wait_until(lambda: run.refresh_from_db() or run.is_finished, timeout=90)
    assert "crashed 3 times" in run.error


@slow
@pytest.mark.exhaustive
def test_the_parent_vouches_for_a_child_that_is_busy_with_the_gil(workers, gates):
    parent = workers.start("--processes=2", **OPTIONS, settings={"WORKER_TIMEOUT": 3}, wait=False)
    parent.wait_for_output("started", times=2)

    Shared().queue("gil", 6)

    wait_until(lambda: not Schedule.objects.exists())
    assert len(gates.arrivals("gil")) == 1
    assert "is gone" not in parent.output


@slow
@pytest.mark.exhaustive
def test_it_does_not_vouch_for_one_that_is_suspended(workers, gates):
    Shared().queue("hold", "work")
    workers.start("--processes=2", **OPTIONS)
    first = gates.wait_for("work")

    with transaction.atomic():  # On SQLite, it must not freeze with the write lock.
        Worker.objects.update(threads=1)
        os.kill(first, signal.SIGSTOP)

    assert gates.wait_for("work", times=2) != first


@slow
@pytest.mark.each_database
def test_the_work_of_a_child_that_dies_moves_without_waiting_for_its_heartbeat(workers, gates):
    Shared().queue("hold", "work")
    workers.start("--processes=1", **OPTIONS, settings=PATIENT)

    os.kill(gates.wait_for("work"), signal.SIGKILL)

    gates.wait_for("work", times=2)


@slow
@pytest.mark.parametrize("agent", [Shared, pytest.param(Isolated, marks=pytest.mark.exhaustive)])
def test_a_process_is_replaced_after_so_many_jobs(workers, agent):
    agent().queue_many("note", range(6))

    workers.run_once("--max-jobs=4", "--threads=1", **OPTIONS)

    assert sorted(Note.objects.numbers("done")) == list(range(6))
    assert max(done_by_process()) == 4


@slow
@pytest.mark.parametrize("agent", [Shared, Isolated])
@pytest.mark.exhaustive
def test_a_process_that_has_grown_is_replaced_and_finishes_its_work(workers, gates, agent):
    agent().queue("hold", "slow")
    worker = workers.start("--max-memory=150M", "--grace=0", **OPTIONS)
    gates.wait_for("slow")

    for number in range(2):
        agent().queue("leak", number)
        worker.wait_for_output("makes way for another: it uses", times=number + 1)

    wait_until(lambda: done_by_process() == [1, 1])
    gates.open("slow")
    wait_until(lambda: not Alarm.objects.exists())
    assert len(gates.arrivals("slow")) == 1
    leaky = Note.objects.about("done").values_list("pid", flat=True)
    wait_until(lambda: not any(map(psutil.pid_exists, leaky.all())))


@slow
@pytest.mark.parametrize(
    "flags", [[], pytest.param(["--processes=1"], marks=pytest.mark.exhaustive)]
)
def test_a_clogged_worker_makes_way_and_lets_healthy_work_finish(workers, gates, flags):
    Shared().queue("hold", "healthy")
    worker = workers.start("--grace=0", *flags, **OPTIONS, fork=False)
    first = gates.wait_for("healthy")

    for _ in range(40):
        Shared().queue("hang", timeout=0.05)
    worker.wait_for_output("too many timed-out threads")
    worker.wait_for_output("Worker", times=3)

    def is_served_by_another():
        Shared().queue("note", 1)
        return Note.objects.about("done").exclude(pid=first).exists()

    wait_until(is_served_by_another)
    gates.open("healthy")
    worker.wait_for_output(f":{first} stopped")
    assert gates.arrivals("healthy") == [first]
    wait_until(lambda: psutil.Process(worker.pid).num_threads() < 5)
    (successor,) = Worker.objects.filter(stopped_at=None)
    os.kill(successor.pid, signal.SIGKILL)
    worker.wait_for_output(f"Process {successor.pid} was killed")
    worker.terminate()
    assert worker.wait() == 0


@slow
@pytest.mark.exhaustive
def test_children_start_through_manage_py_and_each_sends_the_signals(workers, processes, tmp_path):
    manage = tmp_path / "manage.py"
    manage.write_text(
        "import os\n"
        "os.environ['TEST_SIGNALS'] = '1'\n"
        "from django.core.management import execute_from_command_line\n"
        "print('Set up', os.getpid(), flush=True)\n"
        "execute_from_command_line()\n"
    )
    Isolated().queue("async_main")
    env = child_environment(**OPTIONS, env={"PYTHONPATH": os.getcwd()})

    parent = processes.start(
        sys.executable, manage, "runagents", "--processes=1", "--once", env=env
    )

    assert parent.wait() == 0
    started, stopping = (
        sorted(one.pid for one in Note.objects.about(t)) for t in ("started", "stopping")
    )
    assert started == stopping
    assert {Worker.objects.get().pid, Note.objects.get(topic="main").pid} <= set(started)
    assert all(f"Set up {pid}" in parent.output for pid in started)
    assert set(Note.objects.numbers("async receiver")) == {1}
