"""The reference work. Each scenario starts it, and says afterwards what became of it."""

import asyncio
import re

from django.db import transaction

from django_agents import Agent, Retry, Workflow, current
from django_agents.database.clock import clock
from django_agents.models import (
    Approval,
    ApprovalEntry,
    Fiber,
    RunEvent,
    StepRecord,
    WorkflowRun,
)
from tests.testapp.models import Note
from tests.workflows.scripting import Either

MINUTE = 60
TWICE = Retry(attempts=2, delay=MINUTE)
IGNORED = "Nobody answers this"


class Outside:
    """Stands for an API, which no rollback reaches."""

    journal = None

    @classmethod
    def call(cls, name):
        with cls.journal.open("a") as journal:
            journal.write(f"{name} (attempt {current().attempt})\t{current().idempotency_key}\n")
        return name

    @classmethod
    def calls(cls):
        return [tuple(line.split("\t")) for line in cls.journal.read_text().splitlines()]


def fail_once(name):
    Outside.call(name)
    if current().attempt == 1:
        raise ConnectionError


class Declined(Exception):
    pass


async def call_async(name):
    await asyncio.sleep(0)
    return Outside.call(name)


def decline(name):
    error = Declined(Outside.call(name))
    error.code = 51
    raise error


class CommitTrip(Workflow):
    retry = Retry(attempts=1)

    def run(self, event, step):
        effect = self.agent.effect
        step.do("reserve", Outside.call, "reserve", undo=lambda _: Outside.call("undo reserve"))
        step.atomic("book", effect, "book", undo=lambda _: effect("undo book"))
        step.sleep("cool off", MINUTE)
        news = step.wait_for_event("news", "paid")
        decision = step.wait_for_approval("review")
        child = step.wait_for_workflow("child", step.start_workflow("start", CommitLeg))
        items = step.map("pack", Outside.call, ["pack [0]", "pack [1]"], concurrency=1)
        step.merge_agent_state({"packed": items})
        raise Declined(f"{news.payload}, {decision.reason}, {child}")


class CommitLeg(Workflow):
    retry = Retry(attempts=1)

    def run(self, event, step):
        return step.atomic("fly", self.agent.effect, "fly")


class CommitTasks(Workflow):
    retry = Retry(attempts=1)

    async def run(self, event, step):
        async def rest(name, minutes):
            await step.sleep(name, minutes * MINUTE)
            return name

        found = await asyncio.gather(
            step.do("search", Outside.call, "search"), step.do("look up", call_async, "look up")
        )
        review = asyncio.create_task(step.wait_for_approval("review", title=IGNORED))
        order = [await one for one in asyncio.as_completed([rest("long", 2), rest("short", 1)])]
        review.cancel()
        await step.atomic("file", self.agent.effect, "file")
        await step.wait_for_event("news", "paid")
        return f"{found}, {order}"


def branches(self, event, step):
    """With `yield` for `await`, to be made into plain code and into async code."""
    effect, branch = self.agent.effect, self.either.branch

    def hotel(step):
        undo = lambda _: Outside.call("undo trip/hotel/book")  # noqa: E731
        yield step.do("book", Outside.call, "trip/hotel/book", undo=undo)

    def flight(step):
        yield step.atomic("book", effect, "flight", undo=lambda _: effect("undo flight"))

    yield step.gather("trip", {"hotel": branch(hotel), "flight": branch(flight)})
    rivals = {
        "ask": lambda step: step.wait_for_approval("review", title=IGNORED),
        "cancelled": lambda step: step.wait_for_event("news", "cancelled"),
        "paid": lambda step: step.wait_for_event("news", "paid"),
    }
    winner, _ = yield step.race("outcome", rivals)
    left = yield step.wait_for_event("left over", "cancelled")
    try:
        yield step.do("charge", decline, "charge", retry=TWICE, raises=Declined)
    except Declined as error:
        raise Declined(f"{winner}, {left.payload}, {error} {error.code}") from error


class CommitBranches(Workflow):
    either = Either(None, is_async=False)
    run = either.branch(branches)


class CommitAsyncBranches(Workflow):
    either = Either(None, is_async=True)
    run = either.branch(branches)


class CommitRounds(Workflow):
    """Its second round passes the deadline. A fork of that has none, and completes."""

    retry = Retry(attempts=1)

    def run(self, event, step):
        effect = self.agent.effect
        if event.payload is None:
            # The release that adds receipts comes out while the run waits to be paid.
            is_released = RunEvent.objects.filter(run__workflow_id=event.workflow_id).exists()
            if is_released and step.patch("receipts"):
                step.atomic("receipt", effect, "receipt for the past")
            paid = step.wait_for_event("news", "paid")
            if step.patch("receipts"):
                step.atomic("receipt", effect, "receipt")
            step.continue_as_new(paid.payload)
        left = step.wait_for_event("left over", "cancelled")
        step.atomic("hold", effect, "hold", undo=lambda _: effect("undo hold"))
        step.sleep("keep", 60 * MINUTE)
        return f"{event.payload}, {left.payload}"


class CommitDesk(Agent):
    retry = Retry(attempts=1)

    def effect(self, name):
        Note.objects.write(self.name, name)
        return name

    def validate_state(self, state, source):
        if "packed" in state:
            self.effect("state")

    def open(self):
        Outside.call("open")
        self.merge_state({"is_open": True})
        self.schedule(10 * MINUTE, self.close, key="closing", retry=TWICE)

    def close(self):
        fail_once("close")

    def tick(self, since):
        minute = round((current().scheduled_for - since).total_seconds() / MINUTE)
        Outside.call(f"tick {minute}")
        if minute == 2:
            self.cancel_schedule(key="ticking")

    def crawl(self, pages, fiber):
        for page in range(fiber.snapshot or 0, pages):
            with transaction.atomic():
                self.effect(f"page {page}")
                fiber.stash(page + 1)
        fail_once("report")
        return pages

    def on_workflow_complete(self, run, result):
        Outside.call(f"on_workflow_complete {result}")

    def on_workflow_error(self, run, error):
        Outside.call("on_workflow_error")
        if run.deadline is not None:
            run.fork("hold", workflow_id=f"{self.name} again")

    def on_fiber_complete(self, fiber):
        Outside.call("on_fiber_complete")


def starting(workflow, **options):
    return lambda desk: desk.run_workflow(workflow, **options)


def start_schedules(desk):
    desk.queue(desk.open)
    desk.schedule_every(MINUTE, desk.tick, clock.now(), key="ticking")


def start_fiber(desk):
    desk.spawn_fiber(desk.crawl, 3, retry=TWICE)


SCENARIOS = {
    "workflow": starting(CommitTrip),
    "tasks": starting(CommitTasks),
    "branches": starting(CommitBranches),
    "async-branches": starting(CommitAsyncBranches),
    "rounds": starting(CommitRounds, deadline=30 * MINUTE),
    "schedule": start_schedules,
    "fiber": start_fiber,
}
# A module in TEST_MODULES can add scenarios, and functions that say more of a desk's outcome.
MORE_FACTS = {}


def answer():
    """Give the work what it is waiting for, if that is not time. Returns whether it did."""
    if approval := Approval.objects.pending().exclude(title=IGNORED).first():
        approval.approve(reason="fine")
        return True
    waiting = WorkflowRun.objects.filter(status="waiting", waiting_for__contains="paid").first()
    if waiting is None:
        return False
    with transaction.atomic():  # The run finds both at once.
        is_new = waiting.deliver_event("paid", 7, key="once")
        return is_new and waiting.deliver_event("cancelled", 8)


def steps_of(desk):
    return StepRecord.objects.filter(run__agent_name=desk.name).order_by("run", "position", "item")


def message_of(run):
    return re.sub(r", [\d :-]+ UTC", "", (run.error or "").partition(": ")[2])


def outcome(desk):
    runs = desk.get_workflows().order_by("pk")
    entries = ApprovalEntry.objects.filter(approval__agent_name=desk.name)
    # Branches take their steps in no fixed order.
    steps = sorted(steps_of(desk), key=lambda step: str(step) if "/" in step.name else "")
    calls = dict.fromkeys(Outside.calls())  # Twice under one idempotency key is once.
    facts = {
        "runs": [f"{run.workflow} {run.status}: {run.result or message_of(run)}" for run in runs],
        "steps": [
            f"{step} withdrawn" if step.is_withdrawn else f"{step} {step.status} x{step.attempts}"
            for step in steps
        ],
        "unread events": sum(run.unread_events for run in runs),
        "approvals": [entry.action for entry in entries],
        "fibers": [
            f"{fiber.status} at {fiber.snapshot}: {fiber.result}"
            for fiber in Fiber.objects.filter(agent_name=desk.name)
        ],
        "schedules": [f"{one.callback} {one.status}" for one in desk.get_schedules()],
        "state": desk.state,
        "effects": Note.objects.texts(desk.name),
        "outside": sorted(name for name, _ in calls),
        **{name: find(desk) for name, find in MORE_FACTS.items()},
    }
    return {name: fact for name, fact in facts.items() if fact}
