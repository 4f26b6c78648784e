"""`step.map`: items side by side, each recorded, retried and timed on its own."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from queue import Empty, SimpleQueue
from typing import Any

from django_agents.core.errors import StepError
from django_agents.core.names import quoted
from django_agents.database.clock import clock
from django_agents.execution import kernel
from django_agents.execution.attempt import Result
from django_agents.execution.executors import Executor
from django_agents.workflows import records, waits
from django_agents.workflows.attempts import Policy, Undo, attempt_at, log_failure, record_after
from django_agents.workflows.models import StepRecord
from django_agents.workflows.replay import Replay, Yield

# How often a map that is waiting for some items looks whether others' retries are due.
RETRY_CHECK_SECONDS = 0.05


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
                replay.save(whole := records.waiting(whole, None, items=len(items)))
            parts = [replay.history.get(k) or replay.blank(k, "map", whole.position) for k in keys]
            executor = kernel.executor_of(replay.claim)
            with replay.in_step(whole), executor.parallel(concurrency) as parallel:
                Items(replay, policy, function, items, parts).work_off(parallel)
            replay.save(whole := _ended(replay, whole, [replay.history.get(key) for key in keys]))
    finally:
        # Also when the map has failed or was cut short: the finished items had their effects.
        done = [r for r in map(replay.history.get, keys) if r and r.status == "complete"]
        if policy.undo is not None:
            replay.undos += [Undo(record, policy) for record in done]
    if whole.status == "failed":
        replay.fail(whole, StepError(whole.name, whole.error_type, whole.error_message))
    return [replay.result_of(record) for record in done]


def _ended(replay: Replay, whole: StepRecord, parts: list[StepRecord | None]) -> StepRecord:
    """The map's final record. If it has items left, the pass ends instead."""
    for part in parts:
        if part is not None and part.status == "failed":
            message = f"{part.error_message} (item {part.item})"
            return records.failed(whole, part.error_type, message)
    if any(part is None for part in parts):
        replay.unwind(Yield())
    if backoffs := [waits.backoff(part) for part in parts if part and part.wakes_at]:
        waits.park(replay, backoffs)
    return records.complete(whole)


def _place(retry: StepRecord) -> tuple[datetime, int, StepRecord]:
    return retry.wakes_at or retry.started_at, retry.item, retry


class Items:
    """The items of one map that are not settled yet. Only the run's own thread records them."""

    def __init__(
        self,
        replay: Replay,
        policy: Policy,
        function: Callable[[Any], Any],
        items: Sequence[Any],
        parts: list[StepRecord],
    ) -> None:
        self._replay = replay
        self._policy = policy
        self._function = function
        self._items = items
        self._due = deque(part for part in parts if not part.status)
        self._later = sorted(_place(part) for part in parts if part.status == "retrying")  # A heap.
        self._has_failed = any(part.status == "failed" for part in parts)
        self._ended: SimpleQueue[tuple[StepRecord, Result]] = SimpleQueue()
        self._under_way = 0
        self._escaped: BaseException | None = None

    def work_off(self, executor: Executor) -> None:
        """Return when nothing is running and nothing more is due."""
        while True:
            with self._keeping_errors():
                while self._under_way < executor.capacity() and self._has_due():
                    self._start(executor, self._due.popleft())
            if not self._under_way:
                break
            with self._keeping_errors():
                self._record(self._collect())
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
        if self._has_failed or self._escaped is not None or self._replay.must_stop:
            return False
        while self._later and self._later[0][0] <= clock.now():
            self._due.append(heapq.heappop(self._later)[-1])
        return bool(self._due)

    def _start(self, executor: Executor, part: StepRecord) -> None:
        replay = self._replay
        attempt = attempt_at(replay, part, self._policy, self._function, self._items[part.item])
        executor.submit(replay.claim, attempt, lambda result: self._ended.put((part, result)))
        self._under_way += 1

    def _collect(self) -> list[tuple[StepRecord, Result]]:
        ended = []
        with suppress(Empty):
            ended.append(self._ended.get(timeout=RETRY_CHECK_SECONDS if self._later else None))
            while True:
                ended.append(self._ended.get_nowait())
        self._under_way -= len(ended)
        return ended

    def _record(self, ended: list[tuple[StepRecord, Result]]) -> None:
        changed = []
        for part, result in ended:
            with self._keeping_errors():
                changed.append(record_after(self._replay, part, result))
        if changed:
            self._replay.save(*changed)
        for part, result in ended:
            log_failure(self._replay, part, result)
        for record in changed:
            self._has_failed |= record.status == "failed"
            if record.status == "retrying":
                heapq.heappush(self._later, _place(record))
