"""What a client says, in its query string, that it has already seen."""

import re
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import parse_qs

from django_agents.core.errors import InvalidArgument
from django_agents.core.names import check_name, quoted

MOST_OF_A_KIND = 100

_NUMBER = re.compile(r"[0-9]{1,18}")
_PLACE = re.compile(r"([0-9a-f]{32})-([0-9]{1,18}):([0-9]{1,18})")


@dataclass(frozen=True)
class Resume:
    after: int | None = None
    wants_position: bool = False
    # To be told of, even if they have finished.
    workflow_ids: list[str] = field(default_factory=list)
    fiber_ids: list[int] = field(default_factory=list)
    # By the id of a stream's head: its generation, and the index of the next chunk.
    streams: dict[str, tuple[int, int]] = field(default_factory=dict)

    @classmethod
    def parse(cls, query_string: bytes) -> Self:
        query = parse_qs(query_string.decode(errors="replace"))
        for key in ("workflow_id", "fiber_id", "stream"):
            if len(query.get(key, ())) > MOST_OF_A_KIND:
                raise InvalidArgument(f"{key} can be given {MOST_OF_A_KIND} times at most.")
        after = query.get("after", [""])[-1].strip().lower()
        return cls(
            after=None if after in ("", "latest") else _number(after, "after"),
            wants_position=after == "latest",
            workflow_ids=[check_name(id, "workflow_id") for id in query.get("workflow_id", ())],
            fiber_ids=[_number(id, "fiber_id") for id in query.get("fiber_id", ())],
            streams=dict(map(_place, query.get("stream", ()))),
        )


def _number(text: str, what: str) -> int:
    if not _NUMBER.fullmatch(text.strip()):
        raise InvalidArgument(f"{what} must be a whole number from 0 up, not {quoted(text)}.")
    return int(text)


def _place(text: str) -> tuple[str, tuple[int, int]]:
    if not (found := _PLACE.fullmatch(text)):
        raise InvalidArgument(f"stream must be <stream>:<next index>, not {quoted(text)}.")
    return found[1], (int(found[2]), int(found[3]))
