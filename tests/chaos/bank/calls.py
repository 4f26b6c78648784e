"""Calls to another bank, under limits that all kinds of work share, and unique tasks."""

import asyncio
import time
import uuid
from functools import partial

from asgiref.sync import sync_to_async
from django.utils import timezone

from django_agents import Limit, Workflow
from django_agents.queue.fence import write
from django_agents.tasks import options
from tests.chaos.bank.tables import Call
from tests.chaos.bank.work import ONCE, ChaosBranch
from tests.tasks.jobs import task

STARTS_A_SECOND, AT_ONCE = 6, 2
LIMITS = {
    "paced": Limit("chaos paced", rate=f"{STARTS_A_SECOND}/s"),
    "narrow": Limit("chaos narrow", concurrency=AT_ONCE),
}
LEDGERS = ["ledger 1", "ledger 2"]


def call(item):
    """Both rows go through the fence, so a call that has both held its claim throughout."""
    row = partial(Call.objects.create, execution=uuid.uuid4().hex, at=timezone.now(), **item)
    write(partial(row, is_leaving=False))
    time.sleep(0.05)
    write(partial(row, is_leaving=True))


async def acall(item):
    await sync_to_async(call)(item)


@task
@options(limit=lambda item: LIMITS[item["line"]])
def call_from_a_task(item):
    call(item)


@task
@options(unique=True)
def reconcile(ledger):
    call({"line": ledger})


class ChaosSwitchboard(ChaosBranch):
    concurrency = None

    call, acall = staticmethod(call), staticmethod(acall)

    def hold_the_line(self, item, fiber):
        call(item)

    def on_fiber_complete(self, fiber):
        pass


class ChaosCalls(Workflow):
    retry = ONCE

    async def run(self, event, step):
        first, second, *rest = event.payload
        limit = LIMITS[first["line"]]
        await asyncio.gather(
            step.do("first", call, first, limit=limit),
            step.do("second", acall, second, limit=limit),
            step.map("rest", call, rest, limit=limit),
        )


def place(reference, line):
    """Returns how many calls it has ordered."""
    items = [{"reference": reference, "number": number, "line": line} for number in range(8)]
    switchboard, limit = ChaosSwitchboard(), LIMITS[line]
    switchboard.queue(switchboard.call, items[0], limit=limit)
    switchboard.queue(switchboard.acall, items[1], limit=limit)
    switchboard.spawn_fiber(switchboard.hold_the_line, items[2], limit=limit)
    call_from_a_task.enqueue(items[3])
    ChaosCalls.start(items[4:])
    return len(items)
