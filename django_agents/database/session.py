"""Notices when users' code may have changed a database session: its settings, locks or role.

Resetting a session after every attempt would cost a round trip. So statements are read as they go
by, and only a session that ran more than plain queries is replaced.
"""

import re
from collections import defaultdict
from functools import lru_cache
from typing import Any

from django.db import Error

from django_agents.database.dialects.base import Dialect
from django_agents.database.pipeline import OwnSql

PLAIN = "SELECT|INSERT|UPDATE|DELETE|WITH|SAVEPOINT|RELEASE|ROLLBACK TO"
COMMENT = re.compile(r"/\*(?!M?!).*?\*/", re.DOTALL)  # MySQL runs those with a "!".
NOT_PLAIN = re.compile(rf"(?:^|;)[\s(]*+(?!{PLAIN}|$)|\bINTO\s+(?:TEMP\w*\s|@)|:=", re.IGNORECASE)
CALL = re.compile(r"""\b(\w++)["`]?\s*\(""")
LONGEST_REMEMBERED = 10_000

# By database: the names before a parenthesis that are known to change nothing.
_harmless: dict[str, set[str]] = defaultdict(set)


class Session:
    """That of one driver connection, from the end of the project's own set-up on."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._is_changed = False
        self._called: set[str] = set()
        dialect.extend_cursors(self._watching)

    def is_changed(self) -> bool:
        harmless = _harmless[self._dialect.connection.alias]
        if not self._is_changed and (unknown := self._called - harmless):
            try:
                self._is_changed = self._dialect.can_change_session(unknown)
            except Error:
                self._is_changed = True
            if not self._is_changed:
                harmless |= unknown
        self._called.clear()
        return self._is_changed or self._dialect.has_begun()

    def _note(self, sql: object) -> None:
        if not isinstance(sql, str):
            self._is_changed = True
        elif type(sql) is not OwnSql and sql not in self._dialect.begin_statements:
            calls = (_calls if len(sql) < LONGEST_REMEMBERED else _calls.__wrapped__)(sql)
            self._is_changed |= calls is None
            self._called.update(calls or ())

    def _watching(self, cursor_class: type) -> type:
        """Below Django's execute wrappers, which `callproc` and the driver's own cursors skip."""

        def noting(method: Any) -> Any:
            def call(cursor: Any, query: Any, *args: Any, **kwargs: Any) -> Any:
                self._note(query)
                return method(cursor, query, *args, **kwargs)

            return call

        names = {"execute", "executemany", "executescript", "callproc"} & set(dir(cursor_class))
        methods = {name: noting(getattr(cursor_class, name)) for name in names}
        return type(cursor_class.__name__, (cursor_class,), methods)


@lru_cache(maxsize=1024)
def _calls(sql: str) -> frozenset[str] | None:
    """What may be the functions of a plain query. None if it is no plain query."""
    sql = COMMENT.sub(" ", sql)
    return None if NOT_PLAIN.search(sql) else frozenset(map(str.lower, CALL.findall(sql)))
