"""The bank's agents and workflows.

Nothing has an attempt to spare but a step with a timeout, so a fault that used one fails the work.
"""

import asyncio
import ctypes
import os
import signal
import threading
import time
import uuid
from functools import partial

from asgiref.sync import sync_to_async
from django.db import Error, connection, transaction
from django.db.models import F
from django.utils import timezone

from django_agents import Agent, Retry, WorkerCrashedError, Workflow, current
from tests.chaos import groups
from tests.chaos.bank.tables import Account, Entry, Fault, Order, Start, Visit

ONCE = Retry(attempts=1)
PERSISTENTLY = Retry(attempts=100, delay=0.1, backoff="constant")
TIME_LIMIT = 0.3
KILLED_BY_WORK = "worker killed by its work"
CRASHED = WorkerCrashedError.__name__
HARMS = {
    "crash": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "hang": lambda: ctypes.PyDLL(None).sleep(600),
    "error": lambda: 1 / 0,
}


class Bounced(Exception):
    pass


def post(reference, leg, account, amount, quote=""):
    Account.objects.filter(pk=account).update(balance=F("balance") + amount)
    Entry.objects.create(reference=reference, leg=leg, account=account, amount=amount, quote=quote)


def move(plan, leg):
    for account, amount in sorted([(plan["source"], -1), (plan["target"], 1)]):
        post(plan["reference"], leg, account, amount)


def get_quote(plan):
    """Differs at each call, which shows if a recorded step is ever run and recorded again."""
    time.sleep(plan["latency"])
    if plan["is_flaky"] and current().attempt == 1:
        raise ConnectionError("The exchange did not answer.")
    return uuid.uuid4().hex


async def await_quote(plan):
    await asyncio.sleep(plan["latency"])
    await Account.objects.aget(pk=plan["source"])
    return get_quote(plan | {"latency": 0})


def print_receipt(harm):
    """Its first attempt takes its process down, or has to be killed."""
    if current().attempt == 1:
        HARMS[harm]()
    return threading.current_thread().name


def debit(plan, quote):
    post(plan["reference"], "debit", plan["source"], -plan["amount"], quote)
    if plan["event"] == "late":
        order = Order.objects.get(reference=plan["reference"])
        Order.objects.filter(pk=order.pk).update(owes_event=True)


def credit(plan, quote):
    post(plan["reference"], "credit", plan["target"], plan["amount"], quote)
    if plan["dawdles"] and current().attempt == 1:
        time.sleep(TIME_LIMIT + plan["latency"])  # The timeout races with the commit.


def reverse(plan, leg, result):
    account, sign = (plan["source"], 1) if leg == "debit" else (plan["target"], -1)
    post(plan["reference"], f"undo {leg}", account, sign * plan["amount"])


class ChaosTransfer(Workflow):
    retry = ONCE

    def run(self, event, step):
        plan = event.payload
        ask, pause = (await_quote, asyncio.sleep) if plan["is_async"] else (get_quote, time.sleep)
        quote = step.do("quote", ask, plan, retry=Retry(1 + plan["is_flaky"], delay=0.05))
        if plan["harm"]:
            step.do("receipt", print_receipt, plan["harm"], timeout=TIME_LIMIT, retry=PERSISTENTLY)
        step.atomic("debit", debit, plan, quote, undo=partial(reverse, plan, "debit"))
        self.report_progress({"percent": 0.5})
        if plan["event"]:
            step.wait_for_event("confirmation", "confirmed")
        if plan["approval"]:
            step.wait_for_approval(timeout=plan["approval_timeout"])
        if plan["sleep"]:
            step.sleep("clearing", plan["sleep"])
        if plan["has_fee"]:
            step.wait_for_workflow("fee paid", step.start_workflow("charge", ChaosFee, plan))
        if plan["is_screened"]:
            step.map("screen", pause, [plan["latency"]] * 3, concurrency=2)
            step.send_event(plan["reference"])
        limits = {"timeout": TIME_LIMIT, "retry": PERSISTENTLY} if plan["dawdles"] else {}
        step.atomic("credit", credit, plan, quote, undo=partial(reverse, plan, "credit"), **limits)
        if plan["bounces"]:
            raise Bounced
        return quote


class ChaosWire(ChaosTransfer):
    concurrency = 2


class ChaosIsolated(ChaosTransfer):
    isolate = True


class ChaosFee(Workflow):
    retry = ONCE

    def run(self, event, step):
        step.atomic("fee", move, event.payload, "fee")


class ChaosBranch(Agent):
    retry = ONCE

    def book(self, item):
        self._begin("book", item["reference"], item["number"], visits=item["visits"])
        alarm = current().claim.alarm
        if alarm.crash_count < item["kills"] and _cause_of_another_try(alarm) != "retried":
            pids = groups.led_by(os.getpid())
            _save_come_what_may(Fault(kind=KILLED_BY_WORK, pids=pids, at=timezone.now()))
            os.kill(os.getpid(), signal.SIGKILL)

    async def abook(self, item):
        await asyncio.sleep(0)
        await sync_to_async(self.book)(item)

    def each_second(self):
        self._begin("each_second", visits=True)

    def each_period(self):
        self._begin("each_period")

    def pay_wages(self, plan, fiber):
        for page in range(fiber.snapshot or 0, plan["pages"]):
            time.sleep(plan["latency"])
            _pay_page(plan, fiber, page)
        return plan["pages"]

    async def apay_wages(self, plan, fiber):
        for page in range(fiber.snapshot or 0, plan["pages"]):
            await asyncio.sleep(plan["latency"])
            await sync_to_async(_pay_page)(plan, fiber, page)
        return plan["pages"]

    def on_workflow_event(self, run, event):
        self._begin("on_workflow_event", event)

    def on_workflow_complete(self, run, result):
        self._begin("on_workflow_complete", run.workflow_id)

    def on_workflow_error(self, run, error):
        self._begin(CRASHED if CRASHED in error else "on_workflow_error", run.workflow_id)

    def on_fiber_complete(self, fiber):
        self._begin("on_fiber_complete", fiber.payload["reference"])

    def on_fiber_error(self, fiber):
        # Without an error, it has been retried since, which only a crash earns.
        self.on_error(fiber.error or CRASHED)

    def on_error(self, error):
        self._begin(CRASHED if CRASHED in repr(error) else "on_error", repr(error)[:200])

    def _begin(self, method, reference="", number=0, *, visits=False):
        execution = current()
        start = Start(
            execution=uuid.uuid4().hex,
            branch=self.name,
            method=method,
            reference=reference,
            number=number,
            key=execution.idempotency_key,
            scheduled_for=execution.scheduled_for,
            cause=_cause_of_another_try(execution.claim.alarm),
            pid=os.getpid(),
            at=timezone.now(),
        )
        _save_come_what_may(start)
        for is_leaving in (False, True) if visits else ():
            with self.edit_state():
                Visit.objects.create(
                    execution=start.execution, branch=self.name, is_leaving=is_leaving
                )


def _pay_page(plan, fiber, page):
    with transaction.atomic():
        move(plan, f"page {page}")
        fiber.stash(page + 1)


def _cause_of_another_try(alarm):
    if alarm.type not in ("cron", "interval") and '"failed"' in alarm.encoded_record:
        return "retried"
    return "loss" if alarm.crash_count else "outage" if alarm.disconnect_count else ""


def _save_come_what_may(row):
    """A callback that began and left no trace would look as if it had been overtaken."""
    while True:
        try:
            return row.save()
        except Error:
            if connection.in_atomic_block:
                raise
            connection.close()
            time.sleep(0.05)
