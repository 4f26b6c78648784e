"""Workflows with branches, races, rounds and delegated votes. Most have a plain and an async form.

Each posting is named after what the code believed at the time, and its step returns that name.
"""

import asyncio
import hashlib
import uuid
from contextlib import suppress
from functools import partial

from django_agents import Approvers, Workflow, WorkflowRejectedError
from tests.chaos.bank.work import ONCE, await_quote, get_quote, move

NAP = 0.3  # Long enough that the run is really suspended, on a busy machine too.
SIDES = ("buyer", "seller")
INSTALMENTS_A_ROUND = 3
# A plain run with fewer records is not kept in memory.
PADDING = range(16)
# The keys of users.
APPROVERS, OTHERS, REQUESTER = [1, 2], [3, 4], 5


def book(plan, leg):
    move(plan, leg)
    return leg


def chain(*links):
    return hashlib.sha256(repr(links).encode()).hexdigest()[:8]


class Deal(Workflow):
    retry = ONCE


class ChaosAuction(Deal):
    """A race of a step, a timer, an approval and an event. If the event loses, it is read later."""

    def run(self, event, step):
        plan = event.payload

        def reserve(side, step):
            step.sleep("nap", NAP)
            return step.atomic("reserve", book, plan, f"{side} {step.do('quote', _token)}")

        def approval(step):
            with suppress(WorkflowRejectedError):
                step.wait_for_approval()

        reserved = step.gather("sides", {side: partial(reserve, side) for side in SIDES})
        winner, _ = step.race("bids", _bids(plan, get_quote) | {"approval": approval})
        step.atomic("award", book, plan, f"award {winner}")
        if winner != "event":
            step.wait_for_event("afterwards", "bid")
        step.sleep("nap", NAP)
        step.atomic("settle", book, plan, f"settle {winner}")
        return {"winner": winner, "reserved": reserved}


class ChaosAsyncAuction(Deal):
    async def run(self, event, step):
        plan = event.payload

        async def reserve(side, step):
            await asyncio.sleep(NAP)
            quote = await step.do("quote", _token)
            return await step.atomic("reserve", book, plan, f"{side} {quote}")

        async def approval(step):
            with suppress(WorkflowRejectedError):
                await step.wait_for_approval()

        reserved = await step.gather("sides", {side: partial(reserve, side) for side in SIDES})
        winner, _ = await step.race("bids", _bids(plan, await_quote) | {"approval": approval})
        await step.atomic("award", book, plan, f"award {winner}")
        if winner != "event":
            await step.wait_for_event("afterwards", "bid")
        await step.sleep("nap", NAP)
        await step.atomic("settle", book, plan, f"settle {winner}")
        return {"winner": winner, "reserved": reserved}


def _bids(plan, ask):
    bids = {
        "timer": lambda step: step.sleep("bid", plan["closes_after"]),
        "event": lambda step: step.wait_for_event("bid", "bid"),
    }
    if plan["bid_after"] is not None:
        slowly = plan | {"latency": plan["bid_after"], "is_flaky": False}
        bids["step"] = lambda step: step.do("bid", ask, slowly)
    return bids


class ChaosLoan(Deal):
    """Chains its instalments and their random tokens, in memory and from one round to the next."""

    def run(self, event, step):
        plan, carried = event.payload, event.payload["carried"]
        step.map("pad", abs, PADDING)
        for _ in range(INSTALMENTS_A_ROUND):
            step.sleep("nap", NAP)
            number = step.wait_for_event("due", "instalment").payload
            carried = chain(carried, number, step.do("token", _token))
            step.atomic("pay", book, plan, f"instalment {number} {carried}")
        if plan["round"] < plan["rounds"]:
            step.continue_as_new(plan | {"round": plan["round"] + 1, "carried": carried})
        return carried


class ChaosAsyncLoan(Deal):
    async def run(self, event, step):
        plan, carried = event.payload, event.payload["carried"]
        for _ in range(INSTALMENTS_A_ROUND):
            _, due = await asyncio.gather(
                step.sleep("nap", NAP), step.wait_for_event("due", "instalment")
            )
            carried = chain(carried, due.payload, await step.do("token", _token))
            await step.atomic("pay", book, plan, f"instalment {due.payload} {carried}")
        if plan["round"] < plan["rounds"]:
            await step.continue_as_new(plan | {"round": plan["round"] + 1, "carried": carried})
        return carried


class ChaosSignOff(Deal):
    def run(self, event, step):
        decision = step.wait_for_approval(
            approvers=Approvers(users=APPROVERS), quorum=len(APPROVERS), requested_by=REQUESTER
        )
        step.atomic("pay", book, event.payload, "signed off")
        return sorted(decision.by)


def _token():
    return uuid.uuid4().hex[:8]


# By the kind of order, and then by whether it is async.
WORKFLOWS = {
    "auction": (ChaosAuction, ChaosAsyncAuction),
    "loan": (ChaosLoan, ChaosAsyncLoan),
    "sign-off": (ChaosSignOff, ChaosSignOff),
}
KINDS = {workflow.__name__: kind for kind, both in WORKFLOWS.items() for workflow in both}
