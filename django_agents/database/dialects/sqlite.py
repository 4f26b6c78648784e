"""SQLite: one writer at a time, and no server."""

import sqlite3
from collections.abc import Callable
from contextlib import suppress
from operator import methodcaller
from typing import NoReturn

from django.db import Error
from django.db.backends.sqlite3.base import SQLiteCursorWrapper

from django_agents.core.errors import ClaimLost
from django_agents.database.dialects.base import Dialect

_decode_leniently = methodcaller("decode", "utf-8", "replace")


class SQLite(Dialect):
    epoch_sql = "SELECT (julianday('now') - 2440587.5) * 86400.0"
    has_one_writer = True
    keeps_statements = True
    can_move = False
    begin_statements = ("BEGIN", "BEGIN DEFERRED", "BEGIN IMMEDIATE", "BEGIN EXCLUSIVE")

    def begin_writing(self) -> None:
        # A transaction that reads first fails at once, without waiting, when it meets a writer.
        self._execute("DELETE FROM django_agents_lanelock WHERE 0")

    def tolerate_bad_text(self) -> None:
        self.connection.connection.text_factory = _decode_leniently

    def is_contention(self, error: Error) -> bool:
        return self._code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)

    def is_outage(self, error: Error) -> bool:
        return self._code(error) in (
            sqlite3.SQLITE_FULL,
            sqlite3.SQLITE_IOERR,
            sqlite3.SQLITE_CANTOPEN,
        )

    def is_out_of_space(self, error: Error) -> bool:
        # A quota shows as a failed write.
        name = getattr(error.__cause__, "sqlite_errorname", "")
        return name in ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE")

    def extend_cursors(self, extend: Callable[[type], type]) -> None:
        current, factory = self.connection, extend(SQLiteCursorWrapper)
        vars(current)["create_cursor"] = lambda name=None: current.connection.cursor(factory)

    def has_begun(self) -> bool:
        return bool(self.connection.connection.in_transaction)

    def cut_off(self) -> None:
        raw = self.connection.connection
        raw.interrupt()
        if self.connection.in_atomic_block:
            # After the rollback, the rest of the block would commit statement by statement.
            self.connection.execute_wrappers.insert(0, _refuse_statement)
            self.connection.needs_rollback = True
            while raw.in_transaction:
                with suppress(sqlite3.OperationalError):  # The interrupt may still be pending.
                    raw.rollback()

    @staticmethod
    def _code(error: Error) -> int:
        return getattr(error.__cause__, "sqlite_errorcode", 0) & 0xFF


def _refuse_statement(*_: object) -> NoReturn:
    raise ClaimLost("This transaction ran past its timeout and was rolled back.")
