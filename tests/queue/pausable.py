"""Work in a queue that the tests pause."""

from django_agents import Agent, Workflow, current, pause_queue
from django_agents.queue.fence import current_claim
from tests.support import stop_at_gate, wait_until
from tests.testapp.models import Note

MODULES = [__name__]
QUEUE = "pausable"


def until_the_pause_is_heard():
    stop_at_gate("under way")
    wait_until(lambda: current_claim().is_queue_paused)


class Unpaused(Agent):
    def note(self, number=None):
        Note.objects.write(self.name, number=number)


class Pausable(Unpaused):
    queue_name = QUEUE

    async def anote(self):
        await Note.objects.acreate(topic=self.name)

    def crawl(self, payload, fiber):
        if fiber.snapshot is None:
            until_the_pause_is_heard()
            fiber.stash("halfway")
        return current().attempt

    def finish(self):
        until_the_pause_is_heard()
        Note.objects.write("finished", text=str(current().stopping))


class PausableRun(Workflow):
    queue_name = QUEUE

    def run(self, event, step):
        step.do("first", until_the_pause_is_heard)
        step.do("second", int)


class PausableIsolatedRun(PausableRun):
    isolate = True


class PausableAsyncRun(Workflow):
    queue_name = QUEUE

    async def run(self, event, step):
        await step.do("first", until_the_pause_is_heard)
        await step.do("second", int)


class PausableWait(Workflow):
    queue_name = QUEUE

    async def run(self, event, step):
        await step.wait_for_event("paid", "paid")


class PausesItself(Workflow):
    queue_name = QUEUE

    def run(self, event, step):
        step.do("first", pause_queue, QUEUE)
        step.do("second", int)
