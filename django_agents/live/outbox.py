"""Parcels as rows of the frame table: a line each, with its topic and origin before it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from django_agents.core.address import Address
from django_agents.live.frames import Message
from django_agents.live.models import Frame

ROW_BYTES = 256 * 1024


def post(
    parcels: Mapping[Address, Sequence[Message]], readers: Mapping[Address, Iterable[int]]
) -> None:
    rows = [
        Frame(reader=reader, agent_id=address.id, text="\n".join(lines))
        for address, some in parcels.items()
        for lines in bundles(f"{topic} {origin} {text}" for text, topic, origin in some)
        for reader in readers[address]
    ]
    Frame.objects.insert_all(rows)


def unpack(text: str) -> Iterator[Message]:
    for line in text.split("\n"):
        topic, origin, frame = line.split(" ", 2)
        yield Message(frame, topic, origin)


def bundles(lines: Iterable[str]) -> Iterator[list[str]]:
    """Group lines into about a row's worth each."""
    bundle: list[str] = []
    size = 0
    for line in lines:
        if bundle and size + len(line) > ROW_BYTES:
            yield bundle
            bundle, size = [], 0
        bundle.append(line)
        size += len(line)
    if bundle:
        yield bundle
