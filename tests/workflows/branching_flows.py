"""The workflows with which real workers do several things at once.

Most are written once, with `yield` for `await`, and made into a plain class and an async one.
"""

import asyncio
import os
import signal

from asgiref.sync import sync_to_async

from django_agents import Retry, Workflow, current
from tests.support.gates import await_gate, stop_at_gate
from tests.testapp.models import Note
from tests.workflows.scripting import Either, fail

SOON = Retry(5, delay=0.05)


class PlainSteps:
    """Functions for steps. Their notes and gates are those of one run."""

    def __init__(self, workflow_id):
        self.workflow_id = workflow_id

    def gate(self, name):
        return f"{self.workflow_id}, {name}"

    def write(self, text):
        Note.objects.write(self.workflow_id, text)
        return text

    def note(self, text):
        return self.write(text)

    def undo(self, text):
        self.write(f"undo {text}")

    def held(self, text):
        stop_at_gate(self.gate(text))
        return self.write(text)

    def hang_once(self, text):
        if current().attempt == 1:
            stop_at_gate("for ever")
        return text

    def fail_once(self, text):
        return fail() if current().attempt == 1 else text


class AsyncSteps(PlainSteps):
    async def note(self, text):
        return await sync_to_async(self.write)(text)

    async def undo(self, text):
        await self.note(f"undo {text}")

    async def held(self, text):
        await await_gate(self.gate(text))
        return await self.note(text)

    async def hang_once(self, text):
        if current().attempt == 1:
            await await_gate("for ever")
        return text

    async def fail_once(self, text):
        return super().fail_once(text)


STEPS = {"plain": PlainSteps, "async": AsyncSteps}


def plain_and_async(code, **attributes):
    """Two classes, by their kind of `run`. The payload says which kind their steps are."""

    def make(kind):
        either = Either(None, is_async=kind == "async")

        def run(self, event, step):
            return code(step, STEPS[event.payload](event.workflow_id), either.branch)

        name = f"{kind}_{code.__name__}{'_isolated' if attributes else ''}"
        members = {"run": either.branch(run), "retry": Retry(1), "__module__": __name__}
        return type(name, (Workflow,), members | attributes)

    return {kind: make(kind) for kind in STEPS}


@plain_and_async
def nested(step, work, branch):
    def held(text):
        return lambda step: step.do("work", work.held, text)

    inner = {"b": held("b"), "c": held("c")}
    return (yield step.gather("g", {"a": held("a"), "inner": lambda s: s.gather("g", inner)}))


@plain_and_async
def troubled(step, work, branch):
    branches = {
        "steady": lambda step: step.do("work", work.held, "steady"),
        "hangs": lambda step: step.do("work", work.hang_once, "late", retry=SOON, timeout=0.5),
        "fails": lambda step: step.do("work", work.fail_once, "mended", retry=SOON),
    }
    return (yield step.gather("g", branches))


@plain_and_async
def attentive(step, work, branch):
    def listen(step):
        yield step.do("hear", work.note, (yield step.wait_for_event("news", "news")).payload)
        yield step.do("obey", work.note, (yield step.wait_for_approval("review")).reason)
        yield step.sleep("rest", 0.05)
        yield step.do("wake", work.note, "rested")

    slow = {"slow": lambda step: step.do("work", work.held, "slow"), "listen": branch(listen)}
    yield step.gather("g", slow)


@plain_and_async
def racing(step, work, branch):
    def slow(step):
        yield step.do("book", work.held, "slow", undo=work.undo)
        yield step.do("confirm", work.note, "confirmed")

    branches = {"slow": branch(slow), "quick": lambda step: step.wait_for_event("go", "go")}
    winner, _ = yield step.race("r", branches)
    yield step.do("announce", work.note, f"{winner} won", undo=work.undo)
    yield step.wait_for_event("end", "end")
    yield step.do("pay", fail)


@plain_and_async
def trip(step, work, branch):
    def book(what):
        def steps(step):
            yield step.do("quote", work.note, f"{what} quoted")
            yield step.do("book", work.held, what, undo=work.undo)
            yield step.do("confirm", work.note, f"{what} confirmed")

        return branch(steps)

    ask = lambda step: step.wait_for_approval("review")  # noqa: E731
    yield step.gather("g", {"hotel": book("hotel"), "flight": book("flight"), "ask": ask})


@plain_and_async
def overdue(step, work, branch):
    def book(step):
        yield step.do("book", work.held, "booked", undo=work.undo)
        yield step.do("confirm", work.note, "confirmed")

    branches = {
        "book": branch(book),
        "browse": lambda step: step.do("browse", await_gate, work.gate("for ever")),
        "ask": lambda step: step.wait_for_approval("review"),
    }
    yield step.gather("g", branches)


def errands(step, work, branch):
    branches = {
        "where": lambda step: step.do("pid", os.getpid),
        "fails": lambda step: step.do("work", work.fail_once, "mended", retry=SOON),
        "ask": lambda step: step.wait_for_approval("review"),
    }
    ends = yield step.gather("g", branches)
    return ends["where"], ends["fails"], ends["ask"].reason


def die_once(text):
    if current().attempt == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return text


def perils(step, work, branch):
    branches = {
        "before": lambda step: step.do("work", work.note, "before"),
        "hangs": lambda step: step.do("work", work.hang_once, "late", retry=SOON, timeout=1),
        "dies": lambda step: step.do("work", die_once, "revived", retry=SOON),
        "after": lambda step: step.do("work", work.note, "after"),
    }
    return list((yield step.gather("g", branches)).values())


isolated_errands = plain_and_async(errands, isolate=True)
isolated_perils = plain_and_async(perils, isolate=True)


class FlowOfTasks(Workflow):
    async def run(self, event, step):
        work = STEPS[event.payload](event.workflow_id)
        order = []
        for next_to_end in asyncio.as_completed([step.do(text, work.held, text) for text in "abc"]):
            order.append(await next_to_end)
            await step.do("tell", work.note, f"got {order[-1]}")
        await step.wait_for_event("end", "end")
        return order


class FlowOfTwoCalls(Workflow):
    async def run(self, event, step):
        await asyncio.gather(*(step.do(name, await_gate, "calling") for name in "ab"))
        return event.payload


class FlowOfOneStep(Workflow):
    def run(self, event, step):
        return step.do("only", str, "done")


class FlowThatConverses(Workflow):
    async def run(self, event, step):
        work, said = PlainSteps(event.workflow_id), []
        await asyncio.to_thread(stop_at_gate, "from the top")
        while text := (await step.wait_for_event("hear", "message")).payload:
            answers = step.do("answer", work.note, text), step.do("where", os.getpid)
            said.append(tuple(await asyncio.gather(*answers)))
        return said
