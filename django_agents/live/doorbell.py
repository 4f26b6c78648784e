"""Tells readers that they have mail. Only a hint: polling is the guarantee."""

import logging
from collections.abc import Callable, Iterable

from django.db import Error

from django_agents.database.dialects import PostgreSQL, dialect_of
from django_agents.database.routing import connection
from django_agents.engine.listener import Listener
from django_agents.live import layer
from django_agents.live.audience import RECORDER

logger = logging.getLogger("django_agents")

_in_this_process: dict[int, Callable[[], None]] = {}


def ring(readers: Iterable[int]) -> None:
    channels = []
    for reader in readers:
        if on_ring := _in_this_process.get(reader):
            on_ring()
        elif reader != RECORDER:
            channels.append(_channel_of(reader))
    if not channels:
        return
    if layer.is_shared():
        layer.ring(channels)
    elif isinstance(dialect := dialect_of(connection()), PostgreSQL):
        try:
            dialect.notify(*channels)
        except Error as error:
            logger.warning("Could not NOTIFY the web processes, which will poll: %r", error)


def listen(reader: int, on_ring: Callable[[], None]) -> Callable[[], None]:
    """Have `on_ring` called, on any thread, until the function that is returned is called."""
    _in_this_process[reader] = on_ring
    listener: layer.LayerListener | Listener | None = None
    if layer.is_shared():
        listener = layer.LayerListener(_channel_of(reader), on_ring)
    elif dialect_of(connection()).has_notify:
        listener = Listener(_channel_of(reader), on_ring)
    if listener is not None:
        listener.start()

    def stop() -> None:
        del _in_this_process[reader]
        if listener is not None:
            listener.dismiss()

    return stop


def _channel_of(reader: int) -> str:
    return f"django_agents_{reader}"
