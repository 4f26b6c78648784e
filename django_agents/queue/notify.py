"""Tells workers that there is something new. Only a hint: polling is the guarantee."""

import time
from collections.abc import Iterable
from functools import partial
from typing import Protocol

from django.db import transaction

from django_agents.database.dialects import PostgreSQL, dialect_of
from django_agents.database.routing import alias, connection

CHANNEL = "django_agents"
# A process sends at most one NOTIFY in this time. For the ones that it leaves out, a worker
# looks a second time after each that it gets.
COALESCE_SECONDS = 0.01


class LocalWorker(Protocol):
    def expect_work(self) -> None: ...

    def on_signal(self, alarm_ids: Iterable[int], signal: int) -> None: ...


local_workers: list[LocalWorker] = []
_notified_at = 0.0


def wake_after_commit() -> None:
    # Not inside the transaction, where NOTIFY would serialise all commits on the server.
    transaction.on_commit(_wake, using=alias(), robust=True)


def signal_after_commit(alarm_ids: list[int], signal: int) -> None:
    """Let a claim that this very process holds hear its signal without delay."""
    for worker in local_workers:
        transaction.on_commit(partial(worker.on_signal, alarm_ids, signal), using=alias())


def _wake() -> None:
    global _notified_at
    for worker in local_workers:
        worker.expect_work()
    dialect = dialect_of(connection())
    if isinstance(dialect, PostgreSQL) and time.monotonic() - _notified_at > COALESCE_SECONDS:
        _notified_at = time.monotonic()
        dialect.notify(CHANNEL)
