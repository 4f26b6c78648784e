"""A project written against 0.2, whose unfinished work is in `database.jsonl`.

Labels, class names, method names, step names and this module's path are stored there, so they never
change. It declares a schedule, which is why it is imported only by those who need it. The first
release's program does too, so this one takes nothing from it.
"""

import asyncio
import os
from collections import defaultdict
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum, Flag
from typing import NamedTuple

import pydantic
from django import forms
from django.contrib.auth.models import User
from django.utils import timezone

from django_agents import (
    Agent,
    Approvers,
    Escalation,
    Limit,
    NonRetryableError,
    Retry,
    Secret,
    Snooze,
    Workflow,
    current,
    every,
    pause_queue,
)
from django_agents.tasks import options
from tests.compatibility.v0_2.tenancy import tenant
from tests.support.gates import await_gate, stop_at_gate
from tests.tasks.jobs import task
from tests.testapp.models import Note

QUEUES = ["default", "paused", "crashed", "killed"]
SETTINGS = {
    "SECRET_KEY": "fake-key-that-signs-the-stored-tasks",
    "TIME_ZONE": "Europe/Berlin",
    "TASKS": {"default": {"BACKEND": "django_agents.tasks.Backend", "QUEUES": QUEUES}},
    "DJANGO_AGENTS": {
        "APPROVAL_EMAILS": True,
        "ENCRYPTION_KEYS": ["fake-key-that-encrypts-the-stored-secrets"],
        "SITE_URL": "https://shop.example.com",
    },
}
# For one run only. With tenants all work gets the newer format, which most projects' does not.
WITH_TENANTS = SETTINGS["DJANGO_AGENTS"] | {
    "MIDDLEWARE": ["tests.compatibility.v0_2.tenancy.Tenants"]
}
IS_BEFORE = "TEST_BEFORE_UPGRADE" in os.environ


class Size(Enum):
    SMALL = 1


class Access(Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: int


@dataclass(frozen=True)
class Parcel:
    size: Size
    to: Point
    code: Secret


class Invoice(pydantic.BaseModel):
    total: Decimal
    due: date
    link: pydantic.HttpUrl
    password: pydantic.SecretStr


VALUES = [
    Parcel(Size.SMALL, Point(1, 2), Secret("fake door code")),
    Invoice(total="1.10", due="2026-01-02", link="https://example.com/7", password="fake password"),
    {Size.SMALL: Access.READ | Access.WRITE},
    Secret({"nested": (Point(3, 4), Decimal("5.0"))}),
]
IN_AN_HOUR = Retry(2, delay="1 hour", backoff="constant")
RATE = Limit("kept rate", rate="1/5h")
ONE_AT_A_TIME = Limit("kept concurrency", concurrency=1)

journal = defaultdict(list)


def create_people():
    return [
        User.objects.create(pk=pk, username=name, email=f"{name}@example.com", is_staff=True)
        for pk, name in enumerate(["ann", "ben", "cem", "dan", "eve"], 901)
    ]


def did(name, value=None):
    journal[name].append(value)
    return value


def recorded(value=None):
    """For what the old worker finishes. It must never be called after the upgrade."""
    return did("recorded", value)


def note_key(name):
    Note.objects.create(topic=name, text=current().idempotency_key)


def hangs_before(name, value=None):
    """The old worker is killed while it is here."""
    note_key(name)
    if IS_BEFORE:
        stop_at_gate(name)
    return did(name, value)


async def awaits_before(name, value=None):
    await Note.objects.acreate(topic=name, text=current().idempotency_key)
    if IS_BEFORE:
        await await_gate(name)
    return did(name, value)


def fails_before(name, error=NonRetryableError):
    note_key(name)
    if IS_BEFORE:
        raise error("not yet")
    return did(name, current().attempt)


def stamp(name):
    did(name, timezone.now())


def refuse(item):
    if recorded(item) == "bad":
        raise KeyError(item)
    return item


class KeptShop(Agent):
    concurrency = None

    def record(self, name):
        did(name)

    def stamp(self, name):
        stamp(name)

    def receive(self, values):
        did("values", values)

    def hold(self, name):
        hangs_before(name)

    async def fetch(self):
        await awaits_before("async callback")

    def stumble(self):
        note_key("picky retry")
        stamp("picky retry")
        raise OSError("retried") if current().attempt < 3 else KeyError("not retried")

    def snooze(self):
        fails_before("snoozed", lambda _: Snooze("3 hours"))

    def fall(self):
        if IS_BEFORE:
            raise NonRetryableError("not yet")
        did("failing interval")

    @every("1 day", jitter="1 minute", expires="1 hour")
    def declared(self):
        did("declared")

    def record_in_a_fiber(self, name, fiber):
        did(name)

    def stamp_in_a_fiber(self, name, fiber):
        stamp(name)

    async def crawl(self, payload, fiber):
        if fiber.snapshot is None:
            await fiber.astash(recorded(VALUES))
        return await awaits_before("async fiber", fiber.snapshot)

    def on_approval_updated(self, approval, entry):
        did("updates", (entry.action, entry.user_name))

    def on_approval_escalated(self, approval):
        did("reminders", approval.title)


class KeptMetered(Agent):
    rate_limit = "1/5h"

    def stamp(self, name):
        stamp(name)


class KeptPaused(Agent):
    queue_name = "paused"

    def record(self, name):
        did(name)

    def record_in_a_fiber(self, name, fiber):
        did(name)


class KeptIsolated(Agent):
    isolate = True

    def hold(self, name):
        hangs_before(name)

    def record_in_a_fiber(self, name, fiber):
        did(name)


class KeptEcho(Workflow):
    def run(self, event, step):
        return step.do("echo", lambda: event.payload)


class KeptLate(Workflow):
    def run(self, event, step):
        step.do("stamp", stamp, "start after")


class KeptAsync(Workflow):
    async def run(self, event, step):
        """The results come in the reverse of the code's order, which a replay must keep."""
        order = []

        async def take(awaitable):
            order.append(await awaitable)

        async def listen():
            return (await step.wait_for_event("go", "go")).payload

        await asyncio.gather(
            take(step.do("slow", awaits_before, "async step", "slow")),
            take(listen()),
            take(step.do("quick", recorded, "quick")),
        )
        return order


class KeptTimer(Workflow):
    async def run(self, event, step):
        await asyncio.sleep(0.01)
        try:
            async with asyncio.timeout(5 * 3600):
                await step.wait_for_event("never", "never")
        except TimeoutError:
            await step.do("stamp", stamp, "timer")


class KeptGather(Workflow):
    def run(self, event, step):
        return step.gather(
            "all",
            {
                "done": lambda step: step.do("work", recorded, "done"),
                "raced": lambda step: step.race("inner", {"hare": self.hare, "snail": self.snail}),
                "waiting": lambda step: step.wait_for_event("go", "go").payload,
                "mapping": self.mapping,
            },
        )

    def hare(self, step):
        return step.do("work", recorded, "first")

    def snail(self, step):
        step.sleep("nap", "1 hour")
        step.do("work", did, "lost the race")

    def mapping(self, step):
        step.map("square", recorded, [0])
        return step.map("square", self.square, range(3), concurrency=1)

    def square(self, number):
        if number == 1:
            hangs_before("mid-branch")
        return did("items", number) ** 2


class KeptRace(Workflow):
    def run(self, event, step):
        def sign(step):
            step.do("send", recorded)
            return step.wait_for_event("signature", "signed").payload

        return step.race(
            "outcome", {"signed": sign, "late": lambda step: step.sleep("offer", event.payload)}
        )


class KeptStopped(Workflow):
    def run(self, event, step):
        winner, _ = step.race(
            "outcome",
            {
                "stopped": lambda step: step.do("work", self.lose),
                "told": lambda step: step.wait_for_event("stop", "stop").payload,
            },
        )
        step.sleep("nap", "5 hours")
        return winner

    async def lose(self):
        did("lost the race")
        if IS_BEFORE:
            await await_gate("loser")


class KeptTwoFailures(Workflow):
    def run(self, event, step):
        step.do("first", recorded)
        branches = {
            name: lambda step, name=name: step.do("work", fails_before, f"{name} failure")
            for name in ("left", "right")
        }
        results = step.gather("both", branches, return_exceptions=True)
        if errors := [one for one in results.values() if isinstance(one, Exception)]:
            raise ExceptionGroup("both failed", errors)
        return results


class KeptRounds(Workflow):
    def run(self, event, step):
        mail = [*event.payload, step.wait_for_event("mail", "mail").payload]
        step.do("count", did, "rounds", len(mail))
        if len(mail) == 3:
            step.do("hold", hangs_before, "third round")
        if len(mail) < 4:
            step.continue_as_new(mail)
        return mail


class KeptRecords(Workflow):
    """Each new kind of step record."""

    def run(self, event, step):
        is_patched, expected = step.patch("patch"), None
        try:
            step.do("expected", refuse, "bad", raises=KeyError)
        except KeyError as error:
            expected = error
        items = step.map("some", refuse, ["good", "bad"], retry=Retry(1), return_exceptions=True)
        values = step.do("typed", recorded, VALUES)
        step.do("middle", did, "forked from")
        sent = step.wait_for_event("go", "go").payload
        return is_patched, repr(expected), items[0], type(items[1]).__name__, values, sent


class KeptSaga(Workflow):
    def run(self, event, step):
        step.do("book", recorded, event.payload, undo=self.cancel)
        step.wait_for_event("never", "never")

    def cancel(self, what):
        if what == "mid-undo":
            hangs_before(what)
        else:
            stamp(what)


class KeptParent(Workflow):
    def run(self, event, step):
        return step.wait_for_workflow("join", step.start_workflow("start", KeptRace, "5 hours"))


class KeptLimited(Workflow):
    def run(self, event, step):
        step.do("first", recorded, limit=RATE.per("step"))
        step.gather(
            "both",
            {
                "limited": lambda step: step.do("work", stamp, "step", limit=RATE.per("step")),
                "free": lambda step: step.do("work", recorded),
            },
        )


class KeptTimeout(Workflow):
    retry = Retry(2, delay="1 hour", backoff="constant", on=TimeoutError)

    def run(self, event, step):
        return step.do("slow", self.slow, event.payload, timeout=3)

    def slow(self, name):
        return hangs_before(name, current().attempt)


class KeptKilled(KeptTimeout):
    isolate = True
    queue_name = "killed"

    def slow(self, name):
        if IS_BEFORE:
            pause_queue("killed")  # So that no worker reads the verdict.
        return super().slow(name)


class KeptIsolatedRun(Workflow):
    isolate = True

    def run(self, event, step):
        return [step.do("first", recorded, 1), step.do("second", hangs_before, "isolated step", 2)]


class KeptPayoutForm(forms.Form):
    own_fields = ["note"]

    amount = forms.DecimalField()
    currency = forms.CharField(initial="EUR")
    pin = forms.CharField()
    checked = forms.BooleanField()
    note = forms.CharField(required=False)

    def clean_pin(self):
        return Secret(self.cleaned_data["pin"])


def vote(amount, note=""):
    return {"amount": amount, "currency": "EUR", "pin": "fake pin", "checked": True, "note": note}


class KeptPayout(Workflow):
    forms = [KeptPayoutForm]

    def run(self, event, step):
        decision = step.wait_for_approval(
            title="Payout",
            details=VALUES,
            approvers=Approvers(users=[901, 902, 903]),
            requested_by=904,
            quorum=3,
            form=KeptPayoutForm,
            initial={"amount": Decimal(10)},
            timeout="3 days",
            escalate=[Escalation(0.1), Escalation("1 hour")],
        )
        return decision.by, decision.metadata


class KeptChoice(Workflow):
    def run(self, event, step):
        decision = step.wait_for_approval(
            title=event.payload,
            approvers=Approvers(users=[901]),
            requested_by=904,
            outcomes={"later": "Ask later"},
        )
        return decision.outcome, decision.by, decision.reason, step.do("tenant", tenant.get)


@task
@options(limit=RATE.per("task"))
def limited(name):
    stamp(name)


@task
@options(expires=lambda name, expires: expires)
def expiring(name, expires):
    did(name)


@task
@options(unique=True)
def export(pages, layout="wide"):
    current().report_progress({"percent": 0.5})
    return hangs_before("unique task", pages)


@task
@options(unique=lambda user, **_: ("user", user))
def send_code(user, code):
    return did("keyed task", code)


@task
@options(isolate=True, retry=IN_AN_HOUR)
def crashing():
    note_key("crashed task")
    if IS_BEFORE:
        pause_queue("crashed")  # So that no worker reads the verdict.
        os._exit(1)
    return did("crashed task", current().attempt)
