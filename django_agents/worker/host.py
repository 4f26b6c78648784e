"""What a worker and its isolated processes share: how the work that they run commits."""

import contextvars
from abc import abstractmethod
from collections.abc import Sequence

from django.dispatch import Signal

from django_agents.core.conf import conf
from django_agents.core.untraced import untraced
from django_agents.database import watchdog
from django_agents.database.dialects import dialect_of
from django_agents.database.routing import connection
from django_agents.database.transactions import in_transaction
from django_agents.execution import kernel, loop
from django_agents.queue.claim import Host
from django_agents.queue.commit import commit_batch
from django_agents.queue.writes import Outcome, Write
from django_agents.worker.committer import Committer


class CommittingHost(Host):
    def __init__(self) -> None:
        self.committer = Committer(self)
        dialect = dialect_of(connection())
        self._may_commit_here = dialect.has_local_limits
        # With one writer, a long wait is only for the lock.
        self.reply_timeout = None if dialect.has_one_writer else conf.worker_timeout.total_seconds()
        self.committer.reply_timeout = self.reply_timeout
        self.committer.retry_committer.reply_timeout = self.reply_timeout

    @abstractmethod
    def has_one_job(self) -> bool:
        """Whether the calling thread runs the only one, so that there is nothing to batch."""

    @abstractmethod
    def try_writing(self) -> None: ...

    def submit(self, write: Write) -> None:
        self.committer.submit(write)

    def commit_here(self, write: Write) -> bool:
        if not self._may_commit_here or not self.has_one_job() or in_transaction():
            return False
        try:
            with watchdog.expecting_answers(connection(), conf.worker_timeout.total_seconds()):
                # In a context of its own, as on the committer's thread.
                contextvars.Context().run(untraced, commit_batch, [write])
        except Exception:
            return False  # The committer knows what to do about trouble.
        return True

    def on_settled(self, writes: Sequence[Write]) -> None:
        if outcomes := [one for one in writes if isinstance(one, Outcome) and one.was_applied]:
            kernel.log(outcomes)

    def on_capacity(self) -> None:
        pass

    def send(self, signal: Signal) -> None:
        if signal.has_listeners():
            with loop.for_async_to_sync():
                signal.send_robust(type(self))
