"""A project in the middle of an upgrade. Processes of both releases import this.

Each body leaves a `Note`: the kind of work, which piece of it, and the release that ran it.
"""

import itertools
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum
from functools import partial
from pathlib import Path
from typing import NamedTuple

import django
import pydantic
from django.contrib.auth.models import User
from django.db import transaction

import django_agents
from django_agents import Agent, Approvers, Retry, Workflow, current, every
from django_agents.models import Approval, WorkflowRun
from django_agents.tasks import options
from tests.support.gates import DIRECTORY_VARIABLE, Gates
from tests.testapp.models import Note

if django.VERSION >= (6, 0):
    from django.tasks import task
else:
    from django_tasks import task

OLD, NEW = 1, 2
RELEASE = NEW if hasattr(django_agents, "Limit") else OLD
IS_NEW = RELEASE == NEW
AT_ONCE = Retry(2, delay=0)


def did(kind, piece):
    Note.objects.write(kind, str(piece), RELEASE)


# What both releases can do.


class RollingShop(Agent):
    initial_state = {"count": 0}

    def note(self, payload):
        did(*payload[:2])

    def stumble(self, piece):
        if current().attempt == 1:
            raise OSError("not yet")
        did("retry", piece)

    def crawl(self, piece, fiber):
        for page in range(fiber.snapshot or 0, 2):
            did(f"page {page}", piece)
            fiber.stash(page + 1)

    def note_in_a_fiber(self, payload, fiber):
        did(*payload[:2])

    def on_workflow_complete(self, run, result):
        if run.workflow == "RollingOrder":
            did("hook", result)


class RollingClock(Agent):
    @every("1 second")
    def tick(self):
        did("tick", current().scheduled_for)


class RollingChild(Workflow):
    concurrency = 2

    def run(self, event, step):
        step.do("child", did, "child", event.payload)


class RollingOrder(Workflow):
    def run(self, event, step):
        piece = event.payload
        step.do("do", did, "do", piece)
        child = step.start_workflow("start", RollingChild, piece)
        step.sleep("sleep", 0.2)
        step.atomic("atomic", did, "atomic", piece)
        step.map("map", lambda item: did(f"item {item}", piece), range(2))
        step.do("event", did, "event", step.wait_for_event("paid", "paid").payload)
        step.wait_for_approval(approvers=Approvers(users=[1, 2]), quorum=2, timeout="1 day")
        step.do("approved", did, "approved", piece)
        step.wait_for_workflow("join", child)
        return piece


@task
def note(kind, piece):
    did(kind, piece)


def keep_calling(votes_of):
    """Start one of everything, again and again. Each vote may come from either release."""
    gates = Gates(Path(os.environ[DIRECTORY_VARIABLE]))
    for number in itertools.count():
        if gates.is_open(f"caller {RELEASE}"):
            return
        vote(votes_of)
        has_room = WorkflowRun.objects.filter(finished_at=None).count() < 12
        if has_room and not gates.is_open("no more orders"):
            start_one_of_each(f"{RELEASE}-{number}", RollingShop(f"shop {number % 3}"))
        time.sleep(0.1)


def start_one_of_each(piece, shop):
    with transaction.atomic():
        did("asked", piece)
        shop.queue(shop.note, ["callback", piece])
        shop.schedule(0.3, shop.note, ["schedule", piece], key=piece)
        shop.queue(shop.stumble, piece, retry=AT_ONCE)
        shop.spawn_fiber(shop.crawl, piece, key=piece)
        note.enqueue("task", piece)
        run = shop.run_workflow(RollingOrder, piece)
    run.deliver_event("paid", piece)


def vote(user_ids):
    for user in User.objects.filter(pk__in=user_ids):
        for approval in Approval.objects.pending().for_user(user):
            with suppress(django_agents.ApprovalNotPending):
                approval.approve(by=user)


# What only the new release can do. The old one has the same names, with the code of before.


@dataclass
class Parcel:
    weight: int


class Point(NamedTuple):
    x: int


class Invoice(pydantic.BaseModel):
    total: int


class Size(Enum):
    SMALL = 1


class RollingIsolated(RollingShop):
    isolate = IS_NEW


class RollingLimited(RollingShop):
    rate_limit = "100/s" if IS_NEW else None


def task_with(name, **new_options):
    def function(kind, piece):
        did(kind, piece)

    function.__name__ = function.__qualname__ = name
    return task(options(**new_options)(function) if IS_NEW else function)


API = django_agents.Limit("api", rate="100/s") if IS_NEW else None
PICKY = Retry(on=OSError) if IS_NEW else None
limited = task_with("limited", limit=API)
expiring = task_with("expiring", expires="1 hour")
isolated = task_with("isolated", isolate=True)


def start_jobs_with_new_options():
    shop, soon = RollingShop("options"), timedelta(hours=1)
    shared = {
        "plain": {},
        "limit": {"limit": API},
        "expires": {"expires": soon},
        "retry on": {"retry": PICKY},
        "retry delays": {"retry": Retry(delays=[1, 2])},
    }

    def asked(piece, *more):
        did("asked", piece)
        return ["ran", piece, *more]

    for name, given in shared.items():
        shop.queue(shop.note, asked(f"callback {name}"), **given)
        shop.spawn_fiber(shop.note_in_a_fiber, asked(f"fiber {name}"), **given)
    for name, given in {"until": {"until": soon}, "jitter": {"jitter": 0.1}}.items():
        shop.schedule_every(1, shop.note, asked(f"interval {name}"), **given)
    for agent in (RollingIsolated("options"), RollingLimited("options")):
        agent.queue(agent.note, asked(f"callback of {type(agent).__name__}"))
        agent.spawn_fiber(agent.note_in_a_fiber, asked(f"fiber of {type(agent).__name__}"))
    for one in (limited, expiring, isolated):
        one.enqueue(*asked(f"task {one.name}"))
    note.enqueue(*asked("task plain"))
    for value in typed_values():
        shop.queue(shop.note, asked(f"callback {type(value).__name__}", value))
        shop.spawn_fiber(shop.note_in_a_fiber, asked(f"fiber {type(value).__name__}", value))
        RollingNote.start(asked(f"run {type(value).__name__}", value))
    for name, given in {
        "start_after": {"start_after": 0.1},
        "deadline": {"deadline": soon},
    }.items():
        RollingNote.start(asked(f"run {name}"), **given)
    for workflow in (RollingNote, RollingAsyncNote, RollingIsolatedNote):
        name = "plain" if workflow is RollingNote else workflow.__name__
        workflow.start(asked(f"run {name}"))


def typed_values():
    return [Parcel(1), Size.SMALL, Point(1), Invoice(total=1), django_agents.Secret("key")]


class RollingNote(Workflow):
    def run(self, event, step):
        step.do("note", did, *event.payload[:2])


class RollingIsolatedNote(RollingNote):
    isolate = IS_NEW


class RollingAsyncNote(RollingNote):
    if IS_NEW:

        async def run(self, event, step):
            await step.do("note", did, *event.payload[:2])


def refuse(*_):
    raise KeyError("no")


def expect_an_error(step, piece):
    with suppress(KeyError):
        step.do("step", refuse, raises=KeyError)


def ask_in_vain(step, piece, **given):
    with suppress(django_agents.WorkflowTimeoutError):
        step.wait_for_approval(timeout=0.1, **given)


BRANCHES = {"one": lambda step: step.do("one", int)}
FEATURES = {
    "gather": lambda step, piece: step.gather("group", BRANCHES),
    "race": lambda step, piece: step.race("group", BRANCHES),
    "patch": lambda step, piece: step.patch("patch"),
    "limit": lambda step, piece: step.do("step", int, limit=API),
    "retry on": lambda step, piece: step.do("step", int, retry=PICKY),
    "raises": expect_an_error,
    "return_exceptions": lambda step, piece: step.map(
        "step", refuse, [1], retry=Retry(1), return_exceptions=True
    ),
    "typed result": lambda step, piece: step.do("step", Parcel, 1),
    "requested_by": partial(ask_in_vain, requested_by=1),
    "outcomes": partial(ask_in_vain, outcomes={"later": "Later"}),
    "continue_as_new": lambda step, piece: step.continue_as_new(["continued", piece]),
}


class RollingChanged(Workflow):
    """The deploy has added a step that uses one new feature."""

    def run(self, event, step):
        feature, piece = event.payload
        if IS_NEW and feature in FEATURES:
            FEATURES[feature](step, piece)
        step.wait_for_event("go", "go")
        step.do("note", did, "ran", piece)


def start_runs_with_new_features():
    for feature, waker in itertools.product(["plain", *FEATURES], [OLD, NEW]):
        piece = f"{feature}, woken by {waker}"
        did("asked", piece)
        RollingChanged.start([feature, piece], workflow_id=piece)
    starts = {"deadline": (None, {"deadline": "1 hour"}), "typed payload": (Size.SMALL, {})}
    for (name, (value, given)), waker in itertools.product(starts.items(), [OLD, NEW]):
        did("asked", piece := f"{name}, woken by {waker}")
        RollingChanged.start([value, piece], workflow_id=piece, **given)
    did("asked", "typed event")
    RollingChanged.start([None, "typed event"], workflow_id="typed event")


def wake_runs():
    for run in WorkflowRun.objects.filter(workflow_id__endswith=f"woken by {RELEASE}"):
        run.deliver_event("go")
    if IS_NEW:
        WorkflowRun.objects.get(workflow_id="typed event").deliver_event("go", Parcel(1))
