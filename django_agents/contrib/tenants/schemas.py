"""Makes the schema follow the work, and not the thread.

django-tenants keeps the tenant on a thread's connection. But work moves between threads, branches
and the event loop, and a worker's connections move between threads too. So in work, and on a
worker's threads, the tenant is in a context variable. A request's thread is left as it is.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import Context, ContextVar
from typing import Any
from weakref import WeakKeyDictionary

from django.db import connections

from django_agents.core.methods import lazy_module
from django_agents.database.pipeline import OwnSql

utils: Any = lazy_module("django_tenants.utils")

IN_BLOCK, CONTENT_TYPES = "in block", "content types"
IDLE, IN_ERROR = 0, 3  # A transaction's status, as libpq numbers it.

# By alias and name, what stands in for the connections' attributes. Never changed in place.
_state: ContextVar[Mapping[Any, Any]] = ContextVar("django_agents.tenant", default={})  # noqa: B039
# By driver connection, the search path that no rollback can take back.
_paths: WeakKeyDictionary[Any, list[str]] = WeakKeyDictionary()


@contextmanager
def block() -> Iterator[None]:
    """Changes of schema in here reach all that it calls, on any thread, and end with it."""
    before = _state.get()
    _state.set({**before, IN_BLOCK: True})
    try:
        yield
    finally:
        _state.set(before)


def is_in_block() -> bool:
    return IN_BLOCK in _state.get()


def are_carried() -> bool:
    backend = type(connections[utils.get_tenant_database_alias()])
    return isinstance(getattr(backend, "tenant", None), property)


def carry() -> None:
    """Called at start-up, before a worker has connections."""
    from django.contrib.contenttypes.models import ContentTypeManager
    from django_tenants.postgresql_backend.base import DatabaseWrapper

    if are_carried():
        return
    set_up, open_cursor = DatabaseWrapper.__init__, DatabaseWrapper._cursor

    def init(current: Any, *args: Any, **kwargs: Any) -> None:
        # It switches to `public`, which must not move the work that needs a new connection.
        Context().run(set_up, current, *args, **kwargs)

    def cursor(current: Any, name: str | None = None) -> Any:
        if not _is_a_workers(current):
            return open_cursor(current, name)
        opened = super(DatabaseWrapper, current)._cursor(name)
        _set_search_path(current)
        return opened

    DatabaseWrapper.__init__, DatabaseWrapper._cursor = init, cursor
    for name in ("tenant", "schema_name", "include_public_schema"):
        setattr(DatabaseWrapper, name, _following_the_work(name))
    DatabaseWrapper.search_path_set_schemas = _unless_outdated("search_path_set_schemas")
    ContentTypeManager._cache = _content_types("_cache")  # type: ignore[attr-defined]


def _is_a_workers(current: Any) -> bool:
    return "agents_kept" in vars(current)


def _following_the_work(name: str) -> property:
    def read(current: Any) -> Any:
        return _state.get().get((getattr(current, "alias", None), name), vars(current)[name])

    def write(current: Any, value: Any) -> None:
        if is_in_block() or _is_a_workers(current):
            _state.set({**_state.get(), (current.alias, name): value, CONTENT_TYPES: {}})
        else:
            vars(current)[name] = value

    return property(read, write)


def _unless_outdated(name: str) -> property:
    """With `TENANT_LIMIT_SET_CALLS`, only `set_tenant` would make it set the path again."""

    def read(current: Any) -> Any:
        path = vars(current)[name]
        return path if path and path == current._get_cursor_search_paths() else None

    return property(read, lambda current, path: vars(current).update({name: path}))


def _content_types(name: str) -> property:
    """Their ids differ between schemas, and Django has one cache for all threads."""
    return property(
        lambda manager: _state.get().get(CONTENT_TYPES, vars(manager)[name]),
        lambda manager, cache: vars(manager).update({name: cache}),
    )


def _set_search_path(current: Any) -> None:
    """Ahead of what a pipeline holds back, and not as a change that costs the connection."""
    raw, path = current.connection, current._get_cursor_search_paths()
    if utils.get_limit_set_calls() and _paths.get(raw) == path:
        return
    with current.wrap_database_errors:
        if raw.info.transaction_status == IN_ERROR:
            return
        _paths.pop(raw, None)
        names = ",".join('"{}"'.format(name.replace('"', '""')) for name in path)
        with raw.cursor() as cursor:
            cursor.execute(OwnSql(f"SET search_path = {names}"))
        if raw.info.transaction_status == IDLE:
            _paths[raw] = path
