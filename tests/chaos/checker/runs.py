"""What became of the orders."""

from collections import Counter

from tests.chaos.bank.work import CRASHED, ChaosWire
from tests.chaos.checker.books import grouped

ERRORS = {"rejected": "WorkflowRejectedError", "expired": "WorkflowTimeoutError"}
STEP_AFTER = {"approved": "complete", "rejected": "failed", "expired": "failed"}


def accepted_work_finished(books):
    finished = Counter(run.workflow_id for run in books.transfers + books.deals if run.is_finished)
    finished.update(
        fiber.payload["reference"]
        for fiber in books.fibers
        if fiber.status == "complete" and fiber.snapshot == fiber.payload["pages"]
    )
    finished.update(key for key, _ in {(s.reference, s.number) for s in books.starts_of("book")})
    finished.update(reference for reference, _ in books.calls_made())
    for reference, order in books.orders.items():
        wanted = order.units if order.kind in ("callbacks", "calls") else 1
        if finished[reference] != wanted:
            yield f"The {order.kind} {reference}: {finished[reference]} of {wanted} finished."
    for run in books.runs:
        if not run.is_finished or run.undoing:
            yield f"{run} is left {'undoing' if run.undoing else run.status} {run.waiting_for}"


def only_accepted_work_ran(books):
    started = {job.payload["reference"] for job in books.runs + books.deals + books.fibers}
    started.update(start.reference for start in books.starts_of("book"))
    started.update(call.reference for call in books.calls if call.reference)
    for reference in started - books.orders.keys():
        yield f"{reference} was rolled back, and yet it ran."


def runs_ended_as_they_should(books):
    """As the plan and the clerks decide, whatever the faults."""
    crashed = {verdict.reference for verdict in books.verdicts()}
    for run in books.transfers:
        approvals = [approval.status for approval in books.approvals[run.pk]]
        error = next((ERRORS[status] for status in approvals if status in ERRORS), None)
        error = error or ("Bounced" if run.payload["bounces"] else None)
        wanted = ("errored", error) if error else ("complete", None)
        found = run.status, run.error and run.error.partition(":")[0].rpartition(".")[2]
        if "terminated" in books.actions_on(run):
            wanted, found = "terminated", run.status
        has_lost_child = any(child.workflow_id in crashed for child in books.children[run.pk])
        if found != wanted and not (has_lost_child and CRASHED in (run.error or "")):
            yield f"{run} should have ended as {wanted}, and is {run.status}: {run.error}"
        done = books.completed_steps(run)
        standing = {leg for leg in ("debit", "credit") if leg in done and f"undo {leg}" not in done}
        if standing != ({"debit", "credit"} if run.status == "complete" else set()):
            yield f"{run} is {run.status}, and the steps that stand are {sorted(standing)}."


def each_approval_had_one_outcome(books):
    for run in books.transfers:
        approvals = books.approvals[run.pk]
        steps = [step for step in books.steps[run.pk] if step.kind == "wait_for_approval"]
        if len(approvals) != len(steps):
            yield f"{run} asked {len(approvals)} times, in {len(steps)} steps."
            continue
        for approval, step in zip(approvals, steps, strict=True):
            record = [entry.action for entry in books.approval_entries[approval.pk]]
            if record != ["requested", approval.status]:
                yield f"The approval of {run} is {approval.status}, with the record {record}."
            told = [act for act in books.actions_on(run) if act in ("approved", "rejected")]
            if told != [
                status for status in [approval.status] if status in ("approved", "rejected")
            ]:
                yield f"The approval of {run} is {approval.status}, and clerks were told {told}."
            if step.is_settled and step.status != STEP_AFTER.get(approval.status):
                yield f"The approval of {run} is {approval.status}, and its step {step.status}."


def each_event_and_child_came_once(books):
    for run in books.transfers:
        done, events = books.completed_steps(run), books.events[run.pk]
        accepted = books.actions_on(run).count("confirmed")
        if not len(events) == accepted <= 1:
            yield f"{run} has {len(events)} events, and {accepted} with one key were accepted."
        if (consumed := sum(event.consumed for event in events)) != ("confirmation" in done):
            yield f"{run} consumed {consumed} events, which its steps do not show."
        if len(books.children[run.pk]) != ("charge" in done):
            yield f"{run} has {len(books.children[run.pk])} children, which its steps do not show."


def isolated_steps_harmed_only_their_attempts(books):
    """Only in an isolated process does a step run on the main thread."""
    retried = {verdict.reference for verdict in books.verdicts()}
    for run in books.transfers:
        if run.payload["harm"] and run.status == "complete" and run.workflow_id not in retried:
            step = books.completed_steps(run)["receipt"]
            if step.result != "MainThread" or step.attempts < 2:
                yield f"The receipt of {run} came from attempt {step.attempts}, on {step.result}."


def slots_were_not_overfilled(books):
    retried = {verdict.reference for verdict in books.verdicts()}  # They left, and came back.
    wires = [
        run
        for run in books.transfers
        if run.concurrency_key and run.started_at and run.finished_at
        if run.workflow_id not in retried
    ]
    for key, runs in grouped(wires, lambda run: run.concurrency_key).items():
        changes = [(run.started_at, 1) for run in runs] + [(run.finished_at, -1) for run in runs]
        at_once = 0
        for moment, change in sorted(changes):
            at_once += change
            if at_once > ChaosWire.concurrency:
                yield f"{at_once} runs with the key {key} were under way at {moment}."
