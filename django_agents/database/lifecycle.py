"""The connections of a worker's threads, which outlive any request."""

import logging
import time
from contextlib import suppress

from django.db import Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from django_agents.core.conf import conf
from django_agents.database import watchdog
from django_agents.database.compiled import plans
from django_agents.database.dialects import DIALECTS, dialect_of
from django_agents.database.routing import alias

logger = logging.getLogger("django_agents")

# A connection that has been idle this long is tried before it is trusted.
TRUST_SECONDS = 0.5


def leave_pools() -> None:
    """Connect directly in this process. Threads that keep their connections would drain a pool."""
    for current in connections.all():
        if current.settings_dict["OPTIONS"].get("pool"):
            current.close()
            current.close_pool()  # type: ignore[attr-defined]
            del current.settings_dict["OPTIONS"]["pool"]


class ThreadConnections:
    """The connections of the thread that makes this object."""

    def __init__(self) -> None:
        self._all = connections.all()
        for current in self._all:
            _reconnect_after_idling(current)

    def tidy(self) -> None:
        """Between two pieces of work: let nothing of the first reach the second."""
        for current in self._all:
            if current.connection is None:
                continue
            current.queries_log.clear()
            left_open = current.autocommit != current.settings_dict["AUTOCOMMIT"]
            if left_open or (current.errors_occurred and not _answers(current)):
                _drop(current)
            elif current.errors_occurred:
                plans.start(current)
            current.errors_occurred = False

    def close(self) -> None:
        for current in self._all:
            _drop(current)

    def cut_off(self) -> None:
        """From another thread: make this one give up its locks."""
        for current in self._all:
            if current.connection is not None and current.vendor in DIALECTS:
                try:
                    dialect_of(current).cut_off()
                except Exception as error:
                    logger.warning("Could not cut off a timed-out connection: %r", error)


def _answers(current: BaseDatabaseWrapper) -> bool:
    if current.alias != alias():
        return current.is_usable()
    with watchdog.expecting_answers(current, conf.worker_timeout.total_seconds()):
        return current.is_usable()


def _drop(current: BaseDatabaseWrapper) -> None:
    current.in_atomic_block = False  # Or Django would keep the closed connection.
    with suppress(Error):
        current.close()


def _reconnect_after_idling(current: BaseDatabaseWrapper) -> None:
    """Widen Django's health check from once a request to any statement that follows a pause."""
    used, used_at = None, time.monotonic()

    def check() -> None:
        nonlocal used, used_at
        # Django also calls this while it sets up a new connection, which a query would spoil.
        idle = time.monotonic() - used_at if current.connection is used else 0
        is_new = current.connection is not None and current.connection is not used
        if is_new and current.vendor in DIALECTS:
            dialect_of(current).prepare_for_cut_off()
            if current.alias == alias():
                watchdog.note_connected(current, conf.worker_timeout.total_seconds())
                plans.start(current)
        used, used_at = current.connection, time.monotonic()
        watchdog.note_statement(current, used_at)
        between_transactions = current.connection is not None and current.autocommit
        if idle > TRUST_SECONDS and between_transactions and not _answers(current):
            _drop(current)

    current.close_if_health_check_failed = check  # type: ignore[method-assign]
