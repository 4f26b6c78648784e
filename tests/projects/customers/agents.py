"""Work of every kind, which notes the schema that Django and PostgreSQL each say it is in."""

import asyncio

from asgiref.sync import sync_to_async
from django import forms
from django.contrib.auth.models import User
from django.contrib.contenttypes.models import ContentType
from django.db import connection
from django_tenants.utils import schema_context
from shop.models import Entry

from django_agents import Agent, Approvers, Escalation, NonRetryableError, Workflow, current, rpc
from django_agents.tasks import options

from .models import Sighting

try:
    from django.tasks import task
except ImportError:
    from django_tasks import task


def where():
    with connection.cursor() as cursor:
        cursor.execute("SELECT current_schema()")
        return " ".join(sorted({connection.schema_name, cursor.fetchone()[0]}))


def note(batch, what, schemas=None):
    Sighting.objects.create(batch=batch, what=what, schemas=schemas or where())


async def anote(batch, what):
    await sync_to_async(note)(batch, f"{what} on the loop", connection.schema_name)
    await asyncio.sleep(0.05)
    await sync_to_async(note)(batch, what)
    await asyncio.to_thread(note, batch, f"{what} in a thread")


def fail():
    raise NonRetryableError("As planned.")


@task
def plain_task(batch):
    note(batch, "task")


@task
async def async_task(batch):
    await anote(batch, "async task")


@task
@options(unique=True)
def unique_task():
    pass


class Probe(Agent):
    concurrency = None

    def callback(self, batch):
        note(batch, "callback")
        self.queue(self.follow_up, batch)

    def follow_up(self, batch):
        note(batch, "follow-up")

    async def async_callback(self, batch):
        await anote(batch, "async callback")
        await self.aqueue(self.async_follow_up, batch)

    def async_follow_up(self, batch):
        note(batch, "async follow-up")

    def tick(self, batch):
        is_second = Sighting.objects.filter(batch=batch, what="tick").exists()
        note(batch, "second tick" if is_second else "tick")
        if is_second:
            self.cancel_schedule(current().work().id)

    def fiber(self, batch, fiber):
        note(batch, "fiber")

    def failing(self, batch):
        fail()

    def on_error(self, error):
        if current().callback == "failing":
            note(current().payload, "on_error")

    def on_workflow_complete(self, run, result):
        if run.workflow == "Plain":
            note(run.payload, "hook")

    def stray(self, how):
        if how == "sql":
            with connection.cursor() as cursor:
                cursor.execute("SET search_path = globex")
        else:
            connection.set_schema("globex", include_public=how == "set_schema")

    def sight(self, arguments):
        note(*arguments)

    def backend(self, batch):
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_backend_pid()")
            note(batch, f"{cursor.fetchone()[0]}")

    async def content_type(self, batch):
        find = sync_to_async(ContentType.objects.get_for_model)
        found = set()
        for _ in range(10):
            found.add((await find(Sighting)).pk)
            await asyncio.sleep(0.02)
        stored = await ContentType.objects.aget(model="sighting")
        await sync_to_async(note)(batch, "own" if found == {stored.pk} else "another's")

    def can_connect(self, user, scope):
        return user.is_authenticated

    @rpc
    def who(self):
        return [current().user.email, where()]

    @rpc
    async def start(self, batch):
        await self.aqueue(self.follow_up, batch)


class Built(Agent):
    def __init__(self, name):
        super().__init__(name)
        Entry.objects.exists()  # Only tenants have it.
        self.schemas = where()

    def callback(self):
        note(self.name, "callback", self.schemas)

    def fiber(self, payload, fiber):
        note(self.name, "fiber", self.schemas)


class BuiltFlow(Workflow):
    def __init__(self):
        self.schemas = where()

    def run(self, event, step):
        step.sleep("nap", 0.1)
        step.do("note", note, self.agent.name, "run", f"{self.schemas} {self.agent.schemas}")


class Receipt(forms.Form):
    file = forms.FileField()


class AskForReceipt(Workflow):
    forms = [Receipt]

    def run(self, event, step):
        clerk = User.objects.get(username="clerk")
        step.wait_for_approval(title=event.payload, form=Receipt, subject=clerk)


class AskElsewhere(Workflow):
    def run(self, event, step):
        def ask(step):
            with schema_context("globex"):
                boss = User.objects.get_or_create(pk=99, username="boss of globex")[0]
                escalation = Escalation(after=1, to=Approvers(users=[boss]))
                step.wait_for_approval(title=event.payload, escalate=[escalation])

        step.gather("both", {"ask": ask, "rest": lambda step: step.sleep("rest", "1 day")})


class Isolated(Agent):
    isolate = True

    def callback(self, batch):
        note(batch, "isolated")


class Child(Workflow):
    def run(self, event, step):
        step.do("note", note, *event.payload)


class Plain(Workflow):
    def run(self, event, step):
        batch = event.payload

        def branch(step):
            step.do("note", note, batch, "branch", where())
            step.start_workflow("child", Child, [batch, "child of a branch"])

        step.do("step", note, batch, "step")
        step.atomic("atomic", note, batch, "atomic")
        step.sleep("nap", 0.1)
        step.do("async", anote, batch, "async step")
        step.map("map", lambda item: note(batch, "item"), range(3))
        step.gather("branches", {"a": branch, "b": branch})
        step.do("run", note, batch, "run", where())


class Async(Workflow):
    async def run(self, event, step):
        batch = event.payload
        await step.sleep("nap", 0.1)
        await asyncio.gather(
            step.do("plain", note, batch, "step of an async run"),
            step.do("async", anote, batch, "awaited step"),
            step.start_workflow("child", Child, [batch, "child of an async run"]),
        )
        await step.do("run", note, batch, "async run", connection.schema_name)


class Undone(Workflow):
    def run(self, event, step):
        step.do("step", int, undo=lambda result: note(event.payload, "undo"))
        step.do("fail", fail)


class Visiting(Workflow):
    def run(self, event, step):
        batch = event.payload
        with schema_context("globex"):
            step.do("there", note, batch, "there", undo=lambda result: note(batch, "undo"))
            step.start_workflow("child", Child, [batch, "child"])
        step.do("back", note, batch, "back")
        step.do("fail", fail)


class AsyncVisiting(Workflow):
    async def run(self, event, step):
        batch = event.payload
        with schema_context("globex"):
            await step.do("there", note, batch, "there", undo=lambda result: note(batch, "undo"))
            await step.start_workflow("child", Child, [batch, "child"])
        await step.do("back", note, batch, "back")
        await step.do("fail", fail)


class Flaky(Workflow):
    def run(self, event, step):
        def try_twice():
            is_first = not Sighting.objects.filter(batch=event.payload).exists()
            note(event.payload, "first" if is_first else "retry")
            if is_first:
                fail()

        step.do("try", try_twice)


class Ask(Workflow):
    def run(self, event, step):
        step.wait_for_approval(title=event.payload, approvers=Approvers(groups=["Finance"]))
        step.do("note", note, event.payload, "approved")
