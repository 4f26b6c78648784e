"""Runs fibers."""

import json
import logging
import time
from collections.abc import Sequence
from typing import Any, Self

from django_agents.core import methods
from django_agents.core.errors import FiberStopped
from django_agents.core.names import printable
from django_agents.core.retry import Retry
from django_agents.core.work import Work
from django_agents.execution import models
from django_agents.execution.attempt import Setback, encode_result, took
from django_agents.execution.handler import Handler, is_blameless, register
from django_agents.execution.middleware import read_headers
from django_agents.fibers import store
from django_agents.fibers.checkpoints import FiberExecution
from django_agents.fibers.models import Fiber
from django_agents.live.streams import Stream
from django_agents.queue.claim import Claim
from django_agents.queue.fence import write
from django_agents.queue.models import Alarm, Signal, State
from django_agents.queue.writes import Outcome

logger = logging.getLogger("django_agents")


def _describe(alarm: Alarm) -> str:
    return f"Fiber {alarm.address}.{printable(alarm.callback)} #{alarm.subject_id}"


def _identify(alarm: Alarm) -> Work:
    return Work(
        kind="fiber",
        name=f"{alarm.agent_label}.{alarm.callback}",
        id=str(alarm.subject_id),
        agent_label=alarm.agent_label,
        agent_name=alarm.agent_name,
        attempt=alarm.failures + 1,
        headers=read_headers(alarm.encoded_headers),
    )


class FiberOutcome(Outcome):
    def __init__(
        self,
        claim: Claim,
        new_status: str,
        columns: dict[str, Any] | None = None,
        *,
        changes: dict[str, Any] | None = None,
        setback: Setback | None = None,
        note: str = "",
    ) -> None:
        super().__init__(claim, changes)
        self.new_status = new_status
        self.columns = columns or {}
        self.setback = setback
        self.note = note
        self.failure = None if setback is None else setback.final_error
        self.fiber: Fiber | None = None

    @classmethod
    def lock(cls, writes: Sequence[Self]) -> None:
        rows = Fiber.objects.filter(pk__in=[write.claim.alarm.subject_id for write in writes])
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
        elif self.setback is not None:
            self.setback.log(subject)
        else:
            logger.info("%s %s", subject, self.note)


class FiberHandler(Handler):
    identify = staticmethod(_identify)

    def execute(self, claim: Claim) -> Outcome:
        alarm = claim.alarm
        agent = models.agent_for(alarm)
        method = methods.method_for(agent, alarm.callback)
        execution = FiberExecution(
            claim,
            identity=("fiber", alarm.lane, alarm.scheduled_for.isoformat()),
            scheduled_for=alarm.scheduled_for,
            attempt=alarm.failures + 1,
            stream=Stream(alarm.address, fiber_id=alarm.subject_id),
            work=lambda: _identify(alarm),
        )
        fiber = write(lambda: _begin(alarm), execution)
        if fiber is None:
            return Outcome(claim)
        fiber.execution = execution
        stored_retry = json.loads(fiber.encoded_retry)
        retry = agent.retry if stored_retry is None else Retry.from_json(stored_retry)
        payload, started = fiber.payload, time.monotonic()
        try:
            result = encode_result(execution.call(method, payload, fiber))
        except BaseException as error:
            if execution.stopping and _is_a_stop(error):
                return self.release(claim)
            if is_blameless(claim, error):
                raise
            return _failed(claim, Setback.of(error, execution.attempt, retry))
        columns = {"encoded_result": result, "error": None, "traceback": ""}
        note = f"done in {took(time.monotonic() - started)}"
        return FiberOutcome(claim, "complete", columns, note=note)

    def give_up(self, claim: Claim, error: Exception) -> Outcome:
        return _failed(claim, Setback.of(error, claim.alarm.failures + 1, None))

    def release(self, claim: Claim, **changes: Any) -> Outcome:
        note = "stopped, and will go on from its last stash"
        return FiberOutcome(claim, "queued", changes={"state": State.READY, **changes}, note=note)

    def describe(self, alarm: Alarm) -> str:
        return _describe(alarm)


def _begin(alarm: Alarm) -> Fiber | None:
    fiber = store.lock(alarm.subject_id)
    if fiber is None or fiber.is_finished:
        return None
    # Every orderly end of an attempt changes the status, so this one was cut short.
    is_recovery = fiber.status == "running"
    store.move(fiber, "running", recoveries=fiber.recoveries + is_recovery)
    if is_recovery:
        store.call_hook_later(fiber, "on_fiber_recovered")
    return fiber


def _is_a_stop(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):  # It stashed inside an `asyncio.TaskGroup`.
        return error.subgroup(FiberStopped) is not None
    return isinstance(error, FiberStopped)


def _failed(claim: Claim, setback: Setback) -> Outcome:
    columns = {"error": setback.failure.text, "traceback": setback.failure.traceback}
    if setback.retry_at is None:
        return FiberOutcome(claim, "errored", columns, setback=setback)
    return FiberOutcome(claim, "queued", columns, changes=setback.next_attempt(), setback=setback)


register(FiberHandler(), store.FIBER_TYPE)
