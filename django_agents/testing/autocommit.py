"""Makes a test's transaction as forgiving as the autocommit that work has on a real worker.

Without this, a callback that meets an `IntegrityError` would break the test's transaction, and
the engine could neither record the failure nor try again.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from django.db.backends.base.base import BaseDatabaseWrapper
from django.test import TestCase

SAVEPOINT_STATEMENTS = ("SAVEPOINT", "RELEASE", "ROLLBACK")


@contextmanager
def as_in_autocommit(connection: BaseDatabaseWrapper) -> Iterator[None]:
    if not connection.in_atomic_block:
        yield
        return
    depth = len(connection.savepoint_ids)

    def is_in_own_transaction() -> bool:
        return any(connection.savepoint_ids[depth:])

    def set_needs_rollback(wrapper: BaseDatabaseWrapper, value: bool) -> None:
        counts = wrapper is not connection or len(connection.savepoint_ids) > depth
        vars(wrapper)["needs_rollback"] = value and counts

    def in_savepoint(execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
        if is_in_own_transaction() or str(sql).startswith(SAVEPOINT_STATEMENTS):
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

    flag = property(lambda wrapper: vars(wrapper)["needs_rollback"], set_needs_rollback)
    with ExitStack() as stack:
        stack.enter_context(
            mock.patch.object(type(connection), "needs_rollback", flag, create=True)
        )
        if connection.vendor == "postgresql":  # The others undo only the statement that failed.
            stack.enter_context(connection.execute_wrapper(in_savepoint))
        stack.enter_context(TestCase.captureOnCommitCallbacks(using=connection.alias, execute=True))
        yield
