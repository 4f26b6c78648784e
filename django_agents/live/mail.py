"""Parcels as rows of the frame table: a line each, with its topic and origin before it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from django_agents.basics.address import Address
from django_agents.live.frames import Parcel
from django_agents.models import Frame
from django_agents.models.base import Rows

ROW_BYTES = 256 * 1024
# Well below MySQL's smallest usual `max_allowed_packet`, even when every character is escaped.
STATEMENT_BYTES = 4 * 1024 * 1024


def post(
    parcels: Mapping[Address, Sequence[Parcel]], readers: Mapping[Address, Iterable[int]]
) -> None:
    rows = [
        Frame(reader=reader, agent_id=address.id, text="\n".join(lines))
        for address, some in parcels.items()
        for lines in bundles(f"{topic} {origin} {text}" for text, topic, origin in some)
        for reader in readers[address]
    ]
    insert_all(Frame.objects.all(), rows)


def unpack(text: str) -> Iterator[Parcel]:
    for line in text.split("\n"):
        topic, origin, frame = line.split(" ", 2)
        yield Parcel(frame, topic, origin)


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


def insert_all(table: Rows[Any], rows: Sequence[Any]) -> None:
    if rows:
        largest = max(len(row.text) for row in rows)
        table.bulk_create(rows, batch_size=max(1, STATEMENT_BYTES // largest))
