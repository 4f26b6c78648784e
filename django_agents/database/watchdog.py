"""The connection watchdog: closes connections that the network has silently dropped.

A driver would wait on one for ever. TCP keep-alive finds most, but not behind a proxy that still
accepts packets. So a thread that expects a quick reply registers here, and its socket is shut if
none comes. `lost_replies` deals with the statements that may take any time.
"""

import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper

from django_agents.core.logs import logger


def keep_alive(raw: Any, timeout: float) -> None:
    """Have Linux drop a connection that is dead this long, unless the project has set a limit."""
    if not hasattr(socket, "TCP_USER_TIMEOUT"):
        return
    tcp = socket.IPPROTO_TCP
    with suppress(OSError), _borrow(_fileno(raw)) as wire:  # It may not be TCP.
        if not wire.getsockopt(tcp, socket.TCP_USER_TIMEOUT):
            wire.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            wire.setsockopt(tcp, socket.TCP_USER_TIMEOUT, int(timeout * 1000))
            for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
                wire.setsockopt(tcp, option, max(int(timeout / 3), 1))


class _Wire:
    """A driver connection's socket, which a busy driver would not name to another thread."""

    def __init__(self, raw: Any) -> None:
        self._fileno = _fileno(raw)
        self._identity = None
        with suppress(OSError), _borrow(self._fileno) as wire:
            self._identity = _identify(wire)

    def sever(self) -> None:
        with suppress(OSError), _borrow(self._fileno) as wire:
            # If the driver has closed it, the number may be another socket's by now.
            if _identify(wire) == self._identity:
                wire.shutdown(socket.SHUT_RDWR)


def _identify(wire: socket.socket) -> object:
    # Only a Unix socket has no address of its own, and that is also a file.
    return wire.getsockname() or os.fstat(wire.fileno()).st_ino, wire.getpeername()


def _fileno(raw: Any) -> int:
    return raw.fileno() if hasattr(raw, "fileno") else -1


@contextmanager
def _borrow(fileno: int) -> Iterator[socket.socket]:
    # Under `socket.setdefaulttimeout`, Python makes the socket non-blocking, and Windows cannot
    # say whether to undo that.
    changes_mode = socket.getdefaulttimeout() is not None
    if fileno < 0 or (changes_mode and sys.platform == "win32"):
        raise OSError("There is no socket that can be borrowed.")
    must_restore = sys.platform != "win32" and changes_mode and os.get_blocking(fileno)
    wire = socket.socket(fileno=fileno)
    try:
        if must_restore:
            wire.setblocking(True)
        yield wire
    finally:
        wire.detach()


@dataclass(slots=True)
class _Wait:
    timeout: float
    since: float
    # Counted in whole timeouts, so that a process that was itself frozen is charged only one.
    unanswered: float = 0.0


_waits: dict[BaseDatabaseWrapper, _Wait] = {}


def note_connected(current: BaseDatabaseWrapper, timeout: float) -> None:
    keep_alive(current.connection, timeout)
    vars(current)["agents_wire"] = _Wire(current.connection)


def expect_answers(current: BaseDatabaseWrapper, timeout: float) -> None:
    """From now on, no statement should take longer than `timeout`."""
    _waits[current] = _Wait(timeout, time.monotonic())


def note_statement(current: BaseDatabaseWrapper, now: float) -> None:
    if (wait := _waits.get(current)) is not None:
        wait.since, wait.unanswered = now, 0.0


def expect_nothing(current: BaseDatabaseWrapper) -> None:
    _waits.pop(current, None)


@contextmanager
def expecting_answers(current: BaseDatabaseWrapper, timeout: float) -> Iterator[None]:
    if current in _waits:
        yield
        return
    expect_answers(current, timeout)
    try:
        yield
    finally:
        expect_nothing(current)


@contextmanager
def time_limit(raw: Any, timeout: float) -> Iterator[None]:
    """For a driver connection that Django does not know about."""
    timer = threading.Timer(timeout, _Wire(raw).sever)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def sever(current: BaseDatabaseWrapper) -> None:
    if (wire := vars(current).get("agents_wire")) is not None:
        wire.sever()


def sever_overdue() -> float:
    """Returns the longest time for which a thread has stood still, in spite of this."""
    now, longest = time.monotonic(), 0.0
    for current, wait in _waits.copy().items():
        if now - wait.since > wait.timeout:
            wait.since = now
            wait.unanswered += wait.timeout
            logger.warning("The database gave no answer for %g s, so reconnecting", wait.unanswered)
            sever(current)
        longest = max(longest, wait.unanswered)
    return longest
