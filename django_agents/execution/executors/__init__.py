"""Where attempts run, and who times them out."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol, TypeAlias

from django_agents.execution import defaults
from django_agents.execution.attempt import Attempt, Result
from django_agents.execution.context import Execution
from django_agents.execution.executors.interleaved import Interleaved
from django_agents.queue.claim import Claim

Done: TypeAlias = Callable[[Result], None]
Post: TypeAlias = Callable[[Callable[[], None]], None]


class Executor(Protocol):
    # Where async attempts go on without their caller. None if they end before `submit` returns.
    @property
    def background(self) -> "Background | None": ...

    def capacity(self) -> int:
        """How many attempts one caller may have under way."""

    def submit(self, claim: Claim, attempt: Attempt, done: Done) -> None:
        """Run `attempt`, and call `done` once, on any thread.

        An executor that runs it on the calling thread loses that thread to a timeout. `done` then
        hears of it on another, and no attempt that the thread was inside of is reported any more.
        """

    def parallel(self, most: int) -> AbstractContextManager["Executor"]:
        """An executor that runs up to `most` attempts side by side, while the caller goes on."""

    def spawn(self, claim: Claim, call: Callable[[], None], *, may_queue: bool) -> None:
        """Make `call`, which submits attempts, in the caller's context: on another thread, if any.

        With `may_queue` it waits its turn for one of the threads that bound plain code.
        """

    def background_with(self, post: Post) -> "Background | None":
        """As `background`, for a caller that makes the calls given to `post` while it waits."""


class Background(Protocol):
    def has_room(self, claim: Claim) -> bool: ...

    def submit(self, claim: Claim, attempt: Attempt, done: Done) -> None:
        """As `Executor.submit`, but it returns at once."""

    def call_soon(self, claim: Claim, call: Callable[[], None], after: float = 0) -> None:
        """Have some thread do a little of the app's own work for `claim`."""


class InlineExecutor:
    """The test kit's: one attempt at a time, on the caller's connection, with no timeouts."""

    background = None

    def capacity(self) -> int:
        return 1

    def submit(self, claim: Claim, attempt: Attempt, done: Done) -> None:
        done(Execution(attempt, claim).run())

    def parallel(self, most: int) -> AbstractContextManager[Executor]:
        return nullcontext(self)

    def spawn(self, claim: Claim, call: Callable[[], None], *, may_queue: bool) -> None:
        defaults.fork().run(call)

    def background_with(self, post: Post) -> Background | None:
        return Interleaved(post)
