"""Values as ASCII JSON text that gives back an equal value of the same type on any database.

Each type that JSON lacks is written as an object with one key, such as `{"$date": ...}`. Stored
values outlive releases. Add tags, but never change what an existing one means.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import partial
from math import isfinite
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from django_agents.core.conf import conf
from django_agents.core.conversion import hint_for, plain_form
from django_agents.core.errors import InvalidType, UnreadableValue
from django_agents.core.names import quoted, type_name
from django_agents.core.packing import MAX_PLAIN_INT_BITS, Packer, Refusal, dump, merged_keys
from django_agents.core.plain_json import read_json, strict_decoder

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


def _read_collection(kind: type, body: Any) -> Any:
    if type(body) is not list or (kind is dict and any(type(p) is not list for p in body)):
        raise ValueError(f"malformed {COLLECTIONS[kind]}")
    value = kind(body)
    if len(value) != len(body):
        raise ValueError(f"repeats in a {COLLECTIONS[kind]}")
    return value


_READERS: dict[str, Callable[[Any], Any]] = {
    **{scalar.tag: scalar.read for scalar in SCALARS.values()},
    **{tag: partial(_read_collection, kind) for kind, tag in COLLECTIONS.items()},
}


def _looks_tagged(node: dict[str, Any]) -> bool:
    return len(node) == 1 and next(iter(node)).startswith("$")


def _revive(node: dict[str, Any]) -> Any:
    """The value that a JSON object stands for, given that its contents are revived already."""
    if not _looks_tagged(node):
        return node
    [(tag, body)] = node.items()
    if tag not in _READERS:
        raise ValueError("an unknown tag, perhaps of a newer release")
    return _READERS[tag](body)


_UNTAGGED = strict_decoder()
_TAGGED = strict_decoder(_revive)


def encode(value: object, what: str = "value") -> str:
    """The text to store. An error names the path to the bad item, starting with `what`."""
    if value is None:
        return "null"
    packer = _ValuePacker(conf.max_value_bytes)
    text = packer.encode(value, what)
    if packer.unwrapped:
        # Unwrapping can make two keys equal. Find out now, rather than on every read.
        try:
            decode(text)
        except UnreadableValue:
            raise merged_keys().explain(what) from None
    return text


def decode(text: str) -> Any:
    """The value that `encode` was given."""
    if text == "null":
        return None
    if isinstance(text, str) and "\N{REPLACEMENT CHARACTER}" in text:  # `encode` gives ASCII.
        raise UnreadableValue(f"The stored text {quoted(text)} has bytes that are not UTF-8.")
    return read_json(_TAGGED if isinstance(text, str) and "$" in text else _UNTAGGED, text)


def same(text_a: str, text_b: str) -> bool:
    """Whether the values are equal and of the same types throughout. NaN equals NaN."""
    return text_a == text_b or canonical(text_a) == canonical(text_b)


def canonical(text: str) -> str:
    """A form to hash, shared by exactly the values that are the `same`. It is not decodable."""
    return _canonical(decode(text))


class _ValuePacker(Packer):
    __slots__ = ("unwrapped",)
    size_advice = (
        "Keep large data in a model or a file and pass its key, "
        'or raise DJANGO_AGENTS["MAX_VALUE_BYTES"].'
    )

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self.unwrapped = False

    def pack(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is str:
            self.spend(len(value) + 2)
            if value.isascii() or not SURROGATE_SEAM.search(value):
                return value
        elif kind is int:
            bits = value.bit_length()
            self.spend(bits // 4 or 1)
            if bits <= MAX_PLAIN_INT_BITS:
                return value
        elif value is None or kind is bool or (kind is float and isfinite(value)):
            self.spend(3)
            return value
        elif kind is dict:
            return self._pack_dict(value, depth)
        elif kind is list:
            return self.pack_items(value, depth)
        elif kind in COLLECTIONS:
            items = self.pack_items(value, depth)
            return {COLLECTIONS[kind]: items if kind is tuple else sorted(items, key=dump)}
        elif kind not in SCALARS:
            return self.pack(self._unwrap(value), depth)
        return self._pack_tagged(value)

    def _pack_dict(self, value: dict[Any, Any], depth: int) -> Any:
        pairs = self.pack_pairs(value, depth)
        try:
            node = dict(pairs)
            "".join(node)
        except TypeError:  # the quickest way to learn that some key is not text
            return {"$dict": pairs}
        return {"$dict": pairs} if len(node) < len(pairs) or _looks_tagged(node) else node

    def _pack_tagged(self, value: Any) -> Any:
        kind = type(value)
        if kind is bytes:
            self.spend(len(value))
        tag, write, _ = SCALARS[kind]
        body = write(value)
        counted = kind in (bytes, int) or type(body) is not str
        self.spend(len(tag) + 5 + (0 if counted else len(body)))
        return {tag: body}

    def _unwrap(self, value: object) -> Any:
        plain = plain_form(value)
        if plain is value:
            problem = f"is of type {type_name(value)}, which cannot be stored. {hint_for(value)}"
            raise Refusal(InvalidType, problem)
        self.unwrapped = True
        return plain


def _canonical(value: Any) -> str:
    kind = type(value)
    if kind is dict:
        parts = sorted([f"{_canonical(key)}:{_canonical(item)}" for key, item in value.items()])
    elif kind in (set, frozenset):
        parts = sorted(map(_canonical, value))
    elif kind in (list, tuple):
        parts = list(map(_canonical, value))
    elif kind in SCALARS:
        parts = [dump(_normalize(value))]
    else:
        return dump(value)
    return f"{kind.__name__}({','.join(parts)})"


def _normalize(value: Any) -> Any:
    """A scalar without what `==` ignores: trailing zeros, the sign of zero, the choice of zone."""
    if isinstance(value, float):
        value += 0.0
    elif isinstance(value, Decimal):
        if value.is_nan():
            return "nan"
        if value.is_finite():
            digits, exponent = f"{value:E}".split("E")
            return f"{digits.replace('.', '').rstrip('0')}E{exponent}" if value else "0"
    elif isinstance(value, datetime | time):
        day = value.toordinal() if isinstance(value, datetime) else 0
        wall = timedelta(day, value.second, value.microsecond, 0, value.minute, value.hour)
        offset = value.utcoffset()
        return [offset is None, SCALARS[timedelta].write(wall - (offset or timedelta()))]
    return SCALARS[type(value)].write(value)
