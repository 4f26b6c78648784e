"""Pausing a queue."""

import re

import pytest
from django.db import transaction

from django_agents import Limit, Workflow, apause_queue, aresume_queue, pause_queue, resume_queue
from django_agents.models import Alarm, Fiber, Queue, Schedule, StepRecord, WorkflowRun
from django_agents.queue import pauses
from django_agents.queue.commit import end_claims
from django_agents.queue.models import IS_CLAIMED
from django_agents.queue.ready import Capacity, ReadyQueue
from tests.queue import pausable
from tests.queue.pausable import MODULES, QUEUE, Pausable, Unpaused
from tests.retention.rows import old_runs, prune, worker_row
from tests.support import race, wait_until
from tests.support.processes import REPOSITORY
from tests.support.statements import recording
from tests.testapp.models import Note


def topics():
    return sorted(Note.objects.values_list("topic", flat=True))


def claimed_by(ready):
    """All that it can claim, by instance."""
    names = []
    while (batch := ready.claim(1, Capacity(2, 2))).has_moved:
        names += [alarm.agent_name for chain in batch.chains for alarm in chain]
    return sorted(names)


def test_its_work_waits_in_order_while_other_queues_go_on(agents):
    assert (pause_queue(QUEUE), pause_queue(QUEUE)) == (True, False)
    Pausable("held").queue_many("note", range(3))
    Pausable("held").schedule("1 minute", "note", 3)
    Pausable("async").queue("anote")
    Unpaused("free").schedule("2 minutes", "note")
    agents.advance("1 hour")
    assert topics() == ["free"]

    assert (resume_queue(QUEUE), resume_queue(QUEUE), resume_queue("other")) == (True, False, False)
    agents.drain()
    assert Note.objects.numbers("held") == [0, 1, 2, 3]
    assert not Alarm.objects.exists()


def test_the_manuals_example_pauses_and_resumes(agents):
    page = (REPOSITORY / "docs/observability.md").read_text()
    exec(re.search(r"```python\n(from django_agents import pause.*?)```", page, re.DOTALL)[1], {})
    assert list(Queue.objects.values_list("name", "paused_at")) == [("mail", None)]


@pytest.mark.parametrize("name", ["Mail", "mail ", "nul\0 \ud800", "é" * 200])
def test_a_name_is_exact(agents, name):
    for queue in (name, "mail"):
        Pausable(queue).spawn_fiber("crawl", queue_name=queue)
    pause_queue(name)
    assert (pauses.paused_names(), claimed_by(ReadyQueue())) == ({name}, ["mail"])


@pytest.mark.parametrize("name", ["", None, ["mail"], "x" * 201])
@pytest.mark.parametrize("control", [pause_queue, resume_queue])
def test_what_cannot_be_a_name_is_refused(control, name):
    with pytest.raises((ValueError, TypeError), match="The queue's name"):
        control(name)


def test_a_pause_is_rolled_back_with_its_transaction(agents):
    with transaction.atomic():
        pause_queue(QUEUE)
        transaction.set_rollback(True)
    assert pauses.paused_names() == set()


def test_of_several_who_pause_at_once_one_has_done_it(transactional_db):
    assert sorted(race(*[lambda: pause_queue(QUEUE)] * 3)) == [False, False, True]
    assert Queue.objects.count() == 1


@pytest.mark.asyncio
async def test_async_code_pauses_and_resumes(transactional_db):
    assert [await apause_queue(QUEUE), await aresume_queue(QUEUE)] == [True, True]


@pytest.mark.parametrize("queues", [(), (QUEUE, "default")], ids=["all queues", "--queues"])
def test_the_very_next_claim_heeds_a_pause_and_a_resumption(agents, queues):
    ready = ReadyQueue(queues, in_real_time=True)
    assert claimed_by(ready) == []
    pause_queue(QUEUE)
    for number in range(5):
        Pausable(number).queue("note")
    assert (claimed_by(ready), ready.has_work(), ready.is_empty()) == ([], False, True)

    Unpaused("free").queue("note")
    assert (ready.has_work(), claimed_by(ready)) == (True, ["free"])

    resume_queue(QUEUE)
    assert (ready.has_work(), claimed_by(ready)) == (True, list("01234"))


@pytest.mark.psycopg3
def test_a_pause_adds_statements_only_while_paused_work_is_due(agents):
    def statements_of_a_claim():
        Unpaused(Alarm.objects.count()).queue("note")
        with recording() as statements:
            assert ready.claim(1, Capacity(8, 0)).chains
        return len(statements)

    ready = ReadyQueue()
    statements_of_a_claim()  # It makes the lanes' locks.
    usual = statements_of_a_claim()
    pause_queue(QUEUE)
    assert statements_of_a_claim() == usual

    Pausable().queue_many("note", range(50))
    claimed_by(ready), statements_of_a_claim()
    assert statements_of_a_claim() == usual + 1

    resume_queue(QUEUE)
    claimed_by(ready)
    assert statements_of_a_claim() == usual


def test_callbacks_that_were_waiting_for_their_turn_stay_behind(agents):
    Pausable("held").queue_many("note", range(3))
    ((first,),) = ReadyQueue().claim(1, Capacity(8, 0)).chains
    pause_queue(QUEUE)
    with transaction.atomic():
        end_claims([(first, 0, None)])
    agents.advance("1 hour")
    assert topics() == []
    resume_queue(QUEUE)
    agents.drain()
    assert Note.objects.numbers("held") == [1, 2]


def test_a_lane_does_not_smuggle_paused_work_in_behind_that_of_another_queue(agents):
    """A deploy has moved the agent from one queue to another."""
    Pausable("moved").queue_many("note", range(2))
    ((first,),) = ReadyQueue().claim(1, Capacity(8, 0)).chains
    pause_queue(QUEUE)
    with transaction.atomic():
        end_claims([(first, 0, None)])
    Alarm.objects.filter(pk=Pausable("moved").queue("note", 2).pk).update(queue="default")
    agents.advance("1 hour")
    assert topics() == []
    resume_queue(QUEUE)
    agents.drain()
    assert Note.objects.numbers("moved") == [1, 2]


def test_a_shared_limit_serves_other_queues_and_still_holds_afterwards(agents):
    limit = Limit("pausable", rate="2/hour")
    Pausable("held").queue_many("note", range(6), limit=limit)
    agents.drain()
    pause_queue(QUEUE)
    Unpaused("free").queue_many("note", range(4), limit=limit)
    agents.advance("5 hours")
    assert topics() == ["free"] * 4 + ["held"] * 2

    resume_queue(QUEUE)
    agents.drain()
    assert Note.objects.numbers("held") == [0, 1, 2, 3]
    agents.advance("1 hour")
    assert Note.objects.numbers("held") == [0, 1, 2, 3, 4, 5]


def test_work_still_expires(agents):
    pause_queue(QUEUE)
    Pausable().queue("note", expires="1 minute")
    agents.advance("1 hour")
    assert Schedule.objects.get().status == "expired"


def test_a_run_that_is_kept_warm_does_not_wake(agents):
    run = pausable.PausableWait.start()
    agents.drain()
    pause_queue(QUEUE)
    run.deliver_event("paid")
    agents.drain()
    assert WorkflowRun.objects.get().status == "waiting"
    resume_queue(QUEUE)
    agents.drain()
    assert WorkflowRun.objects.get().status == "complete"


def test_a_run_that_pauses_its_own_queue_takes_no_further_step(agents):
    pausable.PausesItself.start()
    agents.drain()
    assert list(StepRecord.objects.values_list("name", flat=True)) == ["first"]
    resume_queue(QUEUE)
    agents.drain()
    assert WorkflowRun.objects.get().status == "complete"


def test_retention_goes_on_while_the_default_queue_is_paused(agents):
    old = old_runs(1)
    worker_row(1)
    pause_queue("default")
    prune(agents)
    assert not old.exists()


@pytest.mark.slow
@pytest.mark.each_database
@pytest.mark.exhaustive
def test_work_under_way_on_two_workers_stops_at_a_checkpoint_and_outlasts_them(workers, gates):
    first = workers.start_all(2, modules=MODULES)
    for cls in (pausable.PausableRun, pausable.PausableAsyncRun, pausable.PausableIsolatedRun):
        cls.start()
    Pausable("fiber").spawn_fiber("crawl")
    Pausable("callback").queue("finish")
    gates.wait_for("under way", times=5)

    with transaction.atomic():
        pause_queue(QUEUE)
        Pausable("held").queue_many("note", range(20))
    gates.open("under way")
    wait_until(lambda: not Alarm.objects.filter(IS_CLAIMED).exists())
    for worker in first:
        worker.kill()
    Unpaused("free").queue("note")
    workers.run_once(modules=MODULES)

    assert (topics(), Note.objects.texts("finished")) == (["finished", "free"], ["False"])
    assert list(StepRecord.objects.values_list("name", flat=True)) == ["first"] * 3
    assert Fiber.objects.get().snapshot == "halfway"

    workers.start(modules=MODULES)
    resume_queue(QUEUE)
    wait_until(lambda: not Alarm.objects.exists())
    assert Note.objects.numbers("held") == list(range(20))
    assert {run.status for run in WorkflowRun.objects.all()} == {"complete"}
    assert (Fiber.objects.get().result, Fiber.objects.get().recoveries) == (1, 0)


@pytest.mark.parametrize("name", ["Mail", " mail", "mail ", "mails"])
def test_a_name_that_is_nearly_a_queues_gets_a_warning(agents, caplog, name):
    worker_row(7, queues=["mail"])
    pause_queue("mail"), pause_queue("nothing like it")
    assert "Did you mean" not in caplog.text

    assert pause_queue(name)

    assert f'names the queue "{name}". Did you mean "mail"?' in caplog.text


class PausedErrand(Workflow):
    def run(self, event, step):
        return step.do("nothing", int)


def test_a_deadline_that_passes_in_a_pause_ends_the_run_on_resumption(agents):
    pause_queue("default")
    run = PausedErrand.start(None, deadline="10 minutes")
    agents.advance("1 hour")
    assert WorkflowRun.objects.get(pk=run.pk).status == "queued"

    resume_queue("default")
    agents.drain(raise_errors=False)

    assert WorkflowRun.objects.get(pk=run.pk).status == "errored"
