"""All the rows that the rules read."""

from collections import Counter, defaultdict

from django_agents.models import (
    Alarm,
    Approval,
    ApprovalEntry,
    Fiber,
    RunEvent,
    Schedule,
    StepRecord,
    TaskRecord,
    Worker,
    WorkflowRun,
)
from django_agents.schedules.models import RECURRING_TYPES
from tests.chaos.bank import deals
from tests.chaos.bank.calls import ChaosCalls, ChaosSwitchboard, reconcile
from tests.chaos.bank.tables import Account, Act, Call, Entry, Fault, Order, Request, Start, Visit
from tests.chaos.bank.work import CRASHED
from tests.chaos.faults import KINDS
from tests.chaos.report import Tally

TICKS = ("each_second", "each_period")
BIDS = ("step", "timer", "event", "approval")


def grouped(rows, key):
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def _all(model):
    return list(model.objects.order_by("pk"))


class Books:
    def __init__(self):
        self.accounts = _all(Account)
        self.orders = {order.reference: order for order in _all(Order)}
        self.entries = _all(Entry)
        self.acts = grouped(_all(Act), lambda act: act.reference)
        # A row is there twice if the answer to its INSERT was lost.
        self.starts = list({start.execution: start for start in _all(Start)}.values())
        self.visits = _all(Visit)
        self.calls = _all(Call)
        self.requests = _all(Request)
        self.faults = _all(Fault)

        self.alarms = _all(Alarm)
        self.clocks = list(Schedule.objects.filter(type__in=RECURRING_TYPES))
        self.worker_pids = {worker.pid for worker in _all(Worker)}
        is_a_deal = grouped(_all(WorkflowRun), lambda run: run.workflow in deals.KINDS)
        self.deals = is_a_deal[True]  # With their earlier rounds.
        runs = grouped(is_a_deal[False], lambda run: run.workflow == ChaosCalls.__name__)
        fibers = grouped(_all(Fiber), lambda fiber: fiber.agent_label == ChaosSwitchboard.__name__)
        self.runs, self.fibers = runs[False], fibers[False]
        self.callers = runs[True] + fibers[True]
        self.tasks = _all(TaskRecord)
        self.transfers = [run for run in self.runs if run.parent_id is None]
        self.children = grouped(self.runs, lambda run: run.parent_id)
        self.steps = grouped(_all(StepRecord), lambda step: step.run_id)
        self.events = grouped(_all(RunEvent), lambda event: event.run_id)
        self.approvals = grouped(_all(Approval), lambda approval: approval.run_id)
        self.approval_entries = grouped(_all(ApprovalEntry), lambda entry: entry.approval_id)

    def completed(self, kind):
        """The deals of one kind, without their earlier rounds."""
        latest = [run for run in self.deals if run.continued_as_id is None]
        return [r for r in latest if deals.KINDS[r.workflow] == kind and r.status == "complete"]

    def starts_of(self, *methods):
        return [start for start in self.starts if start.method in methods]

    def calls_made(self):
        """The reference and number of each one under a limit that got to its end."""
        return {
            (one.reference, one.number) for one in self.calls if one.is_leaving and one.reference
        }

    def actions_on(self, run):
        return [act.action for act in self.acts[run.workflow_id]]

    def completed_steps(self, run):
        """By name, in which an undo is "undo debit"."""
        return {str(step): step for step in self.steps[run.pk] if step.status == "complete"}

    def verdicts(self):
        """One start for each time that work was failed as having crashed."""
        return list({start.key: start for start in self.starts_of(CRASHED)}.values())

    def tally(self):
        rounds = sum(run.continued_as_id is not None for run in self.deals)
        winners = Counter(run.result["winner"] for run in self.completed("auction"))
        steps = [step for some in self.steps.values() for step in some]
        entries = [entry for some in self.approval_entries.values() for entry in some]
        kinds = Counter(fault.kind for fault in self.faults)
        methods = Counter({start.key: start.method for start in self.starts}.values())
        plans = [run.payload for run in self.transfers]
        ticks = sum(methods[method] for method in TICKS)
        unique = sum(task.path == reconcile.module_path for task in self.tasks)
        return Tally(
            faults={kind: kinds[kind] for kind in KINDS},
            units={
                "runs": len(self.runs) + len(self.deals) - rounds,
                "fibers": len(self.fibers),
                "queued callbacks": methods["book"],
                "hooks": methods.total() - methods["book"] - ticks,
                "ticks": ticks,
                "calls under a limit": len(self.calls_made()),
                "unique tasks": unique,
            },
            consequences={
                "Steps within the runs": len(steps),
                "Steps in branches": sum(step.branch is not None for step in steps),
                "Races": winners.total(),
                **{f"Races won by the {name}": winners[name] for name in BIDS},
                "Rounds ended by `continue_as_new`": rounds,
                "Async runs": sum(
                    "Async" in run.workflow and run.continued_as_id is None for run in self.deals
                ),
                "Approvals within the runs": sum(map(len, self.approvals.values())),
                "Votes delegated": sum(entry.action == "delegated" for entry in entries),
                "Callbacks, hooks and ticks run again": len(self.starts) - methods.total(),
                "Unique tasks asked for again": len(self.requests) - unique,
                "Fibers recovered": sum(fiber.recoveries for fiber in self.fibers),
                "Transfers with async steps": sum(plan["is_async"] for plan in plans),
                "Isolated transfers, whose step crashed or hung": sum(
                    bool(p["harm"]) for p in plans
                ),
                "Suspects run isolated": sum(s.pid not in self.worker_pids for s in self.starts),
                "Failed as crashed 3 times": len(self.verdicts()),
            },
        )
