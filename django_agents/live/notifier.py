"""Tells readers that they have mail. Only a hint: polling is the guarantee."""

import logging
from collections.abc import Callable, Iterable

from django.db import Error

from django_agents.database.dialects import PostgreSQL, dialect_of
from django_agents.database.routing import connection
from django_agents.live import layer
from django_agents.live.audience import RECORDER

logger = logging.getLogger("django_agents")

local_readers: dict[int, Callable[[], None]] = {}


def ring(readers: Iterable[int]) -> None:
    channels = []
    for reader in readers:
        if on_ring := local_readers.get(reader):
            on_ring()
        elif reader != RECORDER:
            channels.append(channel_of(reader))
    if not channels:
        return
    if layer.is_shared():
        layer.ring(channels)
    elif isinstance(dialect := dialect_of(connection()), PostgreSQL):
        try:
            dialect.notify(*channels)
        except Error as error:
            logger.warning("Could not NOTIFY the web processes, which will poll: %r", error)


def channel_of(reader: int) -> str:
    return f"django_agents_{reader}"
