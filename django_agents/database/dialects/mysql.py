"""MariaDB and MySQL."""

from collections.abc import Callable, Collection
from contextlib import closing
from typing import Any

from django.db import Error, InterfaceError

from django_agents.database.dialects.base import IDLE_SECONDS, Dialect, Statement


class MySQL(Dialect):
    epoch_sql = "SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) / 1e6"
    # Those bits hold the time of the start. Until the next, no number is used again.
    session_sql = "SELECT UUID_SHORT() >> 24, CONNECTION_ID(), UNIX_TIMESTAMP()"
    activity_sql = """
        SELECT id, 0, IF(command = 'Sleep', NULL, time) FROM information_schema.processlist
        WHERE LOCATE(CONCAT(user, '@'), USER()) = 1 AND id <> CONNECTION_ID()
    """
    end_session_sql = "KILL CONNECTION %d"
    # `DELETE ... WHERE id IN` may scan, and then waits for every uncommitted row that it passes.
    delete_locks_neighbours = True
    _OUTAGES = (
        *(1021, 1114),  # The disk is full.
        *(1040, 1203, 1226),  # There are too many connections.
        *(1047, 1053, 1290, 1792, 1836),  # The server is not ready, going down or read-only.
        *(1158, 1159, 1160, 1161, 1317, 1927, 4031),  # The connection broke, or was killed.
    )

    def start_time(self, server: float) -> float:
        return server % 2**32  # The bits above hold the server's id.

    def limit_waiting(self) -> None:
        # These last for the session, and a worker's threads keep their connections to themselves.
        raw = self.connection.connection
        if not getattr(raw, "has_worker_limits", False):
            is_mariadb = self.connection.mysql_is_mariadb  # type: ignore[attr-defined]
            idle = "idle_transaction_timeout" if is_mariadb else "wait_timeout"
            self._execute(f"SET SESSION innodb_lock_wait_timeout = 1, {idle} = {IDLE_SECONDS}")
            raw.has_worker_limits = True

    def deletes(self, table: str, pk: str, ids: Collection[Any]) -> list[Statement]:
        if not all(type(key) is int for key in ids):
            return [(f"DELETE FROM {table} WHERE {pk} = %s", [key]) for key in ids]
        wanted = " UNION ALL ".join(f"SELECT {key} AS id" for key in ids)
        joined = f"({wanted}) wanted STRAIGHT_JOIN {table} FORCE INDEX (PRIMARY)"
        return [(f"DELETE {table} FROM {joined} ON {table}.{pk} = wanted.id", [])]

    def is_contention(self, error: Error) -> bool:
        return self._code(error) in (1020, 1205, 1213)

    def is_outage(self, error: Error) -> bool:
        # 2000 and up are the client's own errors, all about reaching the server.
        code = self._code(error)
        return isinstance(error, InterfaceError) or 2000 <= code < 3000 or code in self._OUTAGES

    def is_disconnect(self, error: Error) -> bool:
        return 2000 <= self._code(error) < 3000

    def number_in_greeting(self) -> int:
        return int(self.connection.connection.thread_id())

    def is_out_of_space(self, error: Error) -> bool:
        return self._code(error) in (1021, 1114)

    def extend_cursors(self, extend: Callable[[type], type]) -> None:
        raw = self.connection.connection
        raw.cursorclass = extend(raw.cursorclass)

    def can_change_session(self, names: Collection[str]) -> bool:
        sql = "SELECT 1 FROM information_schema.routines WHERE LOWER(routine_name) IN %s"
        return "get_lock" in names or self._finds(sql, [tuple(names)])

    def prepare_for_cut_off(self) -> None:
        # The driver refuses to tell another thread while a statement is running.
        raw = self.connection.connection
        raw.id_on_server = int(raw.thread_id())

    def cut_off(self) -> None:
        target = "CONNECTION" if self.connection.in_atomic_block else "QUERY"
        thread_id = self.connection.connection.id_on_server
        with closing(self.open_unmanaged()) as raw:
            raw.cursor().execute(f"KILL {target} {thread_id}")

    @staticmethod
    def _code(error: Error) -> int:
        return error.args[0] if error.args and isinstance(error.args[0], int) else 0
