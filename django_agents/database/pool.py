"""Bounds the connections that users' code has to one database, however many threads it runs on.

A thread keeps its connection, and offers it whenever no transaction, cursor or change to the
session ties it down. Once the limit is reached, a thread that needs one takes an offered one.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Protocol

from django_agents.core.errors import ClaimLost
from django_agents.core.logs import logger
from django_agents.database.session import Session

IDLE_SECONDS = 2.0
WARN_SECONDS = 30.0
STALL_SECONDS = 10.0
LIFTED_SECONDS = 60.0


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


Answer = Open | ClaimLost | None
Waiter = tuple[Holder, SimpleQueue[Answer]]
Untimed = Callable[[], AbstractContextManager[object]]


class ConnectionPool:
    def __init__(
        self, size: int, cap: int, *, may_lift_cap: bool = False, untimed: Untimed = nullcontext
    ) -> None:
        """Capped threads hold `cap` at most, so that some are left for threads that they await.

        Those that hold one may all wait for a lock whose owner waits here. So with `may_lift_cap`,
        once no connection has changed hands for long, every capped thread gets one for a while.

        `untimed` stops the timeout of the work that waits.
        """
        self.size = size
        self._cap = cap
        self._holders: set[Holder] = set()
        self._offered: dict[Holder, float] = {}  # The longest idle comes first.
        self._waiting: deque[Waiter] = deque()
        self._lock = threading.Lock()
        self._may_lift_cap = may_lift_cap
        self._untimed = untimed
        self._warned_at = self._lifted_until = -math.inf
        self._passed_at = {False: -math.inf, True: -math.inf}  # By whether the heir was capped.

    def acquire(self, holder: Holder) -> Open | None:
        """Wait for a place. It comes with the connection of the thread that had it, if any."""
        with self._lock:
            if holder in self._holders or self._has_room_for(holder):
                self._holders.add(holder)
                return None
            turn: SimpleQueue[Answer] = SimpleQueue()
            self._waiting.append((holder, turn))
            if donor := next((one for one in self._offered if self._heir_of(one)), None):
                self._pass_on(donor, donor.give_up())
        answer = self._wait(holder, turn) if turn.empty() else turn.get()
        if isinstance(answer, ClaimLost):
            raise answer
        return answer

    def offer(self, holder: Holder) -> None:
        with self._lock:
            if holder not in self._holders:
                return
            if holder.is_capped and self._was_lifted and self._has_surplus:
                self._holders.remove(holder)
                holder.give_up().close()
            elif self._waiting and self._heir_of(holder):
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

    @property
    def _capped(self) -> int:
        return sum([one.is_capped for one in self._holders])

    @property
    def _is_lifted(self) -> bool:
        return time.monotonic() < self._lifted_until

    @property
    def _was_lifted(self) -> bool:
        return self._lifted_until > -math.inf and not self._is_lifted

    @property
    def _has_surplus(self) -> bool:
        return len(self._holders) > self.size or self._capped > self._cap

    def _has_room_for(self, holder: Holder) -> bool:
        if holder.is_capped and self._is_lifted:
            return True
        beyond_cap = max(self._capped - self._cap, 0)
        return len(self._holders) - beyond_cap < self.size and self._may_hold(holder)

    def _may_hold(self, holder: Holder) -> bool:
        return not holder.is_capped or self._capped < self._cap

    def _heir_of(self, donor: Holder) -> Waiter | None:
        if not donor.is_capped:
            able = (one for one in self._waiting if self._may_hold(one[0]))
        else:  # A place beyond the size stays with capped threads, which close it later.
            is_surplus = len(self._holders) > self.size
            able = (one for one in self._waiting if one[0].is_capped or not is_surplus)
        return next(able, None)

    def _pass_on(self, donor: Holder, connection: Open | None) -> None:
        heir = self._heir_of(donor)
        self._holders.remove(donor)
        self._offered.pop(donor, None)
        if heir is not None:
            self._admit(heir, connection)

    def _admit(self, waiter: Waiter, connection: Open | None) -> None:
        self._waiting.remove(waiter)
        holder, turn = waiter
        self._holders.add(holder)
        self._passed_at[holder.is_capped] = time.monotonic()
        turn.put(connection)

    def _wait(self, holder: Holder, turn: SimpleQueue[Answer]) -> Answer:
        warn_at = time.monotonic() + WARN_SECONDS
        with ExitStack() as untimed:
            untimed.enter_context(self._untimed())
            while True:
                with suppress(Empty):
                    return turn.get(timeout=STALL_SECONDS)
                if self._may_lift_cap and holder.is_capped:
                    self._lift_cap_if_stalled(holder)
                elif self._is_stalled(holder):
                    untimed.close()  # It may be a deadlock, which only a timeout would end.
                if time.monotonic() >= warn_at:
                    self._warn()

    def _is_stalled(self, holder: Holder) -> bool:
        return time.monotonic() - self._passed_at[holder.is_capped] >= STALL_SECONDS

    def _lift_cap_if_stalled(self, holder: Holder) -> None:
        with self._lock:
            if not self._is_stalled(holder):
                return
            self._lifted_until = time.monotonic() + LIFTED_SECONDS
            for waiter in [one for one in self._waiting if one[0].is_capped]:
                self._admit(waiter, None)
        logger.warning(
            "No database connection has come free for %g s, so each waiting job opens one more. "
            "To prevent that, give --max-connections",
            STALL_SECONDS,
        )

    def _warn(self) -> None:
        if time.monotonic() - self._warned_at > WARN_SECONDS:
            self._warned_at = time.monotonic()
            logger.warning(
                "Work has waited %g s for a database connection: all that it may use are in "
                "transactions or long queries. Shorten those, or raise --max-connections",
                WARN_SECONDS,
            )
