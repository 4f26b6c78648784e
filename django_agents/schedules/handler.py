"""Runs callbacks and hooks."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import lru_cache, partial
from typing import Any

from django_agents.core import logs, methods, plain_json, values
from django_agents.core.errors import UnknownWork, WorkerCrashedError, WorkTimeoutError
from django_agents.core.options import check_timeout
from django_agents.core.retry import Retry
from django_agents.core.work import Work
from django_agents.database.clock import clock
from django_agents.execution import hooks, models
from django_agents.execution.attempt import Setback, timeout_error
from django_agents.execution.context import Execution
from django_agents.execution.deadline import Deadline
from django_agents.execution.handler import Handler, is_blameless, register
from django_agents.execution.hooks import HOOK_TYPE
from django_agents.execution.middleware import read_headers
from django_agents.live.streams import Stream
from django_agents.queue.claim import Claim
from django_agents.queue.models import Alarm
from django_agents.queue.writes import Outcome
from django_agents.schedules import declarations, outcomes
from django_agents.schedules.models import RECURRING_TYPES, SCHEDULE_TYPES
from django_agents.schedules.outcomes import CallbackOutcome, NextTick, last_outcome
from django_agents.schedules.ticks import Tick
from django_agents.schedules.timing import Interval, recurrence_of

logger = logging.getLogger("django_agents")


_seconds = lru_cache(check_timeout)


def _read(text: str) -> dict[str, Any]:
    return {} if text == "{}" else dict(plain_json.decode(text))


def _identify(alarm: Alarm) -> Work:
    is_hook = alarm.type == HOOK_TYPE
    return Work(
        kind="hook" if is_hook else "callback",
        name=f"{alarm.agent_label}.{alarm.callback}",
        id="" if is_hook else str(alarm.pk),
        agent_label=alarm.agent_label,
        agent_name=alarm.agent_name,
        workflow_id=_read(alarm.encoded_options).get("workflow_id", "") if is_hook else "",
        attempt=alarm.failures + 1,
        recurring=alarm.type in RECURRING_TYPES,
        headers=read_headers(alarm.encoded_headers),
    )


class Call:
    """One attempt at a callback."""

    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.alarm = alarm = claim.alarm
        self.attempt = alarm.failures + 1
        self.agent = models.agent_for(alarm)
        self.method = methods.method_for(self.agent, alarm.callback)
        self.options = _read(alarm.encoded_options)
        self.record = _read(alarm.encoded_record)
        self.timeout = self.options.get("timeout", _seconds(self.agent.timeout))
        self.hung_timeout: float | None = None
        self.would_hang = False
        self.tick: Tick | None = None
        if alarm.type in RECURRING_TYPES:
            timing = recurrence_of(self.options)
            policy = self.options.get("missed", "once")
            self.tick = Tick(alarm, timing, policy, self.record.get("tick", {}), clock.now())
            if isinstance(timing, Interval) and "timeout" not in self.options:
                self.hung_timeout = _seconds(self.agent.hung_timeout)

    def run(self) -> Outcome:
        if number := self.options.get("declared"):
            declarations.check_still_declared(type(self.agent), self.alarm.callback, number)
        if self.tick is not None and (move := self.tick.instead_of_running()) is not None:
            return NextTick(self.claim, self.record, move)
        arguments = self._arguments()
        if arguments is None:
            return Outcome(self.claim)
        started = time.monotonic()
        try:
            self._call(
                self.method, arguments, Deadline(self._allowance), self._timed_out, self._work
            )
        except BaseException as error:
            if is_blameless(self.claim, error):
                raise
            return self._tell_agent(self.failed(error, self._retry()))
        seconds = time.monotonic() - started
        if self.tick is None:
            return CallbackOutcome(self.claim, seconds=seconds)
        move = self.tick.after_running(clock.now())
        return NextTick(self.claim, self.record | last_outcome("done"), move, seconds=seconds)

    def failed(
        self, error: BaseException, retry: Retry | None, *, hung: bool = False
    ) -> CallbackOutcome:
        setback = Setback.of(error, self.attempt, retry)
        if setback.retry_at is not None:
            notes = {} if self.tick is None else {"tick": self.tick.notes}
            return outcomes.try_again(self.claim, self.record | notes, setback)
        if self.tick is None:
            return outcomes.keep_as_failed(self.claim, self.record, setback)
        record = self.record | last_outcome("hung" if hung else "failed", setback)
        move = self.tick.after_running(clock.now(), hung=hung)
        return NextTick(self.claim, record, move, setback=setback)

    def _arguments(self) -> tuple[Any, ...] | None:
        if self.alarm.type == HOOK_TYPE:
            if self.alarm.callback not in hooks.loaders:
                raise UnknownWork(f'This worker does not know the hook "{self.alarm.callback}".')
            return hooks.loaders[self.alarm.callback](self.alarm)
        payload = values.decode(self.alarm.encoded_payload)
        accepts = partial(methods.accepts, type(self.agent), self.alarm.callback)
        keeps_default = payload is None and accepts(0)
        return (payload,) if accepts(1) and not keeps_default else ()

    def _call(
        self,
        method: Callable[..., Any],
        arguments: tuple[Any, ...],
        deadline: Deadline,
        on_timeout: Callable[[], Outcome],
        work: Callable[[], Work],
    ) -> None:
        alarm = self.alarm
        # A recurring schedule has a key for each tick.
        moment = alarm.created_at if self.tick is None else alarm.scheduled_for
        execution = Execution(
            self.claim,
            identity=("callback", alarm.lane, alarm.pk, moment.isoformat()),
            scheduled_for=alarm.scheduled_for if self.tick is None else self.tick.scheduled_for,
            attempt=self.attempt,
            deadline=deadline,
            stream=Stream(alarm.address, schedule=alarm.pk, callback=alarm.callback),
            work=work,
        )
        self.claim.watch(deadline, on_timeout)
        execution.call(method, *arguments)

    def _work(self) -> Work:
        return _identify(self.alarm)

    def _work_of_on_error(self) -> Work:
        return replace(self._work(), kind="hook", name=f"{self.alarm.agent_label}.on_error")

    def _retry(self) -> Retry:
        stored = self.options.get("retry")
        return self.agent.retry if stored is None else Retry.from_json(stored)

    def _allowance(self) -> float | None:
        """The timeout, or the time to the first tick that would find this run hung."""
        timeout: float | None = self.timeout
        if self.tick is None or self.hung_timeout is None:
            return timeout
        now = clock.now()
        finding = self.tick.timing.next_after(now + timedelta(seconds=self.hung_timeout))
        seconds = (finding - now).total_seconds()
        self.would_hang = timeout is None or seconds < timeout
        return seconds if self.would_hang else timeout

    def _timed_out(self) -> Outcome:
        if not self.would_hang:
            return self.failed(timeout_error(self.timeout), self._retry())
        error = WorkTimeoutError(
            f"It is hung: a tick found it still running after hung_timeout ({self.hung_timeout:g} "
            "s). If it needs longer, give the schedule a timeout=, which takes the place of "
            "hung_timeout, or use keep_alive()."
        )
        return self.failed(error, None, hung=True)

    def _tell_agent(self, outcome: CallbackOutcome) -> Outcome:
        """Call `on_error` here and now, while the exception itself is at hand."""
        if outcome.owes_on_error and methods.is_overridden(type(self.agent), "on_error"):
            outcome.owes_on_error = False
            deadline = Deadline.after(_seconds(self.agent.timeout))
            try:
                self._call(
                    self.agent.on_error,
                    (outcome.failure,),
                    deadline,
                    lambda: outcome,
                    self._work_of_on_error,
                )
            except BaseException as error:
                if is_blameless(self.claim, error):
                    raise
                with logs.about(self._work_of_on_error):
                    logger.exception("%s.on_error failed", self.alarm.address)
        return outcome


class ScheduleHandler(Handler):
    identify = staticmethod(_identify)

    def execute(self, claim: Claim) -> Outcome:
        if not claim.alarm.agent_label:
            return declarations.ownerless.tick(claim)
        return Call(claim).run()

    def give_up(self, claim: Claim, error: Exception) -> Outcome:
        if isinstance(error, WorkerCrashedError) and claim.alarm.agent_label:
            return Call(claim).failed(error, None)
        # The row itself is broken, so even a recurring one must wait for a person.
        return outcomes.keep_as_failed(claim, {}, Setback.of(error, claim.alarm.failures + 1, None))

    def may_follow(self, alarm: Alarm) -> bool:
        return alarm.key is None  # Once claimed it counts as begun, and its key cannot replace it.

    def describe(self, alarm: Alarm) -> str:
        return outcomes.describe(alarm)

    def declares(self) -> list[str]:
        return declarations.in_this_code_as_text()

    def attend(self, is_starting: bool) -> None:
        declarations.synchronise(is_starting=is_starting)


register(ScheduleHandler(), *SCHEDULE_TYPES, HOOK_TYPE)
