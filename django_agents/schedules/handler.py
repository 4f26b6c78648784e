"""Runs callbacks and hooks."""

from dataclasses import replace
from datetime import timedelta
from functools import lru_cache, partial
from typing import Any

from django.db.models import Model

from django_agents.core import methods, plain_json, values
from django_agents.core.errors import UnknownWork, WorkerCrashedError, WorkTimeoutError
from django_agents.core.limits import Share
from django_agents.core.options import check_timeout
from django_agents.core.retry import Retry
from django_agents.core.work import Work
from django_agents.database.clock import clock
from django_agents.execution import hooks
from django_agents.execution.attempt import Attempt, Failed, Succeeded, TimedOut
from django_agents.execution.deadline import Deadline
from django_agents.execution.handler import (
    Ending,
    Handler,
    WithHook,
    handles,
    limits_of_method,
    where_method_runs,
    work_of,
)
from django_agents.execution.hooks import HOOK_TYPE
from django_agents.execution.middleware import in_tenant_of
from django_agents.execution.models import agent_for
from django_agents.live.streams import Stream
from django_agents.queue.models import Alarm
from django_agents.queue.writes import Outcome
from django_agents.schedules import declarations, outcomes
from django_agents.schedules.models import RECURRING_TYPES, SCHEDULE_TYPES
from django_agents.schedules.outcomes import CallbackOutcome, NextTick, last_outcome
from django_agents.schedules.ticks import Tick, past_the_expired
from django_agents.schedules.timing import Interval

_seconds = lru_cache(check_timeout)


def _read(text: str) -> dict[str, Any]:
    return {} if text == "{}" else dict(plain_json.decode(text))


def _identify(alarm: Alarm) -> Work:
    name = f"{alarm.agent_label}.{alarm.callback}"
    if alarm.type == HOOK_TYPE:
        workflow_id = _read(alarm.encoded_options).get("workflow_id", "")
        return work_of(alarm, "hook", name, workflow_id=workflow_id)
    return work_of(
        alarm, "callback", name, id=str(alarm.pk), recurring=alarm.type in RECURRING_TYPES
    )


class HungDeadline(Deadline):
    """The timeout, or the first tick of an interval that would find this run hung."""

    def __init__(self, seconds: float | None, timing: Interval, hung_timeout: float) -> None:
        self._timing = timing
        self._hung_timeout = hung_timeout
        super().__init__(seconds)

    def allowance(self) -> float | None:
        now = clock.now()
        finding = self._timing.next_after(now + timedelta(seconds=self._hung_timeout))
        until_hung = (finding - now).total_seconds()
        self.may_retry = self.seconds is not None and self.seconds <= until_hung
        return self.seconds if self.may_retry else until_hung

    def error(self) -> WorkTimeoutError:
        if self.may_retry:
            return super().error()
        return WorkTimeoutError(
            f"It is hung: a tick found it still running after hung_timeout ({self._hung_timeout:g} "
            "s). If it needs longer, give the schedule a timeout=, which takes the place of "
            "hung_timeout, or use keep_alive()."
        )


@handles(*SCHEDULE_TYPES, HOOK_TYPE)
class ScheduleHandler(Handler):
    identify = staticmethod(_identify)
    describe = staticmethod(outcomes.describe)
    runs_on = staticmethod(where_method_runs)
    declares = staticmethod(declarations.in_this_code_as_text)

    def begin(self) -> Attempt | Outcome:
        if not self.alarm.agent_label:
            return declarations.ownerless.tick(self.claim)
        self._load()
        alarm, agent, tick = self.alarm, self.agent, self.tick
        if number := self.options.get("declared"):
            declarations.check_still_declared(type(agent), alarm.callback, number)
        if tick is not None and (move := tick.instead_of_running()) is not None:
            return NextTick(self.claim, self.record, move)
        if (arguments := self._arguments()) is None:
            return Outcome(self.claim)
        stored_retry = self.options.get("retry")
        # A recurring schedule has a key for each tick.
        moment = alarm.created_at if tick is None else alarm.scheduled_for
        self.attempt = Attempt(
            self.method,
            arguments,
            work=partial(_identify, alarm),
            identity=("callback", alarm.lane, alarm.pk, moment),
            scheduled_for=alarm.scheduled_for if tick is None else tick.scheduled_for,
            number=self.number,
            retry=agent.retry if stored_retry is None else Retry.from_json(stored_retry),
            deadline=self._deadline(),
            stream=self._stream(),
            callback=alarm.callback,
            payload=arguments[0] if arguments and alarm.type != HOOK_TYPE else None,
        )
        if alarm.type == HOOK_TYPE and "failed" in self.options:  # A late `on_error`.
            self.attempt.callback = self.options["failed"]
            self.attempt.payload = values.decode(alarm.encoded_payload)
        return self.attempt

    def finish(self, result: Succeeded | Failed) -> Ending:
        if isinstance(result, Failed):
            deadline = self.attempt.deadline
            is_hung = isinstance(result.error, WorkTimeoutError) and not (
                deadline and deadline.may_retry
            )
            outcome = self._failed(result, hung=is_hung)
            return outcome if isinstance(result, TimedOut) else self._with_on_error(outcome)
        if self.tick is None:
            return CallbackOutcome(self.claim, seconds=result.seconds)
        record, move = self.record | last_outcome("done"), self.tick.after_running(clock.now())
        return NextTick(self.claim, record, move, seconds=result.seconds)

    def give_up(self, error: Exception) -> Outcome:
        failed = Failed.of(error, self.number)
        if isinstance(error, WorkerCrashedError) and self.alarm.agent_label:
            self._load()
            return self._failed(failed)
        # The row itself is broken, so even a recurring one must wait for a person.
        return outcomes.keep_as_failed(self.claim, {}, failed)

    def expire(self) -> Outcome:
        alarm = self.alarm
        if alarm.type not in RECURRING_TYPES:
            return outcomes.Expired(self.claim)
        move = past_the_expired(alarm, _read(alarm.encoded_options), clock.now())
        return NextTick(self.claim, _read(alarm.encoded_record) | last_outcome("expired"), move)

    @staticmethod
    def limits(alarm: Alarm) -> list[Share]:
        """A tick that enqueues a task passes its limit on."""
        return limits_of_method(alarm) if alarm.agent_label and alarm.type != HOOK_TYPE else []

    @staticmethod
    def may_follow(alarm: Alarm) -> bool:
        return alarm.key is None  # Once claimed it counts as begun, and its key cannot replace it.

    @classmethod
    def maintain(cls, is_starting: bool) -> None:
        declarations.synchronise(is_starting=is_starting)

    def _load(self) -> None:
        alarm = self.alarm
        # For a deleted tenant this raises, which also ends a recurring schedule.
        with in_tenant_of(alarm.encoded_headers):
            self.agent = agent_for(alarm)
        self.method = methods.method_for(self.agent, alarm.callback)
        self.options = _read(alarm.encoded_options)
        self.record = _read(alarm.encoded_record)
        self.tick: Tick | None = None
        if alarm.type in RECURRING_TYPES:
            self.tick = Tick(alarm, self.options, self.record.get("tick", {}), clock.now())

    def _arguments(self) -> tuple[Any, ...] | None:
        if self.alarm.type == HOOK_TYPE:
            if self.alarm.callback not in hooks.loaders:
                raise UnknownWork(f'This worker does not know the hook "{self.alarm.callback}".')
            arguments = hooks.loaders[self.alarm.callback](self.alarm)
            for row in (one for one in arguments or () if isinstance(one, Model)):
                values.check_known(row)
            return arguments
        payload = values.decode(self.alarm.encoded_payload)
        accepts = partial(methods.accepts, type(self.agent), self.alarm.callback)
        keeps_default = payload is None and accepts(0)
        return (payload,) if accepts(1) and not keeps_default else ()

    def _deadline(self) -> Deadline:
        if "timeout" in self.options:
            return Deadline(self.options["timeout"])
        seconds, timing = _seconds(self.agent.timeout), self.tick and self.tick.timing
        if isinstance(timing, Interval) and (hung := _seconds(self.agent.hung_timeout)):
            return HungDeadline(seconds, timing, hung)
        return Deadline(seconds)

    def _stream(self) -> Stream:
        return Stream(self.alarm.address, schedule=self.alarm.pk, callback=self.alarm.callback)

    def _failed(self, failed: Failed, *, hung: bool = False) -> CallbackOutcome:
        if failed.retry_at is not None:
            notes = {} if self.tick is None else {"tick": self.tick.notes}
            return outcomes.try_again(self.claim, self.record | notes, failed)
        if self.tick is None:
            return outcomes.keep_as_failed(self.claim, self.record, failed)
        record = self.record | last_outcome("hung" if hung else "failed", failed)
        move = self.tick.after_running(clock.now(), hung=hung)
        return NextTick(self.claim, record, move, failed=failed)

    def _with_on_error(self, outcome: CallbackOutcome) -> Ending:
        """`on_error` is called at once, while the exception itself is at hand."""
        if not outcome.owes_on_error or not methods.is_overridden(type(self.agent), "on_error"):
            return outcome
        outcome.owes_on_error = False
        alarm = self.alarm
        # The callback may have changed its own copy of the payload.
        hook = replace(
            self.attempt,
            function=self.agent.on_error,
            arguments=(outcome.failure,),
            work=lambda: replace(
                _identify(alarm), kind="hook", name=f"{alarm.agent_label}.on_error"
            ),
            deadline=Deadline(_seconds(self.agent.timeout)),
            stream=self._stream(),
            permit=None,
            payload=None if alarm.type == HOOK_TYPE else values.decode(alarm.encoded_payload),
        )
        return WithHook(outcome, hook, f"{alarm.address}.on_error")
