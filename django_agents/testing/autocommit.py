"""Makes a test's transaction behave like the autocommit that work has on a real worker.

Otherwise a callback that meets an `IntegrityError` would break the test's transaction, so that
the failure could not be recorded, and `on_commit` would wait for a commit that never comes.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from asgiref.sync import SyncToAsync
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from django_agents.core.logs import logger

SAVEPOINT_STATEMENTS = ("SAVEPOINT", "RELEASE", "ROLLBACK")


@contextmanager
def as_in_autocommit(connection: BaseDatabaseWrapper) -> Iterator[None]:
    with ExitStack() as stack:
        if connection.in_atomic_block:
            depth = len(connection.savepoint_ids)
            stack.enter_context(_forgiving_errors(connection, depth))
            stack.enter_context(_running_commit_hooks(connection, depth))
            if connection.vendor == "postgresql":  # The others undo only the statement that failed.
                stack.enter_context(_statements_in_savepoints(connection, depth))
        yield


@contextmanager
def shared_with_async_code() -> Iterator[None]:
    """Under pytest, `sync_to_async` has a thread of its own, outside the test's transaction."""

    def swap(given: Sequence[BaseDatabaseWrapper]) -> Sequence[BaseDatabaseWrapper]:
        before = connections.all()
        for one in given:
            connections[one.alias] = one
        return before

    own, thread = connections.all(), SyncToAsync.single_thread_executor
    with ExitStack() as stack:
        for one in own:
            one.inc_thread_sharing()
            stack.callback(one.dec_thread_sharing)
        theirs = thread.submit(swap, own).result()
        stack.callback(lambda: thread.submit(swap, theirs).result())
        yield


@contextmanager
def _forgiving_errors(connection: BaseDatabaseWrapper, depth: int) -> Iterator[None]:
    """Outside the work's own `atomic` blocks, Django does not get to mark the transaction."""

    def mark(wrapper: BaseDatabaseWrapper, value: bool) -> None:
        counts = wrapper is not connection or len(connection.savepoint_ids) > depth
        vars(wrapper)["needs_rollback"] = value and counts

    flag = property(lambda wrapper: vars(wrapper)["needs_rollback"], mark)
    with mock.patch.object(type(connection), "needs_rollback", flag, create=True):
        yield


@contextmanager
def _running_commit_hooks(connection: BaseDatabaseWrapper, depth: int) -> Iterator[None]:
    """The end of the work's outermost `atomic` block counts as a commit."""

    def run_hooks() -> None:
        if len(connection.savepoint_ids) > depth:
            return
        hooks: list[Any] = connection.run_on_commit
        connection.run_on_commit = []
        while hooks:
            _, hook, is_robust = hooks.pop(0)
            try:
                hook()
            except Exception:
                if not is_robust:
                    raise
                logger.exception("An on_commit() hook failed")

    def followed_by_hooks(method: Callable[..., None]) -> Callable[..., None]:
        def call(*args: Any, **kwargs: Any) -> None:
            method(*args, **kwargs)
            run_hooks()

        return call

    with mock.patch.multiple(
        connection,
        run_on_commit=[],
        on_commit=followed_by_hooks(connection.on_commit),
        savepoint_commit=followed_by_hooks(connection.savepoint_commit),
    ):
        yield


@contextmanager
def _statements_in_savepoints(connection: BaseDatabaseWrapper, depth: int) -> Iterator[None]:
    def in_savepoint(execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
        if any(connection.savepoint_ids[depth:]) or str(sql).startswith(SAVEPOINT_STATEMENTS):
            return execute(sql, *rest)
        # On the driver's cursor, so that tests which count queries do not see these.
        with connection.connection.cursor() as cursor:
            cursor.execute("SAVEPOINT agents_statement")
            try:
                return execute(sql, *rest)
            except Exception:
                cursor.execute("ROLLBACK TO SAVEPOINT agents_statement")
                raise
            finally:
                cursor.execute("RELEASE SAVEPOINT agents_statement")

    with connection.execute_wrapper(in_savepoint):
        yield
