"""`run.wait()`."""

import asyncio
import time
from collections.abc import Callable, Iterator
from typing import Any

from asgiref.sync import sync_to_async

from django_agents.core import errors
from django_agents.core.durations import Duration, to_timedelta
from django_agents.database.transactions import in_transaction
from django_agents.workflows.models import FINISHED, WorkflowRun

# Set by the test kit, which has no worker to wait for and runs the work itself.
stand_in: list[Callable[[], object]] = []


def wait(run: WorkflowRun, timeout: Duration | None) -> Any:
    for pause in _pauses(run, timeout):
        time.sleep(pause)
        if _has_ended(run):
            break
    return _result(run)


async def wait_async(run: WorkflowRun, timeout: Duration | None) -> Any:
    for pause in _pauses(run, timeout):
        await asyncio.sleep(pause)
        if await sync_to_async(_has_ended)(run):
            break
    return _result(run)


def _pauses(run: WorkflowRun, timeout: Duration | None) -> Iterator[float]:
    seconds = float("inf") if timeout is None else to_timedelta(timeout, "timeout").total_seconds()
    started = time.monotonic()
    yield 0
    while not stand_in and (waited := time.monotonic() - started) < seconds:
        yield min(max(waited / 10, 0.002), 0.25, seconds - waited)
    doing = f" for {run.waiting_for}" if run.status == "waiting" else ""
    raise errors.WorkflowTimeoutError(f"The run {run} has not finished: it is {run.status}{doing}.")


def _has_ended(run: WorkflowRun) -> bool:
    run.check_database()
    for drain in stand_in:
        drain()
    rows = WorkflowRun.objects.filter(pk=run.pk)
    latest = rows.values("status", "waiting_for").first()
    if latest is not None and latest["status"] in FINISHED:
        latest = rows.values().first()
    if latest is None:
        raise errors.WorkflowNotFound(f"The run {run} has been deleted.")
    vars(run).update(latest)
    if run.status not in FINISHED and in_transaction() and not stand_in:
        raise errors.AgentsError(
            "wait() cannot be used inside a transaction: no worker sees the run until it commits."
        )
    return run.status in FINISHED


def _result(run: WorkflowRun) -> Any:
    if run.status == "errored":
        raise errors.WorkflowFailedError(f"The run {run} ended with {run.error}")
    if run.status == "terminated":
        raise errors.WorkflowFailedError(f"The run {run} was terminated.")
    return run.result
