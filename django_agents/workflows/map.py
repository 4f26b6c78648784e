"""`step.map`: items side by side, each recorded, retried and timed on its own."""

import heapq
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any

from django_agents.core.conf import conf
from django_agents.core.errors import StepError
from django_agents.core.limits import Share
from django_agents.core.names import quoted
from django_agents.database.clock import clock
from django_agents.execution import defaults
from django_agents.execution.attempt import Result
from django_agents.execution.executors import Background, Executor
from django_agents.queue.fence import write
from django_agents.queue.limits.permits import Permit
from django_agents.queue.rescue import is_suspected
from django_agents.workflows import limiting, open_attempts, records, waits
from django_agents.workflows.attempts import (
    Policy,
    Undo,
    attempt_at,
    background_for,
    error_of,
    log_failure,
    record_after,
)
from django_agents.workflows.models import StepRecord
from django_agents.workflows.replay import Replay
from django_agents.workflows.unwinding import Yield

RETRY_SLACK = 0.01


def perform_map(
    replay: Replay,
    whole: StepRecord,
    policy: Policy,
    function: Callable[[Any], Any],
    items: Sequence[Any],
    concurrency: int,
    return_exceptions: bool,
) -> list[Any]:
    history = replay.history
    if whole.status and whole.facts["items"] != len(items):
        replay.refuse(
            f"The step {quoted(whole.name)} was recorded with {whole.facts['items']} items, and "
            f"now has {len(items)}. Get the items from an earlier step, so that they stay the same."
        )
    keys = [whole.key._replace(item=index) for index in range(len(items))]
    if not replay.run.undoing:
        history.check_room_for(sum(key not in history for key in [whole.key, *keys]))
    try:
        if not whole.is_settled:
            replay.go_live(whole)
            if not whole.status:
                replay.save(whole := records.waiting(whole, None, items=len(items)))
            alike = {"kind": "map", "branch": whole.branch}
            parts = [replay.latest(history.blank(key, whole.position, **alike)) for key in keys]
            with replay.in_step(whole):
                arguments = policy, function, items, parts, concurrency, return_exceptions
                (unsettled := Items(replay, whole, *arguments)).work_off()
            parts, whole = [history.latest(part) for part in parts], history[whole.key]
            full = policy.limit if unsettled.is_refused else None
            replay.save(whole := _ended(replay, whole, parts, return_exceptions, full))
    finally:
        # Also when the map has failed or was cut short: the finished items had their effects.
        settled = [part for part in map(history.get, keys) if part and part.is_settled]
        for part in settled if policy.undo is not None else ():
            if part.status == "complete":
                replay.loaded.undos[part.key] = Undo(part, policy, conf.tenancy.current())
    errors = {one.item: error_of(replay, one, policy) for one in settled if one.status == "failed"}
    if whole.status == "failed":
        error = errors.get(whole.facts.get("item"))  # type: ignore[arg-type]
        if error is None or isinstance(error, StepError):
            error = StepError(whole.name, whole.error_type, whole.error_message)
        replay.fail(whole, error)
    for error in errors.values():
        replay.note_failure(whole, error)
        if not return_exceptions:  # A deploy has taken the option away.
            raise error
    return [errors[one.item] if one.item in errors else replay.result_of(one) for one in settled]


def _ended(
    replay: Replay,
    whole: StepRecord,
    parts: list[StepRecord],
    return_exceptions: bool,
    full: Share | None,
) -> StepRecord:
    """The map's final record. If it has items left, the pass ends instead."""
    for part in () if return_exceptions else parts:
        if part.status == "failed":
            if full is not None:
                write(partial(limiting.withdraw, [whole]), replay.claim)
            message = f"{part.error_message} (item {part.item})"
            return records.failed(whole, part.error_type, message, item=part.item)
    if full is not None:
        replay.go_live(whole)
        waits.park(replay, [limiting.LimitWait(whole, full)])
    if any(not part.status for part in parts):
        replay.go_live(whole)
        replay.unwind(Yield())
    if backoffs := [waits.backoff(part) for part in parts if part.wakes_at]:
        waits.park(replay, backoffs)
    return records.complete(whole)


def _place(retry: StepRecord) -> tuple[datetime, int, StepRecord]:
    return retry.wakes_at or retry.started_at, retry.item, retry


class Items:
    """The items of one map that are not settled yet. One thread at a time starts and records them.

    That is the run's own, or for async items, whichever hears that one has ended.
    """

    def __init__(
        self,
        replay: Replay,
        whole: StepRecord,
        policy: Policy,
        function: Callable[[Any], Any],
        items: Sequence[Any],
        parts: list[StepRecord],
        concurrency: int,
        outlasts_failures: bool,
    ) -> None:
        self.is_refused = False  # By its limit, when it last asked.
        self._replay = replay
        self._whole = whole
        self._awaited: Future[None] | None = None
        self._policy = policy
        self._function = function
        self._items = items
        self._concurrency = concurrency
        self._outlasts_failures = outlasts_failures
        self._due = deque(part for part in parts if not part.status)
        self._later = sorted(_place(part) for part in parts if part.is_open)  # A heap.
        self._has_failed = any(part.status == "failed" for part in parts)
        # If this run has crashed its worker, the cause is among the items that were under way.
        self._suspects = {part.item for part in islice(self._due, concurrency)}
        self._ended: deque[tuple[StepRecord, Result]] = deque()
        self._has_news = threading.Event()
        self._under_way = 0
        self._escaped: BaseException | None = None

    def work_off(self) -> None:
        """Return when nothing is running and nothing more is due."""
        self._replay.note_attempt()
        if (background := background_for(self._replay, self._function)) is not None:
            self._replay.wait_or_detach(self._start_in(background), self._raise_escaped)
            return
        with self._replay.loaded.executor.parallel(self._concurrency) as executor:
            while self._advance(executor, executor.capacity(), self._has_news.set):
                self._has_news.wait(self._until_retry())
                self._has_news.clear()
        self._raise_escaped()

    def _start_in(self, background: Background) -> Future[None]:
        claim, context = self._replay.claim, defaults.fork()
        finished, turn = Future[None](), threading.Lock()
        timer_for: list[datetime] = []

        def wake(after: float = 0) -> None:
            background.call_soon(claim, take_turn, after)

        def take_turn() -> None:
            self._has_news.set()
            while self._has_news.is_set() and turn.acquire(blocking=False):
                self._has_news.clear()
                context.run(defaults.arrive)
                if not context.run(self._advance, background, self._concurrency, wake):
                    finished.set_result(None)
                    return  # The turn stays taken.
                if (pause := self._until_retry()) and timer_for != [self._later[0][0]]:
                    timer_for[:] = [self._later[0][0]]
                    wake(pause)
                turn.release()

        take_turn()
        return finished

    def _advance(
        self, executor: Executor | Background, most: int, wake: Callable[[], None]
    ) -> bool:
        """Record what has ended, and start what is due. Returns whether anything is under way."""
        with self._keeping_errors():
            self._record([self._ended.popleft() for _ in range(len(self._ended))])
        with self._keeping_errors():
            while self._under_way < most and self._has_due():
                permit = self._acquire(wake)
                if self.is_refused:
                    break
                self._start(executor, self._due.popleft(), permit, wake)
        return self._under_way > 0

    def _acquire(self, wake: Callable[[], None]) -> Permit | None:
        """The items wait as one, in the map's place."""
        if (limit := self._policy.limit) is None:
            return None
        replay = self._replay
        changed = replay.loaded.changed
        permit = limiting.acquire(replay, replay.history[self._whole.key], limit)
        self.is_refused = permit is None
        if self.is_refused and self._under_way and changed is not self._awaited:
            self._awaited = changed
            replay.loaded.listen()
            changed.add_done_callback(lambda _: wake() if self._under_way else None)
        return permit

    def _until_retry(self) -> float | None:
        if not self._later or self._later[0][0] <= (now := clock.now()):
            return None if self._under_way >= self._concurrency or not self._later else RETRY_SLACK
        return (self._later[0][0] - now).total_seconds() + RETRY_SLACK

    def _raise_escaped(self) -> None:
        if self._escaped is not None:
            raise self._escaped

    @contextmanager
    def _keeping_errors(self) -> Iterator[None]:
        """What ends the pass must wait until the other items are done."""
        try:
            yield
        except BaseException as error:
            self._escaped = self._escaped or error

    def _has_due(self) -> bool:
        replay = self._replay
        is_doomed = self._has_failed and not self._outlasts_failures
        if is_doomed or self._escaped is not None or replay.must_stop:
            return False
        is_cleared = not replay.loaded.workflow.isolate and not is_suspected(replay.claim.alarm)
        if replay.claim.host.is_isolated and is_cleared:
            return False  # On an ordinary worker, the rest can run side by side.
        while self._later and self._later[0][0] <= clock.now():
            self._due.append(heapq.heappop(self._later)[-1])
        return bool(self._due)

    def _start(
        self,
        executor: Executor | Background,
        part: StepRecord,
        permit: Permit | None,
        wake: Callable[[], None],
    ) -> None:
        def done(result: Result) -> None:
            open_attempts.end(replay.claim, part, result)
            self._ended.append((part, result))
            wake()

        replay = self._replay
        if not part.status:
            part.started_at = clock.now()  # It may have waited for earlier items.
        attempt = attempt_at(replay, part, self._policy, self._function, self._items[part.item])
        attempt.permit = permit
        open_attempts.begin(replay.claim, part)
        executor.submit(replay.claim, attempt, done)
        self._under_way += 1

    def _record(self, ended: list[tuple[StepRecord, Result]]) -> None:
        self._under_way -= len(ended)
        changed = []
        for part, result in ended:
            with self._keeping_errors():
                changed.append(record_after(self._replay, part, self._policy, result))
                self._suspects.discard(part.item)
        if changed:
            self._replay.save(*changed, is_progress=not self._suspects)
        for part, result in ended:
            log_failure(self._replay, part, self._policy, result)
        for record in changed:
            self._has_failed |= record.status == "failed"
            if record.is_open:
                heapq.heappush(self._later, _place(record))
