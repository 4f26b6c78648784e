"""Sends one client its snapshot and then live frames, in order, with no gap or duplicate."""

import asyncio
from collections.abc import Callable, Iterable

from django_agents.agent import Agent
from django_agents.core.logs import logger
from django_agents.core.names import kebab
from django_agents.live.connection import Connection
from django_agents.live.frames import DISCONNECT, RESET_INDEX, STATE, Message, encode, is_for
from django_agents.sockets import codes
from django_agents.sockets.outbox import Outbox
from django_agents.sockets.snapshots import Snapshot

MOST_ENDED_STREAMS = 1000


class Feed:
    """An instance's frames, for one socket. Everything here happens on `loop`."""

    def __init__(
        self,
        agent: Agent,
        connection: Connection,
        outbox: Outbox,
        disconnect: Callable[[str], None],
    ) -> None:
        self.agent = agent
        self.agent_id = agent._address.id
        self.loop = asyncio.get_running_loop()
        self.first_seq = 0
        self._disconnect = disconnect
        self._connection_id, self._tenant = connection.id, connection._tenant
        self._outbox = outbox
        self._buffered: list[Message] | None = []
        self._seq = 0
        # By the id of a stream's head: its generation, and the index that comes next.
        self._positions: dict[str, tuple[int, int]] = {}
        self._ended: dict[str, None] = {}
        self._state = ""
        self._own_writes = 0
        self._is_overwritten = False

    def begin(self, snapshot: Snapshot) -> None:
        """All that was committed before `snapshot` was complete must have been delivered."""
        buffered, self._buffered = self._buffered or [], None
        # So the last frame of a topic is at least as new as the snapshot, and the others are not.
        updates = snapshot.updates | {
            topic: text for text, topic, _ in buffered if topic in snapshot.updates
        }
        self._state = updates.get(STATE, snapshot.state)
        self._seq = self.first_seq = snapshot.seq
        self._positions = snapshot.positions
        name, label = self.agent.name, kebab(self.agent._label)
        identity: dict[str, object] = {"type": "cf_agent_identity", "name": name, "agent": label}
        if STATE in updates:
            identity["stateFollows"] = True
        self._outbox.put_snapshot([encode(identity), *updates.values(), *snapshot.missed])
        self.deliver(message for message in buffered if message.topic not in updates)

    def deliver(self, messages: Iterable[Message]) -> None:
        if self._buffered is not None:
            self._buffered += messages
            return
        for message in messages:
            try:
                is_wanted = self._is_wanted(message)
            except ValueError:
                logger.exception("A frame of %s has a damaged topic", self.agent._address)
                self.interrupt()
                return
            if is_wanted:
                self._outbox.put(message.text)

    def interrupt(self) -> None:
        self._outbox.close(codes.TRY_AGAIN, "Frames may have been missed. Connect again.")

    def expect_own_state(self) -> None:
        self._own_writes += 1

    def restore_state(self) -> None:
        """Send the stored state again: the client still shows a write that was refused."""
        self._own_writes -= 1
        self._is_overwritten = self._own_writes > 0
        self._outbox.put(self._state)

    def _is_wanted(self, message: Message) -> bool:
        kind, _, position = message.topic.partition("/")
        if kind == STATE:
            return self._wants_state(message)
        if kind == DISCONNECT:
            self._disconnect(position)
            return False
        if kind == "approval":
            return is_for(self._tenant, message.topic)
        if kind == "event":
            return self._wants_event(int(position))
        if kind in ("stream", "end"):
            head_id, generation, index = position.split("/")
            is_wanted = self._wants_chunk(head_id, int(generation), int(index))
            if is_wanted and kind == "end":
                self._note_end(head_id)
            return is_wanted
        return True

    def _wants_state(self, message: Message) -> bool:
        """A client is told of its own write only if we have since sent it an older state."""
        self._state = message.text
        if message.origin != self._connection_id:
            self._is_overwritten = self._own_writes > 0
            return True
        self._own_writes -= 1
        is_wanted = self._is_overwritten
        self._is_overwritten = is_wanted and self._own_writes > 0
        return is_wanted

    def _wants_event(self, seq: int) -> bool:
        if seq > self._seq + 1:
            self.interrupt()
        if seq != self._seq + 1:
            return False
        self._seq = seq
        return True

    def _wants_chunk(self, head_id: str, generation: int, index: int) -> bool:
        known, expected = self._positions.get(head_id, (0, 0))
        if generation > known:
            if index not in (RESET_INDEX, 0):
                return False  # The tail of a stream that had ended when the client connected.
            self._ended.pop(head_id, None)
        elif (generation, index) != (known, expected):
            if (generation, index) > (known, expected):
                self.interrupt()
            return False
        self._positions[head_id] = generation, index + 1
        return True

    def _note_end(self, head_id: str) -> None:
        self._ended[head_id] = None
        if len(self._ended) > MOST_ENDED_STREAMS:
            oldest = next(iter(self._ended))
            del self._ended[oldest], self._positions[oldest]
