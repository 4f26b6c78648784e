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
LASTING = r"\bINTO\s+(?:TEMP\w*\s|pg_temp\b|@)|:=|\bUPDATE\s+(?:\w+\.)?pg_settings\b"
COMMENT = re.compile(r"/\*(?!M?!).*?\*/", re.DOTALL)  # MySQL runs those with a "!".
NOT_PLAIN = re.compile(rf"(?:^|;)[\s(]*+(?!{PLAIN}|$)|{LASTING}", re.IGNORECASE)
CALL = re.compile(r"""\b(\w++)["`]?\s*\(""")
LONGEST_REMEMBERED = 10_000

# By database: the names before a parenthesis that are known to change nothing.
_harmless: dict[str, set[str]] = defaultdict(set)


class Session:
    """That of one driver connection, from the end of the project's own set-up on."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._is_changed = False
        self._called: set[str] = set()
        dialect.extend_cursors(self._watching)

    def is_changed(self) -> bool:
        harmless = _harmless[self.dialect.connection.alias]
        if not self._is_changed and (unknown := self._called - harmless):
            try:
                self._is_changed = self.dialect.can_change_session(unknown)
            except Error:
                self._is_changed = True
            if not self._is_changed:
                harmless |= unknown
        self._called.clear()
        return self._is_changed or self.dialect.has_begun()

    def watch(self, cursor: Any) -> None:
        """For a server-side cursor, which Django makes from a class of its own."""
        cursor.__class__ = self._watching(type(cursor))

    def _note(self, sql: object) -> None:
        if not isinstance(sql, str):
            self._is_changed = True
        elif type(sql) is not OwnSql and sql not in self.dialect.begin_statements:
            read = _calls if len(sql) < LONGEST_REMEMBERED else _calls.__wrapped__
            calls = read(sql, self.dialect.local_settings)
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
        return type(cursor_class.__name__, (cursor_class,), methods | {"__slots__": ()})


@lru_cache(maxsize=1024)
def _calls(sql: str, local_settings: re.Pattern[str] | None) -> frozenset[str] | None:
    """What may be the functions of a plain query. None if it is no plain query."""
    sql = COMMENT.sub(" ", sql)
    if local_settings is not None:
        sql = local_settings.sub("SELECT ", sql)
    return None if NOT_PLAIN.search(sql) else frozenset(map(str.lower, CALL.findall(sql)))
