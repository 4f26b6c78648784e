"""The thread that checks the logins of a web process's clients, while it has any."""

import asyncio
import threading
from collections.abc import Callable
from time import monotonic
from typing import ClassVar

from django.db import connections

from django_agents.live.connection import call_soon
from django_agents.sockets import logins
from django_agents.sockets.logins import Login
from django_agents.sockets.reader import Waiter, release
from django_agents.worker.service import Service

SWEEP_SECONDS = 2.0


class Guard(Service):
    """It is not the reader's job, since a slow session store must not hold up frames."""

    _current: ClassVar["Guard | None"] = None
    # Guards `_current`, the members and their requests.
    _lock = threading.Lock()

    def __init__(self) -> None:
        super().__init__("guard")
        self._members: dict[Login, tuple[asyncio.AbstractEventLoop, Callable[[], None]]] = {}
        self._requests: list[tuple[Login, Waiter]] = []
        self._swept_at = monotonic()

    # For clients, on their event loop

    @classmethod
    def enter(cls, login: Login, on_change: Callable[[], None]) -> "Guard":
        with cls._lock:
            if cls._current is None or not cls._current.is_alive():
                cls._current = cls()
                cls._current.start()
            cls._current._members[login] = asyncio.get_running_loop(), on_change
            return cls._current

    def leave(self, login: Login) -> None:
        with self._lock:
            self._members.pop(login, None)
            if not self._members:
                self.wake()

    async def check(self, login: Login) -> None:
        """Wait for a check that begins after this call. Those who ask together share one."""
        checked = asyncio.get_running_loop().create_future()
        with self._lock:
            self._requests.append((login, checked))
        self.wake()
        await checked

    # On its own thread

    def serve(self) -> None:
        began = monotonic()
        is_sweep = began >= self._swept_at + SWEEP_SECONDS
        with self._lock:
            if not self._members:
                self.is_stopped, Guard._current = True, None
                return
            requests = [one for one in self._requests if not one[1].done()]
            self._requests = []
            due = self._members.keys() if is_sweep else {login for login, _ in requests}
            members = {login: self._members[login] for login in due if login in self._members}
        versions = {login: login.version for login in members}
        try:
            logins.check(members)
        except Exception as error:  # Session stores raise errors of their own.
            with self._lock:
                self._requests += requests
            self.back_off(error)
            return
        self.recovered()
        for login, (loop, on_change) in members.items():
            if login.has_ended or login.version != versions[login]:
                call_soon(loop, on_change)
        release([waiter for _, waiter in requests])
        if is_sweep:
            self._swept_at = began
        self.connections.tidy()
        for current in connections.all(initialized_only=True):
            if current.settings_dict["OPTIONS"].get("pool"):
                current.close()  # Return it to the pool between checks.
        self.rest(max(self._swept_at + SWEEP_SECONDS - monotonic(), 0))
