"""Proves the guarantees from the tables alone, once the work is over and the workers have left.

A rule takes the `Books`, and yields a sentence for each violation.
"""

from tests.chaos.checker import callbacks, deals, leftovers, limits, money, runs
from tests.chaos.checker.books import Books

__all__ = ["RULES", "Books", "violations"]

RULES = [
    money.money_is_conserved,
    money.each_effect_happened_once,
    money.recorded_results_stand,
    runs.accepted_work_finished,
    runs.only_accepted_work_ran,
    runs.runs_ended_as_they_should,
    runs.each_approval_had_one_outcome,
    runs.each_event_and_child_came_once,
    runs.isolated_steps_harmed_only_their_attempts,
    runs.slots_were_not_overfilled,
    deals.deals_completed_and_left_nothing_open,
    deals.each_branch_used_its_own_results,
    deals.each_race_had_one_winner,
    deals.each_round_went_on_from_the_last,
    deals.only_those_who_held_a_vote_used_it,
    callbacks.callbacks_first_ran_in_order,
    callbacks.callbacks_took_turns,
    callbacks.each_hook_was_owed_once,
    callbacks.nothing_ran_again_without_cause,
    callbacks.each_tick_is_accounted_for_once,
    limits.no_rate_was_exceeded,
    limits.no_line_was_overfilled,
    limits.work_under_limits_completed,
    limits.unique_tasks_were_one_at_a_time,
    leftovers.nothing_is_stranded,
    leftovers.each_silent_connection_was_given_up,
    leftovers.only_repeated_harm_failed_work,
]


def violations(books):
    return [f"{rule.__name__}: {sentence}" for rule in RULES for sentence in rule(books)]
