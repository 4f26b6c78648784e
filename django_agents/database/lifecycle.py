"""The connections of a worker's threads, which outlive any request."""

import os
import threading
from collections.abc import Sequence
from typing import Any

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from django_agents.database.kept import Kept, Pooled
from django_agents.database.pool import ConnectionPool, Untimed

_pools: dict[str, ConnectionPool] = {}
_inherited: list[Any] = []


class OfThread(threading.local):
    pooled: Sequence[Pooled] = ()
    is_the_workers = False


_thread = OfThread()


def leave_pools() -> None:
    """Do without Django's pool in this process. Threads that keep connections would drain it."""
    for current in connections.all():
        if current.settings_dict["OPTIONS"].get("pool"):
            current.close()
            current.close_pool()  # type: ignore[attr-defined]
            del current.settings_dict["OPTIONS"]["pool"]


def limit(
    size: int, cap: int | None = None, *, may_lift_cap: bool = False, untimed: Untimed
) -> None:
    """From now on, users' code gets this many connections to each database."""
    for name in connections:
        _pools[name] = ConnectionPool(size, cap or size, may_lift_cap=may_lift_cap, untimed=untimed)


def cover_all_threads() -> None:
    """Extend the limit to the threads that users' code starts. For a process that only works."""
    create = connections.create_connection

    def create_pooled(name: str) -> BaseDatabaseWrapper:
        current: BaseDatabaseWrapper = create(name)
        if not _thread.is_the_workers and name in _pools:
            Pooled(current, _pools[name])
        return current

    vars(connections)["create_connection"] = create_pooled
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_forget_inherited)


def _forget_inherited() -> None:
    """A forked process must neither use nor close its parent's connections."""
    _pools.clear()
    for current in connections.all(initialized_only=True):
        _inherited.append(current)
        del connections[current.alias]


def close_idle() -> None:
    for pool in _pools.values():
        pool.close_idle()


class ThreadConnections:
    """The connections of the new thread that makes this object."""

    def __init__(self, *, runs_users_code: bool = False, is_capped: bool = False) -> None:
        _thread.is_the_workers = True
        self.all = [
            Pooled(one, _pools[one.alias], is_capped=is_capped)
            if runs_users_code and _pools
            else Kept(one)
            for one in connections.all()
        ]
        _thread.pooled = [kept for kept in self.all if isinstance(kept, Pooled)]
        vars(threading.current_thread())["agents_connections"] = self

    def tidy(self) -> None:
        for kept in self.all:
            kept.tidy()

    def close(self) -> None:
        for kept in self.all:
            kept.drop()

    def cut_off(self) -> None:
        for kept in self.all:
            kept.cut_off()


def connections_of(thread: threading.Thread) -> ThreadConnections | None:
    """None for a thread that is not a worker's own."""
    return vars(thread).get("agents_connections")


def pooled() -> Sequence[Pooled]:
    """Those of the calling thread, if it is a worker's and runs users' code."""
    return _thread.pooled


def open_transactions() -> int:
    count = 0
    for kept in _thread.pooled:
        if kept.current.connection is not None and kept.is_in_transaction:
            count += len(kept.current.atomic_blocks) or 1
    return count


class CleanSessions:
    """A `with` block whose changes to a worker's connections are undone.

    One that was in use before the block stays open, since a step must see what its run has set.
    """

    def __enter__(self) -> None:
        self._before = [
            (kept, kept.is_tied_down, kept.current.execute_wrappers.copy(), kept.attributes())
            for kept in _thread.pooled
        ]

    def __exit__(self, *_: object) -> None:
        for kept, was_in_use, wrappers, attributes in self._before:
            if (now := kept.current.execute_wrappers) != wrappers:
                set_up = [one for one in now if one in kept.set_up_wrappers and one not in wrappers]
                now[:] = wrappers + set_up
            for name in kept.attributes():
                del vars(kept.current)[name]
            if attributes:
                vars(kept.current).update(attributes)
            if not was_in_use and kept.is_changed():
                kept.drop()
