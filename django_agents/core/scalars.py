"""How the single values that JSON lacks are written: times, decimals, bytes and the like."""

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


def normalize(value: Any) -> Any:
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
