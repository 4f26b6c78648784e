"""The bookkeeping of one tick of a recurring schedule: what was missed, and what comes next.

A tick is *missed* if no worker got to it, and *skipped* if the previous run was still going.
It has *expired* if it could not begin within the schedule's `expires`.
"""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django_agents.queue.models import Alarm
from django_agents.schedules.timing import has_ended_by, recurrence_of

MOST_CAUGHT_UP = 1000
# Under `missed="skip"`, how late a tick may be and still run; at most half its period.
ON_TIME = timedelta(minutes=1)
# Among a tick's notes: when a person asked for it, with "Run now".
ASKED = "asked"


class Move(NamedTuple):
    """From this tick to the next."""

    next_at: datetime
    missed: int = 0
    skipped: int = 0
    catching_up_until: datetime | None = None
    expired: int = 0


class Tick:
    def __init__(
        self, alarm: Alarm, options: dict[str, Any], notes: dict[str, str], now: datetime
    ) -> None:
        timing = self.timing = recurrence_of(options)
        self.scheduled_for = self._due = alarm.scheduled_for
        self._options = options
        policy = self._policy = options.get("missed", "once")
        self._is_first_try = not alarm.failures and not alarm.crash_count
        noted = {name: datetime.fromisoformat(text) for name, text in notes.items()}
        self._was_asked_for = ASKED in noted
        self._began = noted.get("began", now)
        # A backlog is fixed when it is found, so a slow callback cannot add to it. A second
        # downtime in the middle of it can.
        was_interrupted = not alarm.failures and now - alarm.due_at > ON_TIME
        self._until = noted.get("until")
        self._is_new_backlog = self._until is None or was_interrupted
        if self._is_new_backlog:
            self._until = self._began
        if policy == "skip":  # Only the latest tick can be on time.
            self.scheduled_for = [self._due, *timing.last_ticks(self._due, self._began, 1)][-1]

    @property
    def notes(self) -> dict[str, str]:
        """What another attempt at this tick needs to know."""
        return {"began": self._began.isoformat(), "until": (self._until or self._began).isoformat()}

    def instead_of_running(self) -> Move | None:
        """The move to make without running the callback, if the policy asks for one."""
        if not self._is_first_try:
            return None
        if has_ended_by(self._options, self.scheduled_for):
            return Move(self.scheduled_for)
        if self._policy == "skip" and not self._was_asked_for:
            latest, following = self.scheduled_for, self.timing.next_after(self._began)
            if self._began - latest > min(ON_TIME, (following - latest) / 2):
                return Move(following, missed=1 + self.timing.count(self._due, self._began))
        elif self._policy == "all" and self._is_new_backlog:
            return self._past_the_excess()
        return None

    def _past_the_excess(self) -> Move | None:
        """To the oldest tick that is made up for, if a new backlog has too many."""
        recent = self.timing.last_ticks(self._due, self._began, MOST_CAUGHT_UP)
        if len(recent) < MOST_CAUGHT_UP:
            return None
        missed = self.timing.count(self._due, recent[0])
        return Move(recent[0], missed=missed, catching_up_until=self._began)

    def after_running(self, now: datetime, *, hung: bool = False) -> Move:
        now = max(now, self._due)
        missed, settled_until = 0, self._began
        if self._policy == "all" and self._until is not None:
            # A tick that a crash cut short has run again before its backlog was looked at.
            is_unchecked = self._is_new_backlog and not self._is_first_try
            if is_unchecked and (move := self._past_the_excess()):
                return move._replace(missed=move.missed - 1)
            following = self.timing.next_after(self._due)
            if following <= self._until:
                return Move(following, catching_up_until=self._until)
            settled_until = self._until
        else:
            missed = self.timing.count(self._due, self._began)
        skipped = self.timing.count(settled_until, now)
        if hung and skipped:  # The tick that found it hung runs.
            return Move(self.timing.last_ticks(settled_until, now, 1)[0], missed, skipped - 1)
        return Move(self.timing.next_after(now), missed, skipped)


def past_the_expired(alarm: Alarm, options: dict[str, Any], now: datetime) -> Move:
    """To the oldest tick that may still begin."""
    timing = recurrence_of(options)
    cutoff = max(alarm.scheduled_for, now - timedelta(seconds=options.get("expires", 0)))
    return Move(timing.next_after(cutoff), expired=1 + timing.count(alarm.scheduled_for, cutoff))


def record_after(record: dict[str, Any], move: Move) -> dict[str, Any]:
    until = move.catching_up_until
    if move.expired:
        record = record | {"expired": record.get("expired", 0) + move.expired}
    return record | {
        "missed": record.get("missed", 0) + move.missed,
        "skipped": record.get("skipped", 0) + move.skipped,
        "tick": {} if until is None else {"until": until.isoformat()},
    }
