"""Wakes readers that have new messages: directly, by the channel layer or by NOTIFY.

A notification can be lost, so it carries no data, and readers also poll.
"""

import asyncio
import os
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property
from typing import Any

from channels import DEFAULT_CHANNEL_LAYER
from channels.exceptions import ChannelFull
from channels.layers import channel_layers
from django.conf import settings
from django.db import Error

from django_agents.core import greenlets
from django_agents.core.failures import Failure
from django_agents.core.logs import logger
from django_agents.core.names import printable
from django_agents.database.dialects import PostgreSQL, dialect_of
from django_agents.database.routing import connection
from django_agents.live.watchers import RECORDER

SEND_SECONDS = 2
BACKOFF_SECONDS = 0.5
WARN_SECONDS = 60
# channels-redis waits 5 s for a message, and redis-py by default times out just as soon.
IDLE_SECONDS = 4

local_readers: dict[int, Callable[[], None]] = {}


def notify(readers: Iterable[int]) -> None:
    channels = []
    for reader in readers:
        if callback := local_readers.get(reader):
            callback()
        elif reader != RECORDER:
            channels.append(channel_of(reader))
    if not channels:
        return
    if has_shared_layer():
        current = _current_loop()
        current.loop.call_soon_threadsafe(current.notify, channels)
    elif isinstance(dialect := dialect_of(connection()), PostgreSQL):
        try:
            dialect.notify(*channels)
        except Error as error:
            logger.warning("Could not NOTIFY the web processes, which will poll: %r", error)


def channel_of(reader: int) -> str:
    return f"django_agents_{reader}"


def has_shared_layer() -> bool:
    """Whether there is a channel layer that reaches other processes."""
    backend = _config().get("BACKEND", "")
    return bool(backend) and not backend.endswith(".InMemoryChannelLayer")


def _config() -> dict[str, Any]:
    return getattr(settings, "CHANNEL_LAYERS", {}).get(DEFAULT_CHANNEL_LAYER) or {}


class LayerLoop:
    """Talks to the channel layer on its own thread, so that a broken layer blocks no caller.

    The event loop is long-lived, since a layer keeps its connections by loop.
    """

    def __init__(self) -> None:
        self.owner = os.getpid(), _config()
        self.loop = asyncio.new_event_loop()
        self._pending: set[str] = set()
        self._senders: dict[str, asyncio.Task[None]] = {}
        self._warned_at = -float(WARN_SECONDS)
        greenlets.keep_loops_apart()
        threading.Thread(target=self.loop.run_forever, name="agents-layer", daemon=True).start()

    @cached_property
    def backend(self) -> Any:
        return channel_layers.make_backend(DEFAULT_CHANNEL_LAYER)

    def notify(self, channels: Iterable[str]) -> None:
        """Notifications that arrive during a send are coalesced into one more send."""
        for channel in channels:
            self._pending.add(channel)
            if channel not in self._senders:
                self._senders[channel] = self.loop.create_task(self._send(channel))

    async def _send(self, channel: str) -> None:
        while channel in self._pending:
            self._pending.remove(channel)
            try:
                with suppress(ChannelFull):
                    async with asyncio.timeout(SEND_SECONDS):
                        await self.backend.send(channel, {"type": "ring"})
            except Exception as error:
                await self._back_off(error)
        del self._senders[channel]

    async def listen(self, channel: str, callback: Callable[[], None]) -> None:
        # The pub/sub layer loses what is sent while it is still subscribing.
        self.loop.call_later(BACKOFF_SECONDS, callback)
        while True:
            began = time.monotonic()
            try:
                await self.backend.receive(channel)
            except Exception as error:
                if time.monotonic() - began < IDLE_SECONDS:
                    await self._back_off(error)
            callback()

    async def _back_off(self, error: Exception) -> None:
        if time.monotonic() - self._warned_at >= WARN_SECONDS:
            self._warned_at = time.monotonic()
            cause = printable(Failure.of(error).text)
            logger.warning("The channel layer is failing, so live updates are polled: %s", cause)
        await asyncio.sleep(BACKOFF_SECONDS)


_layer_loop: LayerLoop | None = None
_lock = threading.Lock()


def _current_loop() -> LayerLoop:
    global _layer_loop
    with _lock:
        if _layer_loop is None or _layer_loop.owner != (os.getpid(), _config()):
            _layer_loop = LayerLoop()
        return _layer_loop


def listen(channel: str, callback: Callable[[], None]) -> Future[None]:
    """Call `callback` for each notification, and when some may be missed, until cancelled."""
    current = _current_loop()
    return asyncio.run_coroutine_threadsafe(current.listen(channel, callback), current.loop)
