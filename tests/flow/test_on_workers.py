"""Limits across real workers, and their turns among instances."""

import pytest

from django_agents.models import Alarm, PermitRecord, WorkflowRun
from django_agents.queue.models import State
from tests.flow import work
from tests.flow.work import MODULES, ONE, PACED, RATE, SLOTS, FlowCrowd
from tests.support import wait_until
from tests.testapp.models import Note

pytestmark = pytest.mark.slow


def wait_until_done():
    wait_until(lambda: not Alarm.objects.exists(), describe=lambda: [*Alarm.objects.values()])
    assert not WorkflowRun.objects.exclude(status="complete").exists()


def wait_until_limited(count):
    wait_until(lambda: Alarm.objects.filter(state=State.LIMITED).count() == count)


@pytest.mark.each_database
def test_two_workers_keep_to_a_rate_and_a_concurrency(workers):
    for method, limit in [("tick", PACED), ("atick", PACED), ("occupy", SLOTS)]:
        FlowCrowd().queue_many(method, range(15), limit=limit)
    work.FlowIsolated().queue_many("occupy", range(2), limit=SLOTS)
    FlowCrowd().spawn_fiber("crawl", limit=SLOTS)
    for workflow in (work.FlowMap, work.FlowGather):
        workflow.start("tick")
        workflow.start("occupy")
    workers.start_all(2, modules=MODULES)
    wait_until_done()

    starts = sorted(Note.objects.numbers("tick"))
    assert len(starts) == 46
    assert min(b - a for a, b in zip(starts, starts[RATE:], strict=False)) >= 10**9
    spans = [(int(note.text), note.number) for note in Note.objects.about("span")]
    assert len(spans) == 34
    assert max(sum(a <= began < b for a, b in spans) for began, _ in spans) == 2


def test_an_instance_keeps_its_order_under_its_rate_limit(workers):
    workers.start_all(2, modules=MODULES)
    for number in range(50):
        work.FlowOrdered().queue("tick", number)
    wait_until_done()
    assert Note.objects.texts("tick") == [str(number) for number in range(50)]


def test_what_waits_holds_no_thread_and_gets_the_slot_of_a_dead_worker(workers, gates):
    FlowCrowd().queue("hold", "slot", limit=ONE)
    doomed = workers.start("--threads", "2", modules=MODULES)
    gates.wait_for("slot")
    FlowCrowd().queue_many("tick", ["limited"] * 3, limit=ONE)
    FlowCrowd().queue("tick", "free")
    wait_until(lambda: Note.objects.texts("tick") == ["free"])
    wait_until_limited(3)
    wait_until(lambda: Alarm.objects.count() == 4)

    doomed.kill()
    gates.open("slot")
    workers.start(modules=MODULES)
    wait_until_done()
    assert (len(Note.objects.texts("tick")), PermitRecord.objects.count()) == (4, 0)


def test_a_step_gets_its_turn_while_its_sibling_is_under_way(workers, gates):
    FlowCrowd().queue("hold", "slot", limit=ONE)
    workers.start(modules=MODULES)
    gates.wait_for("slot")
    work.FlowBeside.start()
    gates.wait_for("beside")
    wait_until_limited(1)
    gates.open("slot")
    wait_until(lambda: Note.objects.texts("tick") == ["limited"])


def test_a_step_that_times_out_gives_its_slot_back(workers, gates):
    FlowCrowd().queue("hold", "for ever", limit=ONE, timeout=0.2)
    FlowCrowd().queue("tick", "next", limit=ONE)
    workers.start(modules=MODULES)
    wait_until(lambda: Note.objects.texts("tick") == ["next"])


@pytest.mark.parametrize("flood", ["callbacks", "runs"])
def test_other_instances_go_next_beside_a_flood(workers, gates, flood):
    flooder = FlowCrowd("flooder")
    if flood == "callbacks":
        flooder.queue("hold", "flood")
        flooder.queue_many("tick", ["flood"] * 30)
    else:
        for _ in range(30):
            flooder.run_workflow(work.FlowHeld)
    workers.start("--threads", "1", modules=MODULES)
    gates.wait_for("flood")
    for name in "abc":
        FlowCrowd(name).queue("tick", "other")
    FlowCrowd("d").queue("tick", "low", priority=-1)
    gates.open("flood")
    wait_until_done()

    order = Note.objects.texts("tick")[flood == "runs" :]
    assert (order[:4], order[-1]) == (["other"] * 3 + ["flood"], "low")
