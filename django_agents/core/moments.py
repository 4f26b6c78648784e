"""Time zones, and points in time that every supported database can store."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from django.conf import settings
from django.utils.dateparse import parse_datetime

from django_agents.core.errors import InvalidArgument, InvalidType, LimitExceeded
from django_agents.core.names import normalize_text, quoted, suggest, type_name

# MySQL's range, less the last day, which some zones could not show.
EARLIEST = datetime(1000, 1, 1, tzinfo=UTC)
LATEST = datetime(9999, 12, 31, tzinfo=UTC)

_LONGEST_TEXT = 200
_ZONE_EXAMPLE = 'a name such as "Europe/Berlin"'
_DATED = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)(?:(?:t|,? )(.*))?")
_COMPACT = re.compile(r"(\d{4})()(\d\d)(\d\d)t(.*)")
_TIME = re.compile(
    r"(\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?|\d{4}|\d{6}) ?(?:(z|utc|gmt)|([+-]\d\d(?::?[0-5]\d)?))?"
)


EPOCH = datetime.fromtimestamp(0, UTC)
# So many seconds are a Unix time: as a duration, they are 31 years.
LEAST_TIMESTAMP = 10**9


def to_zone(tz: str | tzinfo | None) -> ZoneInfo:
    """The zone that `tz` names, in any letter case. None is the `TIME_ZONE` setting."""
    if tz is None:
        return ZoneInfo(settings.TIME_ZONE)
    if isinstance(tz, timezone) and not tz.utcoffset(None):
        return ZoneInfo("UTC")
    name = tz.key if isinstance(tz, ZoneInfo) else tz
    if not isinstance(name, str):
        kind = "a ZoneInfo without a key" if isinstance(tz, ZoneInfo) else type_name(tz)
        raise InvalidType(f"tz must be {_ZONE_EXAMPLE} or its ZoneInfo, not {kind}.")
    spelling = re.sub(" ?/ ?", "/", normalize_text(name[:_LONGEST_TEXT])).replace(" ", "_")
    if len(name) > _LONGEST_TEXT or spelling not in _zone_keys():
        raise InvalidArgument(f"The time zone {quoted(name)} is unknown.{_advice(spelling)}")
    return ZoneInfo(_zone_keys()[spelling])


@cache
def _zone_keys() -> dict[str, str]:
    # "localtime" would be another zone on each machine.
    return {key.lower(): key for key in available_timezones() - {"localtime"}} | {"z": "UTC"}


def _advice(spelling: str) -> str:
    guess = ""
    # Guess nothing for an offset: the sign in "Etc/GMT+2" is the reverse of what "GMT+2" means.
    if not re.search(r"\d", spelling):
        keys = _zone_keys().values()
        of_that_city = [key for key in keys if key.lower().endswith(f"/{spelling}")]
        guess = suggest(min(of_that_city, default=spelling), keys)
    return guess or f" Use {_ZONE_EXAMPLE}."


def to_utc(moment: datetime, tz: str | tzinfo | None = None) -> datetime:
    """The same instant in UTC. A naive datetime is read in the zone `tz`."""
    if not isinstance(moment, datetime):
        raise InvalidType(f"Expected a datetime, not {type_name(moment)}.")
    if moment.utcoffset() is None:
        moment = moment.replace(tzinfo=to_zone(tz))
    elif tz is not None:
        to_zone(tz)  # not needed, but a misspelt zone should still raise
    if not EARLIEST <= moment <= LATEST:
        raise _out_of_range(moment.isoformat())
    return moment.astimezone(UTC)


def after(start: datetime, delay: timedelta) -> datetime:
    """The instant in UTC at which `delay` has elapsed, whatever the clocks do meanwhile."""
    start = to_utc(start)
    if not EARLIEST - start <= delay <= LATEST - start:
        raise _out_of_range(f"{delay} after {start.isoformat()}")
    return start + delay


def _out_of_range(moment: str) -> LimitExceeded:
    return LimitExceeded(
        f"{moment} cannot be stored. Give a time from {EARLIEST.date()} to {LATEST.date()}."
    )


def parse_moment(text: str) -> datetime | None:
    """Read text such as "2026-03-01 09:30", which is naive unless it has an offset.

    Text that does not start with a date gives None. Text that does, and is faulty, is an error.
    """
    spelling = normalize_text(text[:_LONGEST_TEXT])
    dated = _DATED.fullmatch(spelling) or _COMPACT.fullmatch(spelling)
    if dated is None:
        return None
    year, _, month, day, rest = dated.groups("00:00")
    advice = 'Write it like "2026-03-01 09:30" or "2026-03-01T09:30:00+01:00"'
    if len(text) <= _LONGEST_TEXT and (clock := _TIME.fullmatch(rest)):
        offset = "Z" if clock[2] else clock[3] or ""
        try:
            if moment := parse_datetime(f"{year}-{month:0>2}-{day:0>2}T{clock[1]}{offset}"):
                return moment
        except ValueError as error:
            advice = f"Its {error}"
    raise InvalidArgument(f"{quoted(text)} is not a date and time. {advice}.")
