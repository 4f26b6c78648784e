"""Other connections hold locks, or race for them."""

import time
from contextlib import suppress
from functools import partial

import pytest
from django.core.management import call_command
from django.db import transaction

from django_agents import InvalidTransition
from django_agents.models import Alarm, Worker, WorkflowRun
from tests.faults.databases import joined, with_a_server
from tests.faults.work import (
    MODULES,
    FaultAgent,
    FaultCrowd,
    FaultHeld,
    FaultListens,
    FaultMarks,
    wait_until_all_is_done,
)
from tests.support import race, wait_until
from tests.support.workers import Workers
from tests.testapp.models import Note

pytestmark = pytest.mark.slow

STOCK = {"OPTIONS": {}}


@pytest.fixture
def stock_workers(tmp_path, django_db_blocker, processes):
    """As `startproject` has it: a rollback journal, deferred transactions and 5 s to wait."""
    with django_db_blocker.unblock(), joined({"NAME": str(tmp_path / "db.sqlite3"), **STOCK}):
        call_command("migrate", verbosity=0)
        yield Workers(processes)


@pytest.mark.sqlite
@pytest.mark.timeout(300)
def test_two_workers_and_a_web_process_share_a_stock_sqlite_file(stock_workers, gates):
    gates.open_all()
    patient = {"WORKER_TIMEOUT": 30}
    both = stock_workers.start_all(2, modules=MODULES, database=STOCK, settings=patient)

    def serve_requests(numbers):
        for number in numbers:
            agent = FaultAgent(f"shop {number % 20}")
            agent.queue("hold", f"job {number}")
            if number % 20 == 0:
                agent.run_workflow(FaultMarks, str(number))
                with agent.edit_state() as state:
                    state["requests"] = state.get("requests", 0) + 1

    race(*[partial(serve_requests, range(first, first + 500)) for first in (0, 500)], timeout=200)

    wait_until_all_is_done(90)
    assert {len(gates.arrivals(f"job {number}")) for number in range(1000)} == {1}
    marks = {str(number): True for number in range(0, 1000, 20)}
    assert FaultAgent("shop 0").state == {"requests": 50, **marks}
    assert not any("Traceback" in worker.output for worker in both)


@pytest.mark.sqlite
@pytest.mark.exhaustive
def test_work_that_finishes_during_a_write_lock_of_twenty_seconds_is_kept(stock_workers, gates):
    run = FaultHeld.start("step")
    FaultAgent().queue("hold", "callback")
    fiber = FaultAgent().spawn_fiber("hold", "fiber")
    both = stock_workers.start_all(2, modules=MODULES, database=STOCK)
    places = ["step", "callback", "fiber"]
    for place in places:
        gates.wait_for(place)

    with transaction.atomic():
        Note.objects.write("lock")
        gates.open_all()
        time.sleep(20)

    wait_until_all_is_done()
    assert run.wait(0) == FaultAgent().get_fiber(fiber.id).result == 1
    assert [len(gates.arrivals(place)) for place in places] == [1, 1, 1]
    wait_until(lambda: Worker.objects.alive().count() == 2)
    assert not any("rescued" in worker.output or "Traceback" in worker.output for worker in both)


@with_a_server
def test_other_agents_go_on_while_a_request_holds_one_agents_row(workers):
    """More of that agent's work wants the row than the worker has threads."""
    held, other = FaultAgent("held"), FaultAgent("other")
    held.set_state({})
    held.queue("mark", "callback")
    runs = [held.run_workflow(FaultMarks, f"run {number}") for number in range(6)]

    with held.edit_state() as state:
        state["request"] = True
        workers.start("--threads", "3", modules=MODULES)
        wait_until(WorkflowRun.objects.exclude(status="queued").exists)
        [marking] = race(lambda: other.run_workflow(FaultMarks, "run"))
        race(lambda: other.queue("mark", "callback"), lambda: other.queue_many("note", range(20)))
        wait_until(lambda: Note.objects.count() == 20 and len(other.state) == 2)
        wait_until(WorkflowRun.objects.filter(pk=marking.pk, status="complete").exists)
        wait_until(WorkflowRun.objects.filter(waiting_for__contains="has locked").exists)

    wait_until_all_is_done()
    assert held.state.keys() == {"request", "callback", *(run.payload for run in runs)}


def produce(name, rounds, transaction_for):
    """What a site asks for, with each request in `transaction_for()`."""
    agent, crowd = FaultAgent(name), FaultCrowd(name)
    for number in range(rounds):
        with transaction_for():
            Note.objects.write("request")
            agent.queue("note", number)
            crowd.queue("note", -1)
            doomed = agent.queue("nothing")
            agent.schedule(0, "nothing", key="debounced")
            answered, ended = agent.run_workflow(FaultListens), agent.run_workflow(FaultListens)
            agent.run_workflow(FaultMarks, "run")
            fiber = agent.spawn_fiber("nothing", key="fiber")
        with transaction_for():
            agent.merge_state({"request": number})
            agent.cancel_schedule(doomed.id)
            agent.cancel_fiber(fiber.id)
            answered.deliver_event("go", number)
            agent.schedule(0, "nothing", key="debounced")
            with suppress(InvalidTransition):
                ended.terminate()


@with_a_server
@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    "transaction_for",
    [pytest.param(suppress, marks=pytest.mark.exhaustive), transaction.atomic],
    ids=["alone", "atomic"],
)
@pytest.mark.exhaustive
def test_no_deadlock_reaches_four_producers_beside_four_workers(crowd, transaction_for):
    rounds, names = 10, ["a", "b", "c", "d"]
    settings = {"WORKER_TIMEOUT": 30, "POLL_INTERVAL": 0.01}
    crowd.start_all(4, "--threads=4", modules=MODULES, settings=settings)

    race(*[partial(produce, name, rounds, transaction_for) for name in names], timeout=90)

    wait_until_all_is_done()
    for name in names:
        assert [n for n in Note.objects.numbers(name) if n >= 0] == list(range(rounds))
    assert WorkflowRun.objects.filter(status="terminated").count() == rounds * len(names)
    assert WorkflowRun.objects.filter(status="complete").count() == 2 * rounds * len(names)


@pytest.mark.parametrize("transaction_for", [suppress, transaction.atomic], ids=["alone", "atomic"])
@pytest.mark.parametrize(
    "create",
    [
        lambda agent: agent.schedule("1 hour", "nothing", key="new"),
        lambda agent: agent.schedule_every("1 hour", "nothing", key="new"),
        lambda agent: agent.spawn_fiber("nothing", key="new"),
        lambda agent: agent.run_workflow(FaultListens, workflow_id=agent.name),
    ],
    ids=["schedule", "interval", "fiber", "run"],
)
def test_three_threads_that_create_one_new_key_make_one_row(
    transactional_db, create, transaction_for
):
    def request(agent):
        with transaction_for():
            create(agent)

    for number in range(1, 4):
        race(*[partial(request, FaultAgent(f"new {number}"))] * 3)
        assert Alarm.objects.count() == number
