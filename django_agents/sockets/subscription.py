"""A reader's rows in the database: its watches, and its messages in the outbox."""

import secrets
import time
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta

from django_agents.database.clock import clock
from django_agents.database.querysets import chunks
from django_agents.database.transactions import retry_on_contention
from django_agents.live.store import unread_frames
from django_agents.models import Frame, Watch

WATCH_TTL = timedelta(seconds=60)
ROWS_PER_READ = 200
# Deleting is a commit, so it waits until there is this much to delete, or for this long.
ROWS_PER_DELETE = 50
DELETE_SECONDS = 1.0


def _delete(ids: list[int]) -> None:
    retry_on_contention(lambda: Frame.objects.erase_ids(ids))


class Subscription:
    def __init__(self) -> None:
        self.id = secrets.randbits(62) + 1
        self._watches = Watch.objects.filter(reader=self.id)
        self._rows = Frame.objects.filter(reader=self.id)
        self._expires_at: datetime | None = None
        self._unwanted: list[str] = []
        self._read: list[int] = []
        self._deleted_at = time.monotonic()

    def watch(self, agent_ids: Collection[str]) -> None:
        expires_at = self._expires_at = self._expires_at or clock.now() + WATCH_TTL
        rows = [Watch(agent_id=id, reader=self.id, expires_at=expires_at) for id in agent_ids]
        retry_on_contention(
            lambda: Watch.objects.upsert(rows, unique=["agent_id", "reader"], update=["expires_at"])
        )

    def unwatch(self, agent_ids: list[str]) -> None:
        """If this fails, the next call retries it. That must come before a `watch`."""
        self._unwanted += agent_ids
        for some in chunks(self._unwanted):
            retry_on_contention(self._watches.filter(agent_id__in=some).erase)
        self._unwanted = []

    def renew(self, count: int) -> bool:
        """Keep the `count` watches alive. False if senders may have seen them as expired."""
        previous = self._expires_at
        if previous is None or previous - clock.now() > WATCH_TTL * 2 / 3:
            return True
        expires_at = clock.now() + WATCH_TTL
        renewed = retry_on_contention(lambda: self._watches.update(expires_at=expires_at))
        self._expires_at = expires_at
        return renewed >= count and clock.now() < previous

    def collect(self) -> Iterator[dict[str, list[str]]]:
        """All that is committed by now, in batches, by instance. Nothing comes twice."""
        while True:
            rows = unread_frames(self.id, self._read or [0], limit=ROWS_PER_READ)
            batch: dict[str, list[str]] = {}
            for _, agent_id, text in rows:
                batch.setdefault(agent_id, []).append(text)
            if batch:
                yield batch
            self._read += [id for id, _, _ in rows]
            if len(rows) < ROWS_PER_READ:
                return
            self.delete_read()

    def delete_read(self) -> None:
        is_time = time.monotonic() - self._deleted_at > DELETE_SECONDS
        if len(self._read) >= ROWS_PER_DELETE or (self._read and is_time):
            _delete(self._read)
            self._read = []
            self._deleted_at = time.monotonic()

    def clear(self) -> None:
        # By id: on MySQL, deleting by reader would wait for uncommitted messages.
        for ids in self._rows.id_pages():
            _delete(ids)
