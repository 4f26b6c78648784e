"""What the app asks of a database, with the answers that most give."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from django.db import Error
from django.db.backends.base.base import BaseDatabaseWrapper

from django_agents.database import pipeline

# How long the server lets one of a worker's transactions stand idle. It frees the locks
# of a worker that froze in the middle of one.
IDLE_SECONDS = 10

Statement = tuple[str, list[Any]]


class Dialect:
    epoch_sql: str
    # A number for this run of the server, the session's number, and the time.
    session_sql: str
    # For the user's other sessions: the number, when it began, and how long its statement has run.
    activity_sql: str
    end_session_sql: str
    poll_seconds = 0.2
    has_one_writer = False
    has_notify = False
    has_pipeline = False
    # Whether an old snapshot makes reads pass every row that was deleted since.
    keeps_dead_rows = False
    # Whether it pays to pass an open connection to another thread.
    can_move = True
    delete_locks_neighbours = False
    # Whether a statement whose text has been seen before needs no compiling.
    keeps_statements = False
    # Whether `limit_waiting` lasts for one transaction, and so suits a connection of users' code.
    has_local_limits = False
    # What lets one INSERT be a whole fenced transaction. None where that gains nothing.
    share_lock: str | None = None
    # What Django sends through a cursor to begin a transaction, where the driver does not.
    begin_statements: Collection[str] = ()
    # The start of a SET that ends with its transaction.
    local_settings: re.Pattern[str] | None = None

    def __init__(self, connection: BaseDatabaseWrapper) -> None:
        self.connection = connection

    @property
    def driver(self) -> Any:
        """The DB-API module."""
        return self.connection.Database  # type: ignore[attr-defined]

    def epoch(self) -> float:
        """The database's time, in seconds since 1970."""
        with self.connection.cursor() as cursor:
            cursor.execute(self.epoch_sql)
            return float(cursor.fetchone()[0])

    @contextmanager
    def own_transaction(self) -> Iterator[None]:
        """Wraps the inside of an outermost `atomic` in which only this app's code runs."""
        yield

    def begin_writing(self) -> None:
        """Called first in every transaction that will write."""

    def start_time(self, server: float) -> float:
        """When the server started, from the first column of `session_sql`."""
        return server

    def limit_waiting(self) -> None:
        """Called first in a worker's transactions, which must give way and not queue up."""

    def tolerate_bad_text(self) -> None:
        """Called likewise. One cell that is not UTF-8 must not fail a query for many rows."""

    def rule_out_sorting(self) -> None:
        """For the rest of the transaction, only an index that has a query's order may serve it."""

    def is_contention(self, error: Error) -> bool:
        """Whether a deadlock or a lock timeout caused `error`, so that trying again can work."""
        raise NotImplementedError

    def is_outage(self, error: Error) -> bool:
        """Whether `error` is about the server or the connection, and not about the statement."""
        raise NotImplementedError

    def is_disconnect(self, error: Error) -> bool:
        """Whether the outage is a connection that broke with no word from the server."""
        raise NotImplementedError

    def number_in_greeting(self) -> int:
        """That of the session, as the driver was told when it connected."""
        raise NotImplementedError

    def is_out_of_space(self, error: Error) -> bool:
        """Whether the outage is a full disk, on which smaller writes may still succeed."""
        raise NotImplementedError

    def extend_cursors(self, extend: Callable[[type], type]) -> None:
        """Have the open connection make its cursors from a subclass of their usual class."""
        raise NotImplementedError

    def has_begun(self) -> bool:
        """Whether one of `begin_statements` has left a transaction open."""
        return False

    def can_change_session(self, names: Collection[str]) -> bool:
        """Whether any of these is a function that could leave something in the session."""
        return False

    def prepare_for_cut_off(self) -> None:
        """Called on a new connection's own thread."""

    def cut_off(self) -> None:
        """From another thread: stop the running statement, and end an open transaction."""
        raise NotImplementedError

    def deletes(self, table: str, pk: str, ids: Collection[Any]) -> list[Statement] | None:
        """What deletes rows by their keys, where a plain DELETE would lock others too."""
        return None

    def rows_from_json(self, table: str, columns: str) -> str | None:
        """A SELECT of rows given as one JSON parameter, where that is quicker than many."""
        return None

    def time_literal(self, value: datetime) -> str | None:
        """A time as SQL, where that is quicker than binding it."""
        return None

    def among_numbers(self, numbers: Collection[int]) -> str:
        """What follows a column that must have one of these."""
        return f"IN ({','.join(map(str, numbers))})"

    def expect_many_rows(self, cursor: Any) -> None:
        """Called before fetching rows that are many enough to be worth some preparation."""

    def open_unmanaged(self, **options: Any) -> Any:
        """A driver connection that neither Django nor its pool knows about."""
        return self.driver.connect(**self.connection.get_connection_params() | options)

    def _finds(self, sql: str, params: list[Any]) -> bool:
        return pipeline.ask(self.connection, sql, params, lambda rows: bool(rows.fetchall())).get()

    def _execute(self, sql: str) -> None:
        pipeline.send(self.connection, sql)
