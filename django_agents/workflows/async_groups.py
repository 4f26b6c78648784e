"""`gather` and `race` in async code. Each branch is a task, and is stopped by cancelling that."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from functools import partial
from typing import Any

from django_agents.workflows import records
from django_agents.workflows.async_run import AsyncRun
from django_agents.workflows.branch import Branch
from django_agents.workflows.groups import End, Group
from django_agents.workflows.models import StepRecord
from django_agents.workflows.replay import Replay


async def await_group(
    run: AsyncRun,
    outer: Branch,
    record: StepRecord,
    group: Group,
    call: Callable[[str], Coroutine[Any, Any, Any]],
) -> Any:
    loaded = run.loaded
    record = loaded.history.latest(record)
    recorded = group.recorded_first(loaded, record)
    if not record.status and not loaded.run.undoing:
        record.started_at = run.now
        loaded.history.mark(records.waiting(record, None))
    tasks = {label: asyncio.create_task(call(label)) for label in group.functions}
    try:
        ends, first = await _until_decided(group, tasks, recorded)
        await _cancel(tasks.values())
    except asyncio.CancelledError:
        run.withdraw(record)
        await _cancel(tasks.values())
        raise

    def settle(replay: Replay, record: StepRecord) -> Any:
        if not record.is_settled or first != recorded:
            replay.go_live(record)
            replay.save(record := group.settled(record, ends, first))
        if first is not None and (error := ends[first].error) is not None:
            replay.fail(record, error)
        return group.result(ends, first)

    return await run.submit(outer, record, settle)


async def _until_decided(
    group: Group, tasks: dict[str, asyncio.Task[Any]], recorded: str | None
) -> tuple[dict[str, End], str | None]:
    ends: dict[str, End] = {}
    deciding: deque[str] = deque()
    has_news = asyncio.Event()

    def note(label: str, task: asyncio.Task[Any]) -> None:
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        ends[label] = End(None if error else task.result(), error)
        if group.stops_the_rest(ends[label]):
            deciding.append(label)
        has_news.set()

    for label, task in tasks.items():
        task.add_done_callback(partial(note, label))
    while True:
        if recorded is not None and recorded in deciding:
            return ends, recorded
        if (recorded is None or recorded in ends) and (deciding or len(ends) == len(tasks)):
            return ends, next(iter(deciding), None)
        await has_news.wait()
        has_news.clear()


async def _cancel(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """As a `TaskGroup` does, this lets their `finally` blocks take steps."""
    if running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running)
