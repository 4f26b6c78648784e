"""The transactional outbox: messages as `Frame` rows, each a line of "topic origin text"."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from django.db.models import QuerySet

from django_agents.core.address import Address
from django_agents.database.compiled.queries import Prepared
from django_agents.live.frames import Message
from django_agents.live.models import Frame, Watch


@Prepared
def watches(agent_ids: Any, now: Any) -> QuerySet[Watch, tuple[str, int]]:
    watches = Watch.objects.filter(agent_id__in=agent_ids, expires_at__gt=now)
    return watches.values_list("agent_id", "reader")


@Prepared
def unread_frames(reader: Any, read: Any) -> QuerySet[Frame, tuple[int, str, str]]:
    unread = Frame.objects.filter(reader=reader).exclude(pk__in=read)
    return unread.order_by("id").values_list("id", "agent_id", "text")


ROW_BYTES = 256 * 1024


def add(
    messages: Mapping[Address, Sequence[Message]], readers: Mapping[Address, Iterable[int]]
) -> None:
    rows = [
        Frame(reader=reader, agent_id=address.id, text="\n".join(lines))
        for address, some in messages.items()
        for lines in batches(f"{topic} {origin} {text}" for text, topic, origin in some)
        for reader in readers[address]
    ]
    Frame.objects.insert_all(rows)


def unpack(text: str) -> Iterator[Message]:
    for line in text.split("\n"):
        topic, origin, frame = line.split(" ", 2)
        yield Message(frame, topic, origin)


def batches(lines: Iterable[str]) -> Iterator[list[str]]:
    """Group lines into batches of about `ROW_BYTES`."""
    batch: list[str] = []
    size = 0
    for line in lines:
        if batch and size + len(line) > ROW_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(line)
        size += len(line)
    if batch:
        yield batch
