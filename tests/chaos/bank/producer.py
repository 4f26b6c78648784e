"""What web requests would do: start work, answer it, and pause or end some of it."""

import random
import time
import uuid
from contextlib import contextmanager, suppress

from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.db import Error, connection, transaction

from django_agents import SYSTEM, Agent, ApprovalNotPending, InvalidTransition
from django_agents.models import Alarm, Approval, TaskRecord, WorkflowRun
from django_agents.queue.models import State
from tests.chaos.bank import calls, deals
from tests.chaos.bank.tables import ACCOUNTS, Act, Order, Request
from tests.chaos.bank.work import ChaosBranch, ChaosIsolated, ChaosTransfer, ChaosWire

BRANCHES_EACH = 12
PERIOD = 0.7
MOST_DUE = 300
MOST_LIMITED = 20
MOST_DEALS = 12
CLERKS = [*deals.APPROVERS, *deals.OTHERS, deals.REQUESTER]


class ChaosTill(Agent):
    """Its lock puts a producer's orders in a row, even if a cut leaves a COMMIT on its way."""


class ChangeOfMind(Exception):
    pass


def hire_clerks():
    User.objects.bulk_create(User(pk=key, username=f"clerk {key}") for key in CLERKS)


def set_clocks_going(producers):
    for producer in range(producers):
        branch = ChaosBranch(f"{producer}-0")
        first, second = ("once", "all") if producer % 2 else ("all", "once")
        branch.schedule("* * * * * *", branch.each_second, missed=first)
        branch.schedule_every(PERIOD, branch.each_period, missed=second)


class Producer:
    """Only it orders from its own branches. All producers compete to answer."""

    def __init__(self, number, seed):
        self.number = number
        self.random = random.Random(seed)

    def serve(self, is_open, is_ordering):
        """Both arguments are flags in shared memory. This sets the second."""
        while True:
            try:
                if is_open.value and self._has_room():
                    is_ordering.value = True
                    for _ in range(6):
                        self.order()
                    is_ordering.value = False
                    self.meddle()
                else:
                    time.sleep(0.2)
                self.answer()
            except Error:
                is_ordering.value = False
                connection.close()
                time.sleep(0.05)

    def order(self):
        kinds = [self.transfer, self.callbacks, self.payroll, self.calls, self.reconcile]
        start = self.random.choices([*kinds, self.deal], [50, 36, 4, 20, 30, 25])[0]
        with suppress(ChangeOfMind), self.at_the_till():
            start()
            if self.random.random() < 0.05:
                raise ChangeOfMind

    @contextmanager
    def at_the_till(self):
        with transaction.atomic(), ChaosTill(str(self.number)).edit_state():
            yield

    def transfer(self, **fixed):
        chance, choice = self._chance, self.random.choice
        plan = self._plan() | {
            "amount": self.random.randint(1, 999),
            "is_flaky": chance(0.1),
            "event": choice(["early", "late", None, None, None]),
            "approval": chance(0.3),
            "approval_timeout": choice([0.2, None, None]),
            "sleep": choice([0.05, 0, 0, 0]),
            "has_fee": chance(0.25),
            "is_screened": chance(0.1),
            "dawdles": chance(0.02),
            "bounces": chance(0.1),
            "is_wire": chance(0.2),
            "harm": choice(["crash", "hang"]) if chance(0.03) else None,
            **fixed,
        }
        plan["is_wire"] &= not plan["harm"]
        ordinary = ChaosIsolated if plan["harm"] else ChaosTransfer
        run = self._accept("transfer", plan, units=2).run_workflow(
            ChaosWire if plan["is_wire"] else ordinary,
            plan,
            workflow_id=plan["reference"],
            concurrency_key=str(plan["source"] % 5) if plan["is_wire"] else None,
        )
        if plan["event"] == "early":
            self._confirm(run)
        return run

    def deal(self, kind=None, **fixed):
        if WorkflowRun.objects.unfinished().filter(workflow__in=deals.KINDS).count() >= MOST_DEALS:
            return
        choice = self.random.choice
        kind = kind or choice(["auction", "auction", "loan", "sign-off"])
        plan = self._plan() | {
            "bid_after": choice([0, 0.3, None, None]),
            "closes_after": choice([0.1, 60, 60]),
        }
        plan["is_event_late"] = kind == "auction" and self._chance(0.5)
        plan |= {"round": 1, "rounds": choice([2, 3]), "carried": "", **fixed}
        self._accept(kind, plan, units=1, owes_event=kind != "sign-off")
        run = deals.WORKFLOWS[kind][plan["is_async"]].start(plan, workflow_id=plan["reference"])
        if kind == "loan":  # The last of these must be carried over to the second round.
            self._send_instalments(run, deals.INSTALMENTS_A_ROUND + 1)

    def payroll(self, **fixed):
        plan = self._plan() | {"pages": self.random.randint(5, 15), "latency": 0.05, **fixed}
        branch = self._accept("payroll", plan, units=2)
        branch.spawn_fiber(branch.apay_wages if plan["is_async"] else branch.pay_wages, plan)

    def callbacks(self, count=None, kills=0):
        """The first of them kills its process this many times."""
        reference, count = uuid.uuid4().hex, count or self.random.choice([1, 3, 20, 80])
        items = [
            {"reference": reference, "number": number, "visits": self._chance(0.05), "kills": 0}
            for number in range(count)
        ]
        branch = self._accept("callbacks", {"reference": reference}, units=count)
        first, rest = self.random.choices([branch.book, branch.abook], [3, 1], k=2)
        branch.queue(first, items[0] | {"kills": kills})
        branch.queue_many(rest, items[1:])

    def calls(self, line=None):
        if Alarm.objects.filter(state=State.LIMITED).count() < MOST_LIMITED:
            reference = uuid.uuid4().hex
            count = calls.place(reference, line or self.random.choice(list(calls.LIMITS)))
            self._accept("calls", {"reference": reference}, units=count)

    def reconcile(self, ledger=None):
        ledger = ledger or self.random.choice(calls.LEDGERS)
        result = calls.reconcile.enqueue(ledger)
        unfinished = TaskRecord.objects.filter(
            status__in=["queued", "running"], encoded_payload__contains=ledger
        )
        Request.objects.create(ledger=ledger, result_id=result.id, unfinished=unfinished.count())

    def answer(self):
        for order in Order.objects.filter(owes_event__in=[True])[:20]:
            run = WorkflowRun.objects.get(workflow_id=order.reference)
            if order.kind != "transfer" and not self._is_time_for_event(run):
                continue
            with transaction.atomic():
                if order.kind == "loan":
                    self._send_instalments(run, deals.INSTALMENTS_A_ROUND * order.plan["rounds"])
                elif order.kind == "auction":
                    run.deliver_event("bid", key="bid")
                else:
                    self._confirm(run)
                Order.objects.filter(pk=order.pk).update(owes_event=False)
        for approval in Approval.objects.pending()[:20]:
            if approval.quorum > 1:
                for clerk in User.objects.order_by("pk"):
                    self._vote_or_delegate(approval, clerk)
                continue
            approves = self._chance(0.8)
            with suppress(ApprovalNotPending), transaction.atomic():
                (approval.approve if approves else approval.reject)(by=SYSTEM)
                action = "approved" if approves else "rejected"
                Act.objects.create(reference=approval.workflow_id, action=action)
        for run in WorkflowRun.objects.filter(status="paused"):
            with suppress(InvalidTransition):
                run.resume()

    def meddle(self):
        under_way = WorkflowRun.objects.filter(status__in=["running", "waiting"], parent=None)
        if self._chance(0.3) and (runs := list(under_way[:10])):
            run = self.random.choice(runs)
            with suppress(InvalidTransition), transaction.atomic():
                if self._chance(0.6) or run.agent_label != ChaosBranch.__name__:
                    run.pause()
                else:
                    run.terminate(undo=True)
                    Act.objects.create(reference=run.workflow_id, action="terminated")

    def _is_time_for_event(self, run):
        """So that some come before the wait, some during it and some after."""
        if run.payload["is_event_late"]:
            return run.steps.filter(name="award").exists()
        return run.status != "queued" and self._chance(0.3)

    def _send_instalments(self, run, count):
        """Those that have been sent are known by their keys, whichever round has read them."""
        for number in range(count):
            run.deliver_event("instalment", number, key=str(number))

    def _vote_or_delegate(self, approval, clerk):
        """Every clerk tries, with or without the right."""
        taker = self.random.choice(CLERKS)
        with suppress(ApprovalNotPending, PermissionDenied, ValueError), transaction.atomic():
            if self._chance(0.5) and approval.entries.filter(action="delegated").exists():
                approval.approve(by=clerk)
                action = f"{clerk.pk} voted"
            else:
                approval.delegate(by=clerk, to=taker)
                action = f"{clerk.pk} to {taker}"
            Act.objects.create(reference=approval.workflow_id, action=action)

    def _confirm(self, run):
        if run.deliver_event("confirmed", key="confirmation"):
            Act.objects.create(reference=run.workflow_id, action="confirmed")

    def _accept(self, kind, plan, **columns):
        branch = f"{self.number}-{self.random.randrange(BRANCHES_EACH)}"
        Order.objects.create(
            reference=plan["reference"], kind=kind, branch=branch, plan=plan, **columns
        )
        return ChaosBranch(branch)

    def _plan(self):
        source, target = self.random.sample(ACCOUNTS, 2)
        latency = self.random.choice([0, 0.005, 0.03])
        return {
            "reference": uuid.uuid4().hex,
            "source": source,
            "target": target,
            "latency": latency,
            "is_async": self._chance(0.4),
        }

    def _chance(self, probability):
        return self.random.random() < probability

    def _has_room(self):
        return Alarm.objects.filter(state__in=[State.READY, State.BLOCKED]).count() < MOST_DUE
