"""A row whose text cannot be read fails its own work, loudly, and nothing else."""

import logging
import re
from contextlib import suppress
from datetime import timedelta
from io import StringIO

import pytest
from django.apps import apps
from django.contrib.auth.models import User
from django.core.management import call_command
from django.utils import timezone

from django_agents import Agent, ApprovalNotPending, every
from django_agents.core.errors import UnreadableValue
from django_agents.models import (
    AgentInstance,
    Alarm,
    Approval,
    ApprovalEntry,
    Declaration,
    Fiber,
    Schedule,
    StreamHead,
    Worker,
    WorkflowRun,
)
from django_agents.sockets.snapshots import Resume, Snapshot
from tests.admin.pages import OVERVIEW, beating, url
from tests.agent.probes import own_classes
from tests.corruption import scene
from tests.faults.databases import execute
from tests.testapp.models import Note

__all__ = ["own_classes"]

CUT = '{"cut'
# The tables that the scene fills, each with the one whose pages show it.
SHOWN_AS = {
    AgentInstance: AgentInstance,
    Alarm: Schedule,
    Approval: Approval,
    ApprovalEntry: Approval,
    Fiber: Fiber,
    StreamHead: Fiber,
    WorkflowRun: WorkflowRun,
    apps.get_model("django_agents.RunEvent"): WorkflowRun,
    apps.get_model("django_agents.StepRecord"): WorkflowRun,
}
COLUMNS = [f for table in SHOWN_AS for f in table._meta.fields if f.name.startswith("encoded_")]
DAMAGE = [
    *[(column, CUT) for column in COLUMNS],
    (AgentInstance.encoded_state.field, ""),
    (Approval.encoded_initial.field, "[[]]"),
]


@pytest.fixture
def approvers(db, client):
    users = [User.objects.create(username=n, is_staff=True, is_superuser=True) for n in "ab"]
    client.force_login(users[1])
    return users


@pytest.mark.slow
@pytest.mark.sqlite  # The same code reads the text on every database.
@pytest.mark.parametrize(("column", "damage"), DAMAGE, ids=str)
def test_damaged_text_stops_only_its_own_work(agents, client, approvers, caplog, column, damage):
    agents.declared_schedules = False
    victim = scene.begin(agents, "victim", approvers[0])
    assert column.model.objects.update(**{column.name: damage})
    shown = SHOWN_AS[column.model]
    for page in (url(shown), url(shown.objects.order_by("pk").first())):
        assert client.get(page).status_code == 200
    call_command("agentstatus", stdout=StringIO())
    if column.model is not AgentInstance:
        assert any("workflow_status" in frame for frame in greeting(victim))
    bystander = scene.begin(agents, "bystander", approvers[0])
    caplog.clear()

    agents.advance("40 minutes", raise_errors=False)
    refusals = []
    for agent in (victim, bystander):
        try:
            agent.send_workflow_event(agent.name, "other")
            with suppress(ApprovalNotPending):
                agent.approve_workflow(agent.name, by=approvers[1], metadata={"amount": 6})
        except UnreadableValue as error:
            refusals.append(error)
    agents.advance("30 minutes", raise_errors=False)

    assert set(Note.objects.texts("bystander")) == scene.ENDING
    ending = set(Note.objects.texts("victim"))
    was_loud = refusals or any(record.levelno >= logging.ERROR for record in caplog.records)
    assert ending == scene.ENDING or (ending < scene.ENDING and was_loud)

    for run in WorkflowRun.objects.unfinished():
        run.terminate()
    Schedule.objects.filter(type__in=["cron", "interval"]).delete()
    Alarm.objects.filter(type="hook").erase()
    for _ in range(2):  # A request that is on hold is settled only when its run is deleted.
        agents.travel_to(timezone.now() + timedelta(days=800))
        call_command("pruneagents", stdout=StringIO())
    assert not any(table.objects.exists() for table in (WorkflowRun, Fiber, Approval))


def greeting(agent):
    return Snapshot(agent, Resume(after=0)).updates.values()


@pytest.mark.usefixtures("own_classes")
@pytest.mark.parametrize("damage", [7, {"a": 1}, [7]])
def test_a_damaged_list_of_names_is_logged_and_stops_nothing(
    agents, client, approvers, caplog, damage
):
    class FragileTicker(Agent):
        @every("1 hour")
        def tick(self):
            Note.objects.write("tick")

    agents.drain()
    beating(queues=damage, declares=damage)
    Declaration.objects.update(superseded=damage, version="old")

    agents.advance("1 hour")

    assert Note.objects.about("tick").count() == 1
    for page in (OVERVIEW, url(Worker), url(Worker.objects.get())):
        assert client.get(page).status_code == 200
    call_command("agentstatus", stdout=StringIO())
    for column in ("Worker.queues", "Worker.declares", "Declaration.superseded"):
        assert f"{column} is damaged" in caplog.text


@pytest.mark.sqlite  # The servers refuse such bytes.
@pytest.mark.parametrize("column", ["encoded_payload", "callback"])
def test_text_that_is_not_utf_8_stops_only_its_own_work(workers, column):
    victim = scene.Fragile("victim").queue("note", "payload")
    scene.Fragile("bystander").queue("note", "spared")
    execute(
        f"UPDATE django_agents_alarm SET {column} = CAST(x'22ff22' AS TEXT) WHERE id = %s",
        victim.id,
    )

    worker = workers.run_once(modules=[scene.__name__])

    assert list(Note.objects.values_list("text", flat=True)) == ["spared"]
    assert re.search("(ERROR|WARNING) .*Fragile/victim", worker.output)
