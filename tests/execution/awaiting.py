"""Async work of every kind, well and badly behaved."""

import asyncio
import json
import os
import sys
import threading
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory

import httpx
from asgiref.sync import async_to_sync, sync_to_async
from django.db import connection, transaction
from django.utils import translation

from django_agents import Agent, Middleware, Retry, StepError, Workflow, current
from tests.execution import careless
from tests.support.gates import await_gate, stop_at_gate
from tests.tasks.jobs import task
from tests.testapp.models import Note

MODULES = [__name__]

client = httpx.AsyncClient(trust_env=False)
lock = asyncio.Lock()
per_thread = threading.local()


async def note(topic, text=""):
    await Note.objects.acreate(topic=topic, text=text)


async def fetch(*_):
    async with lock:
        reply = await client.get(os.environ["TEST_URL"])
    await note("fetched", f"{current().work().kind} {reply.text}")


async def hold(name, *_):
    try:
        await await_gate(name)
    except asyncio.CancelledError:
        await note("cancelled", name)
        raise
    return name


@task
async def fetch_task():
    await fetch()


@task
async def hold_task(name):
    await hold(name)


class Awaiting(Agent):
    concurrency = None
    retry = Retry(attempts=1)

    fetch = staticmethod(fetch)

    def fetch_from_plain_code(self):
        async_to_sync(fetch)()

    async def hold(self, name):
        await hold(name)

    async def hold_fiber(self, name, fiber):
        await hold(name)

    async def fetch_fiber(self, payload, fiber):
        await fetch()

    async def on_fiber_complete(self, fiber):
        if fiber.callback == "fetch_fiber":
            await fetch()

    def hold_thread(self, name):
        stop_at_gate(name)

    async def query_and_hold(self, name):
        await Note.objects.acount()
        await hold(name)

    async def hold_sync_call(self, name):
        await sync_to_async(stop_at_gate)(name)

    async def block(self, name):
        stop_at_gate(name)

    async def cancel_itself(self):
        await self.acancel_schedule(key="own")
        await hold("cancelled itself")
        await note("finished")

    async def swallow(self):
        while True:
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()

    async def leave_behind(self, how):
        careless.pollute()
        await sync_to_async(careless.change_session)(how)

    async def look(self, how):
        assert careless.surroundings()[:2] == ["nobody", "en-us"]
        await sync_to_async(careless.look_at_session)(how)

    async def keep_to_itself(self, number):
        """Others use the database between these calls."""
        await sync_to_async(careless.ask)(careless.SETTINGS[connection.vendor][0].format(number))
        rows = Note.objects.about("row").aiterator(chunk_size=1)
        count = len([await asyncio.sleep(0.01) async for _ in rows])
        seen = await sync_to_async(careless.ask)(careless.SETTINGS[connection.vendor][1])
        await note("kept", json.dumps([number, int(seen), count]))

    async def roll_back(self):
        block = transaction.atomic()
        await sync_to_async(block.__enter__)()
        await note("uncommitted")

    async def tell_tenant(self):
        await asyncio.sleep(0.02)
        tenant = await sync_to_async(lambda: getattr(per_thread, "tenant", None))()
        await note("tenant", f"{self.name} {tenant} {translation.get_language()}")

    async def set_tenant(self):
        await sync_to_async(setattr)(per_thread, "tenant", sys.intern(self.name))
        await self.tell_tenant()

    async def hang_in_transaction(self, pk):
        def hang():
            with transaction.atomic():
                Note.objects.filter(pk=pk).update(text="during")
                stop_at_gate("for ever")

        await sync_to_async(hang)()

    async def exit_in_background(self):
        async def leave():
            raise SystemExit

        with suppress(BaseException):
            await asyncio.wait([asyncio.ensure_future(leave())])


class InOrder(Agent):
    async def first(self, number):
        await asyncio.sleep(0.02)
        await Note.objects.acreate(topic="order", number=number)

    def second(self, number):
        Note.objects.write("order", number=number)


class ThreadLocalTenant(Middleware):
    @contextmanager
    def around(self, work):
        Note.objects.exists()
        if work.agent_name != "nobody":
            per_thread.tenant = work.agent_name
        try:
            with translation.override("de"):
                yield
        finally:
            vars(per_thread).pop("tenant", None)


class HangsOnExit(Middleware):
    @contextmanager
    def around(self, work):
        try:
            yield
        finally:
            if work.agent_name == "hanging":
                stop_at_gate("exit")


class Fetching(Workflow):
    retry = Retry(attempts=1)

    def run(self, event, step):
        step.do("plain", fetch, undo=fetch)
        step.do("lambda", lambda: fetch())
        step.map("items", fetch, [1, 2])
        raise ValueError("So that the step is undone.")


class Holding(Workflow):
    retry = Retry(attempts=1)
    step_timeout = None

    def run(self, event, step):
        how, name = event.payload
        Note.objects.write("pass")
        if how == "map":
            return step.map("hold", hold, [name] * 3, concurrency=3)
        if how == "lambda":
            return step.do("hold", lambda: hold(name), timeout=self.step_timeout)
        try:
            held = step.do(
                "hold", hold, name, timeout=self.step_timeout, undo=lambda _: note("undone")
            )
        except StepError as error:
            held = error.error_type
        return step.do("after", str, held)


class Hasty(Holding):
    step_timeout = 1


async def write_to(directory):
    await await_gate("file")
    return os.path.isdir(directory)


class WithDirectory(Workflow):
    def run(self, event, step):
        with TemporaryDirectory() as directory:
            return step.do("write", write_to, directory)


class Flaky(Workflow):
    retry = Retry(attempts=2, delay=0.05)

    def run(self, event, step):
        async def item(name):
            if name == "flaky" and current().attempt == 1:
                raise OSError
            return await hold(name)

        return step.map("items", item, ["slow", "flaky"])


class Nested(Workflow):
    def run(self, event, step):
        async def outer():
            await hold("nested")
            step.do("inner", int)

        step.do("outer", outer)
