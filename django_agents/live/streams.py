"""`current().stream(chunk)`. Chunks gather here, and the group commit stores and sends them."""

import asyncio
import secrets
import threading
from collections.abc import Hashable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, Self

from django_agents.core import plain_json
from django_agents.core.address import Address
from django_agents.core.errors import ClaimLost, LimitExceeded
from django_agents.core.names import digest
from django_agents.database.clock import clock
from django_agents.database.transactions import in_transaction
from django_agents.live import frames, store, watchers
from django_agents.live.frames import Message, StreamFrames
from django_agents.live.models import StreamHead, StreamPart
from django_agents.live.publishing import publish_all
from django_agents.queue.claim import Claim
from django_agents.queue.writes import Write

# The rest of a frame can hold two names of 200 characters, each escaped to 12 bytes.
MAX_CHUNK_BYTES = plain_json.MAX_FRAME_BYTES - 8 * 1024
# Code that is this far ahead of the database waits for it.
BACKLOG_BYTES = 2 * 1024 * 1024
# Async code waits later, since that holds up all else on its event loop.
BACKLOG_BYTES_ON_A_LOOP = 16 * 1024 * 1024
# In a transaction it cannot: the commit that it would wait for may be waiting for its locks.
BACKLOG_BYTES_IN_TRANSACTION = 32 * 1024 * 1024
BYTES_PER_CHUNK = 200


class Stream:
    """The chunks of one attempt. `source` names its step, callback or fiber."""

    def __init__(self, address: Address | None, **source: Any) -> None:
        self._address = address
        self._source = source
        self._backlog: Backlog | None = None
        self._lock = threading.Lock()

    def write(self, claim: Claim, chunk: Any, *, is_retry: bool) -> None:
        encoded = plain_json.encode(chunk, "chunk", MAX_CHUNK_BYTES)
        address = self._address
        if address is None or not watchers.can_have_clients(address):
            return
        with self._lock:
            if self._backlog is None:
                self._backlog = Backlog(address, self._source, is_retry=is_retry)
        backlog = self._backlog
        if backlog.size > BACKLOG_BYTES_IN_TRANSACTION:
            raise LimitExceeded(
                "Over 32 MiB of chunks are waiting for the database. Stream outside transactions."
            )
        backlog.add(encoded)
        write = StoreChunks(claim, backlog)
        most = BACKLOG_BYTES if asyncio._get_running_loop() is None else BACKLOG_BYTES_ON_A_LOOP
        if backlog.size > most and not in_transaction():
            claim.commit(write)
            if write.was_applied:
                backlog.take_from(write.length)
        else:
            claim.submit(write)

    def close(self, claim: Claim, *, is_abandoned: bool) -> None:
        if self._backlog is not None:
            self._backlog.has_ended = True
            if not is_abandoned:
                with suppress(ClaimLost):
                    claim.submit(StoreChunks(claim, self._backlog))


class Backlog:
    """The chunks that are not yet known to be committed."""

    def __init__(self, address: Address, source: dict[str, Any], *, is_retry: bool) -> None:
        self.address = address
        self.encoded_source = frames.encode(source)
        self.head_id = digest(address.id, self.encoded_source)
        self.writer = secrets.randbits(63)
        self.is_retry = is_retry
        self.has_ended = False
        self.size = 0
        self._start = 0
        self._chunks: list[str] = []
        self._lock = threading.Lock()

    def add(self, encoded: str) -> None:
        with self._lock:
            if not self.has_ended:
                self._chunks.append(encoded)
                self.size += len(encoded) + BYTES_PER_CHUNK

    def take_from(self, stored: int) -> tuple[int, list[str], bool]:
        """Let go of the first `stored` chunks. Gives the next index, the rest, and the end."""
        with self._lock:
            count = max(stored - self._start, 0)
            self.size -= sum(map(len, self._chunks[:count])) + count * BYTES_PER_CHUNK
            del self._chunks[:count]
            self._start += count
            return self._start, self._chunks.copy(), self.has_ended


class StoreChunks(Write):
    """Stores what the head lacks, so it does no harm to apply it twice."""

    order = 10

    def __init__(self, claim: Claim, backlog: Backlog) -> None:
        super().__init__(claim)
        self.backlog = backlog
        self.length = 0

    @property
    def slot(self) -> Hashable:
        return self.backlog

    @classmethod
    def apply(cls, writes: Sequence[Self]) -> None:
        now = clock.now()
        latest = {write.backlog: write for write in writes}
        heads = StreamHead.objects.in_bulk({backlog.head_id for backlog in latest})
        parts: list[StreamPart] = []
        news: list[tuple[Address, Message]] = []
        for backlog, write in latest.items():
            head = heads.get(backlog.head_id)
            if head is None or head.writer != backlog.writer:
                head = heads[backlog.head_id] = write._new_head(head, now)
                if head.is_repeat:
                    news.append((backlog.address, StreamFrames(head).reset()))
            news += [(backlog.address, message) for message in write._extend(head, parts, now)]
        fields = [field.name for field in StreamHead._meta.fields if not field.primary_key]
        StreamHead.objects.upsert(heads.values(), unique=["id"], update=fields)
        StreamPart.objects.insert_all(parts)
        publish_all(news)

    def _new_head(self, previous: StreamHead | None, now: datetime) -> StreamHead:
        backlog = self.backlog
        return StreamHead(
            id=backlog.head_id,
            agent_id=backlog.address.id,
            encoded_source=backlog.encoded_source,
            # The time keeps it rising even after the previous head has been pruned.
            generation=max(int(now.timestamp() * 1000), previous.generation + 1 if previous else 0),
            writer=backlog.writer,
            is_repeat=previous is not None or backlog.is_retry,
            alarm_id=self.claim.alarm.pk,
            token=self.claim.alarm.token or 0,
        )

    def _extend(self, head: StreamHead, parts: list[StreamPart], now: datetime) -> list[Message]:
        index, chunks, has_ended = self.backlog.take_from(head.length)
        make = StreamFrames(head)
        messages = [make.chunk(number, chunk) for number, chunk in enumerate(chunks, index)]
        for lines in store.batches(chunks):
            where = {"head_id": head.pk, "generation": head.generation, "start": index}
            parts.append(StreamPart(**where, text="\n".join(lines), created_at=now))
            index += len(lines)
        if has_ended and not head.has_ended:
            messages.append(make.end(index))
        self.length = head.length = index
        head.has_ended = has_ended
        head.written_at = now
        return messages
