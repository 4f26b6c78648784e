"""The test kit's executor: one attempt at a time, on the caller's connection, with no timeouts."""

from contextlib import AbstractContextManager, nullcontext

from django_agents.execution.attempt import Attempt
from django_agents.execution.context import Execution
from django_agents.execution.executors import Done, Executor
from django_agents.queue.claim import Claim


class InlineExecutor:
    def capacity(self) -> int:
        return 1

    def submit(self, claim: Claim, attempt: Attempt, done: Done) -> None:
        done(Execution(attempt, claim).run())

    def parallel(self, most: int) -> AbstractContextManager[Executor]:
        return nullcontext(self)
