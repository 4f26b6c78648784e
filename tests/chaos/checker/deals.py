"""Branches, races, rounds and delegated votes."""

from tests.chaos.bank.deals import APPROVERS, INSTALMENTS_A_ROUND, REQUESTER, SIDES, chain
from tests.chaos.checker.books import grouped


def deals_completed_and_left_nothing_open(books):
    for run in books.deals:
        if run.status != "complete":
            yield f"{run} is {run.status}: {run.error or run.waiting_for}"
        for step in books.steps[run.pk]:
            if step.is_open:
                yield f"The step {step} of {run} is still {step.status}."
        if any(approval.status == "pending" for approval in books.approvals[run.pk]):
            yield f"An approval of {run} is still pending."


def each_branch_used_its_own_results(books):
    for run in books.completed("auction"):
        done = books.completed_steps(run)
        for side in SIDES:
            quote, reserve = (done.get(f"sides/{side}/{name}") for name in ("quote", "reserve"))
            used = {reserve and reserve.result, run.result["reserved"][side]}
            if used != {f"{side} {quote and quote.result}"}:
                yield f"The {side} of {run} used {used}, and was quoted {quote and quote.result}."


def each_race_had_one_winner(books):
    """Every replay saw the same, which had really ended. An event that lost was kept."""
    for run in books.completed("auction"):
        winner, done = run.result["winner"], books.completed_steps(run)
        seen = {name: done[name].result for name in ("award", "settle") if name in done}
        if seen != {name: f"{name} {winner}" for name in ("award", "settle")}:
            yield f"{run} ended with the winner {winner}, and posted {seen}."
        if winner == "approval":
            has_ended = books.approvals[run.pk][0].status in ("approved", "rejected")
        else:
            has_ended = f"bids/{winner}/bid" in done
        if not has_ended:
            yield f"{winner} won the race of {run}, and had not ended."
        reads = [name for name in ("bids/event/bid", "afterwards") if name in done]
        if len(reads) != 1 or [event.consumed for event in books.events[run.pk]] != [True]:
            yield f"The one event of {run} was read by {reads}."


def each_round_went_on_from_the_last(books):
    """Events came once and in order. A run that woke in memory held what its records say."""
    earlier = grouped(books.deals, lambda run: run.continued_as_id)
    for run in books.completed("loan"):
        rounds = [*earlier[run.pk], run]
        numbers = [(one.round, one.payload["round"]) for one in rounds]
        if numbers != [(number + 1, number + 1) for number in range(run.payload["rounds"])]:
            yield f"{run} should have had {run.payload['rounds']} rounds, and had {numbers}."
        carried, number = "", 0
        for one in rounds:
            results = grouped(books.completed_steps(one).values(), lambda step: step.name)
            wanted = []
            for token in results["token"][:INSTALMENTS_A_ROUND]:
                carried = chain(carried, number, token.result)
                wanted.append(f"instalment {number} {carried}")
                number += 1
            if (paid := [step.result for step in results["pay"]]) != wanted:
                yield f"{one} paid {paid}, and its records give {wanted}."
        if run.result != carried:
            yield f"{run} returned {run.result}, and its records give {carried}."


def only_those_who_held_a_vote_used_it(books):
    for run in books.completed("sign-off"):
        holders, voters, on_record = set(APPROVERS), [], set()
        entries = [e for one in books.approvals[run.pk] for e in books.approval_entries[one.pk]]
        for entry in entries[1:]:
            if entry.user_pk not in holders:
                yield f"In {run}, {entry} came from someone with no vote."
            holders.discard(entry.user_pk)
            if entry.action == "delegated":
                holders |= {entry.facts["to_pk"]} - {REQUESTER, *voters}
                on_record.add(f"{entry.user_pk} to {entry.facts['to_pk']}")
            else:
                voters.append(entry.user_pk)
                on_record.add(f"{entry.user_pk} voted")
        if len(voters) != len(APPROVERS) or run.result != sorted(voters):
            yield f"{run} was told of the votes of {run.result}, and {voters} are on record."
        # A repeated call succeeds, and records nothing.
        if (told := set(books.actions_on(run))) != on_record:
            yield f"The clerks of {run} did {sorted(told)}, and it has {sorted(on_record)}."
