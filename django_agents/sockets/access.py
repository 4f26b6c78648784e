"""One client's right to an instance, which lasts as long as its login and `can_connect` say."""

import asyncio
import random
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any, TypeVar

from django.core.exceptions import ObjectDoesNotExist, PermissionDenied
from django.http import Http404

from django_agents.agent import Agent
from django_agents.core.logs import logger
from django_agents.execution.context import call_hook
from django_agents.live.connection import Connection
from django_agents.sockets import codes, threads
from django_agents.sockets.guard import Guard
from django_agents.sockets.logins import Login
from django_agents.sockets.outbox import Outbox
from django_agents.sockets.sessions import Rereader

T = TypeVar("T")

ASK_AGAIN_SECONDS = 60.0
# A client whose login cannot be checked for this long is closed, and connects again.
UNCHECKED_SECONDS = 10.0
# A check covers the frames that came before it began, for this long.
FRESH_SECONDS = 1.0

REFUSED = "Refused."
# agents.js knows this reason, and asks once more: the browser may have a newer login.
ENDED = "Access has ended."


class Access:
    """It lives on the event loop, and gives whatever may query to a thread."""

    def __init__(self, agent: Agent, connection: Connection, outbox: Outbox) -> None:
        self.has_ended = False
        self._agent = agent
        self._connection = connection
        self._outbox = outbox
        self._login: Login | None = None
        self._guard: Guard | None = None
        self._rereader = Rereader(None)
        self._asked_version = 0
        self._ask_at = 0.0
        self._asking = asyncio.Lock()
        self._changed = asyncio.Event()

    async def begin(self) -> bool:
        """Whether the client is admitted. If not, its outbox is closed."""
        self._login = login = await self._run(self._find_login)
        if login:
            self._guard = Guard.enter(login, self._on_change)
            # First, so that a `disconnect` after the answer of `can_connect` is seen as new.
            await self._check()
            self._end_with_login(REFUSED)
        scope = self._connection.scope
        if not self.has_ended and not await self._run(self._ask, scope):
            self._end(codes.REFUSED, REFUSED)
        self._ask_later()
        return not self.has_ended

    async def confirm(self, arrived_at: float) -> bool:
        """Whether to act on a frame, by a check of the login that began after it arrived."""
        if self._login and self._login.checked_at <= max(arrived_at, monotonic() - FRESH_SECONDS):
            await self._check()
        await self._follow_login()
        return not self.has_ended

    async def watch(self) -> None:
        while not self.has_ended:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(self._ask_at - monotonic(), UNCHECKED_SECONDS / 2)):
                    await self._changed.wait()
            self._changed.clear()
            if self._login and monotonic() - self._login.checked_at > UNCHECKED_SECONDS:
                self._give_up()
            await self._follow_login()

    def disconnect(self, key: str) -> None:
        if self._login and key == self._login.disconnect_key:
            self._end(codes.REFUSED, ENDED)

    def leave(self) -> None:
        if self._guard and self._login:
            self._guard.leave(self._login)

    async def _run(self, function: Callable[..., T], *args: Any) -> T:
        return await threads.run(
            threads.admitting, function, *args, tenant=self._connection._tenant
        )

    def _find_login(self) -> Login | None:
        user = self._connection.user  # It may be lazy, and query.
        is_logged_in = getattr(user, "is_authenticated", False)
        session = self._connection.scope.get("session")
        self._rereader = Rereader(session)
        return Login(self._agent._address, user, session) if is_logged_in else None

    def _on_change(self) -> None:
        self._end_with_login(ENDED)  # Here, since `watch` may be waiting for a thread.
        self._changed.set()

    def _end_with_login(self, reason: str) -> None:
        if self._login and self._login.has_failed:
            self._end(codes.SERVER_ERROR)
        elif self._login and self._login.has_ended:
            self._end(codes.REFUSED, reason)

    async def _check(self) -> None:
        if self._guard and self._login and not self.has_ended:
            try:
                await asyncio.wait_for(self._guard.check(self._login), UNCHECKED_SECONDS)
            except TimeoutError:
                self._give_up()

    async def _follow_login(self) -> None:
        login = self._login
        self._end_with_login(ENDED)
        async with self._asking:
            version = login.version if login else 0
            has_changed = version != self._asked_version
            if self.has_ended or not (has_changed or monotonic() >= self._ask_at):
                return
            try:
                if not await self._run(self._ask_again, has_changed):
                    self._end(codes.REFUSED, ENDED)
            except Exception:
                logger.exception(
                    "%s.can_connect failed for a connected client", self._agent._address
                )
                self._end(codes.SERVER_ERROR)
            self._asked_version = version
            self._ask_later()

    def _ask_later(self) -> None:
        # Spread out, since after a deploy all clients have connected in the same second.
        self._ask_at = monotonic() + ASK_AGAIN_SECONDS * random.uniform(0.5, 1)

    def _ask_again(self, has_changed: bool) -> bool:
        connection, scope = self._connection, self._connection.scope
        if self._login:
            user = self._login.current_user(connection.user, has_changed=has_changed)
            if user is None:
                return False
            connection.user = scope["user"] = user
        if not getattr(session := scope.get("session"), "session_key", None):
            return self._ask(scope)
        given = {**scope, "session": self._rereader.reread(session)}
        answer = self._ask(noted := dict(given))
        scope.update({key: new for key, new in noted.items() if new is not given.get(key, ...)})
        return answer

    def _ask(self, scope: Any) -> bool:
        try:
            return bool(call_hook(self._agent.can_connect, self._connection.user, scope))
        except (PermissionDenied, ObjectDoesNotExist, Http404):
            return False

    def _give_up(self) -> None:
        self._end(codes.TRY_AGAIN, "The login cannot be checked. Connect again.")

    def _end(self, code: int, reason: str = "") -> None:
        self.has_ended = True
        self._outbox.close(code, reason)
