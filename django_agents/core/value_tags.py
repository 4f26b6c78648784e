"""How each type that JSON lacks is written: as an object with one key, such as `{"$date": ...}`.

Stored values outlive releases. Add tags, but never change what an existing one means.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from django_agents.core.errors import InvalidType
from django_agents.core.packing import Refusal

# JSON reads a high surrogate followed by a low one as a single character.
SURROGATE_SEAM = re.compile(r"(?<=[\ud800-\udbff])(?=[\udc00-\udfff])")

_MICROSECOND = timedelta(microseconds=1)


class Scalar(NamedTuple):
    tag: str
    write: Callable[[Any], Any]
    parse: Callable[[Any], Any]

    def read(self, body: Any) -> Any:
        # Python's parsers are lenient, so take only what writing the result would give.
        value = self.parse(body)
        if self.write(value) != body:
            raise ValueError(f"malformed {self.tag}")
        return value


def _write_clock(value: datetime | time) -> Any:
    """ISO text if that says it all, or else `[wall time, fold, zone]`."""
    if not value.fold and (value.tzinfo is None or value.tzinfo is UTC):
        return value.isoformat()
    zone = _write_zone(value)
    if not value.fold and zone == [0]:
        return value.replace(tzinfo=UTC).isoformat()
    return [value.replace(tzinfo=None).isoformat(), value.fold, zone]


def _write_zone(value: datetime | time) -> Any:
    """None, a zone's key, `[offset]` or `[offset, name]`, with the offset in microseconds."""
    zone = value.tzinfo
    if zone is None:
        return None
    if isinstance(zone, ZoneInfo) and zone.key and _is_installed(zone.key):
        return zone.key
    offset = value.utcoffset()
    if offset is None:
        raise Refusal(InvalidType, "has a tzinfo with no name or offset to store. Use a ZoneInfo.")
    # Other libraries' zones, such as those of boto3's results, keep their offset.
    if isinstance(zone, timezone) and zone.tzname(None) != timezone(offset).tzname(None):
        return [offset // _MICROSECOND, zone.tzname(None)]
    return [offset // _MICROSECOND]


def _is_installed(key: str) -> bool:
    try:
        ZoneInfo(key)
    except (KeyError, ValueError, OSError):
        return False
    return True


def _parse_zone(body: Any) -> tzinfo | None:
    if body is None:
        return None
    if isinstance(body, str):
        return ZoneInfo(body)
    offset, *name = body
    return timezone(offset * _MICROSECOND, *name)


def _clock(tag: str, kind: type[datetime] | type[time]) -> Scalar:
    def parse(body: Any) -> datetime | time:
        if isinstance(body, str):
            return kind.fromisoformat(body)
        wall, fold, zone = body
        return kind.fromisoformat(wall).replace(fold=fold, tzinfo=_parse_zone(zone))

    return Scalar(tag, _write_clock, parse)


# The first three are only for the strings, integers and floats that JSON would not give back.
SCALARS: dict[type, Scalar] = {
    str: Scalar("$str", SURROGATE_SEAM.split, "".join),
    int: Scalar("$int", hex, lambda body: int(body, 16)),
    float: Scalar("$float", repr, float),
    bytes: Scalar("$bytes", lambda value: b64encode(value).decode(), b64decode),
    # The case of the exponent's letter depends on the thread's decimal context.
    Decimal: Scalar("$decimal", lambda value: str(value).replace("e", "E"), Decimal),
    UUID: Scalar("$uuid", str, UUID),
    date: Scalar("$date", date.isoformat, date.fromisoformat),
    time: _clock("$time", time),
    datetime: _clock("$datetime", datetime),
    timedelta: Scalar(
        "$timedelta",
        lambda value: [value.days, value.seconds, value.microseconds],
        lambda body: timedelta(*body),
    ),
}
COLLECTIONS: dict[type, str] = {
    tuple: "$tuple",
    set: "$set",
    frozenset: "$frozenset",
    dict: "$dict",
}


def _collection_reader(kind: type) -> Callable[[Any], Any]:
    def read(body: Any) -> Any:
        if type(body) is not list or (kind is dict and any(type(p) is not list for p in body)):
            raise ValueError(f"malformed {COLLECTIONS[kind]}")
        value = kind(body)
        if len(value) != len(body):
            raise ValueError(f"repeats in a {COLLECTIONS[kind]}")
        return value

    return read


_READERS: dict[str, Callable[[Any], Any]] = {
    **{scalar.tag: scalar.read for scalar in SCALARS.values()},
    **{tag: _collection_reader(kind) for kind, tag in COLLECTIONS.items()},
}


def looks_tagged(node: dict[str, Any]) -> bool:
    return len(node) == 1 and next(iter(node)).startswith("$")


def revive(node: dict[str, Any]) -> Any:
    """The value that a JSON object stands for, given that its contents are revived already."""
    if not looks_tagged(node):
        return node
    [(tag, body)] = node.items()
    if tag not in _READERS:
        raise ValueError("an unknown tag, perhaps of a newer release")
    return _READERS[tag](body)
