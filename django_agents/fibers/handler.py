"""Runs fibers."""

import json
from collections.abc import Sequence
from typing import Any, Self

from django_agents.core import methods, values
from django_agents.core.durations import took
from django_agents.core.logs import logger
from django_agents.core.names import printable
from django_agents.core.retry import Retry
from django_agents.core.work import Work
from django_agents.execution.attempt import (
    Attempt,
    Failed,
    Interrupted,
    Succeeded,
    encode_result,
)
from django_agents.execution.handler import (
    Handler,
    handles,
    limits_of_method,
    where_method_runs,
    work_of,
)
from django_agents.execution.middleware import in_tenant_of
from django_agents.execution.models import agent_for
from django_agents.fibers import store
from django_agents.fibers.api import Checkpoints
from django_agents.fibers.models import Fiber
from django_agents.live.streams import Stream
from django_agents.queue.claim import Claim
from django_agents.queue.fence import write
from django_agents.queue.models import Alarm, Signal, State
from django_agents.queue.writes import Outcome


def _describe(alarm: Alarm) -> str:
    return f"Fiber {alarm.address}.{printable(alarm.callback)} #{alarm.subject_id}"


def _identify(alarm: Alarm) -> Work:
    return work_of(
        alarm, "fiber", f"{alarm.agent_label}.{alarm.callback}", id=str(alarm.subject_id)
    )


class FiberOutcome(Outcome):
    def __init__(
        self,
        claim: Claim,
        new_status: str,
        columns: dict[str, Any] | None = None,
        *,
        changes: dict[str, Any] | None = None,
        failed: Failed | None = None,
        note: str = "",
    ) -> None:
        super().__init__(claim, changes)
        self.new_status = new_status
        self.columns = columns or {}
        self.failed = failed
        self.note = note
        self.failure = None if failed is None else failed.final_error
        self.fiber: Fiber | None = None

    @classmethod
    def lock(cls, writes: Sequence[Self]) -> None:
        rows = Fiber.objects.filter(pk__in=[one.claim.alarm.subject_id or 0 for one in writes])
        fibers = rows.only("status", "callback", "agent_label", "agent_name", "encoded_headers")
        by_id = {fiber.pk: fiber for fiber in fibers.order_by("pk").locked()}
        for outcome in writes:
            outcome.fiber = by_id.get(outcome.claim.alarm.subject_id or 0)

    @classmethod
    def apply(cls, writes: Sequence[Self]) -> None:
        for outcome in writes:
            fiber = outcome.fiber
            if outcome.signal == Signal.CANCEL:  # Cancelled stays cancelled.
                outcome.failure = None
            elif fiber is not None and outcome.new_status in store.MOVES[fiber.status]:
                store.move(fiber, outcome.new_status, **outcome.columns)

    def log(self) -> None:
        subject = _describe(self.claim.alarm)
        if self.signal == Signal.CANCEL:
            logger.info("%s stopped, as it is cancelled", subject)
        elif self.failed is not None:
            self.failed.log(subject)
        elif self.new_status == "expired":
            logger.warning("%s expired before it could begin", subject)
        else:
            logger.info("%s %s", subject, self.note)


@handles(store.FIBER_TYPE)
class FiberHandler(Handler):
    identify = staticmethod(_identify)
    describe = staticmethod(_describe)
    runs_on = staticmethod(where_method_runs)
    limits = staticmethod(limits_of_method)

    def begin(self) -> Attempt | Outcome:
        alarm = self.alarm
        with in_tenant_of(alarm.encoded_headers):
            agent = agent_for(alarm)
        method = methods.method_for(agent, alarm.callback)
        if (fiber := write(lambda: _begin(alarm), self.claim)) is None:
            return Outcome(self.claim)
        self.checkpoints = fiber.checkpoints = Checkpoints(self.claim)
        stored_retry = json.loads(fiber.encoded_retry)
        values.check_known(fiber)
        return Attempt(
            method,
            (fiber.payload, fiber),
            work=lambda: _identify(alarm),
            identity=("fiber", alarm.lane, alarm.scheduled_for.isoformat()),
            scheduled_for=alarm.scheduled_for,
            number=self.number,
            retry=agent.retry if stored_retry is None else Retry.from_json(stored_retry),
            stream=Stream(alarm.address, fiber_id=alarm.subject_id),
            encode=encode_result,
            is_interruption=self.checkpoints.is_a_stop,
            report_progress=fiber.report_progress,
        )

    def finish(self, result: Succeeded | Failed) -> Outcome:
        if isinstance(result, Succeeded):
            done = {"encoded_result": result.encoded, "error": None, "traceback": ""}
            return FiberOutcome(
                self.claim, "complete", done, note=f"done in {took(result.seconds)}"
            )
        columns = {"error": result.failure.text, "traceback": result.failure.traceback}
        if result.retry_at is None:
            return FiberOutcome(self.claim, "errored", columns, failed=result)
        changes, columns = result.next_attempt(), {} if result.is_snooze else columns
        return FiberOutcome(self.claim, "queued", columns, changes=changes, failed=result)

    def interrupted(self, result: Interrupted) -> Outcome:
        if not self.checkpoints.is_a_stop(result.error):
            raise result.error
        return self.release()

    def give_up(self, error: Exception) -> Outcome:
        return self.finish(Failed.of(error, self.number))

    def expire(self) -> Outcome:
        return FiberOutcome(self.claim, "expired", {"expires_at": self.alarm.expires_at})

    def release(self, **changes: Any) -> Outcome:
        note = "stopped, and will go on from its last stash"
        changes = {"state": State.READY, **changes}
        return FiberOutcome(self.claim, "queued", changes=changes, note=note)


def _begin(alarm: Alarm) -> Fiber | None:
    fiber = store.lock(alarm.subject_id)
    if fiber is None or fiber.is_finished:
        return None
    # Every orderly end of an attempt changes the status, so this one was cut short.
    is_recovery = fiber.status == "running" and not alarm.encoded_verdict
    store.move(fiber, "running", recoveries=fiber.recoveries + is_recovery, expires_at=None)
    if is_recovery:
        store.call_hook_later(fiber, "on_fiber_recovered")
    return fiber
