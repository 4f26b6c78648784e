"""How a callback's claim can end."""

import json
import logging
from collections.abc import Sequence
from typing import Any, Self

from django_agents.core.durations import took
from django_agents.core.errors import WorkerCrashedError, WorkTimeoutError
from django_agents.core.logs import logger
from django_agents.core.names import printable
from django_agents.database.clock import clock
from django_agents.execution import hooks
from django_agents.execution.attempt import Failed
from django_agents.queue import alarms
from django_agents.queue.claim import Claim
from django_agents.queue.models import Alarm, Signal, State
from django_agents.queue.rescue import SHARED_CRASHES
from django_agents.queue.writes import Outcome
from django_agents.schedules.models import RECURRING_TYPES
from django_agents.schedules.ticks import Move, record_after
from django_agents.schedules.timing import expiry_of, has_ended_by, offset_of, recurrence_of


def describe(alarm: Alarm) -> str:
    if not alarm.agent_label:
        return f"The schedule of {printable(alarm.callback)}"
    return printable(f"{alarm.agent_label}/{alarm.agent_name}.{alarm.callback}")


def last_outcome(name: str, failed: Failed | None = None) -> dict[str, Any]:
    last = {"outcome": name, "at": clock.now().isoformat()}
    if failed is not None:
        last |= {"error": failed.failure.text, "traceback": failed.failure.traceback}
    return {"last": last}


class CallbackOutcome(Outcome):
    def __init__(
        self,
        claim: Claim,
        changes: dict[str, Any] | None = None,
        *,
        seconds: float | None = None,
        failed: Failed | None = None,
    ) -> None:
        super().__init__(claim, changes)
        self.seconds = seconds
        self.failed = failed
        self.failure = None if failed is None else failed.final_error
        # No thread is left to call `on_error` after a timeout or a crash, so an alarm does.
        self.owes_on_error = self.failure is not None and claim.alarm.callback != "on_error"

    @classmethod
    def apply(cls, writes: Sequence[Self]) -> None:
        hooks.call_later(
            hooks.hook_alarm(
                write.claim.alarm.address,
                "on_error",
                write.claim.alarm.encoded_headers,
                encoded_payload=write.claim.alarm.encoded_payload,
                failed=write.claim.alarm.callback,
                crashed=isinstance(write.failure, WorkerCrashedError),
                message=write.failed.failure.message,
            )
            for write in writes
            if write.failed is not None
            and write.owes_on_error
            and isinstance(write.failure, WorkerCrashedError | WorkTimeoutError)
        )

    def log(self) -> None:
        if self.failed is not None and self.failure is None and self.signal == Signal.CANCEL:
            cause = printable(self.failed.failure.text)
            logger.warning("%s failed, and is cancelled: %s", describe(self.claim.alarm), cause)
        elif self.failed is not None:
            self.failed.log(describe(self.claim.alarm))
        elif self.seconds is not None and logger.isEnabledFor(logging.INFO):
            logger.info("%s done in %s", describe(self.claim.alarm), took(self.seconds))


@hooks.loads("on_error")
def _load_error(alarm: Alarm) -> tuple[Exception]:
    facts = json.loads(alarm.encoded_options)
    return ((WorkerCrashedError if facts["crashed"] else WorkTimeoutError)(facts["message"]),)


def try_again(claim: Claim, record: dict[str, Any], failed: Failed) -> CallbackOutcome:
    last = last_outcome("snoozed") if failed.is_snooze else last_outcome("retrying", failed)
    noted = {"encoded_record": json.dumps(record | last)}
    return CallbackOutcome(claim, failed.next_attempt() | noted, failed=failed)


def keep_as_failed(claim: Claim, record: dict[str, Any], failed: Failed) -> CallbackOutcome:
    changes = {
        "state": State.FAILED,
        "due_at": failed.failed_at,  # Retention counts from here.
        "key": None,
        "lookup": claim.alarm.lookup if hooks.keeps_its_subject(claim.alarm) else None,
        "expires_at": None,
        "failures": failed.number,
        "encoded_record": json.dumps(record | last_outcome("failed", failed)),
    }
    if claim.alarm.type in RECURRING_TYPES:
        changes["failed_runs"] = claim.alarm.failed_runs + 1
    return CallbackOutcome(claim, changes, failed=failed)


class Expired(Outcome):
    """A one-time schedule is kept for a while, to show that it never ran."""

    def __init__(self, claim: Claim) -> None:
        changes = {
            "state": State.EXPIRED,
            "due_at": claim.alarm.expires_at,  # Retention counts from here.
            "key": None,
            "expires_at": None,
        }
        super().__init__(claim, changes)

    def log(self) -> None:
        logger.warning("%s expired before it could begin", describe(self.claim.alarm))


class NextTick(CallbackOutcome):
    """A recurring schedule goes on, whatever became of this tick, unless that was its last."""

    def __init__(
        self,
        claim: Claim,
        record: dict[str, Any],
        move: Move,
        *,
        seconds: float | None = None,
        failed: Failed | None = None,
    ) -> None:
        crashed = failed is not None and isinstance(failed.error, WorkerCrashedError)
        changes = {
            **alarms.due(move.next_at),
            "scheduled_for": move.next_at,
            "failures": 0,
            "disconnect_count": 0,
            "crash_count": SHARED_CRASHES if crashed else 0,  # It stays isolated.
            "encoded_record": json.dumps(record_after(record, move)),
        }
        if failed is not None:
            changes["failed_runs"] = claim.alarm.failed_runs + 1
        elif seconds is not None:  # Otherwise nothing ran, or a task was enqueued.
            changes["failed_runs"] = 0
        if move.catching_up_until is not None:
            changes |= alarms.due()  # A backlog lets the rest of its lane in between.
        super().__init__(claim, changes, seconds=seconds, failed=failed)
        self.move = move

    @classmethod
    def apply(cls, writes: Sequence[Self]) -> None:
        super().apply(writes)
        rows = Alarm.objects.filter(pk__in=[write.claim.alarm.pk for write in writes])
        stored = {row[0]: row for row in rows.values_list("pk", "lookup", "encoded_options")}
        for write in writes:
            _, lookup, options = stored[write.claim.alarm.pk]
            write._follow(lookup, json.loads(options))

    def _follow(self, lookup: str | None, options: dict[str, Any]) -> None:
        """Its options may have been changed while it ran."""
        alarm, at = self.claim.alarm, self.move.next_at
        if self.changes is None:
            return
        if lookup not in (None, alarm.lookup):
            at = recurrence_of(options).next_after(clock.now())
        else:
            at += offset_of(options) - offset_of(json.loads(alarm.encoded_options))
        if at != self.move.next_at:
            self.changes |= alarms.due(at) | {"scheduled_for": at}
        self.changes["expires_at"] = expiry_of(options, at)
        if has_ended_by(options, at):
            self.changes = None

    def log(self) -> None:
        super().log()
        subject, move = describe(self.claim.alarm), self.move
        if move.missed:
            logger.warning("%s missed ticks while no worker ran it: %d", subject, move.missed)
        if move.skipped:
            logger.warning("%s skipped ticks while it was still running: %d", subject, move.skipped)
        if move.expired:
            logger.warning("%s has ticks that expired before they began: %d", subject, move.expired)
