"""Effects that must happen exactly once."""

from collections import Counter

from tests.chaos.bank.tables import OPENING_BALANCE
from tests.chaos.checker.books import grouped


def money_is_conserved(books):
    if gain := sum(account.balance - OPENING_BALANCE for account in books.accounts):
        yield f"The bank's total has changed by {gain}."
    by_account = grouped(books.entries, lambda entry: entry.account)
    for account in books.accounts:
        if account.balance != OPENING_BALANCE + sum(e.amount for e in by_account[account.pk]):
            yield f"{account} does not match its entries."
    for reference, entries in grouped(books.entries, lambda entry: entry.reference).items():
        if gain := sum(entry.amount for entry in entries):
            yield f"The entries of {reference} add up to {gain}."


def each_effect_happened_once(books):
    """There is an entry for each recorded `atomic` step, undo and stash, and for nothing else."""
    recorded = Counter()
    for run in books.runs:
        for leg, step in books.completed_steps(run).items():
            if step.kind in ("atomic", "undo"):
                recorded[run.payload["reference"], leg] += 2 if leg == "fee" else 1
    for run in books.deals:
        for step in books.completed_steps(run).values():
            if step.kind == "atomic":
                recorded[run.payload["reference"], step.result] += 2
    for fiber in books.fibers:
        for page in range(fiber.snapshot or 0):
            recorded[fiber.payload["reference"], f"page {page}"] += 2
    posted = Counter((entry.reference, entry.leg) for entry in books.entries)
    for key in sorted(recorded.keys() | posted.keys()):
        if posted[key] != recorded[key]:
            yield f"{key} has {posted[key]} entries, and should have {recorded[key]}."


def recorded_results_stand(books):
    """Whatever used a step's result saw the one that is on record."""
    entries = grouped(books.entries, lambda entry: entry.reference)
    for run in books.transfers:
        used = {entry.quote for entry in entries[run.workflow_id] if entry.quote}
        if run.status == "complete":
            used.add(run.result)
        step = books.completed_steps(run).get("quote")
        if used - {step and step.result}:
            yield f"{run} used the quotes {sorted(used)}, and has {step and step.result} on record."
