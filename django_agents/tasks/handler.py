"""Runs tasks.

A finished task keeps its alarm until `task_finished` has been sent. Whoever claims that alarm
sends it, so receivers run on a thread for users' code, after the commit, and at least once.
"""

import json
import logging
from contextvars import Context
from dataclasses import replace
from typing import Any

from django_agents.core import logs
from django_agents.core.durations import took
from django_agents.core.errors import AgentsError, WorkerCrashedError, WorkTimeoutError
from django_agents.core.limits import Share
from django_agents.core.logs import logger
from django_agents.core.names import printable
from django_agents.core.work import Work
from django_agents.execution import defaults
from django_agents.execution.attempt import (
    Attempt,
    Failed,
    Succeeded,
    TimedOut,
    encode_result,
)
from django_agents.execution.deadline import Deadline
from django_agents.execution.handler import (
    Ending,
    Handler,
    WithHook,
    handles,
    stored_limits,
    where_to_run,
    work_of,
)
from django_agents.execution.middleware import read_headers
from django_agents.live.streams import Stream
from django_agents.queue import alarms
from django_agents.queue.models import Alarm, State
from django_agents.queue.writes import Outcome
from django_agents.tasks import calls, discovery, framework, results, signals, startup
from django_agents.tasks.api import TASK_TYPE, path_of
from django_agents.tasks.backend import backend_named
from django_agents.tasks.models import TaskRecord
from django_agents.tasks.policy import fixed_limit, is_isolated
from django_agents.tasks.store import (
    Begin,
    Concluded,
    End,
    Expired,
    GivenUp,
    NotBegun,
    ReportProgress,
)

REBUILT = {path_of(cls): cls for cls in (WorkerCrashedError, WorkTimeoutError)}
TIMEOUT_ADVICE = "Raise it with @django_agents.tasks.options(timeout=...)."

if startup.backend_paths():  # On Django 5.2, a project may mean something else by TASKS.
    defaults.client_registries.append(framework.task_backends)


def _describe(alarm: Alarm) -> str:
    return f"Task {printable(alarm.callback)} #{alarm.subject_id}"


def _identify(alarm: Alarm) -> Work:
    return work_of(alarm, "task", alarm.callback, id=json.loads(alarm.encoded_options)["id"])


def _encode(returned: Any) -> str:
    return encode_result(calls.to_json(returned))


@handles(TASK_TYPE)
class TaskHandler(Handler):
    identify = staticmethod(_identify)
    describe = staticmethod(_describe)
    seconds: float | None = None

    def begin(self) -> Attempt | Ending:
        facts = json.loads(self.alarm.encoded_options)
        self.backend = backend_named(facts["backend"])
        self.task = discovery.find(self.alarm.callback, facts["seal"])
        if (moved := self.move()) is not None:  # Its module may have been imported only now.
            return moved
        begin = Begin(self.claim)
        self.claim.commit(begin)
        if begin.task is None:
            return Outcome(self.claim)
        row = self.row = begin.task
        self.policy = self.backend._policy.of(self.task.func, json.loads(row.encoded_options))
        if row.is_finished:
            return self._announce(_recorded_failure(row, self.number), defaults.fork())
        return self._attempt(self._start, results.of(row, self.task))

    def finish(self, result: Succeeded | Failed) -> Ending:
        if isinstance(result, Succeeded):
            self.seconds = result.seconds
            if not signals.is_finish_awaited():  # Then the thread need not wait for the commit.
                return Concluded(self.claim, encoded_result=result.encoded, log=self._log_success)
            end = End(self.claim, encoded_result=result.encoded)
        elif result.retry_at is not None:
            return Concluded(self.claim, result.next_attempt(), failed=result, log=_log_failure)
        elif isinstance(result, TimedOut):
            return self._fail_unannounced(result)
        else:
            end = End(self.claim, failed=result)
        self.claim.commit(end)
        if end.task is None:
            return Concluded(self.claim, log=_log_failure)
        vars(self.row).update(end.columns or {})
        return self._announce(end.failed, result.context)

    def give_up(self, error: Exception) -> Outcome:
        return self._fail_unannounced(Failed.of(error, self.number))

    def expire(self) -> Outcome:
        return Expired(self.claim, log=_log_expiry)

    @staticmethod
    def runs_on(alarm: Alarm) -> int:
        if (task := discovery.loaded_task(alarm.callback)) is None:
            return alarm.runs_on
        return where_to_run(calls.entry_of(task), is_isolated(task.func))

    @staticmethod
    def limits(alarm: Alarm) -> list[Share]:
        """That of the call, or else one that a deploy has given the task since."""
        if alarm.encoded_limit is None and (task := discovery.loaded_task(alarm.callback)):
            return list(filter(None, [fixed_limit(task.func)]))
        return stored_limits(alarm)

    def release(self, **changes: Any) -> Outcome:
        kind = NotBegun if "put_off_because" in changes else Concluded
        return kind(self.claim, {"state": State.READY, **changes})

    def _attempt(self, function: Any, argument: Any) -> Attempt:
        return Attempt(
            function,
            (argument,),
            work=self._work,
            identity=("task", self.row.salt),
            scheduled_for=self.row.run_after or self.row.created_at,
            number=self.number,
            retry=self.policy.retry,
            deadline=Deadline(self.policy.timeout, advice=TIMEOUT_ADVICE),
            stream=Stream(None),
            encode=_encode,
            report_progress=self._report_progress,
        )

    def _report_progress(self, progress: Any) -> None:
        self.claim.submit(ReportProgress(self.claim, progress))

    def _start(self, result: results.AnyResult) -> Any:
        signals.send("task_started", self.backend, result)
        context = [framework.TaskContext(task_result=result)] if self.task.takes_context else []
        return calls.entry_of(result.task)(*context, *result.args, **result.kwargs)

    def _fail_unannounced(self, failed: Failed) -> Outcome:
        unhindered = {"encoded_limit": "", "bucket": None, "expires_at": None}
        again = {"state": State.READY, **unhindered, **alarms.NO_TROUBLE}
        return GivenUp(self.claim, again, failed=failed, log=_log_unannounced)

    def _announce(self, failed: Failed | None, context: Context) -> Ending:
        """Tell of a task whose end is committed.

        In the task's own context, where a receiver can undo what one of `task_started` has set.
        """
        outcome = Outcome(self.claim)
        outcome.failure = None if failed is None else failed.error
        context.run(self._log_end, failed)
        if not signals.is_finish_awaited():
            context.run(self._send_finished, outcome.failure)
            return outcome
        hook = replace(
            self._attempt(self._send_finished, outcome.failure),
            work=lambda: replace(self._work(), kind="hook", name="task_finished"),
            context=context,
        )
        return WithHook(outcome, hook, "Sending task_finished")

    def _log_success(self, outcome: Concluded) -> None:
        if outcome.task is None:
            _log_failure(outcome)
            return
        vars(self.row).update(outcome.columns or {})
        self._log_end(None)
        self._send_finished(None)

    def _log_end(self, failed: Failed | None) -> None:
        with logs.about(self._work):
            if failed is not None:
                failed.log(_describe(self.alarm))
            elif self.seconds is not None and logger.isEnabledFor(logging.INFO):
                logger.info("%s done in %s", _describe(self.alarm), took(self.seconds))

    def _send_finished(self, error: BaseException | None) -> None:
        result = results.of(self.row, self.task)
        if error is None:
            signals.send("task_finished", self.backend, result)
            return
        traceback = error.__traceback__
        try:
            raise error  # Receivers, Django's own among them, read `sys.exc_info()`.
        except BaseException:
            error.__traceback__ = traceback
            signals.send("task_finished", self.backend, result)

    def _work(self) -> Work:
        work = _identify(self.alarm)
        work.recurring = self.row.schedule_id is not None
        work.headers = read_headers(self.row.encoded_headers)
        return work


def _log_unannounced(outcome: Concluded) -> None:
    """The next claim tells of the failure, unless this was that claim."""
    if outcome.changes is None:
        _log_failure(outcome)


def _log_expiry(outcome: Concluded) -> None:
    logger.warning("%s expired before it could begin", _describe(outcome.claim.alarm))


def _log_failure(outcome: Concluded) -> None:
    subject = _describe(outcome.claim.alarm)
    if outcome.task is None:
        logger.info("%s stopped, as it is cancelled", subject)
    elif outcome.failed is not None:
        outcome.failed.log(subject)


def _recorded_failure(row: TaskRecord, number: int) -> Failed | None:
    """For a task that failed under an earlier claim, whose exception is gone."""
    if row.status != "errored":
        return None
    last = (row.errors or [{}])[-1]
    cls = REBUILT.get(last.get("path", ""))
    return Failed.of(cls(last["message"]) if cls else AgentsError(row.error), number)
