"""Finds statements, and replies, that a proxy has acknowledged and then dropped.

No time limit can tell one from a slow query or a wait for a lock, but the server can. So while a
call to the driver lasts, another connection asks whether the server is working on it. If not, the
socket is shut. The session is ended too, or its transaction would keep its locks for ever.
"""

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import psutil
from django.db import Error
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.utils import DatabaseErrorWrapper

from django_agents.core.conf import conf
from django_agents.core.logs import logger
from django_agents.database import watchdog
from django_agents.database.dialects import dialect_of
from django_agents.database.pipeline import OwnSql
from django_agents.database.routing import connection

LEAST_CONNECT_SECONDS = 5
# Those of Django's calls to the driver within which other code may take its time.
UNWATCHED = {"__iter__", "_executemany", "ensure_connection"}


class ServerSession(NamedTuple):
    """Numbers are used again, so it takes all three to name one."""

    server: float
    number: int
    seen_at: float

    @classmethod
    def of(cls, row: Iterable[Any]) -> Self:
        server, number, seen_at = row
        return cls(float(server), int(number), float(seen_at))


@dataclass
class _Suspect:
    call: FrameType
    # The processor time of its thread at the last look, if the server was not at work then.
    cpu_seconds: float = -math.inf


# By the driver's connection. Behind a pooler, it has no session of its own.
_sessions: WeakKeyDictionary[Any, ServerSession] = WeakKeyDictionary()
# They are told of each new one.
listeners: list[Callable[[ServerSession], None]] = []


class Watch(DatabaseErrorWrapper):
    """Stands in for `wrap_database_errors`, which Django puts around each call to the driver."""

    def __init__(self, current: BaseDatabaseWrapper) -> None:
        super().__init__(current)
        self.current = current
        self.thread_id = threading.get_native_id()
        self.calls: list[FrameType] = []
        self.suspect: _Suspect | None = None
        self._get_params = current.get_connection_params
        self._open = current.get_new_connection
        self._set_up = current.init_connection_state
        self.hooks = {
            "wrap_database_errors": self,
            "get_connection_params": self._params_with_timeout,
            "get_new_connection": self._open_watched,
            "init_connection_state": self._identify_and_set_up,
        }
        vars(current).update(self.hooks)

    def __enter__(self) -> None:
        self.calls.append(sys._getframe(1))

    def __exit__(self, kind: Any, *details: Any) -> None:
        self.calls.pop()
        if kind is None:
            return
        try:
            super().__exit__(kind, *details)
        except Error as error:
            # The server may not have noticed.
            if not self.current.autocommit and dialect_of(self.current).is_disconnect(error):
                self.end_session()
            raise

    def start(self) -> None:
        """Called when the thread gets a connection."""
        _inspector.add(self)

    def end_session(self) -> None:
        """From any thread. It is done as soon as the server can be reached."""
        raw = self.current.connection
        if raw is not None and (session := _sessions.pop(raw, None)) is not None:
            _inspector.add(self, abandoned=session)

    def call(self) -> FrameType | None:
        """The one under way."""
        return next((one for one in self.calls[-1:] if one.f_code.co_name not in UNWATCHED), None)

    def _params_with_timeout(self) -> dict[str, Any]:
        seconds = max(math.ceil(conf.worker_timeout.total_seconds()), LEAST_CONNECT_SECONDS)
        return {"connect_timeout": seconds} | self._get_params()

    def _open_watched(self, params: Any) -> Any:
        self.current.connection = self._open(params)
        watchdog.note_connected(self.current, conf.worker_timeout.total_seconds())
        self.start()
        return self.current.connection

    def _identify_and_set_up(self) -> None:
        raw, dialect = self.current.connection, dialect_of(self.current)
        with self:
            [row] = _ask(raw, dialect.session_sql)
            if not self.current.autocommit:
                raw.rollback()
            # A pooler greets its clients with a number of its own making.
            if (session := ServerSession.of(row)).number == dialect.number_in_greeting():
                _sessions[raw] = session
                for listener in listeners:
                    listener(session)
            self._set_up()


class Activity:
    """What the server is doing for this database user."""

    def __init__(self, current: BaseDatabaseWrapper, raw: Any) -> None:
        self._dialect, self._raw = dialect_of(current), raw
        self._server = ServerSession.of(*_ask(raw, self._dialect.session_sql)).server
        self._started_at = self._dialect.start_time(self._server)
        self._rows = _ask(raw, self._dialect.activity_sql)

    def may_be_running(self, watch: Watch, call: FrameType, seconds: float) -> bool:
        """`call` has lasted for at least `seconds`."""
        raw = watch.current.connection
        session = None if raw is None else _sessions.get(raw)
        if session is not None and session.server == self._server:
            return any(running_for is not None for running_for in self._of(session))
        if session is not None and self._started_at >= session.seen_at:
            return False  # The server has restarted since, and the proxy has not said so.
        # Any session may be running it. A pooler may even send a user's query to a replica.
        sql = call.f_locals.get("sql", OwnSql())
        is_ours = isinstance(sql, OwnSql) or "django_agents_" in str(sql)
        if not is_ours and watch.current.autocommit:
            return True
        return any(row[2] is not None and row[2] >= int(seconds) for row in self._rows)

    def end(self, session: ServerSession) -> None:
        if session.server == self._server and self._of(session):
            _ask(self._raw, self._dialect.end_session_sql % session.number)

    def _of(self, session: ServerSession) -> list[Any]:
        return [
            running_for
            for number, began_at, running_for in self._rows
            if number == session.number and float(began_at) <= session.seen_at
        ]


class Inspector:
    """Has a thread for as long as there are connections to watch."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._watches: set[Watch] = set()
        self._abandoned: dict[ServerSession, Watch] = {}
        self._lock = threading.Lock()
        self._woken = threading.Event()
        self._is_running = False

    def add(self, watch: Watch, abandoned: ServerSession | None = None) -> None:
        with self._lock:
            self._watches.add(watch)
            if abandoned is not None:
                self._abandoned[abandoned] = watch
                self._woken.set()
            if not self._is_running:
                threading.Thread(target=self._run, name="agents-watchdog", daemon=True).start()
                self._is_running = True

    def _run(self) -> None:
        while True:
            # It takes three looks: one to see a call, and two to find the server idle.
            interval = conf.worker_timeout.total_seconds() / 3
            look_at = time.monotonic() + interval
            while (left := look_at - time.monotonic()) > 0 and self._woken.wait(left):
                self._woken.clear()
                self._try_looking([], interval)
            with self._lock:
                self._watches = {one for one in self._watches if one.current.connection is not None}
                if not self._watches and not self._abandoned:
                    self._is_running = False
                    return
                watches = list(self._watches)
            self._try_looking(watches, interval)

    def _try_looking(self, watches: list[Watch], interval: float) -> None:
        try:
            self._look(watches, interval)
        except Exception as error:  # The threads that use the database tell of an outage.
            logger.debug("Could not ask the database about its sessions: %r", error)

    def _look(self, watches: list[Watch], interval: float) -> None:
        waiting = []
        for watch in watches:
            call = watch.call()
            if watch.suspect is not None and watch.suspect.call is call:
                waiting.append((watch, watch.suspect))
            else:
                watch.suspect = None if call is None else _Suspect(call)
        if not (concerned := [watch for watch, _ in waiting] + list(self._abandoned.values())):
            return
        with _activity(concerned[0].current) as activity:
            cpu = {one.id: one.user_time + one.system_time for one in psutil.Process().threads()}
            for watch, suspect in waiting:
                before, suspect.cpu_seconds = suspect.cpu_seconds, cpu.get(watch.thread_id, 0)
                # The driver may be busy itself, with a huge statement or result.
                is_asleep = suspect.cpu_seconds - before < interval / 50
                if activity.may_be_running(watch, suspect.call, interval):
                    suspect.cpu_seconds = -math.inf
                elif is_asleep and watch.call() is suspect.call:
                    logger.warning("A statement or its reply has been lost, so reconnecting")
                    watch.end_session()
                    watchdog.sever(watch.current)
            for session in list(self._abandoned):
                activity.end(session)
                del self._abandoned[session]


@contextmanager
def watching() -> Iterator[None]:
    """For the thread that starts a worker. It is the caller's, so it is left as it was found."""
    current = connection()
    if dialect_of(current).has_one_writer:
        yield
        return
    before, watch = vars(current).copy(), Watch(current)
    if current.connection is not None:
        watchdog.note_connected(current, conf.worker_timeout.total_seconds())
        watch.start()
    try:
        yield
    finally:
        for name in watch.hooks:
            del vars(current)[name]
        vars(current).update({name: before[name] for name in watch.hooks if name in before})


def end_sessions(sessions: Iterable[ServerSession]) -> None:
    """Those of a process that has died. The server may never hear that it has."""
    if isinstance(watch := connection().wrap_database_errors, Watch):
        for session in sessions:
            _inspector.add(watch, abandoned=session)


@contextmanager
def _activity(current: BaseDatabaseWrapper) -> Iterator[Activity]:
    dialect = dialect_of(current)
    with (
        closing(dialect.open_unmanaged()) as raw,
        watchdog.time_limit(raw, conf.worker_timeout.total_seconds()),
    ):
        yield Activity(current, raw)


def _ask(raw: Any, sql: str) -> list[Any]:
    with raw.cursor() as cursor:
        cursor.execute(sql)
        return list(cursor.fetchall())


_inspector = Inspector()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_inspector.reset)
