"""The one thread of a web process that reads frames. It lives for as long as it has sockets."""

import asyncio
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar

from django.db import Error

from django_agents.agent import Agent
from django_agents.core.conf import conf
from django_agents.database.dialects import dialect_of
from django_agents.database.routing import connection
from django_agents.live import audience, layer, notifier, outbox
from django_agents.live.frames import Message
from django_agents.sockets import snapshots
from django_agents.sockets.feed import Feed
from django_agents.sockets.mailbox import WATCH_LIFE, Mailbox
from django_agents.worker.listener import Listener
from django_agents.worker.service import Service

logger = logging.getLogger("django_agents")

# Where nothing rings, this is the delay that a client sees.
POLL_SECONDS = 0.1

Waiter = asyncio.Future[None]


@dataclass
class Room:
    """The sockets of one instance."""

    agent: Agent
    settled_at: float
    feeds: set[Feed] = field(default_factory=set)


class Reader(Service):
    _current: ClassVar["Reader | None"] = None
    # Guards `_current`, and what sockets ask of it.
    _lock = threading.Lock()

    def __init__(self) -> None:
        super().__init__("reader")
        self.rings = 0
        self._mailbox = Mailbox()
        self._rooms: dict[str, Room] = {}
        self._members: set[Feed] = set()
        self._arriving: dict[Feed, Waiter] = {}
        self._leaving: list[Feed] = []
        self._waiting: list[Waiter] = []

    # For sockets, on their event loop

    @classmethod
    def enter(cls, feed: Feed) -> tuple["Reader", Waiter]:
        """Once the future is done, `feed` gets every frame that a snapshot could lack."""
        admitted = feed.loop.create_future()
        with cls._lock:
            if cls._current is None:
                new = cls()
                new.start()  # First, since it can fail.
                cls._current = new
            reader = cls._current
            reader._members.add(feed)
            reader._arriving[feed] = admitted
        reader.nudge()
        return reader, admitted

    def leave(self, feed: Feed) -> None:
        with self._lock:
            self._members.discard(feed)
            self._arriving.pop(feed, None)
            self._leaving.append(feed)
        self.nudge()

    async def catch_up(self) -> None:
        """Wait until all that is committed by now has been delivered."""
        delivered = asyncio.get_running_loop().create_future()
        with self._lock:
            if Reader._current is not self:
                return
            self._waiting.append(delivered)
        self.nudge()
        await delivered

    # On its own thread

    def run(self) -> None:
        try:
            stop_listening = _listen(self._mailbox.id, self._hear_ring)
            try:
                super().run()
            finally:
                stop_listening()
        finally:
            with self._lock:
                self._retire()
            # There are some only if this thread has died. They come back to a new reader.
            for feed in list(self._members):
                _soon(feed.loop, feed.interrupt)
            _release([*self._arriving.values(), *self._waiting])

    def serve(self) -> None:
        try:
            self._keep_rooms()
            self._deliver_and_admit()
            self._mailbox.tidy()
        except Error as error:
            self.back_off(error)
            if self._members:
                return
        self.recovered()
        with self._lock:
            if not self._members:
                self._retire()
        if self.is_dismissed:
            with suppress(Error):  # Pruning sees to what is left.
                self._mailbox.unwatch(list(self._rooms))
                self._mailbox.clear()
            return
        self.connections.tidy()
        if connection().settings_dict["OPTIONS"].get("pool"):
            self.connections.close()  # Requests need it more.
        self.rest(self._time_to_rest())

    def _retire(self) -> None:
        self.is_dismissed = True
        if Reader._current is self:
            Reader._current = None

    def _hear_ring(self) -> None:
        self.rings += 1
        self.nudge()

    def _keep_rooms(self) -> None:
        with self._lock:
            leaving, self._leaving = self._leaving, []
            wanted = {feed.agent_id: feed.agent for feed in self._arriving}
        for feed in leaving:
            if room := self._rooms.get(feed.agent_id):
                room.feeds.discard(feed)
        ids = {feed.agent_id for feed in leaving} & self._rooms.keys()
        empty = [id for id in ids if not self._rooms[id].feeds and id not in wanted]
        for id in empty:
            del self._rooms[id]
        self._mailbox.unwatch(empty)
        if not self._mailbox.renew(len(self._rooms)):
            logger.warning("This process was out of touch for too long. Its clients will resume.")
            with self._lock:
                self._retire()
            return
        if new := wanted.keys() - self._rooms.keys():
            self._mailbox.watch(new)
            settled_at = time.monotonic() + audience.SETTLE_SECONDS
            self._rooms |= {id: Room(wanted[id], settled_at) for id in new}

    def _deliver_and_admit(self) -> None:
        if self.is_dismissed:
            return
        with self._lock:
            waiting = self._waiting.copy()
            ready = [feed for feed in self._arriving if self._settles_in(feed) <= 0]
        for batch in self._mailbox.collect():
            self._deliver(batch)
        with self._lock:
            del self._waiting[: len(waiting)]
            for feed in ready:
                if feed in self._arriving:
                    self._rooms[feed.agent_id].feeds.add(feed)
                    waiting.append(self._arriving.pop(feed))
        _release(waiting)

    def _deliver(self, batch: dict[str, list[str]]) -> None:
        by_loop = defaultdict(list)
        for agent_id, texts in batch.items():
            if (room := self._rooms.get(agent_id)) and room.feeds:
                parcels = _open(room.agent, texts)
                for feed in room.feeds:
                    by_loop[feed.loop].append((feed, parcels))
        for loop, deliveries in by_loop.items():
            _soon(loop, _hand_over, deliveries)

    def _settles_in(self, feed: Feed) -> float:
        room = self._rooms.get(feed.agent_id)
        return audience.SETTLE_SECONDS if room is None else room.settled_at - time.monotonic()

    def _time_to_rest(self) -> float:
        dialect = dialect_of(connection())
        poll = dialect.poll_seconds if dialect.has_notify else POLL_SECONDS
        if conf.poll_interval is not None:
            poll = min(conf.poll_interval, WATCH_LIFE / 6).total_seconds()
        with self._lock:
            return max(min([poll, *map(self._settles_in, self._arriving)]), 0)


def _open(agent: Agent, texts: list[str]) -> list[Message] | None:
    """None if anything is damaged, which must not stop the frames of other instances."""
    try:
        return _fill_in(agent, [parcel for text in texts for parcel in outbox.unpack(text)])
    except (ValueError, LookupError):
        logger.exception("Frames of %s cannot be read. Its clients will resume.", agent._address)
        return None


def _fill_in(agent: Agent, parcels: list[Message]) -> list[Message]:
    """A parcel that was sent late has only its topic. The last of a topic gets its value."""
    if all(parcel.text for parcel in parcels):
        return parcels
    last = {parcel.topic: index for index, parcel in enumerate(parcels)}
    filled = [
        parcel if parcel.text else snapshots.look_up(agent, parcel.topic)
        for index, parcel in enumerate(parcels)
        if parcel.text or last[parcel.topic] == index
    ]
    return [parcel for parcel in filled if parcel is not None]


def _hand_over(deliveries: list[tuple[Feed, list[Message] | None]]) -> None:
    for feed, parcels in deliveries:
        if parcels is None:
            feed.interrupt()
        else:
            feed.deliver(parcels)


def _release(waiters: list[Waiter]) -> None:
    for waiter in waiters:
        _soon(waiter.get_loop(), _finish, waiter)


def _finish(waiter: Waiter) -> None:
    if not waiter.done():
        waiter.set_result(None)


def _soon(loop: asyncio.AbstractEventLoop, function: Callable[..., None], *args: Any) -> None:
    with suppress(RuntimeError):  # The loop has closed.
        loop.call_soon_threadsafe(function, *args)


def _listen(reader: int, on_ring: Callable[[], None]) -> Callable[[], None]:
    """Have `on_ring` called, on any thread, until the function that is returned is called."""
    notifier.local_readers[reader] = on_ring
    listener: layer.LayerListener | Listener | None = None
    if layer.is_shared():
        listener = layer.LayerListener(notifier.channel_of(reader), on_ring)
    elif dialect_of(connection()).has_notify:
        listener = Listener(notifier.channel_of(reader), on_ring)
    if listener is not None:
        listener.start()

    def stop() -> None:
        del notifier.local_readers[reader]
        if listener is not None:
            listener.dismiss()

    return stop
