"""The connections of a worker's threads, which outlive any request."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django.db import Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from django_agents.core.conf import conf
from django_agents.core.logs import logger
from django_agents.database import watchdog
from django_agents.database.compiled import plans
from django_agents.database.dialects import DIALECTS, dialect_of
from django_agents.database.routing import alias
from django_agents.database.session import Session

# A connection that has been idle this long is tried before it is trusted.
TRUST_SECONDS = 0.5


def leave_pools() -> None:
    """Connect directly in this process. Threads that keep their connections would drain a pool."""
    for current in connections.all():
        if current.settings_dict["OPTIONS"].get("pool"):
            current.close()
            current.close_pool()  # type: ignore[attr-defined]
            del current.settings_dict["OPTIONS"]["pool"]


class Kept:
    """One of Django's connections, which a thread keeps from one piece of work to the next."""

    def __init__(self, current: BaseDatabaseWrapper, *, runs_users_code: bool) -> None:
        self.current = current
        self.set_up_wrappers: list[Any] = []  # Those that `connection_created` has installed.
        self._runs_users_code = runs_users_code
        self._session: Session | None = None
        self._used_at: float | None = None  # None while Django sets a connection up.
        self._connect = current.connect
        vars(current).update(connect=self._connect_anew, close_if_health_check_failed=self._check)

    @property
    def is_in_transaction(self) -> bool:
        current = self.current
        return current.in_atomic_block or current.autocommit != current.settings_dict["AUTOCOMMIT"]

    def is_changed(self) -> bool:
        """Whether it may differ from a new connection in a way that later work could notice."""
        if self.current.connection is None:
            return False
        return self.is_in_transaction or (self._session is not None and self._session.is_changed())

    def answers(self) -> bool:
        current = self.current
        if current.alias != alias():
            return current.is_usable()
        with watchdog.expecting_answers(current, conf.worker_timeout.total_seconds()):
            return current.is_usable()

    def drop(self) -> None:
        # Or Django would keep the closed connection.
        self.current.in_atomic_block = self.current.closed_in_transaction = False
        self.current.atomic_blocks.clear()
        with suppress(Error):
            self.current.close()

    def _connect_anew(self) -> None:
        current, before = self.current, self.current.execute_wrappers.copy()
        self._used_at = self._session = None
        self._connect()
        self._used_at = time.monotonic()
        self.set_up_wrappers += [one for one in current.execute_wrappers if one not in before]
        if current.vendor in DIALECTS:
            dialect_of(current).prepare_for_cut_off()
            if self._runs_users_code:
                self._session = Session(dialect_of(current))
        if current.alias == alias():
            watchdog.note_connected(current, conf.worker_timeout.total_seconds())
            plans.start(current)

    def _check(self) -> None:
        """Widen Django's health check from once a request to any statement after a pause."""
        current, now = self.current, time.monotonic()
        watchdog.note_statement(current, now)
        if self._used_at is None or current.connection is None:
            return
        idle, self._used_at = now - self._used_at, now
        if idle > TRUST_SECONDS and current.autocommit and not self.answers():
            self.drop()


class ThreadConnections:
    """The connections of the thread that makes this object."""

    def __init__(self, *, runs_users_code: bool = False) -> None:
        self.all = [Kept(one, runs_users_code=runs_users_code) for one in connections.all()]
        vars(threading.current_thread())["agents_connections"] = self

    def tidy(self) -> None:
        """Between two pieces of work: let nothing of the first reach the second."""
        for kept in self.all:
            current = kept.current
            if current.connection is None:
                continue
            current.queries_log.clear()
            if (current.errors_occurred and not kept.answers()) or kept.is_changed():
                kept.drop()
            elif current.errors_occurred:
                plans.start(current)
            current.errors_occurred = False

    def close(self) -> None:
        for kept in self.all:
            kept.drop()

    def cut_off(self) -> None:
        """From another thread: make this one give up its locks."""
        for current in (kept.current for kept in self.all):
            if current.connection is not None and current.vendor in DIALECTS:
                try:
                    dialect_of(current).cut_off()
                except Exception as error:
                    logger.warning("Could not cut off a timed-out connection: %r", error)


def connections_of(thread: threading.Thread) -> ThreadConnections | None:
    """None for a thread that is not a worker's own."""
    return vars(thread).get("agents_connections")


@contextmanager
def clean_sessions() -> Iterator[None]:
    """Undo what the block does to a worker's connections.

    One that was changed before the block is left alone, since a step must see what its run has set.
    """
    own = connections_of(threading.current_thread())
    before = (
        [(k, k.is_changed(), k.current.execute_wrappers.copy()) for k in own.all] if own else []
    )
    try:
        yield
    finally:
        for kept, was_changed, wrappers in before:
            current = kept.current
            if current.execute_wrappers != wrappers:
                new = [one for one in current.execute_wrappers if one not in wrappers]
                current.execute_wrappers[:] = wrappers + [
                    w for w in new if w in kept.set_up_wrappers
                ]
            if not was_changed and kept.is_changed():
                if kept.is_in_transaction and current.connection is not None:
                    logger.warning("A transaction was left open, and is rolled back")
                kept.drop()
