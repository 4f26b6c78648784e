"""pydantic-ai's own suite for durable engines, with no case left out or declared as limited."""

import pytest
from asgiref.sync import sync_to_async
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from django_agents import Retry, Workflow
from django_agents.contrib.pydantic_ai import DjangoDurability
from django_agents.models import StepRecord, WorkflowRun
from django_agents.workflows import warm
from django_agents.workflows.api import reruns


class Conforming(Workflow):
    retry = Retry(attempts=1)
    under_test = None

    async def run(self, event, step):
        return (await self.under_test.run(event.payload)).output


class Engine:
    name = "django_agents"

    def __init__(self, kit):
        self._kit = kit

    def durability(self):
        return DjangoDurability()

    async def run(self, agent, prompt):
        Conforming.under_test = agent
        return await sync_to_async(lambda: self._finish(Conforming.start(prompt)))()

    async def recover(self, run, *, after=None):
        return await sync_to_async(self._recover)(run, after)

    def _recover(self, run, after):
        """Leaves what a crash would have: an unfinished run, the first records, and no memory."""
        row = WorkflowRun.objects.get(workflow_id=run.id)
        if after is not None:
            last_kept = self._units(row).filter(status="complete")[after - 1]
            StepRecord.objects.filter(run=row, sequence__gt=last_kept.sequence).erase()
        warm.clear()
        WorkflowRun.objects.filter(pk=row.pk).update(status="terminated", encoded_result="null")
        reruns.go_on(row)
        return self._finish(row)

    def _finish(self, run):
        try:
            self._kit.advance(1)
            run.refresh_from_db()
            output = run.result
        except Exception as error:
            output = error
        units, failed = (
            [str(one) for one in self._units(run).filter(status=status)]
            for status in ("complete", "failed")
        )
        return EngineRun(run.workflow_id, output, units=units, failed=failed)

    def _units(self, run):
        return run.steps.filter(kind="do").order_by("sequence")


@pytest.mark.django_db(transaction=True)
class TestConformance(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, agents):
        agents.declared_schedules = False
        return Engine(agents)
