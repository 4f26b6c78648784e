"""Runs workflows: replays the code against the record, and goes on from where that ends."""

import time
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from typing import Any

from django.db.models import Q

from django_agents.core.conf import conf
from django_agents.core.errors import ReplayError, UnknownWork, WorkTimeoutError
from django_agents.execution import kernel
from django_agents.execution.attempt import (
    Attempt,
    Failed,
    Result,
    Succeeded,
    TimedOut,
    encode_result,
)
from django_agents.execution.handler import Handler, handles
from django_agents.execution.middleware import in_tenant_of
from django_agents.execution.models import agent_for
from django_agents.live.streams import Stream
from django_agents.queue.models import Alarm, RunsOn, Signal
from django_agents.queue.writes import Outcome
from django_agents.workflows import (
    ending,
    open_attempts,
    parking,
    store,
    warm,
    workflow_classes,
    writes,
)
from django_agents.workflows.approvals import inbox
from django_agents.workflows.async_run import AsyncRun
from django_agents.workflows.async_step import AsyncStep
from django_agents.workflows.branch import Branch
from django_agents.workflows.history import History
from django_agents.workflows.loaded import LoadedRun
from django_agents.workflows.models import OpenAttempt, WorkflowRun
from django_agents.workflows.replay import Replay
from django_agents.workflows.scheduler import seconds_until
from django_agents.workflows.step import Step
from django_agents.workflows.stray_writes import warn_of_stray_writes
from django_agents.workflows.unwinding import (
    AwaitLoop,
    Detach,
    Park,
    StorageFailed,
    Unreplayable,
    Unwind,
    Yield,
)
from django_agents.workflows.workflow import Workflow, WorkflowEvent


@handles(store.RUN_TYPE)
class RunHandler(Handler):
    """Its attempt is one pass through `run`. The steps' attempts are made inside that."""

    merges = needs_runner = True
    interrupted_by = Signal.REVOKE  # Before an undo, a step under way finishes, and is undone too.
    identify = staticmethod(writes.identify)
    describe = staticmethod(writes.describe)
    loaded: LoadedRun
    _code: AsyncRun | None = None  # Of an async run, which goes on where its last pass left it.
    _has_begun = False
    _started_at = _mends_at = 0.0

    @classmethod
    def maintain(cls, is_starting: bool) -> None:
        """Ever more seldom, since an older release outlives this worker's start only briefly."""
        now = time.monotonic()
        if is_starting:
            cls._started_at = cls._mends_at = now
        if now >= cls._mends_at and inbox.mend():
            cls._mends_at = now + max(60, now - cls._started_at)

    def begin(self) -> Attempt | Outcome:
        claim, alarm = self.claim, self.alarm
        try:
            workflow = self._new_workflow()
        except UnknownWork:
            row = WorkflowRun.objects.filter(pk=alarm.subject_id or 0)
            if row.filter(Q(finished_at=None) | Q(undoing=True)).exists():
                raise
            return Outcome(claim)  # A spare wake-up, which would be put off for ever.
        kept = None if self._has_begun else warm.take(alarm.subject_id or 0)
        try:
            witness = None if kept is None else kept.witness
            begin = writes.Begin(claim, has_history=self._has_begun or bool(kept), witness=witness)
            claim.commit(begin)
            if (run := begin.run) is None:
                return Outcome(claim)
            if run.starts_at is not None:
                return writes.delayed(claim, run.starts_at)
            self._load(run, workflow, begin, kept)
        finally:
            if kept is not None and kept.code is not self._code:
                kept.drop()
        self._has_begun = True
        self.loaded.events_at_hand = begin.oldest_event.get() if begin.oldest_event else []
        return self._next_pass(is_on_a_runner=True)

    def _new_workflow(self) -> Workflow:
        cls, headers = workflow_classes.get(self.alarm.callback), None
        if conf.has_tenants:  # A wake-up has none of its own.
            row = WorkflowRun.objects.filter(pk=self.alarm.subject_id or 0)
            headers = row.values_list("encoded_headers", flat=True).first()
        with in_tenant_of(headers or ""):
            workflow = cls()
            if self.alarm.address is not None:
                workflow.agent = agent_for(self.alarm)
        return workflow

    def _load(
        self, run: WorkflowRun, workflow: Workflow, begin: writes.Begin, kept: warm.WarmRun | None
    ) -> None:
        is_usable = kept is not None and type(kept.loaded.workflow) is type(workflow)
        has_new_records = kept.catch_up(run, begin) if kept and is_usable else None
        if self._has_begun:
            self.loaded.take_up(self.claim, run)
            self.loaded.start_over(workflow)
        elif kept is None or has_new_records is None:
            self.loaded = LoadedRun(self.claim, run, workflow, History(run.pk, begin.history(run)))
        elif kept.code is None:
            self.loaded = LoadedRun(self.claim, run, workflow, kept.loaded.history)
        else:
            self.loaded, self._code = kept.loaded, kept.code
            self.loaded.take_up(self.claim, run)
            self._code.take_up(has_new_records=has_new_records)

    def _next_pass(self, *, is_on_a_runner: bool = False) -> Attempt:
        loaded = self.loaded
        self._ending: tuple[BaseException | None, Outcome] | None = None
        loaded.deadline.start_over()
        return Attempt(
            self._play,
            (is_on_a_runner,),
            work=loaded.work,
            identity=("run", loaded.run.salt),
            scheduled_for=loaded.run.created_at,
            deadline=loaded.deadline,
            stream=Stream(None),  # Outside a step, each replay would stream it again.
            is_interruption=loaded.is_interruption,
        )

    def finish(self, result: Result) -> Outcome | None:
        error = None if isinstance(result, Succeeded) else result.error
        if not isinstance(error, Park | Detach | Yield) and not isinstance(result, TimedOut):
            self._unload()
        if self._ending is not None and self._ending[0] is error:
            return self._ending[1]
        assert error is not None
        if isinstance(result, Failed):  # Not by its code, which so cannot say what to undo.
            return self._unreplayable(error)
        return self._suspend(error)

    interrupted = finish

    def give_up(self, error: Exception) -> Outcome:
        return writes.errored(self.claim, error)

    def release(self, **changes: Any) -> Outcome:
        return writes.released(self.claim, **changes)

    def note_slow_attempts(self) -> None:
        open_attempts.note_slow(self.claim)

    def note_isolated_attempt(
        self, encoded: str, *, is_running: Callable[[], bool] | None = None, timed_out: bool = False
    ) -> None:
        if is_running is not None:
            open_attempts.note(self.claim, encoded, is_running=is_running)
        else:
            ending = OpenAttempt.Ending.TIMED_OUT if timed_out else OpenAttempt.Ending.STOPPED
            open_attempts.note(self.claim, encoded, ending=ending)

    @staticmethod
    def runs_on(alarm: Alarm) -> int:
        if (cls := workflow_classes.find(alarm.callback)) is None:
            return alarm.runs_on
        if cls.isolate:
            return RunsOn.PROCESS
        return RunsOn.LOOP if alarm.runs_on == RunsOn.LOOP else RunsOn.THREAD

    def _play(self, is_on_a_runner: bool) -> None:
        """Undoing is part of the pass, so that it sees what `run` has set."""
        replay, encoded, error = self._call_run(is_on_a_runner)
        while self._outlast_steps_under_way(error):
            self.loaded.start_over(self._new_workflow())
            replay, encoded, error = self._call_run(is_on_a_runner)
        try:
            if isinstance(error, Park):
                replay.store_deferred()
            self._ending = error, ending.outcome_of(replay, encoded, error)
        except (Park, Detach, Yield):
            if self.loaded.run.undoing:
                self._unload()  # The undo functions are found again by a replay.
            raise
        finally:
            if self.claim.is_lost:
                self._unload()  # If this thread has timed out, nobody else can.
        if error is not None:
            raise error  # For middleware to see.

    def _call_run(self, is_on_a_runner: bool) -> tuple[Replay, str, BaseException | None]:
        loaded, run = self.loaded, self.loaded.run
        replay = Replay(Branch(loaded) if self._code is None else self._code.root)
        try:
            with warn_of_stray_writes(loaded):
                if self._code is not None:
                    return replay, encode_result(self._code.play(is_on_a_runner)), None
                event = WorkflowEvent(
                    replay.payload(), run.workflow_id, run.created_at, run.version
                )
                if not loaded.is_async:
                    return replay, encode_result(loaded.workflow.run(event, Step(replay))), None
                main = partial(loaded.workflow.run, event)
                self._code = AsyncRun(
                    replay.branch, lambda code: AsyncStep(code, code.root)._give_to(main)
                )
                return replay, encode_result(self._code.play(is_on_a_runner)), None
        except BaseException as error:
            return replay, "null", error

    def _outlast_steps_under_way(self, error: BaseException | None) -> bool:
        """A stopped branch may still be in a step. Returns whether `run` is to be called again."""
        loaded = self.loaded
        if loaded.is_async or not loaded.under_way:
            return False
        waits = error.waits if isinstance(error, Park) else []
        wakes_at = parking.wakes_at(loaded.run, waits) if waits else None
        loaded.listen()
        loaded.deadline.pause()
        try:
            while True:
                changed = loaded.changed
                seconds = seconds_until(wakes_at)
                if waits and (loaded.take_wake_ups() or seconds == 0):
                    return True
                if not loaded.under_way:
                    return False
                wait([changed], seconds)
        finally:
            loaded.deadline.resume()

    def _unreplayable(self, error: BaseException) -> Outcome:
        if isinstance(error, WorkTimeoutError):
            error.add_note("This was the code of run() between two steps.")
        return writes.errored(self.claim, error)

    def _suspend(self, error: BaseException) -> Outcome | None:
        claim, loaded = self.claim, self.loaded
        match error:
            case Park():
                columns = parking.columns(loaded.run, error.waits, loaded.history.sequence)
                return self._keep_warm(writes.parked(claim, columns))
            case AwaitLoop():
                return self._keep_warm(self.release(runs_on=RunsOn.LOOP.value))
            case Yield():
                return self._keep_warm(self.release())
            case Detach():
                background = loaded.executor.background
                assert background is not None
                go_on = self._next_pass if self._code else partial(self._reattach, error)
                advance = partial(kernel.advance, claim, go_on)
                error.ended.add_done_callback(lambda _: background.call_soon(claim, advance))
                return None
            case StorageFailed():
                # The cause is the driver's error, which tells an outage from a mistake.
                raise error.error from error.error.__cause__
            case Unreplayable():
                return self._unreplayable(error.error)
            case ReplayError():
                # Nothing is undone, so that the run can be retried once the code is mended.
                return writes.errored(claim, error)
        raise error

    def _reattach(self, detach: Detach) -> Outcome | None:
        """Record the async step that the last pass left under way, and make another pass."""
        try:
            detach.record()
        except (Unwind, ReplayError) as error:
            return self._suspend(error)
        self.claim.host.resume(self.claim)
        return None

    def _keep_warm(self, outcome: Outcome) -> Outcome:
        background = self.loaded.executor.background
        for surplus in warm.keep(warm.WarmRun(self.loaded, self._code, outcome)):
            if background is None or surplus.code is None:
                surplus.drop()
            else:  # Its `finally` blocks must not hold up this run.
                background.call_soon(self.claim, surplus.drop)
        return outcome

    def _unload(self) -> None:
        code, self._code = self._code, None
        if code is not None:
            code.unload()
