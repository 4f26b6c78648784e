"""`Connection`: one WebSocket client, as an agent's hooks see it."""

import asyncio
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from django_agents.core import plain_json
from django_agents.core.errors import InvalidArgument

NORMAL_CLOSURE = 1000
LONGEST_REASON_BYTES = 123


class Socket(Protocol):
    @property
    def is_closed(self) -> bool: ...

    def put(self, text: str) -> None: ...

    def close(self, code: int, reason: str) -> None: ...


class Connection:
    """One client, as hooks see it. Its methods return at once, in plain or async code.

    Attributes:
        id: A unique string.
        user: The session's user, who may be anonymous.
        scope: The ASGI scope.
    """

    def __init__(self, user: Any, scope: Any, outbox: Socket) -> None:
        self.id = uuid.uuid4().hex
        self.user = user
        self.scope = scope
        self._outbox = outbox
        self._tenant = ""
        self._loop = asyncio.get_running_loop()

    def __repr__(self) -> str:
        return f"<Connection {self.id}>"

    def send(self, message: Any) -> None:
        """Send plain JSON to this client alone, even if the caller's transaction rolls back."""
        call_soon(self._loop, self._outbox.put, plain_json.encode(message, "message"))

    def close(self, code: int = NORMAL_CLOSURE, reason: str = "") -> None:
        """Close the socket. The client reconnects, unless `code` is from 4000 to 4999."""
        if type(code) is not int or not (code == NORMAL_CLOSURE or 3000 <= code <= 4999):
            raise InvalidArgument(f"A close code is 1000, or from 3000 to 4999, not {code!r}.")
        fitting = reason.encode(errors="replace")[:LONGEST_REASON_BYTES].decode(errors="ignore")
        call_soon(self._loop, self._outbox.close, code, fitting)


def call_soon(loop: asyncio.AbstractEventLoop, function: Callable[..., None], *args: Any) -> None:
    with suppress(RuntimeError):  # The loop has closed, as when the server stops.
        loop.call_soon_threadsafe(function, *args)
