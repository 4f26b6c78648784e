"""The transactional outbox: messages as `Frame` rows, each a line of "topic origin text"."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from django_agents.core.address import Address
from django_agents.live.frames import Message
from django_agents.live.models import Frame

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
