"""A real worker gives the same under each of Django's database options, with the largest values."""

import json
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from django_agents import Agent, Workflow, current
from django_agents.core.conf import conf
from django_agents.models import WorkflowRun


class ConfiguredAgent(Agent):
    def start(self, payload):
        self.merge_state({"due": current().scheduled_for.timestamp()})
        self.run_workflow(ConfiguredFlow, payload, workflow_id="configured")


class ConfiguredFlow(Workflow):
    def run(self, event, step):
        assert step.do("echo", lambda: event.payload) == event.payload
        step.atomic("atomic", list)
        step.sleep("nap", 0)
        assert step.map("map", abs, range(-5, 0)) == [5, 4, 3, 2, 1]
        return event.payload


def options(**more):
    return {"OPTIONS": connection.settings_dict["OPTIONS"] | more}


@pytest.mark.slow
@pytest.mark.parametrize(
    "database",
    [
        pytest.param({"ATOMIC_REQUESTS": True, "TIME_ZONE": "Asia/Kolkata"}, id="zone"),
        pytest.param(
            options(server_side_binding=True, prepare_threshold=0, pool=True),
            marks=[pytest.mark.postgresql, pytest.mark.psycopg3],
            id="server-side",
        ),
    ],
)
def test_the_largest_value_passes_through_a_worker(workers, database):
    # Quoting doubles each of these again, on the way to the server.
    largest = "'" * (conf.max_value_bytes - len(json.dumps("")))
    due = timezone.now().replace(microsecond=0) - timedelta(minutes=1)
    start = (
        f"from {__name__} import ConfiguredAgent as A; "
        f"A().schedule({due.isoformat()!r}, 'start', chr(39) * {len(largest)})"
    )
    assert workers.manage("shell", "-c", start, database=database).wait() == 0

    workers.run_once(modules=[__name__], database=database)

    run = WorkflowRun.objects.get()
    assert (run.status, run.error) == ("complete", None)
    assert run.result == largest
    assert ConfiguredAgent().state == {"due": due.timestamp()}
