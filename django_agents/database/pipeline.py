"""Sends statements, several to a round trip where the database allows it.

A transaction that moves one row spends most of its time on round trips. Inside `pipelining`, a
statement waits until some result is needed, and then all that wait go as one message. They run in
order and each with a snapshot of its own, just as if they had been sent one by one.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from django.db.backends.base.base import BaseDatabaseWrapper

T = TypeVar("T")

# A message stays small beside any limit on its size.
MOST_CHARACTERS = 1_000_000


class OwnSql(str):
    """A statement of this app's, which leaves nothing in the session that others could see."""


class Future(Generic[T]):
    """What a statement gives. Asking for it sends the statement, if that is still waiting."""

    _value: T

    def __init__(self, read: Callable[[Any], T], pipeline: "Pipeline | None" = None) -> None:
        self._read = read
        self._pipeline = pipeline

    def get(self) -> T:
        if self._pipeline is not None:
            self._pipeline.flush()
        return self._value

    def take_from(self, cursor: Any) -> None:
        self._value, self._pipeline = self._read(cursor), None


def send(current: BaseDatabaseWrapper, sql: str, params: Sequence[Any] = ()) -> None:
    """Send a statement whose result nobody needs. An error may be raised by a later one."""
    ask(current, sql, params, _ignore)


def ask(
    current: BaseDatabaseWrapper, sql: str, params: Sequence[Any], read: Callable[[Any], T]
) -> Future[T]:
    """Send one statement, which has no `%` but its placeholders. `read` gets the cursor."""
    pipeline: Pipeline | None = vars(current).get("agents_pipeline")
    # Within a savepoint, an error must be raised there, so that rolling back to it helps.
    if pipeline is not None and not current.savepoint_ids:
        return pipeline.add(sql, params, read)
    future = Future(read)
    with current.cursor() as cursor:
        cursor.execute(OwnSql(sql), params or None)
        future.take_from(cursor)
    return future


def flush(current: BaseDatabaseWrapper) -> None:
    """Send what is waiting. Users' code may count on the transaction, and on its locks."""
    pipeline: Pipeline | None = vars(current).get("agents_pipeline")
    if pipeline is not None:
        pipeline.flush()


def has_foreign_wrappers(current: BaseDatabaseWrapper) -> bool:
    own = 1 if "agents_pipeline" in vars(current) else 0
    return len(current.execute_wrappers) > own


def _ignore(cursor: Any) -> None:
    pass


class Pipeline:
    def __init__(self, current: BaseDatabaseWrapper) -> None:
        self._connection = current
        self._waiting: list[tuple[str, Sequence[Any], Future[Any]]] = []
        self._size = 0
        self._error: BaseException | None = None

    def add(self, sql: str, params: Sequence[Any], read: Callable[[Any], T]) -> Future[T]:
        future = Future(read, self)
        self._waiting.append((sql, params, future))
        self._size += len(sql) + sum([len(param) for param in params if type(param) is str])
        if self._size > MOST_CHARACTERS:
            self.flush()
        return future

    def flush(self) -> None:
        if self._error is not None:
            raise self._error  # Even if it was caught, the transaction is beyond saving.
        waiting, self._waiting, self._size = self._waiting, [], 0
        if not waiting:
            return
        sql = "; ".join([sql for sql, _, _ in waiting])
        try:
            with self._connection.cursor() as cursor:
                cursor.execute(
                    OwnSql(sql), [one for _, params, _ in waiting for one in params] or None
                )
                for _, _, future in waiting:
                    future.take_from(cursor)
                    cursor.cursor.nextset()
        except BaseException as error:
            self._error = error
            raise

    def go_first(self, execute: Callable[..., Any], *arguments: Any) -> Any:
        """An execute wrapper, by which a plain ORM query keeps its place in the order."""
        if self._waiting or self._error is not None:
            self.flush()
        return execute(*arguments)


@contextmanager
def pipelining(current: BaseDatabaseWrapper) -> Iterator[None]:
    pipeline = vars(current)["agents_pipeline"] = Pipeline(current)
    try:
        with current.execute_wrapper(pipeline.go_first):
            yield
            pipeline.flush()
    finally:
        del vars(current)["agents_pipeline"]
