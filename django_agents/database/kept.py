"""One of Django's connections, as a worker's thread keeps it from one piece of work to the next."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import ref

from django.db import Error
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.dummy.base import DatabaseWrapper as DummyWrapper

from django_agents.core.conf import conf
from django_agents.core.logs import logger
from django_agents.database import watchdog
from django_agents.database.compiled import plans
from django_agents.database.dialects import DIALECTS, dialect_of
from django_agents.database.lost_replies import Watch
from django_agents.database.pool import ConnectionPool, Open
from django_agents.database.routing import alias
from django_agents.database.session import Session

# A connection that has been idle this long is tried before it is trusted.
TRUST_SECONDS = 0.5
# Django's methods that use the driver's connection, which no other thread may take meanwhile.
USES = (
    "close",
    "close_if_unusable_or_obsolete",
    "commit",
    "get_autocommit",
    "is_usable",
    "rollback",
    "set_autocommit",
)
BUILT_IN = {
    *vars(DummyWrapper({})),
    "agents_kept",
    "agents_pipeline",
    "agents_plans",
    "agents_wire",
}


class Kept:
    """It hooks into the methods of `current`, so all code that uses that goes through here."""

    def __init__(self, current: BaseDatabaseWrapper) -> None:
        self.current = current
        self.thread = threading.current_thread()
        self.set_up_wrappers: list[Any] = []  # Those that `connection_created` has installed.
        self._session: Session | None = None
        self._used_at: float | None = None  # None while Django sets a connection up.
        self._connect = current.connect
        is_on_a_server = current.alias == alias() and not dialect_of(current).has_one_writer
        self._watch = Watch(current) if is_on_a_server else None
        vars(current).update(
            agents_kept=self, connect=self._connect_anew, close_if_health_check_failed=self._check
        )

    @property
    def is_in_transaction(self) -> bool:
        current = self.current
        return current.in_atomic_block or current.autocommit != current.settings_dict["AUTOCOMMIT"]

    def is_changed(self) -> bool:
        """Whether it may differ from a new connection in a way that later work could notice."""
        return self.current.connection is not None and self.is_in_transaction

    def tidy(self) -> None:
        """Between two pieces of work: let nothing of the first reach the second."""
        current = self.current
        current.queries_log.clear()
        if current.connection is None:
            return
        if (current.errors_occurred and not self._answers()) or self.is_changed():
            self.drop()
        elif current.errors_occurred:
            plans.start(current)
        current.errors_occurred = False

    def drop(self) -> None:
        # Or Django would keep the closed connection.
        self.current.in_atomic_block = self.current.closed_in_transaction = False
        self.current.atomic_blocks.clear()
        with suppress(Error):
            self.current.close()

    def cut_off(self) -> None:
        """From another thread: make this one give up its locks."""
        if self.current.connection is not None and self.current.vendor in DIALECTS:
            try:
                dialect_of(self.current).cut_off()
            except Exception as error:
                logger.warning("Could not cut off a timed-out connection: %r", error)

    def _answers(self) -> bool:
        current = self.current
        if current.alias != alias():
            return current.is_usable()
        timeout = conf.worker_timeout.total_seconds()
        with watchdog.expecting_answers(current, timeout), current.wrap_database_errors:
            return current.is_usable()

    def _connect_anew(self) -> None:
        current, before = self.current, self.current.execute_wrappers.copy()
        self._used_at = self._session = None
        self._connect()
        self._used_at = time.monotonic()
        self.set_up_wrappers += [one for one in current.execute_wrappers if one not in before]
        if current.vendor in DIALECTS:
            dialect_of(current).prepare_for_cut_off()
        self._note_connected()

    def _note_connected(self) -> None:
        watchdog.note_connected(self.current, conf.worker_timeout.total_seconds())
        if self._watch is not None:
            self._watch.start()
            plans.start(self.current)

    def _check(self) -> None:
        """Widen Django's health check from once a request to any statement after a pause."""
        current, now = self.current, time.monotonic()
        watchdog.note_statement(current, now)
        if self._used_at is None or current.connection is None:
            return
        idle, self._used_at = now - self._used_at, now
        if idle > TRUST_SECONDS and current.autocommit and not self._answers():
            self.drop()


class Pooled(Kept):
    """For users' code. Its session is watched, and between statements it is offered to others."""

    def __init__(
        self, current: BaseDatabaseWrapper, pool: ConnectionPool, *, is_capped: bool = False
    ) -> None:
        super().__init__(current)
        self.pool = pool
        self.is_capped = is_capped
        self._depth = 0
        self._is_offered = self._is_set_up = self._is_cut_off = False
        self._cursors: set[ref[Any]] = set()
        self._ensure_connection = current.ensure_connection
        self._cursor = current._cursor  # type: ignore[attr-defined]
        vars(current).update(
            {name: partial(self._use, getattr(current, name)) for name in USES},
            _cursor=partial(self._use, self._open_cursor),
            ensure_connection=self._hold,
        )
        self._known, self._count_of_known = set(BUILT_IN), 0

    @property
    def is_tied_down(self) -> bool:
        """Whether the code that is running counts on this very connection."""
        if self._is_offered or self.current.connection is None:
            return False
        return bool(self._cursors) or self.is_changed()

    def is_changed(self) -> bool:
        if self._is_offered or self.current.connection is None:
            return False
        if self.is_in_transaction or self._is_cut_off:
            return True
        self._depth += 1  # The session may ask the database, and that must not offer it.
        try:
            return self._session is not None and self._session.is_changed()
        finally:
            self._depth -= 1

    def attributes(self) -> dict[str, Any]:
        """What libraries keep on Django's side of the connection, such as a tenant."""
        own = vars(self.current)
        if len(own) == self._count_of_known:
            return {}
        names = own.keys() - self._known
        self._known.update(name for name in names if hasattr(type(self.current), name))
        found = {name: own[name] for name in sorted(names - self._known)}
        self._count_of_known = 0 if found else len(own)
        return found

    def wrappers(self) -> list[Any]:
        """The execute wrappers that running code has installed."""
        return [
            wrapper
            for wrapper in self.current.execute_wrappers
            if wrapper not in self.set_up_wrappers and not hasattr(wrapper, "is_the_apps_own")
        ]

    def tidy(self) -> None:
        if self._is_offered or self.current.connection is None:
            self.current.queries_log.clear()
        else:
            self._cursors.clear()
            self._use(super().tidy)

    def give_up(self) -> Open:
        raw, self.current.connection = self.current.connection, None
        return Open(raw, self._session, self._used_at)

    def cut_off(self) -> None:
        """One that is in use is ended, since the thread may never come back to close it."""
        if self.pool.expel(self):
            self._is_cut_off = True
            if self._watch is not None:
                self._watch.end_session()  # The server may never hear of the rest.
            super().cut_off()
            watchdog.sever(self.current)

    def _use(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._take_back()
        self._depth += 1
        try:
            return method(*args, **kwargs)
        finally:
            self._depth -= 1
            self._offer()

    def _hold(self) -> None:
        """Code that calls `ensure_connection` means to use the driver's connection next."""
        self._take_back()
        self._ensure_connection()

    def _take_back(self) -> None:
        if self._is_offered:
            self.pool.take_back(self)
            self._is_offered = False

    def _offer(self) -> None:
        current = self.current
        if self._depth or self._is_offered:
            return
        if current.connection is None or current.closed_in_transaction:
            self._cursors.clear()
            self.pool.release(self)
        elif not self._is_cut_off and not self.is_tied_down and not self._is_broken():
            self._is_offered = True
            self.pool.offer(self)

    def _is_broken(self) -> bool:
        current = self.current
        if current.errors_occurred:
            current.errors_occurred = False
            self._depth += 1
            try:
                if self._answers():
                    plans.start(current)
                else:
                    self.drop()
                    self.pool.release(self)
            finally:
                self._depth -= 1
        return current.connection is None

    def _open_cursor(self, name: str | None = None) -> Any:
        cursor = self._cursor(name)
        if name is not None and self._session is not None:
            self._session.watch(cursor.cursor)
        self._cursors.add(key := ref(cursor, self._cursors.discard))
        cursor.close = partial(self._close_cursor, cursor.cursor, key)
        return cursor

    def _close_cursor(self, raw: Any, key: ref[Any]) -> None:
        try:
            raw.close()
        finally:
            self._cursors.discard(key)
            # The garbage collector closes an unfinished iterator's cursor on any thread.
            if threading.current_thread() is self.thread:
                self._offer()

    def _check(self) -> None:
        self._take_back()
        if self._is_cut_off and not self.is_in_transaction:
            self.drop()
        super()._check()

    def _connect_anew(self) -> None:
        self._depth += 1
        before, self._is_cut_off = set(vars(self.current)), False
        try:
            if not self._adopt(self.pool.acquire(self)):
                super()._connect_anew()
                if self.current.vendor in DIALECTS:
                    self._session = Session(dialect_of(self.current))
                    self._is_set_up = True
        finally:
            self._depth -= 1
            self._known |= vars(self.current).keys() - before
            if self.current.connection is None:
                self.pool.release(self)

    def _adopt(self, other: Open | None) -> bool:
        """Not as its first, since `connection_created` may also set up Django's side of one."""
        if other is None:
            return False
        current = self.current
        is_fresh = time.monotonic() - (other.used_at or 0) < TRUST_SECONDS
        if not (is_fresh and self._is_set_up and other.session and dialect_of(current).can_move):
            other.close()
            return False
        current.connection, self._session, self._used_at = other
        current.autocommit = current.settings_dict["AUTOCOMMIT"]
        current.needs_rollback = current.closed_in_transaction = False
        current.savepoint_ids = []
        other.session.dialect = dialect_of(current)
        self._note_connected()
        return True
