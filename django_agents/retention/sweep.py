"""Applies retention rules in batches. Another worker can resume it after any batch."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from django_agents.database.dialects import dialect_of
from django_agents.database.routing import connection
from django_agents.database.transactions import in_transaction, is_outage
from django_agents.retention.rules import Rule, Runs


def preview(rules: list[Rule], most: int | None) -> Counter[str]:
    """How many rows `rules` would delete, by noun, up to `most` of each."""
    counts: Counter[str] = Counter()
    for rule in rules:
        noun = str(rule.noun)
        if remaining := (most or sys.maxsize) - counts[noun]:
            counts[noun] += rule.count(remaining)
    return counts


def summary(counts: Mapping[str, int]) -> str:
    """Such as "workflow runs: 1,200; fibers: 3"."""
    return "; ".join(f"{noun}: {count:,}" for noun, count in counts.items() if count) or "nothing"


@dataclass
class Sweep:
    """Its fields are plain JSON, so that it can be stored in an alarm."""

    deleted: dict[str, int] = field(default_factory=dict)  # By noun.
    done: list[str] = field(default_factory=list)  # By the names of rules.
    places: dict[str, list[Any]] = field(default_factory=dict)  # The cursor of each rule.
    # Deleting an errored run can free children that were skipped, which calls for another round.
    has_spared_runs: bool = False
    has_freed_runs: bool = False

    def batches(self, make_rules: Callable[[], list[Rule]]) -> Iterator[None]:
        """Yields after each batch. A rule that fails lets the others finish before it raises."""
        while True:
            failure = None
            for rule in make_rules():
                try:
                    yield from self._apply(rule)
                except Exception as error:
                    if is_outage(error) or in_transaction():
                        raise
                    failure = failure or error
            if failure is not None:
                raise failure
            if not (self.has_spared_runs and self.has_freed_runs):
                return
            self.done, self.has_spared_runs, self.has_freed_runs = [], False, False

    def _apply(self, rule: Rule) -> Iterator[None]:
        while rule.name not in self.done:
            began = time.monotonic()
            batch = rule.prune(self.places.pop(rule.name, None))
            if batch.cursor is None:
                self.done.append(rule.name)
            else:
                self.places[rule.name] = batch.cursor
            if batch.deleted:
                noun = str(rule.noun)
                self.deleted[noun] = self.deleted.get(noun, 0) + batch.deleted
            if isinstance(rule, Runs):
                self.has_spared_runs |= batch.skipped > 0
                self.has_freed_runs |= batch.deleted > 0 and rule.holds_children
            # SQLite's writers poll for its one lock, and would never find it free between batches.
            has_one_writer = dialect_of(connection()).has_one_writer
            if batch.cursor is not None and has_one_writer and not in_transaction():
                time.sleep(min(time.monotonic() - began, 0.25))
            yield
