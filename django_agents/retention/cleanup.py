"""A manual cleanup: deletes finished work by status and age."""

import json
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Self

from django_agents.core.durations import Duration, refuse_ambiguous, to_timedelta
from django_agents.core.options import STATUSES, Periods, check_choices
from django_agents.database.clock import clock
from django_agents.database.querysets import MOST_COUNTED
from django_agents.queue.fence import write
from django_agents.queue.models import Alarm
from django_agents.retention import policy, store
from django_agents.retention.rules import ExpiredAlarms, FailedAlarms, Fibers, Rule, Runs, Tasks
from django_agents.retention.sweep import Sweep, preview

# More than this is too much for a web request to wait for.
LARGE = 1_000


class Cleanup:
    """Runs, fibers, tasks and failed schedules that ended in `statuses` at least `older_than` ago.

    It overrides every period, but skips the runs that their workflow keeps for ever.
    """

    def __init__(self, statuses: list[str], older_than: Duration) -> None:
        chosen = check_choices(statuses, STATUSES, "status")
        self.statuses = [status for status in STATUSES if status in chosen]
        refuse_ambiguous(older_than, "older_than", needs_unit=False)
        self.older_than = to_timedelta(older_than, "older_than")
        # Fixed here, so that work which ends after the request is never part of it.
        self._cutoff = clock.now() - self.older_than

    def preview(self, most: int = MOST_COUNTED) -> dict[str, int]:
        """What would be deleted, by translated noun. A count stops at `most`."""
        return _by_noun(preview(self.rules(), most))

    def is_large(self) -> bool:
        return sum(self.preview().values()) > LARGE

    def run(self) -> dict[str, int]:
        """Delete now, in small transactions. Returns the counts, by translated noun."""
        sweep = Sweep()
        for _ in sweep.batches(self.rules):
            pass
        return _by_noun(sweep.deleted)

    def run_in_background(self) -> None:
        """Leave it to the workers. This joins the caller's transaction."""
        terms = {"statuses": self.statuses, "cutoff": self._cutoff.isoformat()}
        write(lambda: store.add(store.CLEANUP_TYPE, json.dumps(terms)))

    @classmethod
    def carried_by(cls, alarm: Alarm) -> Self:
        terms = json.loads(alarm.encoded_options)
        cleanup = cls(terms["statuses"], 0)
        cleanup._cutoff = datetime.fromisoformat(terms["cutoff"])
        return cleanup

    def rules(self) -> list[Rule]:
        for_ever: dict[str, Periods] = {
            label: {status: None for status, period in periods.items() if period is None}
            for label, periods in policy.overrides().items()
        }
        at_once = dict.fromkeys(STATUSES, timedelta())
        return policy.finished_work(self._cutoff, self.statuses, at_once, for_ever)


def _by_noun(counts: Mapping[str, int]) -> dict[str, int]:
    nouns = [str(rule.noun) for rule in (Runs, Fibers, Tasks, FailedAlarms)]
    if counts.get(expired := str(ExpiredAlarms.noun)):
        nouns.append(expired)
    return {noun: counts.get(noun, 0) for noun in nouns}
