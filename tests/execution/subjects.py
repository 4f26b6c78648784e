"""Work of every kind. Each body writes down the tenant that it finds itself in."""

import asyncio
import logging
from contextlib import contextmanager
from contextvars import ContextVar

from django_agents import Agent, Middleware, Retry, Workflow, current, rpc
from tests.support.gates import stop_at_gate
from tests.tasks.jobs import task
from tests.testapp.models import Note

logger = logging.getLogger("shop")
tenant = ContextVar("tenant", default=None)


@contextmanager
def as_tenant(name):
    token = tenant.set(name)
    try:
        yield
    finally:
        tenant.reset(token)


class TenantMiddleware(Middleware):
    def headers(self):
        return {} if tenant.get() is None else {"tenant": tenant.get()}

    def around(self, work):
        return as_tenant(work.headers.get("tenant"))


def see(place):
    Note.objects.write("seen", f"{place}: {tenant.get()!a}")


async def see_async(place):
    await asyncio.sleep(0)
    await Note.objects.acreate(topic="seen", text=f"{place}: {tenant.get()!a}")


def see_and_fail_once(place):
    if current().attempt == 1:
        raise OSError(f"{place} will be tried again")
    see(place)


def fail(what):
    raise ValueError(what)


def say(words):
    logger.warning(words)


@task
def observed_task():
    say("in a task")
    see("task")


@task
def failing_task():
    fail("task")


class ObservedShop(Agent):
    retry = Retry(2, delay=0)

    def callback(self, place):
        see_and_fail_once(place)

    async def async_callback(self):
        await see_async("async callback")
        await self.aqueue(self.callback, "callback of a callback")

    def fiber(self, payload, fiber):
        see_and_fail_once("fiber")

    def tick(self):
        see("tick")

    def speak(self):
        say("in a callback")

    def on_fiber_complete(self, fiber):
        see("fiber hook")

    def on_approval_requested(self, approval):
        see("approval hook")

    def on_workflow_progress(self, run, progress):
        see("progress hook")

    def on_workflow_complete(self, run, result):
        see("workflow hook")

    def can_connect(self, user, scope):
        return True

    @rpc
    def ask(self):
        return tenant.get()

    @rpc
    def stumble(self):
        fail("rpc")


class ObservedChild(Workflow):
    def run(self, event, step):
        step.do("child", see, "child")


class ObservedOrder(Workflow):
    retry = Retry(2, delay=0)

    def run(self, event, step):
        self.report_progress({"percent": 0})
        step.do("first", see_and_fail_once, "step")
        step.map("items", see, ["item 0", "item 1"])
        step.wait_for_approval()
        step.do("resumed", see_async, f"async step after run() saw {tenant.get()!a}")
        step.atomic("atomic", see, "atomic")
        step.wait_for_workflow("child", step.start_workflow("start", ObservedChild))


class ObservedSpeech(Workflow):
    def run(self, event, step):
        say("between steps")
        step.do("speak\n", say, "in a step")
        step.do("fail", fail, "step", retry=Retry(1))


class FailingShop(Agent):
    retry = Retry(2, delay=0)

    def callback(self, what):
        fail(what)

    def fiber(self, payload, fiber):
        fail("fiber")

    def hang(self):
        stop_at_gate("for ever")

    def on_error(self, error):
        see("on_error")

    def on_fiber_error(self, fiber):
        fail("hook")


class FailingOrder(Workflow):
    retry = Retry(2, delay=0)

    def run(self, event, step):
        match event.payload:
            case "step":
                step.do("fail", fail, "step")
            case "item":
                step.map("fail", fail, ["item"])
            case "undo":
                step.do("done", int, undo=lambda _: fail("undo"))
                fail("run with an undo")
            case "rejected":
                step.wait_for_approval()
            case "hung":
                step.do("hang", stop_at_gate, "for ever", timeout=0.2)
            case "orphaned":
                step.wait_for_workflow(
                    "child", step.start_workflow("start", type(self), "rejected")
                )
            case _:
                fail("run")
