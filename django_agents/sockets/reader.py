"""The thread that reads the outbox for all sockets of a web process, while it has any."""

import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import ClassVar

from django.db import Error

from django_agents.agent import Agent
from django_agents.core.conf import conf
from django_agents.core.logs import logger
from django_agents.database.dialects import dialect_of
from django_agents.database.routing import connection
from django_agents.live import notifier, store, watchers
from django_agents.live.connection import call_soon
from django_agents.live.frames import Message
from django_agents.sockets import snapshots
from django_agents.sockets.feed import Feed
from django_agents.sockets.subscription import WATCH_TTL, Subscription
from django_agents.worker.listener import Listener
from django_agents.worker.service import Service

# Without notifications, this is the delay that a client sees.
POLL_SECONDS = 0.1

Waiter = asyncio.Future[None]


@dataclass
class Group:
    """The sockets of one instance."""

    agent: Agent
    settled_at: float
    feeds: set[Feed] = field(default_factory=set)


class Reader(Service):
    _current: ClassVar["Reader | None"] = None
    # Guards `_current`, and the sockets' pending requests.
    _lock = threading.Lock()

    def __init__(self) -> None:
        super().__init__("reader")
        self.notifications = 0
        self._subscription = Subscription()
        self._groups: dict[str, Group] = {}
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
        reader.wake()
        return reader, admitted

    def leave(self, feed: Feed) -> None:
        with self._lock:
            self._members.discard(feed)
            self._arriving.pop(feed, None)
            self._leaving.append(feed)
        self.wake()

    async def catch_up(self) -> None:
        """Wait until all that is committed by now has been delivered."""
        delivered = asyncio.get_running_loop().create_future()
        with self._lock:
            if Reader._current is not self:
                return
            self._waiting.append(delivered)
        self.wake()
        await delivered

    # On its own thread

    def run(self) -> None:
        try:
            with _listening(self._subscription.id, self._on_notification):
                super().run()
        finally:
            with self._lock:
                self._retire()
            # Members remain only if this thread crashed. They reconnect to a new reader.
            for feed in list(self._members):
                call_soon(feed.loop, feed.interrupt)
            release([*self._arriving.values(), *self._waiting])

    def serve(self) -> None:
        try:
            self._update_groups()
            self._deliver_and_admit()
            self._subscription.delete_read()
        except Error as error:
            self.back_off(error)
            if self._members:
                return
        self.recovered()
        with self._lock:
            if not self._members:
                self._retire()
        if self.is_stopped:
            with suppress(Error):  # Pruning deletes what is left.
                self._subscription.unwatch(list(self._groups))
                self._subscription.clear()
            return
        self.connections.tidy()
        if connection().settings_dict["OPTIONS"].get("pool"):
            self.connections.close()  # Return it to the pool between polls.
        self.rest(self._poll_delay())

    def _retire(self) -> None:
        self.is_stopped = True
        if Reader._current is self:
            Reader._current = None

    def _on_notification(self) -> None:
        self.notifications += 1
        self.wake()

    def _update_groups(self) -> None:
        with self._lock:
            leaving, self._leaving = self._leaving, []
            wanted = {feed.agent_id: feed.agent for feed in self._arriving}
        for feed in leaving:
            if group := self._groups.get(feed.agent_id):
                group.feeds.discard(feed)
        ids = {feed.agent_id for feed in leaving} & self._groups.keys()
        empty = [id for id in ids if not self._groups[id].feeds and id not in wanted]
        for id in empty:
            del self._groups[id]
        self._subscription.unwatch(empty)
        if not self._subscription.renew(len(self._groups)):
            logger.warning("This process was out of touch for too long. Its clients will resume.")
            with self._lock:
                self._retire()
            return
        if new := wanted.keys() - self._groups.keys():
            self._subscription.watch(new)
            settled_at = time.monotonic() + watchers.SETTLE_SECONDS
            self._groups |= {id: Group(wanted[id], settled_at) for id in new}

    def _deliver_and_admit(self) -> None:
        if self.is_stopped:
            return
        with self._lock:
            waiting = self._waiting.copy()
            ready = [feed for feed in self._arriving if self._settles_in(feed) <= 0]
        for batch in self._subscription.collect():
            self._deliver(batch)
        with self._lock:
            del self._waiting[: len(waiting)]
            for feed in ready:
                if feed in self._arriving:
                    self._groups[feed.agent_id].feeds.add(feed)
                    waiting.append(self._arriving.pop(feed))
        release(waiting)

    def _deliver(self, batch: dict[str, list[str]]) -> None:
        by_loop = defaultdict(list)
        for agent_id, texts in batch.items():
            if (group := self._groups.get(agent_id)) and group.feeds:
                messages = _open(group.agent, texts)
                for feed in group.feeds:
                    by_loop[feed.loop].append((feed, messages))
        for loop, deliveries in by_loop.items():
            call_soon(loop, _deliver_to_feeds, deliveries)

    def _settles_in(self, feed: Feed) -> float:
        group = self._groups.get(feed.agent_id)
        return watchers.SETTLE_SECONDS if group is None else group.settled_at - time.monotonic()

    def _poll_delay(self) -> float:
        dialect = dialect_of(connection())
        poll = dialect.poll_seconds if dialect.has_notify else POLL_SECONDS
        if conf.poll_interval is not None:
            poll = min(conf.poll_interval, WATCH_TTL / 6).total_seconds()
        with self._lock:
            return max(min([poll, *map(self._settles_in, self._arriving)]), 0)


def _open(agent: Agent, texts: list[str]) -> list[Message] | None:
    """None if anything is damaged, which must not stop the frames of other instances."""
    try:
        return _fill_in(agent, [message for text in texts for message in store.unpack(text)])
    except (ValueError, LookupError):
        logger.exception("Frames of %s cannot be read. Its clients will resume.", agent._address)
        return None


def _fill_in(agent: Agent, messages: list[Message]) -> list[Message]:
    """A message sent after its commit has only a topic. Load the value for the last of each."""
    if all(message.text for message in messages):
        return messages
    last = {message.topic: index for index, message in enumerate(messages)}
    filled = [
        message if message.text else snapshots.look_up(agent, message.topic)
        for index, message in enumerate(messages)
        if message.text or last[message.topic] == index
    ]
    return [message for message in filled if message is not None]


def _deliver_to_feeds(deliveries: list[tuple[Feed, list[Message] | None]]) -> None:
    for feed, messages in deliveries:
        if messages is None:
            feed.interrupt()
        else:
            feed.deliver(messages)


def release(waiters: list[Waiter]) -> None:
    for waiter in waiters:
        call_soon(waiter.get_loop(), _finish, waiter)


def _finish(waiter: Waiter) -> None:
    if not waiter.done():
        waiter.set_result(None)


@contextmanager
def _listening(reader: int, callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` on each notification, on any thread."""
    with ExitStack() as stack:
        notifier.local_readers[reader] = callback
        stack.callback(notifier.local_readers.pop, reader)
        if notifier.has_shared_layer():
            stack.callback(notifier.listen(notifier.channel_of(reader), callback).cancel)
        elif dialect_of(connection()).has_notify:
            listener = Listener(notifier.channel_of(reader), callback)
            listener.start()
            stack.callback(listener.stop)
        yield
