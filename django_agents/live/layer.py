"""Rings through the channel layer, on a thread of its own, where a broken one holds up nobody.

Layers drop messages in silence, and know nothing of transactions. So they carry only the ring.
"""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from channels import DEFAULT_CHANNEL_LAYER
from channels.exceptions import ChannelFull
from channels.layers import channel_layers
from django.conf import settings

from django_agents.core.failures import Failure
from django_agents.core.names import printable

logger = logging.getLogger("django_agents")

SEND_SECONDS = 2
REST_SECONDS = 0.5
COMPLAIN_SECONDS = 60
# channels-redis waits 5 s for a message, and redis-py by default times out just as soon.
IDLE_SECONDS = 4


def is_shared() -> bool:
    """Whether there is a channel layer that reaches other processes."""
    backend = _config().get("BACKEND", "")
    return bool(backend) and not backend.endswith(".InMemoryChannelLayer")


def _config() -> dict[str, Any]:
    return getattr(settings, "CHANNEL_LAYERS", {}).get(DEFAULT_CHANNEL_LAYER) or {}


class LayerLoop:
    """One long-lived loop, since a layer keeps its connections by loop."""

    def __init__(self) -> None:
        self.owner = os.getpid(), _config()
        self.loop = asyncio.new_event_loop()
        self._backend: Any = None
        self._wanted: set[str] = set()
        self._senders: dict[str, asyncio.Task[None]] = {}
        self._complained_at = -float(COMPLAIN_SECONDS)
        threading.Thread(target=self.loop.run_forever, name="agents-layer", daemon=True).start()

    @property
    def backend(self) -> Any:
        if self._backend is None:
            self._backend = channel_layers.make_backend(DEFAULT_CHANNEL_LAYER)
        return self._backend

    def ring(self, channels: Iterable[str]) -> None:
        """Rings that come while one is on its way become a single one after it."""
        for channel in channels:
            self._wanted.add(channel)
            if channel not in self._senders:
                self._senders[channel] = self.loop.create_task(self._send(channel))

    async def _send(self, channel: str) -> None:
        while channel in self._wanted:
            self._wanted.remove(channel)
            try:
                with suppress(ChannelFull):
                    async with asyncio.timeout(SEND_SECONDS):
                        await self.backend.send(channel, {"type": "ring"})
            except Exception as error:
                await self._rest_after(error)
        del self._senders[channel]

    async def listen(self, channel: str, on_ring: Callable[[], None]) -> None:
        # The pub/sub layer loses what is sent while it is still subscribing.
        self.loop.call_later(REST_SECONDS, on_ring)
        while True:
            began = time.monotonic()
            try:
                await self.backend.receive(channel)
            except Exception as error:
                if time.monotonic() - began < IDLE_SECONDS:
                    await self._rest_after(error)
            on_ring()

    async def _rest_after(self, error: Exception) -> None:
        if time.monotonic() - self._complained_at >= COMPLAIN_SECONDS:
            self._complained_at = time.monotonic()
            cause = printable(Failure.of(error).text)
            logger.warning("The channel layer is failing, so live updates are polled: %s", cause)
        await asyncio.sleep(REST_SECONDS)


_layer_loop: LayerLoop | None = None
_lock = threading.Lock()


def _current_loop() -> LayerLoop:
    global _layer_loop
    with _lock:
        if _layer_loop is None or _layer_loop.owner != (os.getpid(), _config()):
            _layer_loop = LayerLoop()
        return _layer_loop


def ring(channels: list[str]) -> None:
    line = _current_loop()
    line.loop.call_soon_threadsafe(line.ring, channels)


class LayerListener:
    """Calls `on_ring` for each ring, and whenever some may have been missed."""

    _listening: Future[None]

    def __init__(self, channel: str, on_ring: Callable[[], None]) -> None:
        self._channel = channel
        self._on_ring = on_ring

    def start(self) -> None:
        line = _current_loop()
        listening = line.listen(self._channel, self._on_ring)
        self._listening = asyncio.run_coroutine_threadsafe(listening, line.loop)

    def dismiss(self) -> None:
        self._listening.cancel()
