"""Starting runs, and finding them again."""

from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.db import connection, transaction
from django.utils import timezone

from django_agents import (
    AgentsError,
    Workflow,
    WorkflowConflict,
    WorkflowNotFound,
    WorkflowTimeoutError,
)
from django_agents.models import RunTag, WorkflowRun
from django_agents.workflows.api import results, search
from django_agents.workflows.api import start as start_api
from tests.workflows.scripting import WorkflowDesk, fail, note, notes


@pytest.fixture
def echo(workflow):
    @workflow
    def echo(self, event, step):
        return step.do("echo", note, event.payload) if event.payload != "fail" else fail()

    return echo


def test_the_event_holds_exactly_what_the_caller_gave(workflow, play, desk):
    @workflow
    def looking(self, event, step):
        assert Workflow.run(self, event, step) is None
        return event.payload, event.workflow_id, event.created_at, self.agent == desk

    run = play(looking, {"order": (7,)}, workflow_id=7, metadata={"shop": 1})
    assert run.result == ({"order": (7,)}, "7", timezone.now(), True)


def test_a_start_that_is_rolled_back_never_runs(echo, desk, agents):
    with transaction.atomic():
        desk.run_workflow(echo, "never")
        transaction.set_rollback(True)
    agents.drain()
    assert (notes(), agents.frames(desk)) == ([], [])


def test_a_used_id_gives_the_run_that_has_it(echo, play):
    ids = [play(echo, id, workflow_id=id).pk for id in ("Order-A", "order-a", "order-a ") * 2]
    assert ids[:3] == ids[3:]
    assert notes() == ["Order-A", "order-a", "order-a "]


def test_a_used_id_with_another_class_agent_or_payload_is_refused(workflow, echo, desk):
    desk.run_workflow(echo, "same", workflow_id="id")
    with pytest.raises(WorkflowConflict, match="another payload"):
        desk.run_workflow(echo, "other", workflow_id="id")
    with pytest.raises(WorkflowConflict, match="another agent"):
        echo.start("same", workflow_id="id")
    with pytest.raises(WorkflowConflict, match="another class"):
        desk.run_workflow(workflow(lambda *_: None), "same", workflow_id="id")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"payload": object()}, "payload"),
        ({"workflow_id": "x" * 201}, "200 characters"),
        ({"metadata": ["a"]}, "metadata must be a dict"),
        ({"concurrency_key": ""}, "concurrency_key is empty"),
        ({"priority": 101}, "from -100 to 100"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(echo, options, message):
    with pytest.raises(AgentsError, match=message):
        echo.start(**options)
    assert not WorkflowRun.objects.exists()


def test_a_higher_priority_goes_first(echo, agents):
    echo.start("low")
    async_to_sync(echo.astart)("high", priority=1)
    agents.drain()
    assert notes() == ["high", "low"]


def test_an_agent_reaches_only_its_own_runs(echo, play):
    id, other = play(echo, "mine").workflow_id, WorkflowDesk("back")
    assert other.get_workflow(id) is None
    assert (other.delete_workflow(id), other.delete_workflows()) == (False, 0)
    for reach in (other.approve_workflow, other.reject_workflow):
        with pytest.raises(WorkflowNotFound):
            reach(id)
    with pytest.raises(WorkflowNotFound):
        other.send_workflow_event(id, "news")


def test_filters_combine_and_list_the_newest_first(workflow, echo, play, desk):
    play(echo, "a", workflow_id="a", metadata={"shop": 1, "tags": {"x": 1, "y": 2}})
    play(echo, "fail", workflow_id="b", metadata={"shop": 1})
    play(workflow(lambda *_: None), workflow_id="c", metadata={"shop": "1"})

    def found(**filters):
        return "".join(run.workflow_id for run in desk.get_workflows(**filters))

    assert found() == found(status=["Complete", "errored"]) == "cba"
    assert found(workflow=echo) == found(workflow="echo") == found(metadata={"shop": 1}) == "ba"
    assert found(status="complete", workflow=echo) == "a"
    assert found(metadata={"tags": {"y": 2, "x": 1}, "shop": 1}) == "a"
    with pytest.raises(ValueError, match='Did you mean "complete"'):
        found(status="completed")


def test_bulk_deletion_takes_only_finished_runs_that_match(echo, play, desk, agents):
    play(echo, "old")
    play(echo, "fail")
    agents.advance("1 day")
    play(echo, "new")
    desk.run_workflow(echo, "unfinished")
    assert desk.delete_workflows("complete", created_before=timezone.now() - timedelta(0, 1)) == 1
    assert desk.delete_workflows() == 2
    assert desk.get_workflows().get().payload == "unfinished"


@pytest.mark.django_db(transaction=True)  # MySQL's ANALYZE commits.
def test_filters_use_their_indexes(echo, desk):
    runs = [start_api.build(echo, desk._address, None) for _ in range(1000)]
    for number, run in enumerate(runs):
        run.pk, run.workflow = number + 1, f"class {number % 200}"
        run.status = "complete" if number % 200 else "errored"
    WorkflowRun.objects.bulk_create(runs)
    RunTag.objects.bulk_create(
        RunTag(run=run, digest=search.tags_of({"order": run.pk})[0]) for run in runs
    )
    with connection.cursor() as cursor:
        for model in (WorkflowRun, RunTag):
            keyword = "TABLE " if connection.vendor == "mysql" else ""
            cursor.execute(f"ANALYZE {keyword}{model._meta.db_table}")

    assert "_by_status" in desk.get_workflows(status="errored").explain()
    assert "agents_run_by_class" in desk.get_workflows(workflow="class 7").explain()
    assert "agents_tag_by_digest" in desk.get_workflows(metadata={"order": 7}).explain()
    assert "agents_run_of_agent" in WorkflowDesk("back").get_workflows().explain()


def test_wait_says_what_an_unfinished_run_is_waiting_for(workflow, play):
    run = play(workflow(lambda self, event, step: step.wait_for_event("paid", "paid")))
    with pytest.raises(WorkflowTimeoutError, match='waiting for the event "paid"'):
        run.wait(5)


def test_wait_refuses_to_block_inside_the_transaction_that_hides_the_run(echo, monkeypatch):
    monkeypatch.setattr(results, "stand_in", [])
    with transaction.atomic(), pytest.raises(AgentsError, match="inside a transaction"):
        echo.start().wait()


def test_async_callers_can_wait_too(echo):
    assert async_to_sync(echo.start("hello").await_result)(5) == "hello"


def test_an_instance_in_place_of_its_class_is_named_as_one(echo, desk):
    with pytest.raises(TypeError, match="not an instance of echo"):
        desk.run_workflow(echo())
