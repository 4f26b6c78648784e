"""The executor of an isolated process: one attempt at a time, on its main thread.

It enforces no timeouts. The parent reads them on the scoreboard, and kills the process.
"""

import threading
from collections.abc import Awaitable
from typing import Any

from django_agents.database import lifecycle
from django_agents.execution import loop, sync_calls, thread_state
from django_agents.execution.attempt import Attempt
from django_agents.execution.context import Execution
from django_agents.execution.executors import Done, InlineExecutor, Post
from django_agents.execution.scoreboard import Scoreboard
from django_agents.execution.sync_calls import Pools, SyncCalls
from django_agents.queue.claim import Claim


class MainThreadExecutor(InlineExecutor):
    def __init__(self, scoreboard: Scoreboard, pools: Pools) -> None:
        self._scoreboard = scoreboard
        self._pools = pools
        sync_calls.install(loop.shared().loop, pools)

    def submit(self, claim: Claim, attempt: Attempt, done: Done) -> None:
        execution = Execution(attempt, claim)
        execution.post(self._scoreboard)
        with lifecycle.CleanSessions():
            if (awaitable := execution.start()) is not None:
                if thread_state.is_changed():
                    execution.wait_here(awaitable)
                else:
                    self._await(execution, awaitable)
            result = execution.end()
        done(result)

    def background_with(self, post: Post) -> None:
        """Otherwise a crash could not be blamed on one attempt."""

    def _await(self, execution: Execution, awaitable: Awaitable[Any]) -> None:
        calls, closed = SyncCalls(self._pools, execution.claim), threading.Event()
        execution.context.run(calls.use)
        loop.shared().run_here(execution.settle(awaitable), execution.context)
        calls.close(closed.set)
        closed.wait()
        execution.has_left_transaction = calls.has_left_transaction
