"""One client's send buffer, with backpressure. Use it only on the event loop."""

import asyncio
from collections import deque
from collections.abc import Iterable
from typing import Any, Protocol

from django_agents.core.logs import logger
from django_agents.live.frames import encode
from django_agents.sockets import codes

MOST_BYTES = 8 * 1024 * 1024
# A streaming call waits above this, and so never gets its own client closed.
HIGH_WATER_BYTES = 256 * 1024
BYTES_PER_FRAME = 64
FRAMES_PER_BATCH = 200
FLUSH_SECONDS = 5


class Sink(Protocol):
    async def send(self, text: str) -> None: ...

    async def close(self, code: int, reason: str) -> None: ...


class Outbox:
    def __init__(self, transport: Sink) -> None:
        self.is_closed = False
        self._transport = transport
        self._texts: deque[str] = deque()
        self._size = 0
        self._allowance = 0
        self._has_frames = asyncio.Event()
        self._writable = asyncio.Event()
        self._closing: asyncio.Future[tuple[int, str]] = asyncio.get_running_loop().create_future()

    @property
    def close_code(self) -> int | None:
        return self._closing.result()[0] if self.is_closed else None

    def put(self, text: str) -> None:
        if self.is_closed:
            return
        if self._size > MOST_BYTES + self._allowance:
            self._texts.clear()
            self._has_frames.clear()
            self.close(codes.TRY_AGAIN, "This client fell too far behind. Connect again.")
            return
        self._texts.append(text)
        self._size += len(text) + BYTES_PER_FRAME
        self._has_frames.set()

    def put_frame(self, **frame: Any) -> None:
        self.put(encode(frame))

    def put_snapshot(self, texts: Iterable[str]) -> None:
        """A snapshot does not count towards `MOST_BYTES`."""
        for text in texts:
            self._allowance += len(text) + BYTES_PER_FRAME
            self.put(text)

    async def put_patiently(self, text: str) -> None:
        while self._size > HIGH_WATER_BYTES and not self.is_closed:
            self._writable.clear()
            await self._writable.wait()
        self.put(text)

    def close(self, code: int, reason: str = "") -> None:
        """Close the socket, after the frames that are waiting."""
        if not self.is_closed:
            self.is_closed = True
            self._writable.set()
            self._closing.set_result((code, reason))

    async def serve(self) -> None:
        """Send until closed."""
        sending = asyncio.create_task(self._send_all())
        try:
            code, reason = await asyncio.shield(self._closing)
            if self._texts:
                self._has_frames.set()
                await asyncio.wait([sending], timeout=FLUSH_SECONDS)
        finally:
            sending.cancel()
        try:
            await self._transport.close(code, reason)
        except Exception as error:
            logger.debug("A socket could not be closed: %r", error)

    async def _send_all(self) -> None:
        try:
            while self._texts or not self.is_closed:
                await self._has_frames.wait()
                await self._send_some()
        except Exception as error:  # Each server raises its own type on a disconnect.
            logger.debug("A frame could not be sent: %r", error)
            self.close(codes.SERVER_ERROR)

    async def _send_some(self) -> None:
        for _ in range(FRAMES_PER_BATCH):
            if not self._texts:
                self._has_frames.clear()
                return
            text = self._texts.popleft()
            size = len(text) + BYTES_PER_FRAME
            self._size -= size
            self._allowance = max(self._allowance - size, 0)
            await self._transport.send(text)
            if self._size <= HIGH_WATER_BYTES:
                self._writable.set()
        await asyncio.sleep(0)
