"""Drives an `async def run`: starts the steps that it awaits, and gives it their results in order.

The code gets one result at a time, and runs until all its tasks wait again. That order is the one
in which the results were recorded, so a replay takes the same path.
"""

import asyncio
import heapq
import itertools
import math
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, NoReturn

from django_agents.core import logs
from django_agents.core.errors import ClaimLost, ReplayError
from django_agents.core.logs import logger
from django_agents.core.names import quoted
from django_agents.database.clock import clock
from django_agents.workflows import timers, waits, withdrawal
from django_agents.workflows.attempts import is_awaited_elsewhere
from django_agents.workflows.awaited import Action, Awaited
from django_agents.workflows.branch import Branch, Origin
from django_agents.workflows.event_loop import RunLoop, Task, Unloaded, fail
from django_agents.workflows.lineage import Trail
from django_agents.workflows.loaded import Raised
from django_agents.workflows.models import StepRecord
from django_agents.workflows.replay import LINGER_SECONDS, Replay
from django_agents.workflows.scheduler import Scheduler
from django_agents.workflows.unawaited import Unawaited
from django_agents.workflows.unwinding import Continue, Detach, Park, Unwind

# How long code may wait for something that is neither a step nor a timer, such as a thread.
STALL_SECONDS = 10.0


class AsyncRun:
    def __init__(self, root: Branch, main: Callable[["AsyncRun"], Any]) -> None:
        loaded = self.loaded = root.loaded
        self.root = root
        self.loop = RunLoop(self)  # type: ignore[abstract]
        self.scheduler: Scheduler = Scheduler(loaded, may_race=True)
        self.now = clock.now()  # Code on the loop must not ask the database.
        self.unawaited = Unawaited()
        self._start = partial(main, self)
        self._main: Task | None = None
        self._trails: weakref.WeakKeyDictionary[Any, Trail] = weakref.WeakKeyDictionary()
        self._awaited: dict[Awaited, None] = {}  # Neither delivered nor withdrawn yet.
        self._recorded: set[Awaited] = set()  # Those of them that an earlier pass has settled.
        self._due: deque[Awaited] = deque()  # They have something to do that is not on record.
        self._results: list[tuple[int, int, Awaited]] = []  # A heap.
        self._delivered = -(2**32)  # The order of the latest result that the code has got.
        self._numbers = itertools.count()
        self._unwanted: list[StepRecord] = []
        self._began_at: datetime | None = None
        self._has_ended = False
        self._continue: Continue | None = None
        loaded.has_undelivered = lambda: bool(self._recorded)

    # What the code calls, through its `step` and its loop.

    def check_on_loop(self, name: str) -> None:
        if self.loop.is_closed():
            raise Unloaded
        if asyncio._get_running_loop() is not self.loop:
            self.refuse(
                f"The step {quoted(name)} was called inside another step, or on another thread. "
                "Call steps from run(), and from the coroutines that it awaits."
            )
        if self.loaded.refusal is not None:
            raise self.loaded.refusal

    def reach(self, branch: Branch, name: str, kind: str) -> StepRecord:
        self.check_on_loop(name)
        task = asyncio.current_task()
        trail = None if task is None or task is self._main else self._trails.get(task)
        try:
            origin = None if trail is None else Origin(trail, self._is_anothers)
            record = branch.reach(name, kind, origin)
        except ReplayError as error:
            self.refuse(str(error))
        if trail is not None:
            trail.add(record.name, record.occurrence)
        return record

    def submit(
        self,
        branch: Branch,
        record: StepRecord,
        action: Action,
        function: Callable[..., Any] | None = None,
    ) -> asyncio.Future[Any]:
        self.check_on_loop(record.name)
        self._check_none_forgotten()
        step = Awaited(self.scheduler, branch, record, action, function, self.loop.create_future())
        step.future.add_done_callback(partial(self._on_resolved, step))
        self._awaited[step] = None
        if step.is_settled:
            self._recorded.add(step)
        self._line_up(step)
        return step.future

    def _line_up(self, step: Awaited) -> None:
        """A retry that is due takes its turn among the waits, as it would in a warm run."""
        if (record := step.record) is not None and record.status == "retrying":
            self.scheduler.waits.add(step, [waits.backoff(record)], are_polled=False)
        else:
            self.scheduler.ready.append(step)

    def continue_as_new(self, encoded_payload: str) -> NoReturn:
        """The code is cancelled, so that its `finally` blocks and task groups wind it up."""
        assert self._main is not None
        if self._continue is None and asyncio.current_task() is not self._main:
            self._main.cancel()
        self._continue = self._continue or Continue(encoded_payload)
        raise asyncio.CancelledError

    def withdraw(self, record: StepRecord) -> None:
        self._unwanted.append(record)

    def start_timer(self, seconds: float) -> asyncio.Future[Any]:
        sleep = partial(timers.sleep, seconds=seconds)
        return self.submit(self.root, self.reach(self.root, "asyncio timer", "timer"), sleep)

    def on_task(self, task: Task) -> None:
        coroutine = task.get_coro()
        if self._main is not None and not self.loop.is_closed():
            parent = self._trails.get(asyncio.current_task(self.loop) or self._main)
            function = getattr(coroutine, "__qualname__", "")
            self._trails[task] = (parent or Trail()).child(function, self._delivered)
        self.unawaited.given_to_a_task(coroutine)

    def on_callback(self) -> None:
        self.loaded.notify()

    def refuse(self, message: str) -> NoReturn:
        self.loaded.refuse(message)

    def _is_anothers(self, record: StepRecord) -> bool:
        """Whether the code is past the time of this record, and its own task has yet to come."""
        if record.order > self._delivered or (mark := record.facts.get("task")) is None:
            return False
        return any(
            mark in self._trails[one].marks for one in self.loop.tasks if one in self._trails
        )

    def _check_none_forgotten(self) -> None:
        for name in self.unawaited.forgotten:
            self.refuse(
                f"The step {quoted(name)} was called without `await`. Await it there, or give it "
                "to asyncio.create_task."
            )

    # What the run's handler calls.

    def take_up(self, *, has_new_records: bool) -> None:
        """Go on under a new claim."""
        scheduler = self.scheduler
        scheduler.ending = None
        scheduler.ready += scheduler.held
        scheduler.held.clear()
        scheduler.waits.check_again()
        if has_new_records or len(scheduler.waits.by_owner) == 1:
            for step in [one for one in self._awaited if one in scheduler.waits.by_owner]:
                scheduler.waits.remove(step)
                self._line_up(step)
        if has_new_records:
            scheduler.ready += self._due
            self._due.clear()
            self._recorded.update(one for one in self._awaited if one.is_settled)

    def play(self, is_on_a_runner: bool) -> Any:
        """Return or raise as `run` does, or raise the signal that suspends it."""
        loaded, scheduler = self.loaded, self.scheduler
        scheduler.execution = logs.execution.get()
        scheduler.background = loaded.executor.background_with(scheduler.post)
        if self._main is None:
            self._main = self.loop.create_task(self._start())
            self._trails[self._main] = Trail()
        loaded.claim.check()
        loaded.deadline.pause()
        try:
            while True:
                changed = loaded.changed
                if self._advance(is_on_a_runner):
                    continue
                if self._has_ended and not scheduler.under_way:
                    return self._result(self._main)
                self._rest(changed)
        finally:
            loaded.deadline.resume()

    def unload(self) -> None:
        self.unawaited.close()
        self.loop.close()

    def _advance(self, is_on_a_runner: bool) -> bool:
        """Do the next thing. Returns whether there was one."""
        scheduler = self.scheduler
        self._run_code()
        self._take_in()
        if self._results and not self._has_ended:
            return self._deliver()
        if self._has_ended or self.loop.has_work:
            return self._wind_down() if self._has_ended else True
        if self._unwanted and scheduler.ending is None:
            self._withdraw()
            return True
        # Without threads an attempt holds up all else, so the waits get their turn first.
        is_serial = self.loaded.executor.background is None
        step = next((one for one in self._due if not (is_serial and self._is_plain(one))), None)
        may_poll = step is None and bool(scheduler.waits)
        if may_poll and scheduler.poll(Replay(self.root), has_steps_due=bool(self._due)):
            return True
        if (step := step or next(iter(self._due), None)) is not None:
            self._due.remove(step)
            self._begin(step, is_on_a_runner)
        return step is not None

    def _run_code(self) -> None:
        assert self._main is not None
        if self.loop.has_work and not self._has_ended:
            self.now = clock.now()
            self.loaded.deadline.resume()
            try:
                self.loop.run_until_idle()
            finally:
                self.loaded.deadline.pause()
            self.unawaited.check_gates()
            if not self._main.done():
                with suppress(ReplayError):  # It ends the pass below, after the steps under way.
                    self._check_none_forgotten()
        if self.loaded.refusal is not None:
            self.scheduler.end_pass(self.loaded.refusal)
        self._has_ended = self._main.done()

    def _take_in(self) -> None:
        """Sort the steps by what they need. One that is on record needs only to be read."""
        scheduler = self.scheduler
        scheduler.take_in()
        while scheduler.ready:
            step: Any = scheduler.ready.popleft()
            if step.is_stopped or step.is_settled:
                step.call()
                scheduler.take_in()
            elif step.rejected_at is not None:
                self._begin(step, is_on_a_runner=False)
                scheduler.take_in()
            else:
                self._due.append(step)
        while scheduler.done:
            step = scheduler.done.popleft()
            if step.is_stopped:
                self._drop(step)
            else:
                heapq.heappush(self._results, (step.place_result(), next(self._numbers), step))
        while scheduler.stopped:
            self._drop(scheduler.stopped.pop())  # type: ignore[arg-type]

    def _deliver(self) -> bool:
        order, _, step = self._results[0]
        earlier = (one.sequence for one in self.scheduler.under_way if one.sequence is not None)
        if any(sequence < order for sequence in earlier):
            return False  # That one is being committed, and a replay will give it first.
        heapq.heappop(self._results)
        if step.is_stopped:
            self._drop(step)
            return True
        self._forget(step)
        self._delivered = max(self._delivered, order)
        self.loop.cancel_message = None
        if (record := step.record) is not None and record.finished_at is not None:
            self._move_clock_to(record.finished_at)
            if record.kind == "timer":
                self.loop.cancel_message = timers.Fired.of(record, self.root.position)
        for note in step.failures:
            note()
        if step.error is None:
            step.future.set_result(step.value)
        else:
            fail(step.future, step.error)
        return True

    def _move_clock_to(self, moment: datetime) -> None:
        """It starts with the first step, which is the same on every replay."""
        if self._began_at is None:
            self._began_at = min(one.started_at for one in list(self.loaded.history.values()))
        self.loop.now = max(self.loop.now, (moment - self._began_at).total_seconds())

    def _begin(self, step: Awaited, is_on_a_runner: bool) -> None:
        scheduler = self.scheduler
        is_alone = len(self._awaited) == 1
        step.sequence = step.rejected_at
        scheduler.begin(step)
        if self._is_plain(step) and not (is_alone and is_on_a_runner):
            step.start_anew()
        else:
            step.call_here(polls=is_alone)
        if step.function is not None and self.loaded.executor.background is None:
            scheduler.waits.check_again()  # Nothing else would tell of what came meanwhile.

    def _is_plain(self, step: Awaited) -> bool:
        """Whether its attempts need a thread."""
        function = step.function
        return function is not None and not is_awaited_elsewhere(
            self.scheduler.background, function
        )

    def _on_resolved(self, step: Awaited, future: asyncio.Future[Any]) -> None:
        if future.cancelled():
            self._stop(step)

    def _stop(self, step: Awaited) -> None:
        """Its task was cancelled. It is called once more, to name what there is to undo."""
        scheduler = self.scheduler
        step.is_stopped = True
        self._recorded.discard(step)
        for queue in (self._due, scheduler.held):
            if step in queue:
                queue.remove(step)
                scheduler.ready.append(step)
        if step in scheduler.waits.by_owner:
            scheduler.waits.remove(step)
            scheduler.ready.append(step)

    def _drop(self, step: Awaited) -> None:
        self._forget(step)
        if (record := step.record) is None:
            return
        self._unwanted.append(record)
        if step.error is not None and step.sequence is not None:  # The code never heard of it.
            self.loaded.raised.append(Raised(step.error, record, math.inf))

    def _forget(self, step: Awaited) -> None:
        self._awaited.pop(step, None)
        self._recorded.discard(step)

    def _withdraw(self) -> None:
        history, replay = self.loaded.history, Replay(self.root)
        keys = {record.key for record in self._unwanted}
        now = [one for one in map(history.get, keys) if one and not one.is_withdrawn]
        now += [one for one in history.open_records() if one.whole in keys and not one.is_step]
        now = [one for one in now if one.is_open or withdrawal.is_an_event(one)]
        try:
            if now:
                replay.go_live()
                withdrawal.withdraw(replay, lambda: now, "The run stopped waiting for it.")
        except (Unwind, ClaimLost) as ending:
            self.scheduler.end_pass(ending)
        else:
            self._unwanted.clear()

    def _wind_down(self) -> bool:
        """`run` has ended. If it failed, steps under way finish, so that no retry repeats them."""
        assert self._main is not None
        has_failed = self._main.cancelled() or self._main.exception() is not None
        under_way = self.scheduler.under_way
        unwanted = [
            s for s in self._awaited if not s.is_stopped and not (has_failed and s in under_way)
        ]
        for step in unwanted:
            if not has_failed and step.function and step.record is None and step in self._due:
                logger.warning("run() returned before the step %s began", quoted(step.key.name))
            self._stop(step)
        while self._results:
            self._drop(heapq.heappop(self._results)[-1])
        return bool(unwanted)

    def _result(self, main: Task) -> Any:
        scheduler, loaded = self.scheduler, self.loaded
        if self._unwanted and scheduler.ending is None and not loaded.run.undoing:
            self._withdraw()
        if scheduler.ending is not None:
            raise scheduler.ending
        if self._continue is not None and (main.cancelled() or main.exception() is None):
            raise self._continue
        error = None if main.cancelled() else main.exception()
        if isinstance(error, TypeError | AttributeError) and "'coroutine'" in str(error):
            self.unawaited.forgotten += self.unawaited.pending()
            self._check_none_forgotten()
        result = main.result()
        self.unawaited.forgotten += self.unawaited.pending()
        self._check_none_forgotten()
        return result

    def _rest(self, changed: Future[None]) -> None:
        """Nothing can be done now: wait here, give up the thread, or give up the claim too."""
        loaded, scheduler = self.loaded, self.scheduler
        if not scheduler.under_way:
            if scheduler.ending is not None:
                raise scheduler.ending
            if not scheduler.waits:
                if not wait([changed], STALL_SECONDS).done:
                    self.refuse("run() awaits something that no step or timer can bring about.")
                return
            if all(one.is_durable for one in scheduler.waits):
                raise Park(list(scheduler.waits))
        seconds = scheduler.seconds_to_wait()
        if loaded.executor.background is None or (
            seconds is not None and seconds <= LINGER_SECONDS
        ):
            wait([changed], seconds)
        elif not wait([changed], LINGER_SECONDS).done:
            if (at := scheduler.wakes_at()) is not None:
                loaded.notify_at(at)
            raise Detach(changed)
