"""PostgreSQL, through psycopg 3 or psycopg2. Neither is imported here: Django has chosen one."""

import re
import selectors
import socket
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from typing import Any

from django.db import DatabaseError, Error, InterfaceError, OperationalError

from django_agents.core.conf import conf
from django_agents.database import pipeline, watchdog
from django_agents.database.dialects.base import IDLE_SECONDS, Dialect

# Volatile functions that leave nothing in a session.
HARMLESS = re.compile(
    r"random|nextval|clock_timestamp|gen_random_uuid|uuid\w+|pg_notify|pg_\w+_xact_lock\w*"
)
CONNECT_SECONDS = 5
LONG_LIST = 20


class PostgreSQL(Dialect):
    epoch_sql = "SELECT extract(epoch FROM clock_timestamp())"
    session_sql = (
        "SELECT extract(epoch FROM pg_postmaster_start_time()), pg_backend_pid(), "
        "extract(epoch FROM clock_timestamp())"
    )
    activity_sql = """
        SELECT pid, extract(epoch FROM backend_start),
            CASE WHEN state LIKE 'idle%' OR wait_event = 'ClientRead' THEN NULL
            ELSE coalesce(extract(epoch FROM clock_timestamp() - state_change), 1e9) END
        FROM pg_stat_activity
        WHERE usename = session_user AND backend_type = 'client backend' AND pid <> pg_backend_pid()
    """
    end_session_sql = "SELECT pg_terminate_backend(%d)"
    poll_seconds = 1.0
    has_notify = True
    has_pipeline = True
    keeps_dead_rows = True
    has_local_limits = True
    share_lock = "FOR SHARE SKIP LOCKED"
    local_settings = re.compile(r"\bSET\s+(?:LOCAL|CONSTRAINTS|TRANSACTION)\s", re.IGNORECASE)

    @property
    def _is_psycopg2(self) -> bool:
        return str(self.driver.__name__) != "psycopg"

    def can_pipeline(self) -> bool:
        """Whether several statements can go as one message, and each give its result."""
        if self._is_psycopg2:  # It keeps only the last result.
            return False
        # A message with bound parameters holds only one statement. And an execute wrapper may add
        # statements of its own and skip to the last result, as those of auditing libraries do.
        cursor_class = self.connection.connection.cursor_factory
        is_client_side = issubclass(cursor_class, self.driver.ClientCursor)
        return is_client_side and not pipeline.has_foreign_wrappers(self.connection)

    def describe_session(self) -> tuple[bool, set[str]]:
        """Whether no pooler is in between, and the names of the prepared statements."""
        with self.connection.cursor() as cursor:
            cursor.execute(
                "SELECT pg_backend_pid(), ARRAY(SELECT name FROM pg_prepared_statements)"
            )
            pid, names = cursor.fetchone()
            # A pooler greets its clients with a process id of its own making.
            return pid == cursor.connection.info.backend_pid, set(names)

    @contextmanager
    def own_transaction(self) -> Iterator[None]:
        if not self.can_pipeline():
            yield
            return
        # Or the driver would spend a round trip each on BEGIN and COMMIT.
        self.connection.connection.autocommit = True
        with pipeline.pipelining(self.connection):
            self._execute("BEGIN ISOLATION LEVEL READ COMMITTED")
            yield
            self._execute("COMMIT")

    def limit_waiting(self) -> None:
        # Local to the transaction, for PgBouncer. The lock timeout is below the server's
        # deadlock timeout, so in a deadlock with a request it is the worker that gives way.
        # A queue's statistics are always out of date, so the planner is held to the indexes.
        settings = {
            "lock_timeout": 250,
            "idle_in_transaction_session_timeout": IDLE_SECONDS * 1000,
            "enable_seqscan": "off",
            "enable_bitmapscan": "off",
            "jit": "off",
        }
        if "isolation_level" in self.connection.settings_dict["OPTIONS"]:
            self._execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        calls = (f"set_config('{name}', '{value}', true)" for name, value in settings.items())
        self._execute(f"SELECT {', '.join(calls)}")

    def rule_out_sorting(self) -> None:
        self._execute("SET LOCAL enable_sort = off")

    def is_contention(self, error: Error) -> bool:
        return self._state(error) in ("40001", "40P01", "55P03")

    def is_outage(self, error: Error) -> bool:
        state = self._state(error)
        if not state:
            # libpq's own errors, such as a reply that breaks off, may come as the base class.
            is_libpqs = type(error) is DatabaseError
            return is_libpqs or isinstance(error, OperationalError | InterfaceError)
        # Connection, resources, shutdown; a standby after a failover; an idle transaction.
        return state.startswith(("08", "53", "57P")) or state in ("25006", "25P03", "25P04")

    def is_disconnect(self, error: Error) -> bool:
        return not self._state(error) and self.is_outage(error)

    def number_in_greeting(self) -> int:
        return int(self.connection.connection.info.backend_pid)

    def is_out_of_space(self, error: Error) -> bool:
        return self._state(error) == "53100"

    def extend_cursors(self, extend: Callable[[type], type]) -> None:
        raw = self.connection.connection
        raw.cursor_factory = extend(raw.cursor_factory)

    def can_change_session(self, names: Collection[str]) -> bool:
        sql = "SELECT 1 FROM pg_proc WHERE provolatile = 'v' AND lower(proname) = ANY(%s)"
        return self._finds(sql, [[name for name in names if not HARMLESS.fullmatch(name)]])

    def cut_off(self) -> None:
        raw = self.connection.connection
        in_transaction = self.connection.in_atomic_block
        # `cancel` waits for the server with the GIL held, so a silent one would freeze the worker.
        if self._is_reachable() and not raw.closed:
            raw.cancel()
        if in_transaction and not raw.closed:
            with socket.fromfd(raw.fileno(), socket.AF_INET, socket.SOCK_STREAM) as duplicate:
                duplicate.shutdown(socket.SHUT_RDWR)

    def _is_reachable(self) -> bool:
        """Whether a new connection is answered, if only with a refusal."""
        began = time.monotonic()
        with suppress(self.driver.Error):
            self.open_unmanaged(connect_timeout=CONNECT_SECONDS).close()
            return True
        return time.monotonic() - began < CONNECT_SECONDS / 2

    def rows_from_json(self, table: str, columns: str) -> str | None:
        return f"SELECT {columns} FROM json_populate_recordset(NULL::{table}, %s::json)"

    def time_literal(self, value: datetime) -> str | None:
        return f"'{datetime.isoformat(value)}'"

    def among_numbers(self, numbers: Collection[int]) -> str:
        if len(numbers) < LONG_LIST:
            return super().among_numbers(numbers)
        # The planner cannot see into a subquery, and so does not weigh each number.
        return f"= ANY((SELECT '{{{','.join(map(str, numbers))}}}'::bigint[])::bigint[])"

    def expect_many_rows(self, cursor: Any) -> None:
        if self._is_psycopg2:
            return
        # Django's loader of timestamps is in Python. The driver's own gives the same, in C.
        defaults = self.driver.adapters
        oid = defaults.types["timestamptz"].oid
        cursor.adapters.register_loader(oid, defaults.get_loader(oid, 0))

    def notify(self, *channels: str) -> None:
        self._execute("; ".join(f"NOTIFY {channel}" for channel in channels))

    @contextmanager
    def listening(self, channel: str) -> Iterator[Any]:
        """A connection of its own that receives `channel`."""
        with closing(self.open_unmanaged()) as raw:
            raw.autocommit = True
            self.tell(raw, f"LISTEN {channel}")
            yield raw

    def tell(self, raw: Any, sql: str) -> Any:
        """Run a quick statement on an unmanaged connection, and return its cursor."""
        with watchdog.time_limit(raw, conf.worker_timeout.total_seconds()):
            (cursor := raw.cursor()).execute(sql)
        return cursor

    def is_notified(self, raw: Any, timeout: float) -> bool:
        """Wait on a listening connection, and take the notifications that have come."""
        if not self._is_psycopg2:
            return bool(list(raw.notifies(timeout=timeout, stop_after=1)))
        give_up_at = time.monotonic() + timeout
        with selectors.DefaultSelector() as selector:
            selector.register(raw, selectors.EVENT_READ)
            while not raw.notifies and selector.select(give_up_at - time.monotonic()):
                raw.poll()
        arrived, raw.notifies = raw.notifies, []
        return bool(arrived)

    @staticmethod
    def _state(error: Error) -> str:
        cause = error.__cause__
        return getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None) or ""
