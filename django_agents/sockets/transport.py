"""Sends on one ASGI WebSocket, and adds the backpressure and close codes that Daphne lacks.

Daphne's `send` never waits, so it would buffer without end for a client that does not read,
and it raises for close codes from 1001 to 2999. Its protocol object can do both things.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

Send = Callable[[Any], Awaitable[None]]

# Where `routing.application` leaves the server's own `send`, before any middleware wraps it.
SERVER_SEND = "django_agents.send"


class Transport:
    def __init__(self, scope: Any, send: Send) -> None:
        self._send = send
        self._daphne = _daphne_protocol(scope.get(SERVER_SEND, send))
        self._writable = asyncio.Event()
        self._writable.set()

    async def accept(self) -> None:
        await self._send({"type": "websocket.accept"})
        if self._daphne is not None and self._daphne.state == self._daphne.STATE_OPEN:
            self._daphne.unregisterProducer()  # The HTTP channel of the handshake.
            self._daphne.registerProducer(self, True)

    async def send(self, text: str) -> None:
        """Waits while the client is behind."""
        if not self._writable.is_set():
            await self._writable.wait()
        await self._send({"type": "websocket.send", "text": text})

    async def close(self, code: int, reason: str) -> None:
        daphne = self._daphne
        if daphne is None:
            await self._send({"type": "websocket.close", "code": code, "reason": reason})
        elif daphne.state == daphne.STATE_OPEN:
            # A client that is behind needs time to read its way to the close frame.
            daphne.closeHandshakeTimeout = 30
            daphne.sendCloseFrame(code=code, reasonUtf8=reason.encode())

    # Twisted's IPushProducer

    def pauseProducing(self) -> None:
        self._writable.clear()

    def resumeProducing(self) -> None:
        self._writable.set()

    stopProducing = resumeProducing


def _daphne_protocol(send: Any) -> Any:
    while wrapped := getattr(getattr(send, "__self__", None), "real_send", None):
        send = wrapped  # Channels' session middleware.
    if isinstance(send, partial) and send.args and hasattr(send.args[0], "sendCloseFrame"):
        return send.args[0]
    return None
