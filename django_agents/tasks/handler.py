"""One attempt at a task, and the telling of its end."""

import json
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from django_agents.core import logs
from django_agents.core.errors import AgentsError, WorkerCrashedError, WorkTimeoutError
from django_agents.core.names import printable
from django_agents.core.work import Work
from django_agents.execution.attempt import Setback, encode_result, took
from django_agents.execution.context import Execution
from django_agents.execution.deadline import Deadline
from django_agents.execution.handler import Handler, is_blameless, register
from django_agents.execution.middleware import read_headers
from django_agents.live.streams import Stream
from django_agents.queue.claim import Claim
from django_agents.queue.models import Alarm, State
from django_agents.queue.writes import Outcome
from django_agents.tasks import discovery, framework, results
from django_agents.tasks.api import TASK_TYPE, path_of
from django_agents.tasks.backend import Backend, backend_named
from django_agents.tasks.discovery import AnyTask
from django_agents.tasks.framework import signals
from django_agents.tasks.models import TaskRecord
from django_agents.tasks.store import Begin, Concluded, End, GivenUp, NotBegun

logger = logging.getLogger("django_agents")

REBUILT = {path_of(cls): cls for cls in (WorkerCrashedError, WorkTimeoutError)}


def describe(alarm: Alarm) -> str:
    return f"Task {printable(alarm.callback)} #{alarm.subject_id}"


def identify(alarm: Alarm) -> Work:
    id = json.loads(alarm.encoded_options)["id"]
    return Work(kind="task", name=alarm.callback, id=id, attempt=alarm.failures + 1)


class Attempt:
    """One claim on a task that this worker knows."""

    def __init__(self, claim: Claim, backend: Backend, task: AnyTask, row: TaskRecord) -> None:
        self.claim = claim
        self.sender = type(backend)
        self.task = task
        self.row = row
        self.number = claim.alarm.failures + 1
        self.policy = backend._policy.of(task.func, json.loads(row.encoded_options))
        self.seconds: float | None = None

    def run(self) -> Outcome:
        result = results.of(self.row, self.task)
        execution = self._execution(self._work)
        self.claim.watch(execution.deadline, self._timed_out)
        started = time.monotonic()
        try:
            returned = execution.call(self._start, result)
        except BaseException as error:
            if is_blameless(self.claim, error):
                raise
            return self._failed(Setback.of(error, self.number, self.policy.retry))
        self.seconds = time.monotonic() - started
        try:
            encoded = encode_result(framework.normalize_json(returned))
        except Exception as error:  # Another attempt would only repeat the side effects.
            return self._failed(Setback.of(error, self.number, None))
        if framework.is_finish_awaited():
            return self._end(End(self.claim, encoded_result=encoded), None)
        # With nobody to call, the thread need not wait for the commit.
        return Concluded(self.claim, encoded_result=encoded, log=self._log_success)

    def announce(self, setback: Setback | None) -> Outcome:
        """Tell of a task whose end is committed."""
        outcome = Outcome(self.claim)
        execution = self._execution(self._work_of_receivers)
        self.claim.watch(execution.deadline, lambda: outcome)
        with logs.about(self._work):
            if setback is None:
                self._log_done()
            else:
                outcome.failure = setback.error
                setback.log(describe(self.claim.alarm))
        if framework.is_finish_awaited():
            execution.call(self._send_finished, outcome.failure)
        else:
            self._send_finished(outcome.failure)
        return outcome

    def _start(self, result: results.AnyResult) -> Any:
        signals.task_started.send_robust(self.sender, task_result=result)
        context = [framework.TaskContext(task_result=result)] if self.task.takes_context else []
        return self.task.func(*context, *result.args, **result.kwargs)

    def _failed(self, setback: Setback) -> Outcome:
        if setback.retry_at is not None:
            return _try_again(self.claim, setback)
        return self._end(End(self.claim, setback=setback), setback)

    def _end(self, end: End, setback: Setback | None) -> Outcome:
        self.claim.watch(None, self._timed_out)
        self.claim.commit(end)
        if end.task is None:
            return Concluded(self.claim, log=_log_setback)
        vars(self.row).update(end.columns or {})
        return self.announce(setback)

    def _timed_out(self) -> Outcome:
        error = WorkTimeoutError(
            f"It ran past its timeout of {self.policy.timeout:g} s. "
            "Raise it with @django_agents.tasks.options(timeout=...)."
        )
        setback = Setback.of(error, self.number, self.policy.retry)
        return (give_up if setback.retry_at is None else _try_again)(self.claim, setback)

    def _log_success(self, outcome: Concluded) -> None:
        if outcome.task is None:
            _log_setback(outcome)
            return
        vars(self.row).update(outcome.columns or {})
        self._log_done()
        self._send_finished(None)

    def _log_done(self) -> None:
        if self.seconds is not None and logger.isEnabledFor(logging.INFO):
            logger.info("%s done in %s", describe(self.claim.alarm), took(self.seconds))

    def _send_finished(self, error: BaseException | None) -> None:
        result = results.of(self.row, self.task)
        if error is None:
            signals.task_finished.send_robust(self.sender, task_result=result)
            return
        traceback = error.__traceback__
        try:
            raise error  # Receivers, Django's own among them, read `sys.exc_info()`.
        except BaseException:
            error.__traceback__ = traceback
            signals.task_finished.send_robust(self.sender, task_result=result)

    def _execution(self, work: Callable[[], Work]) -> Execution:
        return Execution(
            self.claim,
            identity=("task", self.row.salt),
            scheduled_for=self.row.run_after or self.row.created_at,
            attempt=self.number,
            deadline=Deadline.after(self.policy.timeout),
            stream=Stream(None),
            work=work,
        )

    def _work(self) -> Work:
        work = identify(self.claim.alarm)
        work.recurring = self.row.schedule_id is not None
        work.headers = read_headers(self.row.encoded_headers)
        return work

    def _work_of_receivers(self) -> Work:
        return replace(self._work(), kind="hook", name="task_finished")


def _try_again(claim: Claim, setback: Setback) -> Outcome:
    return Concluded(claim, setback.next_attempt(), setback=setback, log=_log_setback)


def give_up(claim: Claim, setback: Setback) -> Outcome:
    again = {"state": State.READY, "crash_count": 0, "disconnect_count": 0}
    return GivenUp(claim, again, setback=setback, log=_log_unannounced)


def _log_unannounced(outcome: Concluded) -> None:
    """The next claim tells of the failure, unless this was that claim."""
    if outcome.changes is None:
        _log_setback(outcome)


def _log_setback(outcome: Concluded) -> None:
    subject = describe(outcome.claim.alarm)
    if outcome.task is None:
        logger.info("%s stopped, as it is cancelled", subject)
    elif outcome.setback is not None:
        outcome.setback.log(subject)


def recorded_setback(row: TaskRecord, attempt: int) -> Setback | None:
    """For a task that failed under an earlier claim, whose exception is gone."""
    if row.status != "errored":
        return None
    last = (row.errors or [{}])[-1]
    cls = REBUILT.get(last.get("path", ""))
    return Setback.of(cls(last["message"]) if cls else AgentsError(row.error), attempt, None)


class TaskHandler(Handler):
    identify = staticmethod(identify)

    def execute(self, claim: Claim) -> Outcome:
        facts = json.loads(claim.alarm.encoded_options)
        backend = backend_named(facts["backend"])
        task = discovery.find(claim.alarm.callback, facts["seal"])
        begin = Begin(claim)
        claim.commit(begin)
        if (row := begin.task) is None:
            return Outcome(claim)
        attempt = Attempt(claim, backend, task, row)
        if row.is_finished:
            return attempt.announce(recorded_setback(row, attempt.number))
        return attempt.run()

    def give_up(self, claim: Claim, error: Exception) -> Outcome:
        return give_up(claim, Setback.of(error, claim.alarm.failures + 1, None))

    def release(self, claim: Claim, **changes: Any) -> Outcome:
        kind = NotBegun if "put_off_because" in changes else Concluded
        return kind(claim, {"state": State.READY, **changes})

    def describe(self, alarm: Alarm) -> str:
        return describe(alarm)


register(TaskHandler(), TASK_TYPE)
