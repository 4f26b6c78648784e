"""Work that fails with the text that it is given, until it is mended."""

from django_agents import Agent, Workflow
from tests.admin.work import fail_while_broken, note
from tests.tasks.jobs import task


class OutageOrder(Workflow):
    def run(self, event, step):
        step.do("charge", fail_while_broken, event.payload)
        step.atomic("ship", note, f"shipped {event.workflow_id}")


class OutageReview(Workflow):
    def run(self, event, step):
        step.wait_for_approval("review", title="Is it fraud?")


class OutageParent(Workflow):
    def run(self, event, step):
        step.wait_for_workflow("reviewed", step.start_workflow("ask", OutageReview, None))


class OutageAgent(Agent):
    def call(self, text):
        fail_while_broken(text)

    def crawl(self, text, fiber):
        fail_while_broken(text)


@task
def outage_task(text):
    fail_while_broken(text)
