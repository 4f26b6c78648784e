"""How soon work resumes. `tests/benchmarks/recovery.py` has the seconds."""

from datetime import timedelta

import pytest
from django.db import connection

from django_agents.database.clock import clock
from django_agents.models import Alarm, Worker
from django_agents.worker import maintenance
from tests.faults.work import MODULES, FaultAgent, FaultHeld, wait_until_all_is_done
from tests.support import wait_until
from tests.testapp.models import Note

pytestmark = pytest.mark.slow

PLACES = ["step", "callback", "fiber"]
HOUR = timedelta(hours=1)


def hold_work_on_a_worker(workers, gates, *arguments, **settings):
    FaultHeld.start("step")
    FaultAgent().queue("hold", "callback")
    FaultAgent().spawn_fiber("hold", "fiber")
    worker = workers.start(*arguments, modules=MODULES, settings=settings, wait=False)
    for place in PLACES:
        gates.wait_for(place)
    return worker


def assert_resumed_on(worker, gates):
    assert [gates.wait_for(place, times=2) for place in PLACES] == [worker.pid] * len(PLACES)
    gates.open_all()
    wait_until_all_is_done()
    assert [note.topic for note in Note.objects.all()] == ["before step", "after step"]


def test_a_killed_workers_work_resumes_when_its_heartbeat_expires_and_waits_for_no_poll(
    workers, gates
):
    slow = {"WORKER_TIMEOUT": HOUR.total_seconds(), "POLL_INTERVAL": HOUR.total_seconds()}
    killed = hold_work_on_a_worker(workers, gates, **slow)
    survivor = workers.start(modules=MODULES, settings=slow)

    killed.kill()

    heartbeat = Worker.objects.filter(pid=killed.pid)
    assert heartbeat.get().expires_at <= clock.now() + HOUR
    expiry = clock.now() + timedelta(seconds=2)
    heartbeat.update(expires_at=expiry)  # All but the end of the hour has passed.
    gates.wait_for("callback", times=2)
    assert Alarm.objects.get(callback="hold", long_lived=False).claimed_at >= expiry
    assert_resumed_on(survivor, gates)
    assert (
        maintenance.AUDIT_SECONDS <= 1
    )  # The only wait that is left, of the two seconds promised.


def test_after_sigterm_work_resumes_without_waiting_for_a_heartbeat_to_expire(workers, gates):
    slow = {"WORKER_TIMEOUT": HOUR.total_seconds()}
    if connection.vendor == "postgresql":
        slow["POLL_INTERVAL"] = HOUR.total_seconds()
    leaving = hold_work_on_a_worker(workers, gates, "--grace", "0", **slow)
    survivor = workers.start(modules=MODULES, settings=slow)

    leaving.terminate()

    assert leaving.wait() == 0
    assert_resumed_on(survivor, gates)
    assert "rescued" not in survivor.output


@pytest.mark.exhaustive
def test_a_successor_with_the_same_host_name_and_pid_resumes_the_work(workers, gates):
    """As in a container, where each worker is process 1."""
    killed = hold_work_on_a_worker(workers, gates)
    killed.kill()
    successor = workers.start(modules=MODULES, wait=False)
    successor.freeze()
    assert Worker.objects.update(pid=successor.pid) == 1
    successor.thaw()

    assert_resumed_on(successor, gates)
    wait_until(lambda: Worker.objects.alive().count() == 1)
    first, second = Worker.objects.values_list("host", "pid")
    assert first == second
