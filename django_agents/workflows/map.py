"""`step.map`: items side by side, each recorded, retried and timed on its own."""

import heapq
import threading
from collections import deque
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from django_agents.core.errors import StepError
from django_agents.core.names import quoted
from django_agents.database.clock import clock
from django_agents.database.lifecycle import ThreadConnections
from django_agents.execution.executors import threads
from django_agents.workflows import records
from django_agents.workflows.attempts import Attempt, Policy, Undo, next_attempt_of
from django_agents.workflows.models import StepRecord
from django_agents.workflows.replay import Park, Replay, Yield

WATCH_SECONDS = 0.05


def perform_map(
    replay: Replay,
    whole: StepRecord,
    policy: Policy,
    function: Callable[[Any], Any],
    items: Sequence[Any],
    concurrency: int,
) -> list[Any]:
    if whole.status and whole.facts["items"] != len(items):
        replay.refuse(
            f"The step {quoted(whole.name)} was recorded with {whole.facts['items']} items, and "
            f"now has {len(items)}. Get the items from an earlier step, so that they stay the same."
        )
    keys = [whole.key._replace(item=index) for index in range(len(items))]
    replay.check_room_for(sum(key not in replay.history for key in [whole.key, *keys]))
    try:
        if not whole.is_settled:
            replay.go_live(whole)
            if not whole.status:
                whole = replay.save(records.waiting(whole, None, items=len(items)))
            parts = [replay.history.get(k) or replay.blank(k, "map", whole.position) for k in keys]
            Items(replay, whole, policy, function, items, parts).work_off(concurrency)
            whole = _conclude(replay, whole, [replay.history.get(key) for key in keys])
    finally:
        # Also when the map has failed or was cut short: the finished items had their effects.
        done = [r for r in map(replay.history.get, keys) if r and r.status == "complete"]
        if policy.undo is not None:
            replay.undos += [Undo(record, policy) for record in done]
    if whole.status == "failed":
        replay.fail(whole, StepError(whole.name, whole.error_type, whole.error_message))
    return [replay.result_of(record) for record in done]


def _conclude(replay: Replay, whole: StepRecord, parts: list[StepRecord | None]) -> StepRecord:
    for part in parts:
        if part is not None and part.status == "failed":
            message = f"{part.error_message} (item {part.item})"
            return replay.save(records.failed(whole, part.error_type, message))
    if any(part is None for part in parts):
        replay.unwind(Yield())
    if retries := [(part.wakes_at, part.item, part) for part in parts if part and part.wakes_at]:
        wakes_at, _, first = min(retries)
        replay.unwind(Park(next_attempt_of(first), wakes_at))
    return replay.save(records.complete(whole))


def _place(retry: StepRecord) -> tuple[datetime, int, StepRecord]:
    return retry.wakes_at or retry.started_at, retry.item, retry


class Items:
    """The items of one map that are not settled yet, and the threads that work on them."""

    def __init__(
        self,
        replay: Replay,
        whole: StepRecord,
        policy: Policy,
        function: Callable[[Any], Any],
        items: Sequence[Any],
        parts: list[StepRecord],
    ) -> None:
        self._replay = replay
        self._whole = whole
        self._policy = policy
        self._function = function
        self._items = items
        self._due = deque(part for part in parts if not part.status)
        self._later = sorted(_place(part) for part in parts if part.status == "retrying")  # A heap.
        self._has_failed = any(part.status == "failed" for part in parts)
        self._escaped: BaseException | None = None
        self._threads: dict[threading.Thread, tuple[Attempt, ThreadConnections] | None] = {}
        self._changed = threading.Condition()

    def work_off(self, concurrency: int) -> None:
        """Return when nothing is running and nothing more is due."""
        replay = self._replay
        replay.step_under_way = self._whole
        replay.claim.watch(None, replay.timed_out)
        try:
            if replay.claim.host.has_threads:
                self._supervise(concurrency)
            else:
                while (attempt := self._next()) is not None:
                    self._record(attempt, self._call(attempt))
        finally:
            replay.step_under_way = None
        if self._escaped is not None:
            raise self._escaped
        replay.watch_own_code()

    def _supervise(self, concurrency: int) -> None:
        while True:
            with self._changed:
                for _ in range(min(concurrency - len(self._threads), self._count_due())):
                    thread = threading.Thread(target=self._serve, name="agents-map", daemon=True)
                    thread.start()
                    self._threads[thread] = None
                if not self._threads:
                    return
                self._changed.wait(WATCH_SECONDS)
                overdue = self._abandon_overdue()
            for attempt in overdue:
                self._guarded(lambda: self._record(attempt, attempt.timed_out()))  # noqa: B023

    def _abandon_overdue(self) -> list[Attempt]:
        overdue = []
        for thread, work in list(self._threads.items()):
            if work is not None and work[0].deadline.has_passed:
                attempt, connections = work
                attempt.execution.is_abandoned = True
                del self._threads[thread]
                threads.abandon(thread, connections)
                overdue.append(attempt)
        return overdue

    def _serve(self) -> None:
        connections = ThreadConnections()
        try:
            self._guarded(lambda: self._take_items(connections))
        finally:
            connections.close()
            with self._changed:
                self._threads.pop(threading.current_thread(), None)
                self._changed.notify()

    def _take_items(self, connections: ThreadConnections) -> None:
        thread = threading.current_thread()
        while True:
            with self._changed:
                if (attempt := self._next()) is None:
                    return
                self._threads[thread] = attempt, connections
            result = self._call(attempt)
            with self._changed:
                if attempt.execution.is_abandoned:
                    return
                self._threads[thread] = None
            self._record(attempt, result)
            connections.tidy()

    def _guarded(self, action: Callable[[], None]) -> None:
        """Keep what `action` raises for the run's own thread, until the other items are done."""
        try:
            action()
        except BaseException as error:
            self._escaped = self._escaped or error

    def _count_due(self) -> int:
        if self._has_failed or self._escaped is not None or self._replay.must_stop:
            return 0
        while self._later and self._later[0][0] <= clock.now():
            self._due.append(heapq.heappop(self._later)[-1])
        return len(self._due)

    def _next(self) -> Attempt | None:
        if not self._count_due():
            return None
        return Attempt(self._replay, self._due.popleft(), self._policy)

    def _call(self, attempt: Attempt) -> StepRecord | BaseException:
        try:
            return attempt.call(self._function, self._items[attempt.record.item])
        except BaseException as error:
            return error

    def _record(self, attempt: Attempt, result: StepRecord | BaseException) -> None:
        record = attempt.failed(result) if isinstance(result, BaseException) else result
        self._replay.save(record)
        attempt.log()
        with self._changed:
            self._has_failed |= record.status == "failed"
            if record.status == "retrying":
                heapq.heappush(self._later, _place(record))
