"""What is kept, and for how long."""

from datetime import timedelta

import pytest
from django.apps import apps
from django.utils import timezone

from django_agents import AgentsError, Approvers, Workflow
from django_agents.live import pruning
from django_agents.models import (
    AgentInstance,
    Alarm,
    Approval,
    ApprovalEntry,
    Approver,
    Fiber,
    KeyLock,
    RunEvent,
    RunTag,
    Schedule,
    SentEvent,
    StepRecord,
    Worker,
    WorkflowRun,
)
from django_agents.queue.models import State
from django_agents.retention import policy
from tests.agent.probes import KitProbe
from tests.retention.rows import exists, expiries, look, old_runs, prune, worker_row
from tests.retention.subjects import (
    PrunedAtOnce,
    PrunedListener,
    PrunedNever,
    PrunedOrder,
    PrunedParent,
    PrunedShop,
    PrunedSooner,
)

shop = PrunedShop()
listener = PrunedListener()


def prune_after(agents, **time):
    agents.travel_to(timezone.now() + timedelta(**time))
    prune(agents)


def statuses(model):
    return sorted(model.objects.values_list("status", flat=True))


def test_every_table_has_a_rule(agents):
    old_runs(1)
    own_rule = set(expiries())
    with_their_run = {"StepRecord", "OpenAttempt", "RunEvent", "RunTag"}
    with_their_approval = {"ApprovalEntry", "Approver"}
    with_their_agent = {"ChatMessage"}  # Like its state, until it is cleared or destroyed.
    bounded = {"LaneLock", "Declaration", "LimitRecord"}  # By a constant, and by the code.
    bounded |= {"Queue"}  # One row for each queue that has ever been paused.
    self_cleaning = {"Bucket", "PermitRecord"}
    live = {"EventCounter", "Frame", "SentEvent", "StreamHead", "StreamPart", "Watch"}
    live |= {"Revocation"}

    tables = apps.get_app_config("django_agents").get_models()
    assert {table.__name__ for table in tables if not table._meta.proxy} == (
        own_rule | with_their_run | with_their_approval | bounded | self_cleaning | live
    ) | with_their_agent


def test_by_default_success_is_kept_for_a_week_and_trouble_for_a_month(agents):
    for payload in (None, "fail"):
        shop.run_workflow(PrunedOrder, payload)
        shop.spawn_fiber(shop.crawl, payload)
    shop.run_workflow(PrunedOrder).terminate()
    shop.cancel_fiber(shop.spawn_fiber(shop.crawl).id)
    shop.queue(shop.fail)
    agents.drain(raise_errors=False)

    def kept():
        return statuses(WorkflowRun), statuses(Fiber), Schedule.objects.count()

    prune_after(agents, days=7, seconds=-1)
    assert kept() == (
        ["complete", "errored", "terminated"],
        ["cancelled", "complete", "errored"],
        1,
    )
    prune_after(agents, seconds=1)
    assert kept() == (["errored", "terminated"], ["cancelled", "errored"], 1)
    prune_after(agents, days=23, seconds=-1)
    assert kept() == (["errored", "terminated"], ["cancelled", "errored"], 1)
    prune_after(agents, seconds=1)
    assert kept() == ([], [], 0)


def test_the_setting_is_merged_over_the_defaults(agents, settings):
    settings.DJANGO_AGENTS = {"RETENTION": {"errored": None, "terminated": "100 days"}}
    for status in ("complete", "errored", "terminated"):
        old_runs(1, status=status, days=99)

    prune(agents)
    assert statuses(WorkflowRun) == ["errored", "terminated"]
    prune_after(agents, days=10_000)
    assert statuses(WorkflowRun) == ["errored"]


def test_a_cancelled_fiber_follows_the_period_of_terminated_runs(agents, settings):
    settings.DJANGO_AGENTS = {"RETENTION": {"terminated": 0}}
    shop.cancel_fiber(shop.spawn_fiber(shop.crawl).id)
    shop.spawn_fiber(shop.crawl, "fail")
    agents.drain(raise_errors=False)
    prune(agents)
    assert statuses(Fiber) == ["errored"]


def test_a_workflows_own_retention_wins_for_the_statuses_that_it_names(agents):
    for workflow in (PrunedOrder, PrunedAtOnce, PrunedNever, PrunedSooner):
        workflow.start()
    PrunedSooner.start("fail")
    agents.drain(raise_errors=False)

    def kept():
        return sorted(WorkflowRun.objects.values_list("workflow", flat=True))

    prune(agents)
    assert kept() == ["PrunedNever", "PrunedOrder", "PrunedSooner", "PrunedSooner"]
    prune_after(agents, hours=1)
    assert kept() == ["PrunedNever", "PrunedOrder", "PrunedSooner"]
    prune_after(agents, days=10_000)
    assert kept() == ["PrunedNever"]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"completed": 1}, 'Did you mean "complete"'),
        ({"approvals": 1}, "one of complete, errored, terminated"),
        ({"errored": "3 months"}, r'PrunedBadly.retention\["errored"\] .* vary in length'),
        (-1, "negative"),
        (False, "not bool"),
    ],
)
def test_a_bad_retention_is_refused_when_the_class_is_defined(value, cause):
    with pytest.raises(AgentsError, match=cause):
        type("PrunedBadly", (Workflow,), {"retention": value})


def test_old_code_leaves_alone_a_workflow_whose_retention_only_new_code_knows(agents):
    newer = old_runs(1, workflow="OnlyInNewCode").get()
    removed = old_runs(1, workflow="InNobodysCode").get()
    assert "retention:PrunedNever" in policy.declarations()
    worker_row(1, declares=["retention:OnlyInNewCode"])

    prune(agents)
    assert (exists(newer), exists(removed)) == (True, False)


def test_unfinished_work_is_never_pruned(agents, settings):
    settings.DJANGO_AGENTS = {"RETENTION": {"complete": 0, "errored": 0, "approvals": 0}}
    work = [shop.run_workflow(PrunedOrder, payload) for payload in ("wait", "ask", None)]
    work[-1].pause()
    work += [shop.schedule("20000 days", shop.succeed), old_runs(1, undoing=True).get()]
    agents.drain()

    prune_after(agents, days=10_000)
    assert all(map(exists, work))
    assert Approval.objects.get().status == "pending"


def test_zero_waits_for_the_hooks(agents, settings):
    settings.DJANGO_AGENTS = {"RETENTION": 0}
    for start, heard in [
        (lambda: listener.run_workflow(PrunedOrder, priority=100), "done"),
        (lambda: listener.spawn_fiber(listener.crawl), "complete"),
    ]:
        work = start()
        agents._worker.run(agents._worker.claim_next())
        hook = Alarm.objects.filter(type="hook")
        assert hook.update(state=State.PAUSED) == 1
        prune(agents)
        assert exists(work)

        hook.update(state=State.READY)
        agents.drain()
        prune(agents)
        assert not exists(work)
        assert listener.state == {"heard": heard}


def test_zero_waits_for_the_hook_of_an_approval_too(agents, settings):
    settings.DJANGO_AGENTS = {"RETENTION": 0}
    run = listener.run_workflow(PrunedOrder, "ask")
    agents._worker.run(agents._worker.claim_next())
    Alarm.objects.filter(callback="on_approval_requested").update(state=State.PAUSED)
    run.terminate()

    prune(agents)

    assert exists(run)


def test_a_child_stays_while_its_parent_may_ask_for_it(agents):
    waiting, errored = PrunedParent.start(), PrunedParent.start("fail")
    agents.advance(1, raise_errors=False)
    prune(agents)
    assert WorkflowRun.objects.count() == 4

    waiting.deliver_event("paid")
    agents.drain()
    prune(agents)
    assert (waiting.children.count(), errored.children.count()) == (0, 1)

    prune_after(agents, days=30)
    assert not WorkflowRun.objects.exists()


def test_steps_events_and_tags_go_with_their_run_and_no_other(agents):
    old, young = (PrunedOrder.start("wait", metadata={"shop": 1}) for _ in range(2))
    for run in (old, young):
        run.deliver_event("paid")
    young.pause()
    agents.advance("7 days")
    young.resume()
    agents.drain()

    prune(agents)
    for model in (StepRecord, RunEvent, RunTag):
        assert set(model.objects.values_list("run_id", flat=True)) == {young.pk}


class PrunedRefund(Workflow):
    def run(self, event, step):
        step.wait_for_approval(approvers=Approvers(groups=["Finance"]))


def test_the_approval_record_outlives_its_run_for_a_year(agents, admin_user):
    run = PrunedRefund.start()
    agents.drain()
    run.pending_approval.approve(by=admin_user)
    agents.drain()

    def kept():
        return [model.objects.count() for model in (WorkflowRun, Approval, ApprovalEntry, Approver)]

    prune_after(agents, days=364)
    assert kept() == [0, 1, 2, 1]
    prune_after(agents, days=1)
    assert kept() == [0, 0, 0, 0]


def test_an_approval_never_goes_before_its_run_or_its_hook(agents, settings):
    settings.DJANGO_AGENTS = {"RETENTION": {"approvals": 0}}
    run = listener.run_workflow(PrunedOrder, "ask")
    agents._worker.run(agents._worker.claim_next())
    hook = Alarm.objects.filter(callback="on_approval_requested")
    assert hook.update(state=State.PAUSED) == 1
    run.terminate()
    prune(agents)
    assert Approval.objects.get().run == run

    run.delete()
    prune(agents)
    assert Approval.objects.exists()

    hook.erase()
    prune(agents)
    assert not Approval.objects.exists()


def test_dead_workers_go_within_the_hour_once_their_claims_are_rescued(agents):
    worker_row(1)
    worker_row(2, expires_in=timedelta(minutes=-5))
    worker_row(3, expires_in=timedelta(minutes=-55))
    worker_row(4, expires_in=timedelta(minutes=-55))
    shop.queue(shop.succeed)
    Alarm.objects.update(state=State.CLAIMED, worker_id=4, token=1)

    look()
    agents._worker.run(agents._worker.claim_next())
    assert sorted(Worker.objects.values_list("pk", flat=True)) == [1, 2, 4]


def test_an_unused_instance_goes_unless_it_has_state(agents):
    for name in ("stateless", "stateful", "busy"):
        PrunedShop(name).schedule("100 days", "succeed", key="review")
        AgentInstance.objects.lock(PrunedShop(name)._address)
    PrunedShop("stateful").set_state({"refunded": 1})
    agents.advance("6 days")
    AgentInstance.objects.lock(PrunedShop("busy")._address)

    prune_after(agents, days=1)
    assert sorted(AgentInstance.objects.values_list("name", flat=True)) == ["busy", "stateful"]
    assert PrunedShop("stateless").get_schedules().count() == 1


def test_the_lock_of_a_key_goes_within_the_hour_and_the_key_still_holds(agents):
    shop.schedule("100 days", "succeed", key="review")
    prune_after(agents, minutes=45)
    assert not KeyLock.objects.exists()

    shop.schedule("50 days", "succeed", key="review")
    assert shop.get_schedules().count() == 1


def test_expired_work_follows_the_period_of_terminated_runs(agents, settings, monkeypatch):
    monkeypatch.setattr(KitProbe, "heard", [], raising=False)
    settings.DJANGO_AGENTS = {"RETENTION": {"terminated": "2 days", "errored": None}}
    schedule = shop.queue("succeed", expires=1)
    fiber = KitProbe().spawn_fiber("work", expires=1)
    prune_after(agents, days=1)
    assert exists(schedule)
    assert exists(fiber)
    prune_after(agents, days=2)
    assert not exists(schedule)
    assert not exists(fiber)


class PrunedHerald(Workflow):
    def run(self, event, step):
        for number in range(7):
            step.send_event(number)


def test_live_updates_go_within_the_hour_however_many_batches_they_take(agents, monkeypatch):
    monkeypatch.setattr(pruning, "BATCH", 2)
    shop.run_workflow(PrunedHerald)
    agents.drain()
    prune_after(agents, minutes=10)
    assert SentEvent.objects.count() == 7
    prune_after(agents, minutes=45)
    assert SentEvent.objects.count() == 0


def test_the_test_kit_does_not_prune_by_itself(agents):
    run = PrunedAtOnce.start()
    agents.advance("400 days")
    assert exists(run)
