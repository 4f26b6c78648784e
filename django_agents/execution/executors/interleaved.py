"""The test kit's way to have several async attempts under way, with its one thread."""

import asyncio
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from asgiref.sync import SyncToAsync

from django_agents.execution.attempt import Attempt, Result
from django_agents.execution.context import Execution
from django_agents.execution.sync_calls import Call, Pools, SyncCalls
from django_agents.queue.claim import Claim


class Interleaved:
    """The coroutines run on the event loop. `post` has the kit's thread do all the rest."""

    def __init__(self, post: Callable[[Call], None]) -> None:
        self._post = post
        self._loop: asyncio.AbstractEventLoop = SyncToAsync.threadlocal.main_event_loop
        self._pools = Pools(self.call_soon, lambda _, call: threading.Thread(target=call).start())

    def has_room(self, claim: Claim) -> bool:
        return True

    def call_soon(self, claim: Claim | None, call: Call, after: float = 0) -> None:
        if after > 0:
            self._loop.call_soon_threadsafe(self._loop.call_later, after, self._post, call)
        else:
            self._post(call)

    def submit(self, claim: Claim, attempt: Attempt, done: Callable[[Result], None]) -> None:
        execution, calls = Execution(attempt, claim), SyncCalls(self._pools, claim)

        def end() -> None:
            done(execution.end())

        def start(awaitable: Any) -> None:
            coroutine = execution.settle(execution.until_abandoned(awaitable))
            task = self._loop.create_task(coroutine, context=execution.context)
            task.add_done_callback(lambda _: calls.close(partial(self._post, end)))

        if (awaitable := execution.start()) is None:
            end()
        else:
            execution.context.run(calls.use)
            self._loop.call_soon_threadsafe(start, awaitable)
