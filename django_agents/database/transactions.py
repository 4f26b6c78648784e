"""Transactions on the app's database, and retrying them after a deadlock or a lock timeout."""

import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeGuard, TypeVar

from django.db import Error, transaction

from django_agents.database import lifecycle
from django_agents.database.dialects import dialect_of
from django_agents.database.routing import connection

T = TypeVar("T")

PATIENCE_SECONDS = 60

# SQLite polls for its write lock, with ever longer sleeps. A worker's threads queue here instead.
_worker_writer = threading.Lock()


def in_transaction() -> bool:
    current = connection()
    return current.in_atomic_block or (current.connection is not None and not current.autocommit)


def is_contention(error: BaseException) -> bool:
    return _is_of_our_kind(error) and dialect_of(connection()).is_contention(error)


def is_outage(error: BaseException) -> bool:
    return _is_of_our_kind(error) and dialect_of(connection()).is_outage(error)


def is_out_of_space(error: BaseException) -> bool:
    return _is_of_our_kind(error) and dialect_of(connection()).is_out_of_space(error)


def _is_of_our_kind(error: BaseException) -> TypeGuard[Error]:
    """A project's other databases may have other drivers, whose codes mean other things."""
    driver = connection().Database  # type: ignore[attr-defined]
    return isinstance(error, Error) and isinstance(error.__cause__, driver.Error)


def is_transient(error: BaseException) -> bool:
    """Whether the same statements can succeed later."""
    return is_contention(error) or is_outage(error)


@contextmanager
def write_transaction(*, is_shared: bool = False) -> Iterator[None]:
    """A transaction, or a savepoint in the caller's, that is going to write.

    One that is shared with users' code is an ordinary `atomic` in every way.
    """
    current = connection()
    dialect = dialect_of(current)
    is_own = not is_shared and not in_transaction() and current.settings_dict["AUTOCOMMIT"]
    inside = dialect.own_transaction() if is_own else nullcontext()
    with transaction.atomic(using=current.alias), inside:
        dialect.begin_writing()
        yield


@contextmanager
def worker_transaction() -> Iterator[None]:
    """A short transaction of a worker's own. It fails soon on a lock that someone else holds."""
    current = connection()
    dialect = dialect_of(current)
    queue: AbstractContextManager[object] = nullcontext()
    if dialect.has_one_writer:
        queue = _worker_writer
    # Under the test kit the connection is the test's, whose settings are not ours to change.
    is_workers_own = lifecycle.connections_of(threading.current_thread()) is not None
    with queue, write_transaction():
        if is_workers_own:
            dialect.limit_waiting()
            dialect.tolerate_bad_text()
        yield


def retry_on_contention(action: Callable[[], T]) -> T:
    """Repeat `action` while it loses to other writers. Only a whole transaction can repeat."""
    if in_transaction():
        return action()
    give_up_at = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return action()
        except Error as error:
            if not is_contention(error) or time.monotonic() > give_up_at:
                raise
        time.sleep(random.uniform(0.001, 0.05))
