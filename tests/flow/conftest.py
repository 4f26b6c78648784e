"""`launch` starts the same body as each kind of work, since an option means the same for all."""

import pytest
from django.utils import timezone

from django_agents import Agent, Retry, Workflow, current
from django_agents.core import limits
from django_agents.tasks import options
from tests.tasks.jobs import TASKS, task
from tests.workflows.scripting import desk, either, play, workflow

__all__ = ["desk", "either", "play", "workflow"]

KINDS = ["callback", "fiber", "task", "step", "async step", "atomic step", "item"]


class Script:
    """What the bodies do, and when they began."""

    def __init__(self):
        self.errors = []  # The next bodies raise these.
        self.starts = []
        self.attempts = []
        self.keys = set()
        self.options = {}  # By label, for the kinds that take them in code.
        self.began = timezone.now()

    def body(self, label):
        self.starts.append((label, (timezone.now() - self.began).total_seconds()))
        self.attempts.append(current().attempt)
        self.keys.add(current().idempotency_key)
        if self.errors:
            raise self.errors.pop(0)

    @property
    def labels(self):
        return [label for label, _ in self.starts]

    @property
    def times(self):
        return [seconds for _, seconds in self.starts]


scripts = []


class FlowDesk(Agent):
    def call(self, label):
        scripts[-1].body(label)

    def crawl(self, label, fiber):
        scripts[-1].body(label)


@task
@options(limit=lambda label: scripts[-1].options[label].get("limit"))
def flow_task(label):
    scripts[-1].body(label)


class FlowSteps(Workflow):
    def run(self, event, step):
        (kind, label), body = event.payload, scripts[-1].body
        given = scripts[-1].options[label]
        if kind == "item":
            step.map("call", body, [label], **given)
        else:
            (step.do if kind == "step" else step.atomic)("call", body, label, **given)


class FlowAsyncSteps(Workflow):
    async def run(self, event, step):
        async def body():
            scripts[-1].body(event.payload)

        await step.do("call", body, **scripts[-1].options[event.payload])


@pytest.fixture(autouse=True)
def no_limit_is_declared(monkeypatch):
    monkeypatch.setattr(limits, "declared", {})


@pytest.fixture
def script(agents, settings):
    settings.TASKS = TASKS
    agents.declared_schedules = False
    scripts.append(Script())
    yield scripts[-1]
    scripts.pop()


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def launch(script):
    def launch(kind, label="work", *, retry=Retry(1), **given):  # noqa: B008
        script.options[label] = given = {"retry": retry, **given}
        if kind == "callback":
            return FlowDesk(label).queue("call", label, **given)
        if kind == "fiber":
            return FlowDesk(label).spawn_fiber("crawl", label, **given)
        if kind == "task":
            return options(retry=retry)(flow_task).enqueue(label)
        if kind == "async step":
            return FlowAsyncSteps.start(label)
        return FlowSteps.start([kind, label])

    return launch
