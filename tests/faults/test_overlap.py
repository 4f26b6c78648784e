from datetime import timedelta

import pytest

from django_agents.database.clock import clock
from django_agents.models import Alarm, Worker
from tests.faults.work import MODULES, FaultCrowd
from tests.support import wait_until


@pytest.mark.slow
def test_an_interval_never_overlaps_its_own_run_on_another_thread_or_worker(workers, gates):
    """The agent has no limit on concurrency, so only the schedule holds the ticks back."""
    period = timedelta(seconds=0.2)
    for worker in [workers.start(modules=MODULES, wait=False) for _ in range(2)]:
        worker.wait_for_output("started")
    schedule = FaultCrowd().schedule_every(period, "hold", "tick")
    gates.wait_for("tick")

    five_ticks_on = clock.now() + 5 * period
    wait_until(lambda: Worker.objects.filter(beat_at__gt=five_ticks_on).count() == 2)

    assert len(gates.arrivals("tick")) == 1
    assert Alarm.objects.get().pk == schedule.id
    gates.open("tick")
    gates.wait_for("tick", times=2)
