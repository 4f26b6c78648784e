"""A row that was read from another database never stands for the app's row with that key."""

import pytest
from django.db import connections

from django_agents import Agent, AgentsError, Workflow
from django_agents.models import Approval, Fiber, Schedule, WorkflowRun


class OtherShop(Agent):
    def work(self, payload=None, fiber=None):
        raise ValueError


class OtherOrder(Workflow):
    def run(self, event, step):
        step.wait_for_approval()


class Replicas:
    def allow_relation(self, first, second, **hints):
        return True


@pytest.fixture
def other(agents, monkeypatch):
    """A second alias that shows the same rows, as a copy of the database would."""
    settings = connections["default"].settings_dict | {"TEST": {"MIRROR": None}}
    monkeypatch.setitem(connections.settings, "other", settings)
    connections["other"] = connections["default"]
    shop = OtherShop()
    shop.run_workflow(OtherOrder)
    shop.schedule("1 day", shop.work)
    shop.spawn_fiber(shop.work)
    agents.advance("1 hour", raise_errors=False)
    yield settings
    del connections["other"]


def everything():
    return [list(model.objects.values()) for model in (WorkflowRun, Approval, Fiber, Schedule)]


@pytest.mark.parametrize(
    ("model", "control", "arguments"),
    [
        *((WorkflowRun, name, ()) for name in ("pause", "resume", "terminate", "retry", "restart")),
        *((model, "delete", ()) for model in (WorkflowRun, Approval, Fiber, Schedule)),
        (WorkflowRun, "wait", (0,)),
        (WorkflowRun, "deliver_event", ("paid",)),
        (Approval, "approve", ()),
        (Approval, "reject", ()),
        (Fiber, "retry", ()),
        (Fiber, "report_progress", (1,)),
    ],
)
def test_a_control_refuses_a_row_from_another_database(other, model, control, arguments):
    before = everything()
    row = model.objects.using("other").get()

    with pytest.raises(AgentsError, match='"other"'):
        getattr(row, control)(*arguments)

    assert everything() == before


@pytest.mark.parametrize("model", [WorkflowRun, Approval, Fiber, Schedule])
def test_a_queryset_of_another_database_refuses_to_delete(other, model):
    before = everything()

    with pytest.raises(AgentsError, match='"other"'):
        model.objects.using("other").delete()

    assert everything() == before


def test_related_rows_come_from_the_same_database(other):
    approval = WorkflowRun.objects.using("other").get().pending_approval

    assert approval._state.db == approval.entries.get()._state.db == "other"


@pytest.mark.parametrize("told_by", ["mirror", "router"])
def test_a_row_from_a_replica_can_be_controlled(other, settings, told_by):
    if told_by == "mirror":
        other["TEST"]["MIRROR"] = "default"
    else:
        settings.DATABASE_ROUTERS = [Replicas()]

    WorkflowRun.objects.using("other").get().terminate()

    assert WorkflowRun.objects.get().status == "terminated"


def test_a_router_cannot_make_two_different_rows_one(other, settings):
    settings.DATABASE_ROUTERS = [Replicas()]
    run = WorkflowRun.objects.using("other").get()
    run.created_at = run.created_at.replace(year=2000)

    with pytest.raises(AgentsError, match='"other"'):
        run.terminate()
