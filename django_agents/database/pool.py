"""Bounds the connections that users' code has to one database, however many threads it runs on.

A thread keeps its connection, and offers it whenever no transaction, cursor or change to the
session ties it down. Once the limit is reached, a thread that needs one takes an offered one.
"""

import threading
import time
from collections import deque
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Protocol

from django_agents.core.errors import ClaimLost
from django_agents.core.logs import logger
from django_agents.database.session import Session

IDLE_SECONDS = 2.0
WARN_SECONDS = 30.0


class Open(NamedTuple):
    """A connection on its way from one thread to another."""

    raw: Any
    session: Session | None
    used_at: float | None

    def close(self) -> None:
        with suppress(Exception):  # Of the driver's own classes.
            self.raw.close()


class Holder(Protocol):
    thread: threading.Thread
    is_capped: bool

    def give_up(self) -> Open: ...


Waiter = tuple[Holder, SimpleQueue[Open | ClaimLost | None]]


class ConnectionPool:
    def __init__(self, size: int, cap: int) -> None:
        """Capped threads hold `cap` at most, so that some are left for threads that they await."""
        self.size = size
        self._cap = cap
        self._holders: set[Holder] = set()
        self._offered: dict[Holder, float] = {}  # The longest idle comes first.
        self._waiting: deque[Waiter] = deque()
        self._lock = threading.Lock()
        self._warned_at = -WARN_SECONDS

    def acquire(self, holder: Holder) -> Open | None:
        """Wait for a place. It comes with the connection of the thread that had it, if any."""
        with self._lock:
            has_room = len(self._holders) < self.size
            if holder in self._holders or (has_room and self._may_hold(holder)):
                self._holders.add(holder)
                return None
            turn: SimpleQueue[Open | ClaimLost | None] = SimpleQueue()
            self._waiting.append((holder, turn))
            if donor := next((one for one in self._offered if self._heir_of(one)), None):
                self._pass_on(donor, donor.give_up())
        while True:
            with suppress(Empty):
                if isinstance(answer := turn.get(timeout=WARN_SECONDS), ClaimLost):
                    raise answer
                return answer
            self._warn()

    def offer(self, holder: Holder) -> None:
        with self._lock:
            if holder not in self._holders:
                return
            if self._waiting and self._heir_of(holder):
                self._pass_on(holder, holder.give_up())
            else:
                self._offered.setdefault(holder, time.monotonic())

    def take_back(self, holder: Holder) -> None:
        """Withdraw an offer. The connection may be gone by now."""
        with self._lock:
            self._offered.pop(holder, None)

    def release(self, holder: Holder) -> None:
        with self._lock:
            if holder in self._holders:
                self._pass_on(holder, None)

    def expel(self, holder: Holder) -> bool:
        """Give the place of a connection that is in use to others. False if it has no such one."""
        with self._lock:
            for waiter in [one for one in self._waiting if one[0] is holder]:
                self._waiting.remove(waiter)
                waiter[1].put(ClaimLost("It timed out while it waited for a database connection."))
            if is_in_use := holder in self._holders and holder not in self._offered:
                self._pass_on(holder, None)
            return is_in_use

    def close_idle(self) -> None:
        """Also those of threads that have ended without closing theirs."""
        before = time.monotonic() - IDLE_SECONDS
        with self._lock:
            idle = {holder for holder, since in self._offered.items() if since < before}
            for holder in idle | {one for one in self._holders if not one.thread.is_alive()}:
                holder.give_up().close()
                self._pass_on(holder, None)

    def _may_hold(self, holder: Holder) -> bool:
        return not holder.is_capped or sum([one.is_capped for one in self._holders]) < self._cap

    def _heir_of(self, donor: Holder) -> Waiter | None:
        able = (one for one in self._waiting if donor.is_capped or self._may_hold(one[0]))
        return next(able, None)

    def _pass_on(self, donor: Holder, connection: Open | None) -> None:
        heir = self._heir_of(donor)
        self._holders.remove(donor)
        self._offered.pop(donor, None)
        if heir is not None:
            self._waiting.remove(heir)
            holder, turn = heir
            self._holders.add(holder)
            turn.put(connection)

    def _warn(self) -> None:
        if time.monotonic() - self._warned_at > WARN_SECONDS:
            self._warned_at = time.monotonic()
            logger.warning(
                "Work has waited %g s for a database connection: all that it may use are in "
                "transactions or long queries. Shorten those, or raise --max-connections",
                WARN_SECONDS,
            )
