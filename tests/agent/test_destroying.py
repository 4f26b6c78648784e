import pytest
from django.db import transaction

from django_agents import Retry, Workflow
from django_agents.models import AgentInstance, Alarm, Fiber, WorkflowRun
from tests.agent.crew import MODULES, Crew
from tests.agent.probes import KitProbe
from tests.support import wait_until
from tests.testapp.models import Note


class DestroyedWait(Workflow):
    def run(self, event, step):
        step.sleep("nap", "1 day")


def give_work(agent):
    agent.set_state({"count": 1})
    agent.schedule_every(60, agent.record, agent.name)
    agent.queue(agent.record, agent.name, key="k")
    agent.spawn_fiber(agent.work)
    agent.run_workflow(DestroyedWait)


def assert_nothing_is_left():
    for model in (AgentInstance, Alarm, Fiber, WorkflowRun):
        assert not model.objects.exists(), model


def test_destroy_removes_state_and_every_kind_of_work(agents, probe):
    probe.queue(probe.fail, retry=Retry(1))
    probe.run_workflow(DestroyedWait)
    agents.drain(raise_errors=False)
    give_work(probe)
    probe.destroy()
    assert_nothing_is_left()
    assert probe.state == {"count": 0}


def test_destroy_leaves_other_instances_alone_and_the_name_usable(agents, probe):
    probe.does(lambda payload, fiber: None)
    give_work(probe)
    give_work(other := KitProbe("other"))
    probe.destroy()
    probe.queue(probe.record, "again", key="k")
    agents.drain()
    assert [payload for payload in probe.payloads if payload] == ["other", "again"]
    assert other.state == {"count": 1}
    assert other.get_fibers().count() == other.get_workflows().count() == 1


def test_destroy_joins_the_callers_transaction(agents, probe):
    give_work(probe)
    with transaction.atomic():
        probe.destroy()
        transaction.set_rollback(True)
    assert (probe.state, probe.get_schedules().count()) == ({"count": 1}, 2)


@pytest.mark.parametrize("then", [lambda agent: None, give_work, lambda agent: 1 / 0])
def test_a_recurring_callback_destroys_its_own_agent_whatever_it_does_next(agents, probe, then):
    @probe.does
    def destroy(payload):
        give_work(probe)
        probe.destroy()
        then(probe)

    probe.schedule_every(10, probe.act)
    agents.advance("1 hour")
    assert (len(probe.calls), probe.errors) == (1, [])
    assert_nothing_is_left()


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_running_fiber_cannot_bring_its_destroyed_agent_back(agents, probe, is_cancelled):
    @probe.does
    def destroy(payload, fiber):
        if is_cancelled:
            probe.cancel_fiber(fiber.id)
        probe.destroy()
        probe.set_state({"count": 1})

    probe.spawn_fiber(probe.work)
    agents.drain()
    assert (len(probe.calls), probe.heard) == (1, [])
    assert_nothing_is_left()


def test_on_a_worker_destroyed_callbacks_write_no_more_and_do_not_overlap_new_ones(workers, gates):
    Crew("inside").queue("self_destruct")
    Crew("outside").queue("wait_then_count", "held")
    Crew("outside").queue("note", 1)
    workers.start(modules=MODULES)
    gates.wait_for("held")
    Crew("outside").destroy()
    Crew("outside").queue("note", 2)
    gates.open("held")

    wait_until(lambda: not Alarm.objects.exists())
    assert Note.objects.texts("inside") == ["destroyed"]
    notes = Note.objects.about("outside").values_list("text", "number")
    assert list(notes) == [("ClaimLost", None), ("", 2)]
    assert_nothing_is_left()
